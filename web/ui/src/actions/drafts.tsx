/** Creates and edits resources through the composer, which is loaded when it is first needed. */
import { lazy } from "react";

import { applyFile, edit, planEdit, planFile } from "../api/client";
import { homeProject } from "../api/queries";
import type { Plan, Resource } from "../api/types";
import type { Action, Values } from "../components/Action";
import type { Draft } from "../components/Composer";
import { closeDialog, openDialog, toast } from "../components/Overlays";
import { PlanPreview } from "../components/Preview";
import { applyCommand, flag, hostler, path } from "../lib/command";
import type { Field } from "../lib/document";
import { patchBetween, type Fields } from "../lib/patch";

export const Composer = lazy(() => import("../components/Composer"));

/** The ids of the requests that the console has made begin with this. Any other request has a file somewhere. */
const OWN_REQUEST = "console-";

export const LABELS: Field = {
  path: ["labels"],
  label: "Labels",
  type: "lines",
  shape: "labels",
  hint: "One key=value on each line",
};

export function requestId(kind: string, name: string): string {
  return `${OWN_REQUEST}${kind}-${name}`;
}

export function fileWarning({ request }: Resource): string | undefined {
  if (!request || request.startsWith(OWN_REQUEST)) return undefined;
  return `This belongs to the request “${request}”. Applying that request's file again may undo an edit that is made here.`;
}

/** A form that is meant to create something must not change what has that name already. */
async function planCreation(text: string, project?: string): Promise<Plan> {
  const plan = await planFile(text, project);
  const taken = plan.changes?.find((change) => change.action !== "created");
  if (taken) throw new Error(`there is a ${taken.kind} “${taken.name}” already; choose another name`);
  return plan;
}

/** `fields` have their paths within the one resource. */
export function creation(resource: Fields & { type: string }, fields: Draft["fields"], chosen?: string): Draft {
  const project = homeProject(chosen);
  const [root, kind] = [["spec", 0], resource.type.split("/")[0]!];
  const name: Field = { path: ["name"], label: "Name", isRequired: true };
  const { type, ...rest } = resource;
  return {
    initial: { id: requestId(kind, ""), spec: [{ type, name: "", ...rest }] },
    root,
    fields: (valueAt) =>
      [name, ...fields((...own) => valueAt(...root, ...own))].map((own) => ({ ...own, path: [...root, ...own.path] })),
    follow(document) {
      const own = document.getIn([...root, "name"]);
      if (String(document.get("id")).startsWith(OWN_REQUEST) && typeof own === "string")
        document.set("id", requestId(kind, own));
    },
    verb: "Create",
    isFile: true,
    plan: (text) => planCreation(text, project),
    // The name may have been taken since the plan that is shown.
    apply: (text) => planCreation(text, project).then(() => applyFile(text, project)),
    command: (text) => applyCommand(text, project),
  };
}

export function openDraft(title: string, draft: Draft): void {
  const done = (): void => {
    closeDialog();
    toast(draft.isFile ? "Created." : "Saved.");
  };
  openDialog(title, <Composer draft={draft} onDone={done} onCancel={closeDialog} />, true);
}

function editCommand(view: Resource, patch: Fields): string {
  return hostler(view.project, "edit", path(view), ...flag("--patch", JSON.stringify(patch)));
}

export function openEdit(view: Resource, fields: Field[]): void {
  const initial = { ...view.spec, ...(Object.keys(view.labels).length > 0 && { labels: view.labels }) };
  openDraft(`Edit ${view.name}`, {
    initial,
    root: [],
    fields: () => [...fields, LABELS],
    verb: "Save",
    warning: fileWarning(view),
    isFile: false,
    plan: (_, next) => planEdit(view, patchBetween(initial, next)),
    apply: (_, next) => edit(view, patchBetween(initial, next)),
    command: (_, next) => editCommand(view, patchBetween(initial, next)),
  });
}

/** An edit that is small enough for a dialog of its own. */
export function patching(
  view: Resource,
  action: Pick<Action, "title" | "verb" | "inputs"> & { explanation: string },
  patch: (values: Values) => Fields,
): Action {
  return {
    ...action,
    explanation: `${action.explanation} ${fileWarning(view) ?? ""}`,
    command: (values) => editCommand(view, patch(values)),
    preview: async (values) => <PlanPreview plan={await planEdit(view, patch(values))} />,
    run: (values) => edit(view, patch(values)).then(() => "Saved."),
  };
}
