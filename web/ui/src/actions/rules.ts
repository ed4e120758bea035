/** Adds a rule to a firewall, and removes one. */
import type { ViewOf } from "../api/types";
import type { Action, Values } from "../components/Action";
import { labelsIn } from "../lib/format";
import { peersOf, portsOf, rulesOf, type Direction, type Peer, type Rule } from "../lib/rules";
import { patching } from "./drafts";

type Firewall = ViewOf<"firewall">;

function words(text = ""): string[] {
  return text.split(/[\s,]+/).filter(Boolean);
}

function ruleOf(direction: Direction, values: Values): Rule {
  const labels = words(values.labels?.replace(/\s*=\s*/g, "="));
  const peers: Peer[] = [
    ...(labels.length > 0 ? [{ selector: labelsIn(labels) }] : []),
    ...words(values.addresses).map((cidr) => ({ cidr })),
  ];
  const ports = words(values.ports);
  return {
    ...(peers.length > 0 && { [direction === "ingress" ? "from" : "to"]: peers }),
    ...(ports.length > 0 && { ports }),
    ...(values.icmp && { icmp: true }),
  };
}

export function addRule(firewall: Firewall, direction: Direction): Action {
  const rules = rulesOf(firewall, direction);
  const which = direction === "ingress" ? "incoming" : "outgoing";
  return patching(
    firewall,
    {
      title: `Allow ${which} connections`,
      verb: "Add",
      explanation: `${rules ? "" : `This first rule closes all other ${which} connections. `}With neither labels nor addresses, it holds for anyone.`,
      inputs: {
        labels: { label: "VMs with these labels", hint: "Such as tier=web" },
        addresses: { label: "Addresses or subnets", hint: "Such as 10.0.9.0/24, fd00:9::/64" },
        ports: { label: "Ports", hint: "Such as 22, 53/udp, 8000-8099. With none and no ICMP, everything" },
        icmp: { label: "ICMP, such as ping", type: "flag" },
      },
    },
    (values) => ({ [direction]: [...(rules ?? []), ruleOf(direction, values)] }),
  );
}

export function removeRule(firewall: Firewall, direction: Direction, index: number): Action {
  const rules = rulesOf(firewall, direction) ?? [];
  const rule = rules[index] ?? {};
  return patching(
    firewall,
    {
      title: `Remove rule ${index + 1}`,
      verb: "Remove",
      explanation: `${peersOf(rule)}: ${portsOf(rule)}. The connections that only this rule allows are ended.`,
    },
    () => ({ [direction]: rules.filter((_, other) => other !== index) }),
  );
}
