import type { ReactNode } from "react";

import { answer, api } from "../api/client";
import { useFetched } from "../api/queries";
import type { Schemas } from "../api/types";
import { Do, type Action } from "../components/Action";
import { Phase } from "../components/Badge";
import { Page } from "../components/Page";
import { BUTTONS, idOf, NAME, projectColumn, Table } from "../components/Table";
import { flag, hostler } from "../lib/command";
import { size, time } from "../lib/format";
import { useProject } from "../lib/project";

type Trashed = Schemas["TrashView"];

function undeleting({ id, name, project }: Trashed): Action {
  return {
    title: `Bring back ${name}`,
    verb: "Bring back",
    explanation: "It comes back as a volume that is on no VM.",
    inputs: { as: { label: "Under another name", hint: "Leave it empty to keep its name" } },
    command: (values) => hostler(project, "undelete", "volume", id, ...flag("--as", values.as)),
    run: (values) =>
      answer(
        api.POST("/v1/undeletions", { params: { query: { project } }, body: { volume: id, as: values.as || null } }),
      ).then(() => `Bringing back ${name}.`),
  };
}

function erasing({ id, name, project }: Trashed): Action {
  return {
    title: `Erase ${name}`,
    verb: "Continue",
    explanation: "Its data cannot be brought back afterwards.",
    isDangerous: true,
    command: () => hostler(project, "trash", "empty", id),
    run: (_, erase) =>
      answer(
        api.POST("/v1/deletions", {
          params: { query: { project } },
          body: { targets: [{ trash: { name: id } }], erase },
        }),
      ).then(() => "Erasing."),
  };
}

export function Trash(): ReactNode {
  const project = useProject();
  const trash = useFetched(["trash", project], () =>
    answer(api.GET("/v1/trash", { params: { query: { project, all_projects: !project } } })),
  );
  return (
    <Page title="Trash">
      <p className="muted">A deleted volume is kept here until it expires, or until its room is needed.</p>
      <Table
        label="Trash"
        rows={trash}
        keyOf={idOf}
        empty="The trash is empty."
        columns={[
          NAME,
          projectColumn(trash.data),
          { title: "Size", cell: (own) => size(own.size) },
          { title: "Deleted", look: "minor", cell: (own) => time(own.deleted_at) },
          { title: "Expires", look: "minor", cell: (own) => time(own.expires_at) },
          {
            ...BUTTONS,
            cell: (own) =>
              own.erasing ? (
                <Phase phase="Erasing" tone="busy" />
              ) : (
                <>
                  <Do role="operator" of={own.name} action={() => undeleting(own)}>
                    Bring back
                  </Do>
                  <Do role="operator" of={own.name} action={() => erasing(own)}>
                    Erase
                  </Do>
                </>
              ),
          },
        ]}
      />
    </Page>
  );
}
