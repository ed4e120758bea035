/** A firewall's rules as a request spells them, and as words. */
import type { ViewOf } from "../api/types";
import { pairs } from "./format";

export type Direction = "ingress" | "egress";

interface Expression {
  key: string;
  operator: string;
  values?: string[];
}

type Labels = Record<string, string>;
export type Selector = Labels | { matchLabels?: Labels; matchExpressions?: Expression[] };
export type Peer = { selector: Selector } | { cidr: string; except?: string[] };

export interface Rule {
  from?: Peer[];
  to?: Peer[];
  ports?: (number | string)[];
  icmp?: boolean;
}

/** `undefined` for a direction that the firewall leaves open. */
export function rulesOf(firewall: ViewOf<"firewall">, direction: Direction): Rule[] | undefined {
  return firewall.spec?.[direction] as Rule[] | undefined;
}

export function isPlain(selector: Selector): selector is Labels {
  return Object.values(selector).every((value) => typeof value === "string");
}

function conditions(selector: Selector): string[] {
  if (isPlain(selector)) return pairs(selector);
  const expressions = (selector.matchExpressions ?? []).map(({ key, operator, values }) =>
    [key, operator, values?.join("|") ?? []].flat().join(" "),
  );
  return [...pairs(selector.matchLabels ?? {}), ...expressions];
}

export function peersOf(rule: Rule): string {
  const words = (peer: Peer): string => {
    if ("cidr" in peer) return peer.except ? `${peer.cidr} except ${peer.except.join(", ")}` : peer.cidr;
    const all = conditions(peer.selector);
    return all.length > 0 ? `VMs with ${all.join(", ")}` : "Every VM of the project";
  };
  return (rule.from ?? rule.to)?.map(words).join("; ") ?? "Anyone";
}

export function portsOf({ ports = [], icmp }: Rule): string {
  return [...ports, ...(icmp ? ["ICMP"] : [])].join(", ") || "Everything";
}
