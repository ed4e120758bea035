import { lazy, Suspense, type ReactNode } from "react";
import { useLocation } from "wouter";

import { cancellation, cloning, migration, power, vmDeletion } from "../../actions/vms";
import { namesOf, useAll } from "../../api/live";
import { useRights } from "../../api/queries";
import type { Vm } from "../../api/types";
import { Do } from "../../components/Action";
import { Phase } from "../../components/Badge";
import { Meter } from "../../components/Meter";
import { Loading, Missing, Notice, Page, Tabs } from "../../components/Page";
import { bytes } from "../../lib/format";
import { useHref } from "../../lib/project";
import { EventTable } from "../Events";
import { VmBackups } from "./Backups";
import { Hardware } from "./Hardware";
import { Snapshots } from "./Snapshots";
import { Summary } from "./Summary";

const Screen = lazy(() => import("../../consoles/Screen"));
const Serial = lazy(() => import("../../consoles/Serial"));

function Actions({ vm }: { vm: Vm }): ReactNode {
  const [[, navigate], href, nodes] = [useLocation(), useHref(), namesOf(useAll("node"))];
  if (vm.phase === "Deleting") return null;
  const isOff = vm.spec?.status === "poweroff";
  return (
    <>
      {isOff && (
        <Do role="console" isPrimary action={() => power([vm], "start")}>
          Start
        </Do>
      )}
      {vm.phase === "Paused" && (
        <Do role="console" isPrimary action={() => power([vm], "resume")}>
          Resume
        </Do>
      )}
      {!isOff && (
        <Do role="console" action={() => power([vm], "stop")}>
          Stop
        </Do>
      )}
      {!isOff && (
        <Do role="console" action={() => power([vm], "restart")}>
          Restart
        </Do>
      )}
      {vm.phase === "Running" && (
        <Do role="console" action={() => power([vm], "pause")}>
          Pause
        </Do>
      )}
      {vm.transit && (
        <Do role="operator" action={() => cancellation(vm)}>
          Call off migration
        </Do>
      )}
      {!vm.transit && vm.node && (
        <Do role="operator" action={() => migration(vm, nodes)}>
          Migrate
        </Do>
      )}
      <Do role="operator" action={() => cloning(vm)}>
        Clone
      </Do>
      <Do role="operator" action={() => vmDeletion([vm], () => navigate(href("/vms")))}>
        Delete
      </Do>
    </>
  );
}

export function VmPage({ id, tab = "" }: { id: string; tab?: string }): ReactNode {
  const [vms, { has }] = [useAll("vm"), useRights()];
  const vm = vms.items.find((own) => own.id === id);
  if (!vm) return <Missing what="VM" isComplete={vms.isComplete} />;
  const consoles: [string, string, ReactNode][] = [
    ["Screen", "screen", <Screen vm={vm} />],
    ["Serial console", "serial", <Serial vm={vm} />],
  ];
  const tabs: typeof consoles = [
    ["Summary", "", <Summary vm={vm} />],
    ...(has("console") ? consoles : []),
    ["Hardware", "hardware", <Hardware vm={vm} />],
    ["Snapshots", "snapshots", <Snapshots vm={vm} />],
    ["Backups", "backups", <VmBackups vm={vm} />],
    ["Events", "events", <EventTable project={vm.project ?? undefined} object={`vm/${vm.name}`} />],
  ];
  const content = tabs.find(([, own]) => own === tab)?.[2];
  if (!content) return <Missing what="page" isComplete />;
  return (
    <Page title={vm.name} parent={["VMs", "/vms"]} badge={<Phase phase={vm.phase} />} actions={<Actions vm={vm} />}>
      {vm.message && <Notice tone={vm.phase === "Failed" ? "bad" : "busy"}>{vm.message}</Notice>}
      {!!vm.transit?.total && (
        <Meter label="Migration" value={vm.transit.done} limit={vm.transit.total} format={bytes} isProgress />
      )}
      {vm.setback && !vm.transit && <Notice>{`its last move did not happen: ${vm.setback}`}</Notice>}
      {!!vm.pending?.length && (
        <Notice>{`these changes take effect at its next restart: ${vm.pending.join(", ")}`}</Notice>
      )}
      <Tabs label="Parts of the VM" tabs={tabs.map(([title, own]) => [title, `/vms/${id}${own && "/"}${own}`])} />
      <Suspense fallback={<Loading />}>{content}</Suspense>
    </Page>
  );
}
