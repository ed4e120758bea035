import { lazy, type ReactNode } from "react";

import { answer, api } from "../api/client";
import { namesOf, useAll } from "../api/live";
import { Button, Do, type Action } from "../components/Action";
import { openDialog } from "../components/Overlays";
import { Page } from "../components/Page";
import { BUTTONS, listed, NAME, Table } from "../components/Table";
import { hostler } from "../lib/command";
import { count } from "../lib/format";

const IsoUpload = lazy(() => import("./IsoUpload"));

export const isIso = (name: string): boolean => name.toLowerCase().endsWith(".iso");

interface Iso {
  name: string;
  nodes: string[];
}

function deletion({ name: file, nodes }: Iso): Action {
  return {
    title: `Delete ${file}`,
    verb: "Delete",
    explanation: `The file is erased from ${count(nodes.length, "node")}, and does not go to the trash.`,
    isDangerous: true,
    command: () => hostler(undefined, "iso", "delete", `iso/${file}`),
    async run() {
      for (const name of nodes)
        await answer(api.DELETE("/v1/nodes/{name}/isos/{file}", { params: { path: { name, file } } }));
      return "Deleted.";
    },
  };
}

export function Isos(): ReactNode {
  const nodes = useAll("node");
  const names = [...new Set(nodes.items.flatMap((node) => node.images ?? []))].filter(isIso).sort();
  const isos = names.map((name) => ({
    name,
    nodes: nodes.items.filter((node) => node.images?.includes(name)).map((node) => node.name),
  }));
  const actions = (
    <Button role="admin" isPrimary onClick={() => openDialog("Upload an ISO", <IsoUpload nodes={namesOf(nodes)} />)}>
      Upload an ISO
    </Button>
  );
  return (
    <Page title="ISOs" actions={actions}>
      <Table
        label="ISOs"
        rows={listed(isos, nodes.isComplete)}
        keyOf={(iso) => iso.name}
        empty="No node has an ISO yet."
        columns={[
          NAME,
          {
            title: "On",
            cell: (iso) => (iso.nodes.length === nodes.items.length ? "Every node" : iso.nodes.join(", ")),
          },
          {
            ...BUTTONS,
            cell: (iso) => (
              <Do role="admin" of={iso.name} action={() => deletion(iso)}>
                Delete
              </Do>
            ),
          },
        ]}
      />
    </Page>
  );
}
