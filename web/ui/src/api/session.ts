/**
 * A session is a cookie and a proof. A browser sends a cookie to every port of a host, so the cookie alone counts for
 * nothing. The proof is in the storage of this origin, and goes with each call.
 */
import type { Schemas } from "./types";

const PROOF = "proof";

const CONTEXT = "context";
const PENDING = "pending sign-in";

/** The context that `hostler web` was given. A copied command needs it too, in order to reach the same cluster. */
export function context(): string | null {
  return localStorage.getItem(CONTEXT);
}

export function proofHeader(): Record<string, string> {
  return { "X-Hostler-Proof": localStorage.getItem(PROOF) ?? "" };
}

/** A page cannot add a header to a WebSocket, so the proof goes as a subprotocol. */
export function openSocket(path: string, query: Record<string, string>): WebSocket {
  const url = new URL(`/streams/${path}?${new URLSearchParams(query)}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url, ["hostler", `proof.${localStorage.getItem(PROOF) ?? ""}`]);
  socket.binaryType = "arraybuffer";
  return socket;
}

export interface Methods {
  /** People sign in with a password or through the provider, and not with a link from `hostler web`. */
  is_team: boolean;
  provider?: string | null;
}

async function call<T>(method: "GET" | "POST", path: string, body?: object): Promise<T> {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("the console's server does not answer");
  });
  const answer = (await response.json()) as T & { detail: string };
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

export function signInMethods(): Promise<Methods> {
  return call("GET", "/session");
}

export async function signIn(attempt: Schemas["SignIn"] | { link: string }): Promise<void> {
  const { proof, context } = await call<{ proof: string; context: string | null }>("POST", "/session", attempt);
  localStorage.setItem(PROOF, proof);
  localStorage.setItem(CONTEXT, context ?? "");
}

interface Pending {
  state: string;
  verifier: string;
  /** The view to come back to. */
  href: string;
}

export async function goToProvider(): Promise<void> {
  const { url, state, verifier } = await call<Schemas["ProviderRedirect"]>("POST", "/session/provider");
  sessionStorage.setItem(PENDING, JSON.stringify({ state, verifier, href: location.href } satisfies Pending));
  location.assign(url);
}

/** Only the tab that began a sign-in can end it, so nobody can be led into another's account. */
async function returnFromProvider(query: URLSearchParams): Promise<void> {
  const pending = JSON.parse(sessionStorage.getItem(PENDING) ?? "null") as Pending | null;
  sessionStorage.removeItem(PENDING);
  if (pending?.state !== query.get("state")) throw new Error("this sign-in was not begun here; try again");
  history.replaceState(null, "", pending.href);
  const code = query.get("code");
  if (!code) throw new Error(`the provider has refused: ${query.get("error_description") ?? query.get("error")}`);
  await signIn({ method: "provider", code, verifier: pending.verifier });
}

/** Signs in with what the page's address carries, if it carries anything. Returns why that has failed, if it has. */
export async function signInFromAddress(): Promise<string | undefined> {
  const { pathname, hash, search } = location;
  if (!pathname.startsWith("/sign-in")) return undefined;
  history.replaceState(null, "", "/");
  try {
    if (pathname === "/sign-in/provider") await returnFromProvider(new URLSearchParams(search));
    else if (hash) await signIn({ link: hash.slice(1) });
    return undefined;
  } catch (error) {
    return (error as Error).message;
  }
}

export async function signOut(): Promise<void> {
  await fetch("/session", { method: "DELETE", headers: proofHeader() });
  localStorage.removeItem(PROOF);
  location.assign("/");
}
