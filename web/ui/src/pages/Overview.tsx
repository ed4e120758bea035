import type { ReactNode } from "react";

import { allPages, answer, api } from "../api/client";
import { useAll, useListed } from "../api/live";
import { useCostly, useRights } from "../api/queries";
import type { Node, View } from "../api/types";
import { Phase, type Tone } from "../components/Badge";
import { Meter } from "../components/Meter";
import { Loading, Notice, Page, Section, To } from "../components/Page";
import { listed, Table } from "../components/Table";
import { bytes, bytesOf, count, sum } from "../lib/format";
import { Survival } from "./Nodes";
import { Quotas } from "./Projects";
import { Prose } from "../components/Prose";

interface Concern {
  view: View;
  what: string;
  tone: Tone;
  why: string;
}

const FAULTS = ["Failed", "NotReady", "Unreachable", "Unknown"];
const NEARLY_FULL = "nearly full";

function concernsOf(view: View): Concern[] {
  const concern = (what: string, tone: Tone, why = view.message): Concern[] => [{ view, what, tone, why }];
  if (FAULTS.includes(view.phase)) return concern(view.phase, "bad");
  if (view.message.includes(NEARLY_FULL)) return concern("Nearly full", "bad");
  if (view.kind === "node" && view.scheduler?.state === "Down") return concern("Scheduler down", "bad");
  if (view.kind === "repository" && view.message) return concern("In trouble", "busy");
  if (view.kind !== "vm") return [];
  if (view.phase === "Pending") return concern("Waiting", "busy");
  if (view.phase === "Paused") return concern("Paused", "busy");
  return (view.backups ?? []).flatMap(({ repository, failure, overdue }) => {
    if (failure) return concern("Backup failed", "bad", failure);
    return overdue ? concern("Backup overdue", "busy", `a policy should have backed it up to ${repository}`) : [];
  });
}

function pageOf({ kind, id }: View): string {
  if (["vm", "node", "network", "firewall"].includes(kind)) return `/${kind}s/${id}`;
  return kind === "repository" ? "/backups" : `/${kind}s`;
}

function Attention(): ReactNode {
  const lists = [
    useListed("node"),
    useListed("share"),
    useListed("repository"),
    useListed("network"),
    useListed("firewall"),
    useListed("vm"),
    useListed("volume"),
  ];
  const concerns = lists.flatMap((list) => list.items.flatMap(concernsOf));
  concerns.sort((a, b) => Number(b.tone === "bad") - Number(a.tone === "bad"));
  return (
    <Table
      label="What needs attention"
      rows={listed(
        concerns,
        lists.every((list) => list.isComplete),
      )}
      keyOf={({ view, why }) => view.id + why}
      empty="Nothing needs attention."
      columns={[
        { title: "What", cell: ({ view }) => <To path={pageOf(view)}>{`${view.kind}/${view.name}`}</To> },
        { title: "State", cell: ({ what, tone }) => <Phase phase={what} tone={tone} /> },
        { title: "Why", look: "text", cell: ({ why }) => <Prose text={why} /> },
      ]}
    />
  );
}

function Capacity({ nodes }: { nodes: Node[] }): ReactNode {
  const usage =
    useCostly(["node usage"], 15, () =>
      allPages((after) => api.GET("/v1/usage/nodes", { params: { query: { after, limit: 5000 } } })),
    ).data ?? [];
  const cpus = (amount: number): string => String(Number(amount.toFixed(1)));
  const cards = [
    {
      title: "CPUs",
      format: cpus,
      reserved: [sum(nodes, (node) => node.reserved.cpus), sum(nodes, (node) => node.capacity?.cpus)],
      used: [
        sum(usage, (node) => node.per_second?.millicores) / 1000,
        sum(usage, (node) => node.per_second && node.cpus),
      ],
    },
    {
      title: "Memory",
      format: bytes,
      reserved: [
        sum(nodes, (node) => bytesOf(node.reserved.memory)),
        sum(nodes, (node) => bytesOf(node.capacity?.memory)),
      ],
      used: [sum(usage, (node) => node.memory_used_bytes), sum(usage, (node) => node.memory_bytes)],
    },
    {
      title: "Local disks",
      format: bytes,
      reserved: [sum(nodes, (node) => bytesOf(node.reserved.disk)), sum(nodes, (node) => bytesOf(node.capacity?.disk))],
      used: [
        sum(nodes, (node) => node.space?.used_bytes),
        sum(nodes, ({ space }) => space && space.used_bytes + space.free_bytes),
      ],
    },
  ] as const;
  return (
    <div className="cards">
      {cards.map(({ title, format, reserved, used }) => (
        <div className="card" key={title}>
          <h3>{title}</h3>
          <span className="muted">Reserved</span>
          <Meter label={`${title} reserved`} value={reserved[0]} limit={reserved[1]} format={format} />
          <span className="muted">Really used</span>
          {used[1] > 0 ? (
            <Meter label={`${title} used`} value={used[0]} limit={used[1]} format={format} />
          ) : (
            <span>Not measured yet</span>
          )}
        </div>
      ))}
    </div>
  );
}

function Losses({ nodes }: { nodes: Node[] }): ReactNode {
  const running = sum(nodes, (node) => node.vms);
  const plan = useCostly(["losses", nodes.length], running > 1000 ? 300 : 10, () =>
    answer(api.POST("/v1/losses", { params: { query: { brief: true } } })),
  );
  if (!plan.data) return plan.error ? <Notice tone="bad">{plan.error.message}</Notice> : <Loading />;
  const lost = new Map<string, NonNullable<typeof plan.data.vms>>();
  for (const vm of plan.data.vms ?? []) lost.set(vm.lost ?? "", [...(lost.get(vm.lost ?? "") ?? []), vm]);
  const rows = nodes.map((node) => {
    const own = lost.get(node.name) ?? [];
    return { node, restarting: own.filter((vm) => vm.node).length, down: own.filter((vm) => !vm.node) };
  });
  rows.sort((a, b) => b.down.length - a.down.length);
  return (
    <Table
      label="What losing each host would do"
      rows={listed(rows)}
      keyOf={({ node }) => node.id}
      empty="There are no nodes."
      columns={[
        { title: "Host", cell: ({ node }) => <To path={`/nodes/${node.id}`}>{node.name}</To> },
        nodes.some((node) => node.scheduler) && {
          title: "Control plane",
          cell: ({ node }) => <Survival node={node} />,
        },
        { title: "Restart elsewhere", cell: ({ restarting }) => count(restarting, "VM") },
        {
          title: "Stay down",
          cell: ({ down }) => <Phase phase={count(down.length, "VM")} tone={down.length > 0 ? "busy" : "good"} />,
        },
        {
          title: "Why",
          look: "text",
          cell: ({ down: [first, ...more] }) =>
            first && `${first.name}: ${first.reason}${more.length > 0 ? `, and ${more.length} more` : ""}`,
        },
      ]}
    />
  );
}

export function Overview(): ReactNode {
  const [nodes, vms, { has, isConfined }] = [useAll("node"), useListed("vm"), useRights()];
  const running = vms.items.filter((vm) => vm.phase === "Running").length;
  return (
    <Page title="Overview">
      <p className="muted">
        {vms.isComplete && nodes.isComplete
          ? `${running.toLocaleString()} of ${count(vms.items.length, "VM")} running, on ${count(nodes.items.length, "node")}`
          : "Counting…"}
      </p>
      <Section title="Needs attention">
        <Attention />
      </Section>
      <Section title={isConfined ? "Quota" : "Capacity"}>
        {isConfined ? <Quotas /> : <Capacity nodes={nodes.items} />}
      </Section>
      {has("operator") && !isConfined && nodes.isComplete && (
        <Section title="If a host is lost">
          <Losses nodes={nodes.items} />
        </Section>
      )}
    </Page>
  );
}
