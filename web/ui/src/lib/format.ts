const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export function bytes(count: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), UNITS.length - 1);
  const amount = count / 1024 ** power;
  return `${Number(amount.toFixed(amount < 100 ? 1 : 0))} ${UNITS[power]}`;
}

/** Reads a size as the API writes it, such as `512MiB`. */
export function bytesOf(size: string | undefined): number {
  const [, amount, unit] = /^(\d+)(\w+)$/.exec(size ?? "") ?? [];
  return Number(amount ?? 0) * 1024 ** Math.max(UNITS.indexOf(unit ?? ""), 0);
}

export function size(text: string): string {
  return bytes(bytesOf(text));
}

export function time(rfc3339: string | null | undefined): string {
  return rfc3339 ? new Date(rfc3339).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }) : "";
}

export function count(amount: number, noun: string): string {
  return `${amount.toLocaleString()} ${noun}${amount === 1 ? "" : "s"}`;
}

export function sum<T>(items: T[], amount: (item: T) => number | null | undefined): number {
  return items.reduce((total, item) => total + (amount(item) ?? 0), 0);
}

/** The first few names, and how many follow. */
export function some(names: string[], most = 10): string {
  const shown = names.slice(0, most).join(", ");
  return names.length > most ? `${shown} and ${names.length - most} more` : shown;
}

export function pairs(labels: Record<string, string>): string[] {
  return Object.entries(labels).map(([key, value]) => `${key}=${value}`);
}

/** The scheduler's messages are clauses, to follow the word "error". */
export function sentence(message: string): string {
  return /^[a-z]+ /.test(message) ? message.charAt(0).toUpperCase() + message.slice(1) : message;
}

/** Each item is `key=value`. */
export function labelsIn(items: string[]): Record<string, string> {
  const pair = (item: string): [string, string] => {
    const [, key = "", value = ""] = /^([^=]*)=?(.*)$/.exec(item) ?? [];
    return [key.trim(), value.trim()];
  };
  return Object.fromEntries(items.map(pair));
}
