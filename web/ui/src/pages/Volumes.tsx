import { lazy, type ReactNode } from "react";

import { creation, openDraft } from "../actions/drafts";
import { growth, move, volumeDeletion } from "../actions/volumes";
import { namesOf, useAll, useListed } from "../api/live";
import { homeProject } from "../api/queries";
import type { Volume } from "../api/types";
import { Button, Do } from "../components/Action";
import { Input } from "../components/Input";
import { openDialog } from "../components/Overlays";
import { Page } from "../components/Page";
import {
  BUTTONS,
  idOf,
  listed,
  messageColumn,
  NAME,
  PHASE,
  projectColumn,
  Table,
  type Columns,
} from "../components/Table";
import type { Field } from "../lib/document";
import { bytes, size } from "../lib/format";
import { useParameter, useProject } from "../lib/project";

const Upload = lazy(() => import("./Upload"));

export const VOLUME_COLUMNS: Columns<Volume> = [
  PHASE,
  { title: "Size", cell: (volume) => size(volume.size) },
  { title: "Used", look: "minor", cell: ({ used_bytes }) => typeof used_bytes === "number" && bytes(used_bytes) },
  { title: "Kept on", look: "minor", cell: (volume) => (volume.share ? `share ${volume.share}` : volume.node) },
];

export function VolumeButtons({ volume }: { volume: Volume }): ReactNode {
  const shares = namesOf(useAll("share"));
  return (
    <>
      <Do role="operator" of={volume.name} action={() => growth(volume)}>
        Grow
      </Do>
      {shares.length > 0 && (
        <Do role="operator" of={volume.name} action={() => move(volume, shares)}>
          Move
        </Do>
      )}
      {!volume.vm && (
        <Do role="operator" of={volume.name} action={() => volumeDeletion(volume)}>
          Delete
        </Do>
      )}
    </>
  );
}

export function Volumes(): ReactNode {
  const [all, shares, project] = [useListed("volume"), namesOf(useAll("share")), useProject()];
  const [search, setSearch] = useParameter("q");
  const volumes = all.items.filter((own) =>
    `${own.name} ${own.vm ?? ""}`.toLowerCase().includes(search.trim().toLowerCase()),
  );
  const fields = (valueAt: (key: string) => string): Field[] => [
    { path: ["size"], label: "Size", isRequired: true },
    {
      path: ["type"],
      label: "Type",
      options: shares.length > 0 ? ["volume/file", "volume/nfs"] : ["volume/file"],
      hint: "A volume/file is on one node's disk, and a volume/nfs on a share",
    },
    ...(valueAt("type") === "volume/nfs"
      ? [{ path: ["share"], label: "Share", options: shares, blank: "The only one" }]
      : []),
  ];
  const actions = (
    <>
      <Button
        role="operator"
        onClick={() => openDialog("Upload a disk", <Upload project={homeProject(project)} shares={shares} />)}
      >
        Upload a disk
      </Button>
      <Button
        role="operator"
        isPrimary
        onClick={() => openDraft("New volume", creation({ type: "volume/file", size: "10GiB" }, fields, project))}
      >
        New volume
      </Button>
    </>
  );
  return (
    <Page title="Volumes" actions={actions}>
      <div className="toolbar">
        <Input label="Search names and VMs" value={search} onChange={setSearch} />
      </div>
      <Table
        label="Volumes"
        rows={listed(volumes, all.isComplete)}
        keyOf={idOf}
        empty={all.items.length > 0 ? "No volume matches." : "There are no volumes yet."}
        columns={[
          NAME,
          projectColumn(all.items),
          ...VOLUME_COLUMNS,
          { title: "VM", look: "minor", cell: (own) => own.vm },
          messageColumn(volumes),
          { ...BUTTONS, cell: (own) => <VolumeButtons volume={own} /> },
        ]}
      />
    </Page>
  );
}
