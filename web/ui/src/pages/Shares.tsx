import type { ReactNode } from "react";

import { deletion } from "../actions/deletion";
import { creation, openDraft, openEdit } from "../actions/drafts";
import { useAll } from "../api/live";
import { Button, Do } from "../components/Action";
import { Page } from "../components/Page";
import { BUTTONS, idOf, messageColumn, NAME, PHASE, Table } from "../components/Table";
import type { Field } from "../lib/document";
import { METERS } from "./Nodes";

const FIELDS: Field[] = [
  { path: ["url"], label: "URL", hint: "nfs://SERVER/EXPORT, which each node mounts" },
  { path: ["path"], label: "Or a folder", hint: "One that the nodes have mounted already" },
  {
    path: ["nodeSelector"],
    label: "Only for nodes with",
    type: "lines",
    shape: "labels",
    hint: "One key=value on each line",
  },
];

export function Shares(): ReactNode {
  const shares = useAll("share");
  return (
    <Page
      title="Shares"
      actions={
        <Button
          role="admin"
          isPrimary
          onClick={() =>
            openDraft(
              "New share",
              creation({ type: "share" }, () => FIELDS),
            )
          }
        >
          New share
        </Button>
      }
    >
      <Table
        label="Shares"
        rows={shares}
        keyOf={idOf}
        empty="There are no shares. A VM whose disks are on one restarts elsewhere when its host dies."
        columns={[
          NAME,
          PHASE,
          { title: "Source", look: "minor", cell: (own) => own.source },
          { title: "Nodes", cell: (own) => own.nodes.length },
          { title: "Used", look: "minor", cell: METERS["Disk used"] },
          messageColumn(shares.items),
          {
            ...BUTTONS,
            cell: (own) => (
              <>
                <Button role="admin" of={own.name} onClick={() => openEdit(own, FIELDS)}>
                  Edit
                </Button>
                <Do role="admin" of={own.name} action={() => deletion(own, "This is refused while a volume is on it.")}>
                  Delete
                </Do>
              </>
            ),
          },
        ]}
      />
    </Page>
  );
}
