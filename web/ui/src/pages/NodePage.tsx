import type { ReactNode } from "react";

import { cordoning, draining, labelling, tainting, taintText, untainting } from "../actions/nodes";
import { demotion } from "../actions/schedulers";
import { useAll } from "../api/live";
import type { Node, Vm } from "../api/types";
import { Do } from "../components/Action";
import { Labels } from "../components/Badge";
import { Meter } from "../components/Meter";
import { Facts, Missing, Notice, Page, Section } from "../components/Page";
import { BUTTONS, idOf, listed, Table, type Column } from "../components/Table";
import { bytes, count } from "../lib/format";
import { METERS, NodePhase, SchedulerState, Survival } from "./Nodes";
import { vmColumns } from "./Vms";

const PROGRESS: Column<Vm> = {
  title: "Copied",
  cell: ({ transit }) =>
    !!transit?.total && <Meter label="Copied" value={transit.done} limit={transit.total} format={bytes} isProgress />,
};

function Drain({ node: { name, drain } }: { node: Node }): ReactNode {
  if (!drain) return null;
  if (drain.failure) return <Notice tone="bad">{`the drain has stopped: ${drain.failure}`}</Notice>;
  if (drain.done) return <Notice tone="good">{`The drain is done, so ${name} can be shut down.`}</Notice>;
  return <Notice>{`It is being drained, with ${count(drain.left.length, "VM or volume")} left.`}</Notice>;
}

export function NodePage({ id }: { id: string }): ReactNode {
  const [nodes, all] = [useAll("node"), useAll("vm")];
  const node = nodes.items.find((own) => own.id === id);
  if (!node) return <Missing what="node" isComplete={nodes.isComplete} />;
  const vms = all.items.filter((vm) => vm.node === node.name || vm.transit?.to === node.name);
  const actions = (
    <>
      <Do role="admin" action={() => cordoning(node, !node.unschedulable)}>
        {node.unschedulable ? "Uncordon" : "Cordon"}
      </Do>
      <Do role="admin" action={() => draining(node)}>
        Drain
      </Do>
      {node.scheduler && node.scheduler.state !== "Only" && (
        <Do role="admin" action={() => demotion(node)}>
          Demote
        </Do>
      )}
    </>
  );
  return (
    <Page title={node.name} parent={["Nodes", "/nodes"]} badge={<NodePhase node={node} />} actions={actions}>
      <Drain node={node} />
      {node.message && !(node.drain && node.phase === "Ready") && <Notice tone="bad">{node.message}</Notice>}
      <Facts
        facts={{
          ...Object.fromEntries(Object.entries(METERS).map(([title, meter]) => [title, meter(node)])),
          Scheduler: node.scheduler && <SchedulerState node={node} />,
          "Control plane without it": node.scheduler && <Survival node={node} />,
          Address: node.address,
          Virtualization: node.virtualization,
          Agent: node.version,
          Uplink: node.uplink,
          "Other libvirt guests": node.foreign_guests?.join(", "),
        }}
      />
      <Section title="VMs">
        <Table
          label="VMs"
          rows={listed(vms, all.isComplete)}
          keyOf={idOf}
          columns={[...vmColumns(vms), vms.some((vm) => vm.transit) && PROGRESS]}
          empty="No VM is on this node."
        />
      </Section>
      <Section
        title="Labels"
        actions={
          <Do role="admin" action={() => labelling(node)}>
            Edit labels
          </Do>
        }
      >
        <Labels labels={node.labels} />
      </Section>
      <Section
        title="Taints"
        actions={
          <Do role="admin" action={() => tainting(node)}>
            Add taint
          </Do>
        }
      >
        <Table
          label="Taints"
          rows={listed(node.taints)}
          keyOf={taintText}
          empty="It has no taints."
          columns={[
            { title: "Taint", cell: (taint) => <code>{taintText(taint)}</code> },
            {
              ...BUTTONS,
              cell: (taint) => (
                <Do role="admin" of={taint.key} action={() => untainting(node, taint)}>
                  Remove
                </Do>
              ),
            },
          ]}
        />
      </Section>
    </Page>
  );
}
