/**
 * A session is a cookie and a proof. A browser sends a cookie to every port of a host, so the cookie alone counts for
 * nothing. The proof is in the storage of this origin, and goes with each call.
 */
const PROOF = "proof";

const CONTEXT = "context";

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

/** Trades the link that the page was opened with for a session. Returns why that has failed, if it has. */
export async function redeemLink(): Promise<string | undefined> {
  if (location.pathname !== "/sign-in") return undefined;
  const link = location.hash.slice(1);
  history.replaceState(null, "", "/");
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch("/session", { method: "POST", headers, body: JSON.stringify({ link }) });
    const answer = (await response.json()) as { proof: string; context: string | null; detail: string };
    if (!response.ok) return answer.detail;
    localStorage.setItem(PROOF, answer.proof);
    localStorage.setItem(CONTEXT, answer.context ?? "");
    return undefined;
  } catch {
    return "the console's server does not answer";
  }
}

export async function signOut(): Promise<void> {
  await fetch("/session", { method: "DELETE", headers: proofHeader() });
  localStorage.removeItem(PROOF);
  location.assign("/");
}
