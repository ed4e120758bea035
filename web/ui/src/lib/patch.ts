export type Fields = Record<string, unknown>;

export function isFields(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** The JSON merge patch that turns `old` into `next`. It names only what differs, so it undoes no other user's change. */
export function patchBetween(old: Fields, next: Fields): Fields {
  const removed = Object.keys(old).filter((key) => !Object.hasOwn(next, key));
  const changed = Object.entries(next).filter(([key, value]) => JSON.stringify(value) !== JSON.stringify(old[key]));
  const change = (key: string, value: unknown): unknown => {
    const was = old[key];
    // The scheduler replaces an image whole.
    return isFields(was) && isFields(value) && key !== "image" ? patchBetween(was, value) : value;
  };
  return Object.fromEntries([
    ...removed.map((key): [string, unknown] => [key, null]),
    ...changed.map(([key, value]): [string, unknown] => [key, change(key, value)]),
  ]);
}

/** The items of one of a spec's lists. */
export function listOf(spec: Fields | undefined, key: string): unknown[] {
  const items = spec?.[key];
  return Array.isArray(items) ? items : [];
}
