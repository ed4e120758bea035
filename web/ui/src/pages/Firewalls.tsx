import type { ReactNode } from "react";
import { deletion } from "../actions/deletion";
import { creation, openDraft, openEdit } from "../actions/drafts";
import { addRule, removeRule } from "../actions/rules";
import { about, answer, api } from "../api/client";
import { useAll } from "../api/live";
import { useFetched } from "../api/queries";
import type { Schemas, ViewOf } from "../api/types";
import { Button, Do } from "../components/Action";
import { Phase } from "../components/Badge";
import { Facts, Missing, Notice, Page, Section, To } from "../components/Page";
import { BUTTONS, idOf, listed, messageColumn, PHASE, projectColumn, Table } from "../components/Table";
import type { Field } from "../lib/document";
import { count } from "../lib/format";
import { useProject } from "../lib/project";
import { isPlain, peersOf, portsOf, rulesOf, type Direction, type Selector } from "../lib/rules";
import { Reachability } from "./Reachability";
import { addressesOf } from "./Vms";

type Firewall = ViewOf<"firewall">;

const SELECTOR: Field = {
  path: ["selector"],
  label: "Guards the VMs with these labels",
  type: "lines",
  shape: "labels",
  hint: "One key=value on each line",
  isRequired: true,
};

const FIRST_RULE: Field[] = [
  {
    path: ["ingress", 0, "from", 0, "selector"],
    label: "Lets in the VMs with these labels",
    type: "lines",
    shape: "labels",
    hint: "With none, anyone may reach the ports",
  },
  {
    path: ["ingress", 0, "ports"],
    label: "On these ports",
    type: "lines",
    shape: "list",
    hint: "One on each line, such as 5432 or 53/udp. With none, all",
  },
];

export function droppedPackets(dropped: Schemas["Dropped"] | null | undefined): string | undefined {
  return dropped ? `${dropped.inbound ?? 0} inbound, ${dropped.outbound ?? 0} outbound` : undefined;
}

function ruleCount(rules: number | null | undefined): string {
  return typeof rules !== "number" ? "Open" : rules === 0 ? "Closed" : count(rules, "rule");
}

export function Firewalls(): ReactNode {
  const [all, project] = [useAll("firewall"), useProject()];
  const firewalls = all.items.filter((own) => !project || own.project === project);
  const draft = (): void =>
    openDraft(
      "New firewall",
      creation({ type: "firewall", ingress: [] }, () => [SELECTOR, ...FIRST_RULE], project),
    );
  return (
    <Page
      title="Firewalls"
      actions={
        <Button role="operator" isPrimary onClick={draft}>
          New firewall
        </Button>
      }
    >
      <Table
        label="Firewalls"
        rows={listed(firewalls, all.isComplete)}
        keyOf={idOf}
        empty="There are no firewalls, so every VM is open to its networks."
        columns={[
          { title: "Name", cell: (own) => <To path={`/firewalls/${own.id}`}>{own.name}</To> },
          projectColumn(firewalls),
          PHASE,
          { title: "Selector", look: "minor", cell: (own) => own.selector || "Every VM" },
          { title: "VMs", cell: (own) => own.vms.length },
          { title: "Incoming", look: "minor", cell: (own) => ruleCount(own.ingress) },
          { title: "Outgoing", look: "minor", cell: (own) => ruleCount(own.egress) },
          messageColumn(firewalls),
        ]}
      />
      <Reachability />
    </Page>
  );
}

function Rules({ firewall, direction }: { firewall: Firewall; direction: Direction }): ReactNode {
  const rules = rulesOf(firewall, direction);
  const title = direction === "ingress" ? "Incoming connections" : "Outgoing connections";
  return (
    <Section
      title={title}
      actions={
        <Do role="operator" of={title.toLowerCase()} action={() => addRule(firewall, direction)}>
          Add a rule
        </Do>
      }
    >
      <Table
        label={title}
        rows={listed((rules ?? []).map((rule, index) => ({ rule, index })))}
        keyOf={({ index }) => String(index)}
        empty={rules ? "This firewall allows none." : "This firewall does not restrict them."}
        columns={[
          { title: "Rule", look: "minor", cell: ({ index }) => index + 1 },
          { title: direction === "ingress" ? "From" : "To", look: "text", cell: ({ rule }) => peersOf(rule) },
          { title: "Ports", look: "text", cell: ({ rule }) => portsOf(rule) },
          {
            ...BUTTONS,
            cell: ({ index }) => (
              <Do
                role="operator"
                of={`rule ${index + 1} of ${title.toLowerCase()}`}
                action={() => removeRule(firewall, direction, index)}
              >
                Remove
              </Do>
            ),
          },
        ]}
      />
    </Section>
  );
}

export function FirewallPage({ id }: { id: string }): ReactNode {
  const [firewalls, all] = [useAll("firewall"), useAll("vm")];
  const firewall = firewalls.items.find((own) => own.id === id);
  // A list leaves out the counts of packets.
  const whole = useFetched(["firewall", firewall?.id], async () =>
    firewall ? answer(api.GET("/v1/firewalls/{name}", { params: about(firewall) })) : null,
  ).data;
  if (!firewall) return <Missing what="firewall" isComplete={firewalls.isComplete} />;
  const guarded = new Set(firewall.vms);
  const vms = all.items.filter((own) => own.project === firewall.project && guarded.has(own.name));
  const actions = (
    <>
      <Button
        role="operator"
        onClick={() => openEdit(firewall, isPlain(firewall.spec?.selector as Selector) ? [SELECTOR] : [])}
      >
        Edit
      </Button>
      <Do role="operator" action={() => deletion(firewall, "A VM that no other firewall guards is open afterwards.")}>
        Delete
      </Do>
    </>
  );
  return (
    <Page
      title={firewall.name}
      parent={["Firewalls", "/firewalls"]}
      badge={<Phase phase={firewall.phase} />}
      actions={actions}
    >
      {firewall.message && <Notice tone={firewall.phase === "Failed" ? "bad" : "busy"}>{firewall.message}</Notice>}
      <Facts
        facts={{
          Selector: firewall.selector || "Every VM of its project",
          "Dropped packets": whole?.kind === "firewall" && droppedPackets(whole.dropped),
          Project: firewall.project,
          Request: firewall.request,
        }}
      />
      <Rules firewall={firewall} direction="ingress" />
      <Rules firewall={firewall} direction="egress" />
      <Section title="Guarded VMs">
        <Table
          label="Guarded VMs"
          rows={listed(vms, all.isComplete)}
          keyOf={idOf}
          empty="No VM has these labels yet."
          columns={[
            { title: "Name", cell: (vm) => <To path={`/vms/${vm.id}`}>{vm.name}</To> },
            PHASE,
            { title: "Addresses", look: "minor", cell: (vm) => addressesOf(vm).join(", ") },
          ]}
        />
      </Section>
    </Page>
  );
}
