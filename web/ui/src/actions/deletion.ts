import { answer, api, scope } from "../api/client";
import type { Resource } from "../api/types";
import type { Action } from "../components/Action";
import { hostler, path } from "../lib/command";

type Doomed = Pick<Resource, "kind" | "name" | "id">;

export function remove(project: string | undefined, doomed: Doomed[], erase?: string): Promise<string> {
  const targets = doomed.map(({ kind, id }) => ({ resource: { kind, name: id } }));
  return answer(api.POST("/v1/deletions", { params: { query: { project } }, body: { targets, erase } })).then(
    () => "Deleting.",
  );
}

export function deletion(view: Resource, explanation: string): Action {
  return {
    title: `Delete ${view.name}`,
    verb: "Delete",
    explanation,
    isDangerous: true,
    command: () => hostler(view.project, "delete", path(view)),
    run: (_, erase) => remove(scope(view).project, [view], erase),
  };
}
