/** The backups in the repositories, below the jobs that are working there. */
import type { ReactNode } from "react";

import { answer, api, scope } from "../api/client";
import { useCostly, useFetched } from "../api/queries";
import type { Schemas } from "../api/types";
import { Do, type Action } from "../components/Action";
import { Phase } from "../components/Badge";
import { Meter } from "../components/Meter";
import { BUTTONS, listed, PHASE, projectColumn, Table } from "../components/Table";
import { flag, hostler } from "../lib/command";
import { bytes, sentence, time } from "../lib/format";

type Backup = Schemas["BackupView"];
type Job = Schemas["JobView"];

function restoring({ id, repository, project, created_at }: Backup, vm: string): Action {
  return {
    title: `Restore ${vm}`,
    verb: "Restore",
    explanation: `This is the backup of ${time(created_at)}. In place, the present disks go to the trash once the restored ones are complete.`,
    inputs: { name: { label: "As a new VM named", hint: "Leave it empty to restore in place" } },
    command: ({ name }) =>
      hostler(project, "backup", "restore", `vm/${vm}`, ...flag("--backup", id.slice(0, 8)), ...flag("--as", name)),
    run: ({ name }, erase) =>
      answer(
        api.POST("/v1/backup-restores", {
          params: { query: { project } },
          body: { vm, backup: id, repository, as: name || null, erase },
        }),
      ).then(() => `Restoring ${name || vm}.`),
  };
}

function deleting({ id, vm, repository, project, created_at }: Backup): Action {
  return {
    title: "Delete a backup",
    verb: "Delete",
    explanation: `The backup of ${vm ?? "the scheduler"} from ${time(created_at)} is erased for good.`,
    isDangerous: true,
    command: () => hostler(project, "backup", "delete", id.slice(0, 8)),
    run: () =>
      answer(api.DELETE("/v1/backups/{id}", { params: { path: { id }, query: { project, repository } } })).then(
        () => "Deleting.",
      ),
  };
}

function cancelling(job: Job): Action {
  return {
    title: `Cancel the ${job.action} of ${job.subject}`,
    verb: "Cancel the job",
    explanation: "What was there before the job stays as it is.",
    command: () => hostler(job.project, "backup", "cancel", job.id),
    run: () =>
      answer(api.DELETE("/v1/jobs/{id}", { params: { path: { id: job.id }, query: scope(job) } })).then(
        () => "Cancelled.",
      ),
  };
}

function Jobs({ jobs }: { jobs: Job[] }): ReactNode {
  return (
    <Table
      label="Jobs"
      rows={listed(jobs)}
      keyOf={(job) => job.id}
      empty=""
      columns={[
        { title: "Job", cell: (job) => `${sentence(`${job.action} of`)} ${job.subject}` },
        PHASE,
        {
          title: "Progress",
          look: "text",
          cell: (job) =>
            job.total > 0 ? (
              <Meter label="Done" value={job.done} limit={job.total} format={bytes} isProgress />
            ) : (
              sentence(job.message)
            ),
        },
        {
          ...BUTTONS,
          cell: (job) =>
            job.phase !== "Failed" && (
              <Do role="operator" of={`the job of ${job.subject}`} action={() => cancelling(job)}>
                Cancel
              </Do>
            ),
        },
      ]}
    />
  );
}

export function BackupTable({ project, vm }: { project?: string; vm?: string }): ReactNode {
  const query = { project, all_projects: !project };
  const allJobs = useFetched(["jobs", project], () => answer(api.GET("/v1/jobs", { params: { query } }))).data;
  const shown = allJobs?.filter((job) => job.phase !== "Succeeded" && (!vm || job.subject === `vm/${vm}`)) ?? [];
  // A node has to read the repositories for this list, so it is fetched again only when a job has come or gone.
  const state = allJobs?.map((job) => job.phase === "Succeeded").join() ?? "";
  const backups = useCostly(["backups", project, vm, state], 120, async () =>
    (await answer(api.GET("/v1/backups", { params: { query: { ...query, vm } } }))).reverse(),
  );
  return (
    <>
      {shown.length > 0 && <Jobs jobs={shown} />}
      <Table
        label="Backups"
        rows={backups}
        keyOf={(own) => own.repository + own.id}
        empty="There are no backups yet."
        columns={[
          !vm && { title: "VM", cell: (own) => <strong>{own.vm ?? "(the scheduler)"}</strong> },
          projectColumn(backups.data),
          {
            title: "Made",
            cell: (own) => (
              <>
                {time(own.created_at)} {own.damaged && <Phase phase="Damaged" />}
              </>
            ),
          },
          { title: "Size", look: "minor", cell: (own) => bytes(own.size_bytes) },
          { title: "Added", look: "minor", cell: (own) => bytes(own.stored_bytes) },
          { title: "Repository", look: "minor", cell: (own) => own.repository },
          { title: "Policy", look: "minor", cell: (own) => own.policy ?? "By hand" },
          {
            ...BUTTONS,
            cell: (own) => (
              <>
                {own.vm && (
                  <Do role="operator" of={own.id.slice(0, 8)} action={() => restoring(own, own.vm!)}>
                    Restore
                  </Do>
                )}
                <Do role="operator" of={own.id.slice(0, 8)} action={() => deleting(own)}>
                  Delete
                </Do>
              </>
            ),
          },
        ]}
      />
    </>
  );
}
