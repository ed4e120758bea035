/** The typed client. A refusal is thrown as a `Refusal`. */
import createClient from "openapi-fetch";

import type { paths } from "./schema";
import { proofHeader } from "./session";
import { PLURALS, type Outcome, type Plan, type Resource, type Schemas } from "./types";

export class Refusal extends Error {
  constructor(readonly body: Schemas["Refusal"]) {
    super(body.detail);
  }
}

export function hasCode(error: unknown, ...codes: Schemas["ErrorCode"][]): error is Refusal {
  return error instanceof Refusal && codes.includes(error.body.code);
}

export const api = createClient<paths>();
api.use({
  onRequest: ({ request }) =>
    Object.entries(proofHeader()).forEach(([name, value]) => request.headers.set(name, value)),
  onError: () => new Error("the console's server does not answer"),
});

export async function answer<T>(call: Promise<{ data?: T; error?: Schemas["Refusal"] }>): Promise<T> {
  const { data, error } = await call;
  if (data === undefined) throw error?.detail ? new Refusal(error) : new Error("the answer cannot be read");
  return data;
}

/** The query of a call about something's own project. What belongs to the cluster has none. */
export function scope(of: { project?: string | null }): { project?: string } {
  return { project: of.project ?? undefined };
}

/** The parameters of a call about one resource. Its id cannot come to mean another, as its name could. */
export function about(view: { id: string; project?: string | null }): {
  path: { name: string };
  query: { project?: string };
} {
  return { path: { name: view.id }, query: scope(view) };
}

/** A file is sent as it was typed, so that each problem has its line. */
function asFile(text: string): { body: never; bodySerializer: () => string; headers: Record<string, string> } {
  return { body: text as never, bodySerializer: () => text, headers: { "Content-Type": "application/yaml" } };
}

export function planFile(text: string, project?: string): Promise<Plan> {
  return answer(api.POST("/v1/plans", { params: { query: { project, brief: true } }, ...asFile(text) }));
}

export function applyFile(text: string, project?: string): Promise<Outcome> {
  return answer(api.POST("/v1/requests", { params: { query: { project } }, ...asFile(text) }));
}

export function planEdit(view: Resource, patch: Record<string, unknown>): Promise<Plan> {
  const body = { kind: view.kind, name: view.id, patch };
  return answer(api.POST("/v1/edit-plans", { params: { query: scope(view) }, body }));
}

/** A patch replaces a list whole, so one that was made from an older list would undo what has been added since. */
export async function edit(view: Resource, patch: Record<string, unknown>): Promise<Outcome> {
  const now = await answer(api.GET(`/v1/${PLURALS[view.kind]}/{name}`, { params: about(view) }));
  const isStale = (key: string): boolean =>
    [patch[key], now.spec?.[key]].some(Array.isArray) &&
    JSON.stringify(now.spec?.[key]) !== JSON.stringify(view.spec?.[key]);
  const stale = Object.keys(patch).find(isStale);
  if (stale) throw new Error(`its ${stale} have changed since you opened this, so nothing was saved; open it again`);
  return answer(api.PATCH(`/v1/${PLURALS[view.kind]}/{name}`, { params: about(view), body: patch }));
}

/** Reads every page of a list. `read` is given where the last page ended. */
export async function allPages<T>(
  read: (after?: string) => Promise<{ data?: T[]; error?: Schemas["Refusal"]; response: Response }>,
): Promise<T[]> {
  const all: T[] = [];
  for (let after: string | undefined; ;) {
    const page = read(after);
    all.push(...(await answer(page)));
    const next = /^<(.*)>/.exec((await page).response.headers.get("Link") ?? "")?.[1];
    after = next && (new URL(next, location.href).searchParams.get("after") ?? undefined);
    if (!after) return all;
  }
}
