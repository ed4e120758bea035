import type { ReactNode } from "react";

import { about, answer, api, scope } from "../../api/client";
import { useFetched } from "../../api/queries";
import type { Vm } from "../../api/types";
import { Do, type Action } from "../../components/Action";
import { Section } from "../../components/Page";
import { BUTTONS, messageColumn, NAME, PHASE, Table } from "../../components/Table";
import { flag, hostler, path } from "../../lib/command";
import { time } from "../../lib/format";

function taking(vm: Vm): Action {
  return {
    title: `Take a snapshot of ${vm.name}`,
    verb: "Take snapshot",
    explanation: "It holds all the VM's disks at one instant. It is kept inside those disks, so it is no backup.",
    inputs: { name: { label: "Name", hint: "The default is the time" }, description: { label: "Description" } },
    command: ({ name, description }) =>
      hostler(vm.project, "snapshot", "create", path(vm), name, ...flag("--description", description)),
    run: ({ name, description }) =>
      answer(
        api.POST("/v1/vms/{name}/snapshots", { params: about(vm), body: { name: name || null, description } }),
      ).then(() => "Taking a snapshot."),
  };
}

function reverting(vm: Vm, snapshot: string): Action {
  return {
    title: `Revert ${vm.name} to ${snapshot}`,
    verb: "Revert",
    explanation: "All that was written since is lost. A running guest is stopped, and started again.",
    isDangerous: true,
    command: () => hostler(vm.project, "snapshot", "revert", path(vm), `snapshot/${snapshot}`),
    run: (_, erase) =>
      answer(
        api.POST("/v1/vms/{name}/snapshots/{snapshot}/revert", {
          params: { path: { name: vm.id, snapshot }, query: { ...scope(vm), erase } },
        }),
      ).then(() => "Reverting."),
  };
}

function deleting(vm: Vm, snapshot: string): Action {
  return {
    title: `Delete the snapshot ${snapshot}`,
    verb: "Delete",
    explanation: `You can no longer take ${vm.name} back to it. Nothing changes for the guest.`,
    isDangerous: true,
    command: () => hostler(vm.project, "snapshot", "delete", path(vm), `snapshot/${snapshot}`),
    run: () =>
      answer(
        api.DELETE("/v1/vms/{name}/snapshots/{snapshot}", {
          params: { path: { name: vm.id, snapshot }, query: scope(vm) },
        }),
      ).then(() => "Deleting."),
  };
}

export function Snapshots({ vm }: { vm: Vm }): ReactNode {
  const snapshots = useFetched(["snapshots", vm.id], async () =>
    (await answer(api.GET("/v1/vms/{name}/snapshots", { params: about(vm) }))).reverse(),
  );
  return (
    <Section
      title="Snapshots"
      actions={
        <Do role="operator" action={() => taking(vm)}>
          Take snapshot
        </Do>
      }
    >
      <Table
        label="Snapshots"
        rows={snapshots}
        keyOf={(own) => own.name}
        empty="It has no snapshots."
        columns={[
          NAME,
          PHASE,
          { title: "Taken", cell: (own) => time(own.created_at) },
          { title: "Quiesced", look: "minor", cell: (own) => (own.quiesced ? "Yes" : "No") },
          { title: "Description", look: "minor", cell: (own) => own.description },
          messageColumn(snapshots.data),
          {
            ...BUTTONS,
            cell: ({ name }) => (
              <>
                <Do role="operator" of={name} action={() => reverting(vm, name)}>
                  Revert
                </Do>
                <Do role="operator" of={name} action={() => deleting(vm, name)}>
                  Delete
                </Do>
              </>
            ),
          },
        ]}
      />
    </Section>
  );
}
