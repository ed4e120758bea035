import type { ReactNode } from "react";

import { openEdit, patching } from "../../actions/drafts";
import { namesOf, useAll, type Live } from "../../api/live";
import type { View, Vm } from "../../api/types";
import { Button, Do, type Action } from "../../components/Action";
import { Facts, Section } from "../../components/Page";
import { BUTTONS, idOf, NAME, PHASE, Table } from "../../components/Table";
import type { Field } from "../../lib/document";
import { size } from "../../lib/format";
import { listOf } from "../../lib/patch";
import { addressesOf } from "../Vms";
import { VolumeButtons, VOLUME_COLUMNS } from "../Volumes";

export const SIZE_FIELDS: Field[] = [
  { path: ["vcpus"], label: "vCPUs", shape: "number", isRequired: true },
  { path: ["memory"], label: "Memory", isRequired: true },
];

type Parts = "volumes" | "nics";

/** In the order in which the guest has them. */
function partsOf<T extends View>(vm: Vm, key: Parts, all: Live<T>): Live<T> {
  const find = (name: unknown): T[] => all.items.filter((own) => own.name === name && own.project === vm.project);
  return { ...all, items: listOf(vm.spec, key).flatMap(find) };
}

function detachment(vm: Vm, key: Parts, name: string): Action {
  const explanation =
    key === "volumes"
      ? "The volume and its data are kept. Unmount it in the guest first."
      : "The NIC keeps its addresses.";
  return patching(vm, { title: `Detach ${name}`, verb: "Detach", explanation }, () => ({
    [key]: listOf(vm.spec, key).filter((own) => own !== name),
  }));
}

/** A part that is declared inside its VM is named after it. This one must not be taken for any that exists. */
function freeName(vm: Vm, stem: string, all: Live<View>): string {
  const taken = new Set(all.items.filter((own) => own.project === vm.project).map((own) => own.name));
  for (let number = 0; ; number++) if (!taken.has(`${vm.name}-${stem}${number}`)) return `${stem}${number}`;
}

function Disks({ vm }: { vm: Vm }): ReactNode {
  const [all, shares] = [useAll("volume"), namesOf(useAll("share"))];
  const loose = all.items.filter((own) => !own.vm && own.project === vm.project).map((own) => own.name);
  const withVolume = (volume: unknown): { volumes: unknown[] } => ({
    volumes: [...listOf(vm.spec, "volumes"), volume],
  });
  const add = (): Action =>
    patching(
      vm,
      {
        title: `Add a disk to ${vm.name}`,
        verb: "Add",
        explanation: "The disk is new and empty.",
        inputs: {
          size: { label: "Size", initial: "10GiB", isRequired: true },
          share: { label: "Keep it on", options: shares, blank: "Its node's own disk" },
        },
      },
      ({ size, share }) =>
        withVolume({ name: freeName(vm, "disk", all), size, ...(share && { type: "volume/nfs", share }) }),
    );
  const attach = (): Action =>
    patching(
      vm,
      {
        title: `Attach a volume to ${vm.name}`,
        verb: "Attach",
        explanation: "These volumes are on no VM.",
        inputs: { volume: { label: "Volume", options: loose, initial: loose[0] } },
      },
      ({ volume }) => withVolume(volume),
    );
  const actions = all.isComplete && (
    <>
      {loose.length > 0 && (
        <Do role="operator" action={attach}>
          Attach a volume
        </Do>
      )}
      <Do role="operator" action={add}>
        Add a disk
      </Do>
    </>
  );
  return (
    <Section title="Disks" actions={actions}>
      <Table
        label="Disks"
        rows={partsOf(vm, "volumes", all)}
        keyOf={idOf}
        empty="It has no disks."
        columns={[
          NAME,
          ...VOLUME_COLUMNS,
          {
            ...BUTTONS,
            cell: (volume) => (
              <>
                <VolumeButtons volume={volume} />
                <Do role="operator" of={volume.name} action={() => detachment(vm, "volumes", volume.name)}>
                  Detach
                </Do>
              </>
            ),
          },
        ]}
      />
    </Section>
  );
}

function Nics({ vm }: { vm: Vm }): ReactNode {
  const [all, networks] = [useAll("nic"), useAll("network")];
  const options = namesOf({
    ...networks,
    items: networks.items.filter((own) => own.project === vm.project || own.project === "default"),
  });
  const add = (): Action =>
    patching(
      vm,
      {
        title: `Add a NIC to ${vm.name}`,
        verb: "Add",
        explanation: "It gets a free address of the network.",
        inputs: { network: { label: "Network", options, initial: options[0], isRequired: true } },
      },
      ({ network }) => ({ nics: [...listOf(vm.spec, "nics"), { name: freeName(vm, "nic", all), network }] }),
    );
  return (
    <Section
      title="NICs"
      actions={
        all.isComplete &&
        options.length > 0 && (
          <Do role="operator" action={add}>
            Add a NIC
          </Do>
        )
      }
    >
      <Table
        label="NICs"
        rows={partsOf(vm, "nics", all)}
        keyOf={idOf}
        empty="It has no NICs."
        columns={[
          NAME,
          PHASE,
          { title: "Network", cell: (nic) => nic.network },
          { title: "Addresses", cell: (nic) => addressesOf(nic).join(", ") },
          { title: "MAC", look: "minor", cell: (nic) => <code>{nic.hw_addr}</code> },
          {
            ...BUTTONS,
            cell: (nic) => (
              <Do role="operator" of={nic.name} action={() => detachment(vm, "nics", nic.name)}>
                Detach
              </Do>
            ),
          },
        ]}
      />
    </Section>
  );
}

export function Hardware({ vm }: { vm: Vm }): ReactNode {
  const isos = [...new Set(useAll("node").items.flatMap((node) => node.images ?? []))].filter((name) =>
    /\.iso$/i.test(name),
  );
  const fields: Field[] = [
    ...SIZE_FIELDS,
    { path: ["cdroms", 0], label: "CD-ROM", suggestions: isos, hint: "Empty it to eject the disc" },
    { path: ["cpu_model"], label: "CPU model", suggestions: ["x86-64-v2", "x86-64-v3", "x86-64-v4", "host-model"] },
  ];
  const stated = (key: string): string | undefined => {
    const value = vm.spec?.[key];
    return typeof value === "string" ? value : value === true ? "Yes" : undefined;
  };
  const cdroms = listOf(vm.spec, "cdroms").map((own) => (typeof own === "string" ? own : (own as { url: string }).url));
  return (
    <>
      <Section
        title="Machine"
        actions={
          <Button role="operator" onClick={() => openEdit(vm, fields)}>
            Edit
          </Button>
        }
      >
        <Facts
          facts={{
            vCPUs: vm.vcpus,
            Memory: size(vm.memory),
            "CPU model": vm.hardware?.cpu_model,
            "Machine type": vm.hardware?.machine,
            Firmware: stated("firmware")?.toUpperCase(),
            "Secure Boot": stated("secure_boot"),
            TPM: stated("tpm"),
            "CD-ROMs": cdroms.join(", "),
            "Guest agent": vm.guest_agent ? "Connected" : "Not connected",
          }}
        />
      </Section>
      <Disks vm={vm} />
      <Nics vm={vm} />
    </>
  );
}
