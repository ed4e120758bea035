import { useMemo, useState, type ReactNode } from "react";

import { backup, power, vmDeletion } from "../actions/vms";
import { namesOf, useAll, useListed } from "../api/live";
import { useRights } from "../api/queries";
import type { Vm } from "../api/types";
import { Do } from "../components/Action";
import { Labels } from "../components/Badge";
import { Input } from "../components/Input";
import { Page, To } from "../components/Page";
import { idOf, listed, PHASE, projectColumn, Table, type Column, type Columns } from "../components/Table";
import { count, pairs, size } from "../lib/format";
import { useParameter } from "../lib/project";

export function addressesOf(own: Pick<Vm, "addresses" | "guest_addresses">): string[] {
  return [...new Set([...own.addresses, ...(own.guest_addresses ?? [])])];
}

export function vmColumns(vms: Vm[]): Columns<Vm> {
  return [
    { title: "Name", cell: (vm) => <To path={`/vms/${vm.id}`}>{vm.name}</To> },
    projectColumn(vms),
    PHASE,
    { title: "Node", cell: (vm) => (vm.transit ? `${vm.node} → ${vm.transit.to}` : vm.node) },
    { title: "Size", look: "minor", cell: (vm) => `${count(vm.vcpus, "vCPU")}, ${size(vm.memory)}` },
    { title: "Address", look: "minor", cell: (vm) => addressesOf(vm)[0] },
    { title: "Labels", look: "minor", cell: (vm) => <Labels labels={vm.labels} /> },
  ];
}

/** Each word must be in the VM's name, its node, a label or an address. */
function matching(vms: Vm[], search: string, phase: string): Vm[] {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const hasWords = (vm: Vm): boolean => {
    const text = [vm.name, vm.node, ...pairs(vm.labels), ...addressesOf(vm)].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  return vms.filter((vm) => (!phase || vm.phase === phase) && (words.length === 0 || hasWords(vm)));
}

export function Vms(): ReactNode {
  const [all, repositories, { has }] = [useListed("vm"), namesOf(useAll("repository")), useRights()];
  const [[search, setSearch], [phase, setPhase]] = [useParameter("q"), useParameter("phase")];
  const [ticked, setTicked] = useState(new Set<string>());
  const vms = useMemo(() => matching(all.items, search, phase), [all, search, phase]);
  // A VM that a filter hides is not acted on, even if it is ticked.
  const chosen = ticked.size > 0 ? vms.filter((vm) => ticked.has(vm.id)) : [];
  const toggle = (id: string): void =>
    setTicked(new Set(ticked.has(id) ? [...ticked].filter((own) => own !== id) : [...ticked, id]));
  const isAllChosen = chosen.length === vms.length;
  const check: Column<Vm> = {
    title: "Choose",
    look: "check",
    control: (
      <input
        type="checkbox"
        aria-label="Choose all"
        checked={isAllChosen}
        onChange={() => setTicked(new Set(isAllChosen ? [] : vms.map((vm) => vm.id)))}
      />
    ),
    cell: (vm) => (
      <input
        type="checkbox"
        aria-label={`Choose ${vm.name}`}
        checked={ticked.has(vm.id)}
        onChange={() => toggle(vm.id)}
      />
    ),
  };
  const create = has("operator") && (
    <To className="button primary" path="/vms/new">
      New VM
    </To>
  );
  return (
    <Page title="VMs" actions={create}>
      <div className="toolbar">
        <Input label="Search names, labels, nodes and addresses" value={search} onChange={setSearch} />
        <Input
          label="Phase"
          options={[...new Set(all.items.map((vm) => vm.phase))].sort()}
          blank="Any"
          value={phase}
          onChange={setPhase}
        />
      </div>
      <div className="selection" role="status">
        <span className="muted">
          {chosen.length > 0
            ? `${chosen.length.toLocaleString()} chosen`
            : `${count(vms.length, "VM")}${all.isComplete ? "" : " so far"}`}
        </span>
        {chosen.length > 0 && (
          <div className="actions">
            <Do role="console" action={() => power(chosen, "start")}>
              Start
            </Do>
            <Do role="console" action={() => power(chosen, "stop")}>
              Stop
            </Do>
            <Do role="console" action={() => power(chosen, "restart")}>
              Restart
            </Do>
            {repositories.length > 0 && (
              <Do role="operator" action={() => backup(chosen, repositories)}>
                Back up
              </Do>
            )}
            <Do role="operator" action={() => vmDeletion(chosen)}>
              Delete
            </Do>
          </div>
        )}
      </div>
      <Table
        label="VMs"
        rows={listed(vms, all.isComplete)}
        keyOf={idOf}
        columns={[has("console") && check, ...vmColumns(all.items)]}
        empty={all.items.length > 0 ? "No VM matches." : "There are no VMs yet."}
      />
    </Page>
  );
}
