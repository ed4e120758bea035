import type { ReactNode } from "react";

import { deletion } from "../actions/deletion";
import { creation, openDraft, openEdit } from "../actions/drafts";
import { useAll } from "../api/live";
import type { ViewOf } from "../api/types";
import { Button, Do } from "../components/Action";
import { Meter } from "../components/Meter";
import { Page } from "../components/Page";
import { BUTTONS, NAME, Table } from "../components/Table";
import type { Field } from "../lib/document";
import { bytes } from "../lib/format";

const MEASURES = { vms: "VMs", cpus: "CPUs", memory: "Memory", disk: "Disk", addresses: "Addresses" };

const QUOTA_FIELDS = Object.entries(MEASURES).map(([key, title]): Field => ({
  path: ["quota", key],
  label: `Quota: ${title}`,
  shape: "number",
}));
const GRANT_FIELDS = ["networks", "shares", "repositories"].map((key): Field => ({
  path: [key],
  label: `The ${key} that it may use`,
  type: "lines",
  shape: "list",
  hint: "One name on each line",
}));

function Use({ project, measure }: { project: ViewOf<"project">; measure: string }): ReactNode {
  const [used, quota]: Record<string, number | undefined>[] = [project.used, project.quota];
  const format = measure === "memory" || measure === "disk" ? bytes : String;
  return <Meter label={measure} value={used?.[measure] ?? 0} limit={quota?.[measure]} format={format} />;
}

/** Those of a user who is confined to one project. */
export function Quotas(): ReactNode {
  const [project] = useAll("project").items;
  return (
    <div className="cards">
      {Object.entries(MEASURES).map(([measure, title]) => (
        <div className="card" key={measure}>
          <h3>{title}</h3>
          {project && <Use project={project} measure={measure} />}
        </div>
      ))}
    </div>
  );
}

export function Projects(): ReactNode {
  const projects = useAll("project");
  const create = (): void =>
    openDraft(
      "New project",
      creation({ type: "project" }, () => [...QUOTA_FIELDS, ...GRANT_FIELDS]),
    );
  return (
    <Page
      title="Projects"
      actions={
        <Button role="admin" isPrimary onClick={create}>
          New project
        </Button>
      }
    >
      <p className="muted">A project has names of its own and a quota. An amount without a bar has no limit.</p>
      <Table
        label="Projects"
        rows={projects}
        keyOf={(own) => own.name}
        empty="There are no projects."
        columns={[
          NAME,
          ...Object.entries(MEASURES).map(([measure, title]) => ({
            title,
            cell: (own: ViewOf<"project">) => <Use project={own} measure={measure} />,
          })),
          {
            ...BUTTONS,
            cell: (own) =>
              own.request && (
                <>
                  <Button
                    role="admin"
                    of={own.name}
                    onClick={() =>
                      openEdit(own, own.name === "default" ? QUOTA_FIELDS : [...QUOTA_FIELDS, ...GRANT_FIELDS])
                    }
                  >
                    Edit
                  </Button>
                  <Do
                    role="admin"
                    of={own.name}
                    action={() => deletion(own, "This is refused while it has requests, trash or users.")}
                  >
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
