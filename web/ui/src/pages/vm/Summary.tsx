import type { ReactNode } from "react";

import { about, answer, api } from "../../api/client";
import { useAll } from "../../api/live";
import { useCostly } from "../../api/queries";
import type { Vm } from "../../api/types";
import { Labels } from "../../components/Badge";
import { Chart } from "../../components/Chart";
import { Facts, Section, To } from "../../components/Page";
import { bytes, bytesOf, count, sentence, size, time } from "../../lib/format";
import { droppedPackets } from "../Firewalls";
import { addressesOf } from "../Vms";

const rate = (amount: number): string => `${bytes(amount)}/s`;

function Charts({ vm }: { vm: Vm }): ReactNode {
  const { data: samples = [], error } = useCostly(["usage", vm.id, vm.node], 15, () =>
    answer(api.GET("/v1/vms/{name}/usage", { params: about(vm) })),
  );
  const why = error ? sentence(error.message) : "Its node measures it every 15 seconds while it runs";
  return (
    <>
      {samples.length === 0 && <p className="muted">There are no measurements yet. {why}.</p>}
      <div className="cards charts">
        <Chart
          title="CPU"
          samples={samples}
          ceiling={100}
          format={(share) => `${Math.round(share)}%`}
          series={[["Used", (own) => (own.per_second.millicores ?? 0) / 10 / vm.vcpus]]}
        />
        <Chart
          title="Memory"
          samples={samples}
          ceiling={bytesOf(vm.memory)}
          format={bytes}
          series={[["Held on its node", (own) => own.memory_used_bytes]]}
        />
        <Chart
          title="Disks"
          samples={samples}
          ceiling={1 << 20}
          format={rate}
          series={[
            ["Read", (own) => own.per_second.disk_read_bytes ?? 0],
            ["Written", (own) => own.per_second.disk_written_bytes ?? 0],
          ]}
        />
        <Chart
          title="Network"
          samples={samples}
          ceiling={1 << 17}
          format={rate}
          series={[
            ["Received", (own) => own.per_second.network_received_bytes ?? 0],
            ["Sent", (own) => own.per_second.network_sent_bytes ?? 0],
          ]}
        />
      </div>
    </>
  );
}

export function Summary({ vm }: { vm: Vm }): ReactNode {
  const node = useAll("node").items.find((own) => own.name === vm.node);
  // A list leaves out what a failover would do, since that takes a search.
  const whole = useCostly(["vm", vm.id, vm.node, vm.phase], 30, () =>
    answer(api.GET("/v1/vms/{name}", { params: about(vm) })),
  ).data;
  const failover = whole?.kind === "vm" ? whole.failover : undefined;
  const firewalls = useAll("firewall").items.filter(
    (own) => own.project === vm.project && vm.firewalls?.includes(own.name),
  );
  const lastBackup = vm.backups
    ?.map((own) => own.created_at ?? "")
    .sort()
    .at(-1);
  return (
    <>
      <Facts
        facts={{
          Node: node && <To path={`/nodes/${node.id}`}>{node.name}</To>,
          Size: `${count(vm.vcpus, "vCPU")}, ${size(vm.memory)}`,
          Addresses: addressesOf(vm).join(", "),
          Firewalls: firewalls
            .map((own, index) => (
              <span key={own.id}>
                {index > 0 && ", "}
                <To path={`/firewalls/${own.id}`}>{own.name}</To>
              </span>
            ))
            .concat(firewalls.length === 0 ? <span key="none">None, so it is open</span> : []),
          "Dropped packets": whole?.kind === "vm" && droppedPackets(whole.dropped),
          "Last backup": time(lastBackup) || "Never",
          Project: vm.project,
          Request: vm.request,
          Created: time(vm.created_at),
          Labels: Object.keys(vm.labels).length > 0 && <Labels labels={vm.labels} />,
          "Fails over": failover && `${failover.possible ? "Yes" : "No"}: ${failover.message}`,
        }}
      />
      <Section title="The last hour">
        <Charts vm={vm} />
      </Section>
    </>
  );
}
