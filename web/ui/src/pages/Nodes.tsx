import type { ReactNode } from "react";

import { promotion, rebalancing } from "../actions/schedulers";
import { answer, api } from "../api/client";
import { useAll } from "../api/live";
import type { Node } from "../api/types";
import { Do, type Action } from "../components/Action";
import { Phase } from "../components/Badge";
import { Copyable } from "../components/Copy";
import { Meter } from "../components/Meter";
import { Page, To } from "../components/Page";
import { idOf, messageColumn, Table } from "../components/Table";
import { hostler } from "../lib/command";
import { bytes, bytesOf, time } from "../lib/format";

const ADDITION: Action = {
  title: "Add a node",
  verb: "Create a token",
  explanation:
    "Install Hostler's package on the new host. It then joins with a token, which is good for one host and one day.",
  command: () => hostler(undefined, "token", "create"),
  async run() {
    const { token, expires_at } = await answer(api.POST("/v1/tokens", { body: {} }));
    return {
      show: (
        <>
          <p>Run this as root on the new host before {time(expires_at)}. The token is shown only now.</p>
          <Copyable label="Copy command" text={hostler(undefined, "join", token)} />
        </>
      ),
    };
  },
};

export function NodePhase({ node }: { node: Node }): ReactNode {
  return (
    <>
      <Phase phase={node.phase} /> {node.unschedulable && <Phase phase="Cordoned" />}
    </>
  );
}

export function SchedulerState({ node: { scheduler } }: { node: Node }): ReactNode {
  const tones = {
    Only: "quiet",
    Leader: "good",
    Standby: "good",
    Joining: "busy",
    Leaving: "busy",
    Down: "bad",
  } as const;
  return scheduler && <Phase phase={scheduler.state} tone={tones[scheduler.state]} />;
}

/** Whether the control plane survives the loss of the host. */
export function Survival({ node }: { node: Node }): ReactNode {
  return node.scheduler?.is_vital ? <Phase phase="Lost" tone="bad" /> : <Phase phase="Survives" tone="good" />;
}

export const METERS = {
  "CPUs reserved": (node: Node): ReactNode => (
    <Meter label="CPUs" value={node.reserved.cpus ?? 0} limit={node.capacity?.cpus} />
  ),
  "Memory reserved": (node: Node): ReactNode => (
    <Meter label="Memory" value={bytesOf(node.reserved.memory)} limit={bytesOf(node.capacity?.memory)} format={bytes} />
  ),
  "Disk used": ({ space }: Pick<Node, "space">): ReactNode =>
    space && <Meter label="Disk" value={space.used_bytes} limit={space.used_bytes + space.free_bytes} format={bytes} />,
};

export function Nodes(): ReactNode {
  const nodes = useAll("node");
  return (
    <Page
      title="Nodes"
      actions={
        <>
          <Do role="admin" action={rebalancing}>
            Rebalance
          </Do>
          <Do role="admin" action={() => promotion(nodes.items)}>
            Promote
          </Do>
          <Do role="admin" isPrimary action={() => ADDITION}>
            Add a node
          </Do>
        </>
      }
    >
      <Table
        label="Nodes"
        rows={nodes}
        keyOf={idOf}
        empty="No host has joined yet."
        columns={[
          { title: "Name", cell: (node) => <To path={`/nodes/${node.id}`}>{node.name}</To> },
          { title: "Phase", cell: (node) => <NodePhase node={node} /> },
          { title: "VMs", cell: (node) => node.vms },
          nodes.items.some((node) => node.scheduler) && {
            title: "Scheduler",
            cell: (node) => <SchedulerState node={node} />,
          },
          ...Object.entries(METERS).map(([title, cell]) => ({ title, cell, look: "minor" as const })),
          messageColumn(nodes.items),
        ]}
      />
    </Page>
  );
}
