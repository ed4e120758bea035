import type { ReactNode } from "react";

import { deletion } from "../actions/deletion";
import { creation, openDraft, openEdit } from "../actions/drafts";
import { answer, api } from "../api/client";
import { namesOf, useAll, useListed } from "../api/live";
import { homeProject } from "../api/queries";
import { Button, Do, type Action } from "../components/Action";
import { Page, Section } from "../components/Page";
import { BUTTONS, idOf, messageColumn, NAME, PHASE, projectColumn, Table } from "../components/Table";
import { flag, hostler } from "../lib/command";
import type { Field } from "../lib/document";
import { time } from "../lib/format";
import { useProject } from "../lib/project";
import { BackupTable } from "./BackupTable";

function repositoryFields(valueAt: (key: string) => string): Field[] {
  const s3: Field[] = [
    { path: ["endpoint"], label: "Endpoint", hint: "For a server other than Amazon's" },
    { path: ["access_key_id"], label: "Access key id" },
    { path: ["secret_access_key"], label: "Secret access key", type: "password" },
  ];
  return [
    { path: ["url"], label: "URL", hint: "nfs://SERVER/EXPORT or s3://BUCKET/PREFIX" },
    ...(valueAt("url").startsWith("s3:") ? s3 : []),
    { path: ["path"], label: "Or a folder", hint: "One that every node has mounted" },
    {
      path: ["password"],
      label: "Password",
      type: "password",
      isRequired: true,
      hint: "Keep a copy elsewhere. Without it, no backup can be read",
    },
  ];
}

function policyFields(repositories: string[]): Field[] {
  return [
    { path: ["repository"], label: "Repository", options: repositories, isRequired: true },
    { path: ["schedule"], label: "Schedule", isRequired: true, hint: "As in a crontab, or a word such as @daily" },
    ...["daily", "weekly", "monthly"].map((period): Field => ({
      path: ["keep", period],
      label: `Keep ${period}`,
      shape: "number",
    })),
  ];
}

function verifying(repository: string, project?: string): Action {
  return {
    title: `Verify ${repository}`,
    verb: "Verify",
    explanation: "A node reads every block of the backups back.",
    command: () => hostler(project, "backup", "verify", ...flag("--repository", repository)),
    run: () =>
      answer(api.POST("/v1/verifications", { params: { query: { project } }, body: { repository } })).then(
        () => "Verifying.",
      ),
  };
}

export function Backups(): ReactNode {
  const [repositories, policies, project] = [useAll("repository"), useListed("backup_policy"), useProject()];
  const names = namesOf(repositories);
  const policy = {
    type: "backup_policy",
    repository: names[0],
    selector: {},
    schedule: "0 2 * * *",
    keep: { daily: 7, weekly: 4 },
  };
  return (
    <Page title="Backups">
      <Section
        title="Repositories"
        actions={
          <Button
            role="admin"
            onClick={() => openDraft("New repository", creation({ type: "repository" }, repositoryFields))}
          >
            New repository
          </Button>
        }
      >
        <Table
          label="Repositories"
          rows={repositories}
          keyOf={idOf}
          empty="There is no repository yet. Backups go to one in a folder, on NFS or on S3."
          columns={[
            NAME,
            PHASE,
            { title: "Location", look: "minor", cell: (own) => own.location },
            { title: "Verified", look: "minor", cell: (own) => time(own.verified_at) || "Never" },
            messageColumn(repositories.items),
            {
              ...BUTTONS,
              cell: (own) => (
                <>
                  <Do role="operator" of={own.name} action={() => verifying(own.name, homeProject(project))}>
                    Verify
                  </Do>
                  <Do
                    role="admin"
                    of={own.name}
                    action={() => deletion(own, "The cluster forgets it. The backups in it are not touched.")}
                  >
                    Delete
                  </Do>
                </>
              ),
            },
          ]}
        />
      </Section>
      {names.length > 0 && (
        <>
          <Section
            title="Policies"
            actions={
              <Button
                role="operator"
                onClick={() =>
                  openDraft(
                    "New backup policy",
                    creation(policy, () => policyFields(names), project),
                  )
                }
              >
                New policy
              </Button>
            }
          >
            <Table
              label="Policies"
              rows={policies}
              keyOf={idOf}
              empty="No policy backs VMs up on a schedule yet."
              columns={[
                NAME,
                projectColumn(policies.items),
                { title: "Schedule", cell: (own) => <code>{own.schedule}</code> },
                { title: "VMs", cell: (own) => own.vms },
                { title: "Repository", look: "minor", cell: (own) => own.repository },
                { title: "Next run", look: "minor", cell: (own) => time(own.next_run) },
                {
                  ...BUTTONS,
                  cell: (own) => (
                    <>
                      <Button role="operator" of={own.name} onClick={() => openEdit(own, policyFields(names))}>
                        Edit
                      </Button>
                      <Do
                        role="operator"
                        of={own.name}
                        action={() =>
                          deletion(own, "Its VMs are no longer backed up. The backups that it has made stay.")
                        }
                      >
                        Delete
                      </Do>
                    </>
                  ),
                },
              ]}
            />
          </Section>
          <Section title="Backups of VMs">
            <BackupTable key={project} project={project} />
          </Section>
        </>
      )}
    </Page>
  );
}
