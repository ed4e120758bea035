import type { ReactNode } from "react";

import { deletion } from "../actions/deletion";
import { creation, openDraft, openEdit } from "../actions/drafts";
import { useAll } from "../api/live";
import { useCaller, useRights } from "../api/queries";
import { Button, Do } from "../components/Action";
import { Phase } from "../components/Badge";
import type { Draft } from "../components/Composer";
import { Facts, Missing, Notice, Page, Section, To } from "../components/Page";
import { BUTTONS, idOf, listed, messageColumn, PHASE, projectColumn, Table } from "../components/Table";
import type { Field } from "../lib/document";
import { useProject } from "../lib/project";
import { addressesOf } from "./Vms";

const PARAMETERS: Record<string, Field | undefined> = {
  "network/vlan": { path: ["parameters", "vlan_id"], label: "VLAN id", shape: "number", isRequired: true },
  "network/vxlan": { path: ["parameters", "vni"], label: "VNI", shape: "number", isRequired: true },
  "network/flat": { path: ["parameters", "bridge"], label: "The nodes' bridge", isRequired: true },
};

const FIELDS: Field[] = [
  {
    path: ["subnets", 0, "cidr"],
    label: "Subnet",
    hint: "Such as 10.20.0.0/24 or fd00:20::/64. For both, add the second in the text",
  },
  { path: ["subnets", 0, "gateway"], label: "Gateway" },
  { path: ["subnets", 0, "domain"], label: "DNS domain" },
  { path: ["mtu"], label: "MTU", shape: "number" },
];

function newNetwork(isAdmin: boolean, project?: string): Draft {
  const options = ["network/nat", "network/vlan", "network/vxlan", ...(isAdmin ? ["network/flat"] : [])];
  const type: Field = {
    path: ["type"],
    label: "Type",
    options,
    hint: "A NAT network stays on each node. The others join the guests of all nodes",
  };
  const draft = creation(
    { type: "network/nat", subnets: [{ cidr: "10.20.0.0/24", dhcp: true }] },
    (valueAt) => [type, PARAMETERS[valueAt("type")] ?? [], FIELDS].flat(),
    project,
  );
  return {
    ...draft,
    follow(document, changed) {
      draft.follow?.(document, changed);
      if (changed.label !== type.label) return;
      const own = PARAMETERS[String(document.getIn(["spec", 0, "type"]))];
      const parameters = ["spec", 0, "parameters"];
      if (document.hasIn(parameters) && !(own && document.hasIn(["spec", 0, ...own.path])))
        document.deleteIn(parameters);
    },
  };
}

export function Networks(): ReactNode {
  const [all, project, { has }] = [useAll("network"), useProject(), useRights()];
  const networks = all.items.filter((own) => !project || own.project === project || own.project === "default");
  return (
    <Page
      title="Networks"
      actions={
        <Button role="operator" isPrimary onClick={() => openDraft("New network", newNetwork(has("admin"), project))}>
          New network
        </Button>
      }
    >
      <Table
        label="Networks"
        rows={listed(networks, all.isComplete)}
        keyOf={idOf}
        empty="There are no networks yet. A NAT network needs nothing from your switches."
        columns={[
          { title: "Name", cell: (own) => <To path={`/networks/${own.id}`}>{own.name}</To> },
          projectColumn(networks),
          PHASE,
          { title: "Segment", cell: (own) => own.segment },
          { title: "Subnets", look: "minor", cell: (own) => own.subnets.join(", ") },
          { title: "NICs", look: "minor", cell: (own) => own.nics },
          messageColumn(networks),
        ]}
      />
    </Page>
  );
}

export function NetworkPage({ id }: { id: string }): ReactNode {
  const [networks, all, confinedTo] = [useAll("network"), useAll("nic"), useCaller().data?.project];
  const network = networks.items.find((own) => own.id === id);
  if (!network) return <Missing what="network" isComplete={networks.isComplete} />;
  // A project's own network hides one of the project `default` that has the same name.
  const hiders = networks.items.filter((own) => own.name === network.name).map((own) => own.project);
  const nics = all.items.filter(
    (nic) =>
      nic.network === network.name && network.project === (hiders.includes(nic.project) ? nic.project : "default"),
  );
  nics.sort((a, b) => (a.addresses[0] ?? "").localeCompare(b.addresses[0] ?? "", "en", { numeric: true }));
  const actions = (!confinedTo || confinedTo === network.project) && (
    <>
      <Button role="operator" onClick={() => openEdit(network, FIELDS)}>
        Edit
      </Button>
      <Do role="operator" action={() => deletion(network, "This is refused while a NIC is on it.")}>
        Delete
      </Do>
    </>
  );
  return (
    <Page
      title={network.name}
      parent={["Networks", "/networks"]}
      badge={<Phase phase={network.phase} />}
      actions={actions}
    >
      {network.message && <Notice>{network.message}</Notice>}
      <Facts
        facts={{
          Segment: network.segment,
          Subnets: network.subnets.join(", "),
          MTU: network.mtu,
          Project: network.project,
          Request: network.request,
        }}
      />
      <Section title="Addresses">
        <Table
          label="Addresses"
          rows={listed(nics, all.isComplete)}
          keyOf={idOf}
          empty="No NIC is on this network."
          columns={[
            { title: "Address", cell: (nic) => <strong>{addressesOf(nic).join(", ") || "None"}</strong> },
            { title: "VM", cell: (nic) => nic.vm },
            projectColumn(nics),
            { title: "NIC", look: "minor", cell: (nic) => nic.name },
            { title: "MAC", look: "minor", cell: (nic) => <code>{nic.hw_addr}</code> },
            {
              ...BUTTONS,
              cell: (nic) =>
                !nic.vm && (
                  <Do role="operator" of={nic.name} action={() => deletion(nic, "Its addresses become free.")}>
                    Delete
                  </Do>
                ),
            },
          ]}
        />
      </Section>
    </Page>
  );
}
