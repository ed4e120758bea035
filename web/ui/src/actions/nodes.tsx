import { answer, api } from "../api/client";
import type { Node, Outcome, Schemas } from "../api/types";
import type { Action, Values } from "../components/Action";
import { MovesPreview } from "../components/Preview";
import { hostler, path } from "../lib/command";
import { pairs } from "../lib/format";

type Taint = Schemas["Taint"];

function editNode(node: Node, change: Schemas["NodeEdit"]): Promise<string> {
  return answer(api.PATCH("/v1/nodes", { body: { nodes: [node.id], ...change } })).then(() => "Saved.");
}

function linesOf(text = ""): string[] {
  return text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
}

export function taintText({ key, value, effect }: Taint): string {
  return `${key}${value ? `=${value}` : ""}:${effect}`;
}

export function cordoning(node: Node, unschedulable: boolean): Action {
  const verb = unschedulable ? "Cordon" : "Uncordon";
  return {
    title: `${verb} ${node.name}`,
    verb,
    explanation: unschedulable
      ? "It takes no new VMs or volumes. What is there stays."
      : "It takes new work again, and any drain ends.",
    command: () => hostler(undefined, verb.toLowerCase(), path(node)),
    run: () => editNode(node, { unschedulable }),
  };
}

export function draining(node: Node): Action {
  const send = ({ stop, restart }: Values, dry_run: boolean): Promise<Outcome> =>
    answer(
      api.POST("/v1/drains", { body: { node: node.id, stop_unmovable: !!stop, allow_restart: !!restart, dry_run } }),
    );
  return {
    title: `Drain ${node.name}`,
    verb: "Drain",
    explanation: "The node is cordoned, and its VMs and local volumes move to others. Running guests keep running.",
    inputs: {
      restart: { label: "Restart VMs that cannot move live", type: "flag" },
      stop: {
        label: "Stop VMs that cannot move at all",
        type: "flag",
        hint: "They start again when the node is uncordoned",
      },
    },
    command: ({ stop, restart }) =>
      hostler(undefined, "drain", path(node), restart && "--allow-restart", stop && "--stop-unmovable"),
    preview: async (values) => <MovesPreview outcome={await send(values, true)} />,
    async run(values) {
      const { moves } = await send(values, false);
      if (!values.stop && moves?.some((move) => !move.to))
        throw new Error(`${node.name} is cordoned, and nothing was moved, since not all can move`);
      return `Draining ${node.name}.`;
    },
  };
}

export function labelling(node: Node): Action {
  const old = pairs(node.labels);
  const change = ({ labels }: Values): { added: string[]; removed: string[] } => {
    const keys = linesOf(labels).map((line) => line.split("=")[0]);
    return {
      added: linesOf(labels).filter((line) => !old.includes(line)),
      removed: Object.keys(node.labels).filter((key) => !keys.includes(key)),
    };
  };
  return {
    title: `Label ${node.name}`,
    verb: "Save",
    explanation: "Selectors and affinity find a node by its labels. The VMs that are there stay.",
    inputs: { labels: { label: "Labels", type: "lines", initial: old.join("\n"), hint: "One key=value on each line" } },
    command(values) {
      const { added, removed } = change(values);
      return hostler(undefined, "label", path(node), ...added, ...removed.map((key) => `${key}-`), "--overwrite");
    },
    run(values) {
      const { added, removed } = change(values);
      const labels = Object.fromEntries(added.map((line) => [line.split("=")[0]!, line.split("=").slice(1).join("=")]));
      return editNode(node, { labels, remove_labels: removed, overwrite: true });
    },
  };
}

export function tainting(node: Node): Action {
  const taint = ({ key = "", value, effect }: Values): Taint => ({ key, value, effect: effect as Taint["effect"] });
  return {
    title: `Taint ${node.name}`,
    verb: "Add taint",
    explanation: "A taint keeps off the VMs that do not tolerate it. NoExecute also moves those that are there.",
    inputs: {
      key: { label: "Key", isRequired: true },
      value: { label: "Value" },
      effect: { label: "Effect", options: ["NoSchedule", "PreferNoSchedule", "NoExecute"], initial: "NoSchedule" },
    },
    command: (values) => hostler(undefined, "taint", path(node), taintText(taint(values))),
    run: (values) => editNode(node, { taints: [taint(values)] }),
  };
}

export function untainting(node: Node, { key, effect }: Taint): Action {
  return {
    title: `Remove the taint ${key}`,
    verb: "Remove",
    explanation: `VMs that do not tolerate it can then be placed on ${node.name}.`,
    command: () => hostler(undefined, "taint", path(node), `${key}:${effect}-`),
    run: () => editNode(node, { remove_taints: [{ key, effect }] }),
  };
}
