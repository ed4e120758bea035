import { Suspense, type ReactNode } from "react";
import { useLocation } from "wouter";

import { Composer, creation, LABELS } from "../actions/drafts";
import { cloning } from "../actions/vms";
import { namesOf, useAll, useListed } from "../api/live";
import { homeProject } from "../api/queries";
import type { Outcome } from "../api/types";
import { Do } from "../components/Action";
import { Loading, Page, Tabs } from "../components/Page";
import { BUTTONS, idOf, Table } from "../components/Table";
import type { Field } from "../lib/document";
import { useHref, useProject } from "../lib/project";
import { isIso } from "./Isos";
import { SIZE_FIELDS } from "./vm/Hardware";
import { vmColumns } from "./Vms";

function Form({ fromIso }: { fromIso: boolean }): ReactNode {
  const [[, navigate], href, chosen] = [useLocation(), useHref(), useProject()];
  const [nodes, allNetworks, shares] = [useAll("node"), useAll("network"), useAll("share")];
  if (![nodes, allNetworks, shares].every((list) => list.isComplete)) return <Loading />;
  const project = homeProject(chosen);
  const files = [...new Set(nodes.items.flatMap((node) => node.images ?? []))]
    .filter((name) => isIso(name) === fromIso)
    .sort();
  const networks = namesOf({
    ...allNetworks,
    items: allNetworks.items.filter((own) => [project, "default"].includes(own.project ?? "")),
  });
  const source: Field = {
    path: fromIso ? ["cdroms", 0] : ["volumes", 0, "image"],
    label: fromIso ? "ISO" : "Image",
    suggestions: files,
    isRequired: true,
    hint: "A file in the nodes' image folders. For a download, write its url and sha256 in the request file",
  };
  const login: Field[] = [
    { path: ["cloud_init", "user"], label: "User", hint: "cloud-init makes this account at the first boot" },
    { path: ["cloud_init", "ssh_authorized_keys"], label: "SSH public keys", type: "lines", shape: "list" },
  ];
  const fields: Field[] = [
    source,
    ...SIZE_FIELDS,
    { path: ["volumes", 0, "size"], label: "Disk size", isRequired: true },
    {
      path: ["volumes", 0, "share"],
      label: "Keep the disk on",
      options: namesOf(shares),
      blank: "Its node's own disk",
    },
    { path: ["nics", 0, "network"], label: "Network", options: networks, blank: "None" },
    ...(fromIso ? [{ path: ["os"], label: "Operating system", options: ["windows"], blank: "linux" }] : login),
    LABELS,
  ];
  const [file, network] = [files[0], networks[0]];
  const vm = {
    type: "vm",
    vcpus: 2,
    memory: "2GiB",
    volumes: [{ size: "20GiB", ...(file && !fromIso && { image: file }) }],
    ...(file && fromIso && { cdroms: [file] }),
    ...(network && { nics: [{ network }] }),
  };
  const draft = creation(vm, () => fields, project);
  const follow: typeof draft.follow = (document, changed) => {
    draft.follow?.(document, changed);
    if (changed.path.at(-1) !== "share") return;
    const disk = ["spec", 0, "volumes", 0];
    if (document.hasIn([...disk, "share"])) document.setIn([...disk, "type"], "volume/nfs");
    else if (document.hasIn([...disk, "type"])) document.deleteIn([...disk, "type"]);
  };
  const done = ({ changes }: Outcome): void =>
    navigate(href(`/vms/${changes?.find((change) => change.kind === "vm")?.id ?? ""}`));
  return (
    <Suspense fallback={<Loading />}>
      {project !== "default" && <p className="muted">It is made in the project {project}.</p>}
      <Composer key={project} draft={{ ...draft, follow }} onDone={done} onCancel={() => navigate(href("/vms"))} />
    </Suspense>
  );
}

function Originals(): ReactNode {
  const vms = useListed("vm");
  const clone = {
    ...BUTTONS,
    cell: (vm: (typeof vms.items)[number]) => (
      <Do role="operator" of={vm.name} action={() => cloning(vm)}>
        Clone
      </Do>
    ),
  };
  return (
    <Table
      label="VMs to clone"
      rows={vms}
      keyOf={idOf}
      columns={[...vmColumns(vms.items), clone]}
      empty="There is no VM to clone."
    />
  );
}

export function NewVm({ source }: { source?: string }): ReactNode {
  return (
    <Page title="New VM" parent={["VMs", "/vms"]}>
      <Tabs
        label="Source"
        tabs={[
          ["From an image", "/vms/new"],
          ["From an ISO", "/vms/new/iso"],
          ["Clone a VM", "/vms/new/clone"],
        ]}
      />
      {source === "clone" ? <Originals /> : <Form key={source} fromIso={source === "iso"} />}
    </Page>
  );
}
