import { answer, api } from "../api/client";
import type { Node, Outcome } from "../api/types";
import type { Action, Values } from "../components/Action";
import { MovesPreview } from "../components/Preview";
import { hostler } from "../lib/command";
import { count } from "../lib/format";

export function promotion(nodes: Node[]): Action {
  const names = ({ nodes = "" }: Values): string[] => nodes.split(/[\s,]+/).filter(Boolean);
  const schedulers = nodes.filter((node) => node.scheduler).length;
  const candidates = nodes.filter((node) => !node.scheduler && node.phase === "Ready").map((node) => node.name);
  return {
    title: "Promote nodes",
    verb: "Promote",
    explanation:
      "Each node gets a scheduler and a copy of the store, with the cluster's keys. Three schedulers survive the loss of any host, and five that of two. Install etcd-server on each of them first. No VM is disturbed.",
    inputs: {
      nodes: {
        label: "Nodes",
        isRequired: true,
        initial: candidates.slice(0, schedulers % 2 === 0 ? 1 : 2).join(" "),
        hint: "Their names, with spaces between",
      },
    },
    command: (values) => hostler(undefined, "node", "promote", ...names(values)),
    run: (values) =>
      answer(api.POST("/v1/promotions", { body: { nodes: names(values) } })).then(() => "The promotion has begun."),
  };
}

export function demotion(node: Node): Action {
  return {
    title: `Demote ${node.name}`,
    verb: "Demote",
    explanation: "Its scheduler stops, and its copy of the store is erased. It stays a node, and keeps its VMs.",
    command: () => hostler(undefined, "node", "demote", node.name),
    async run() {
      const { notes = [] } = await answer(api.POST("/v1/demotions", { body: { nodes: [node.id] } }));
      return [`Demoting ${node.name}.`, ...notes].join(" ");
    },
  };
}

export function rebalancing(): Action {
  const send = (dry_run: boolean): Promise<Outcome> => answer(api.POST("/v1/rebalances", { body: { dry_run } }));
  return {
    title: "Rebalance the nodes",
    verb: "Rebalance",
    explanation: "The fewest VMs move that even out what is reserved and what is used. Running guests keep running.",
    command: () => hostler(undefined, "rebalance"),
    preview: async () => <MovesPreview outcome={await send(true)} />,
    run: async () => `Moving ${count((await send(false)).moves?.length ?? 0, "VM")}.`,
  };
}
