/** What the scheduler says that a change would do. */
import type { ReactNode } from "react";

import type { Outcome, Plan } from "../api/types";
import { sentence, some } from "../lib/format";
import { Phase, type Tone } from "./Badge";
import { Notice } from "./Page";

const VERBS: Record<string, [string, Tone] | undefined> = {
  created: ["Create", "good"],
  updated: ["Change", "busy"],
  deleted: ["Delete", "bad"],
};

function shown(value: unknown): string {
  return value === null ? "none" : typeof value === "string" ? value : JSON.stringify(value);
}

function Warnings({ outcome }: { outcome: Outcome }): ReactNode {
  return [...(outcome.waiting ?? []), ...(outcome.notes ?? [])].map((text) => <Notice key={text}>{text}</Notice>);
}

export function PlanPreview({ plan }: { plan: Plan }): ReactNode {
  const changes = (plan.changes ?? []).filter((change) => VERBS[change.action]);
  return (
    <div className="preview" role="group" aria-label="Plan">
      {changes.length === 0 && <p className="muted">Nothing would change.</p>}
      <ul>
        {changes.map(({ kind, name, action }) => {
          const node = kind === "vm" && action === "created" && plan.vms?.find((vm) => vm.name === name)?.node;
          return (
            <li key={`${kind}/${name}`}>
              <Phase phase={VERBS[action]![0]} tone={VERBS[action]![1]} /> {kind}/{name}
              {node && <span className="muted"> on {node}</span>}
              {plan.diff
                ?.filter((field) => field.kind === kind && field.name === name)
                .map(({ field, from, to, needs_restart }) => (
                  <div key={field} className="difference">
                    <code>{field}</code> {shown(from)} → {shown(to)}{" "}
                    <span className="muted">{needs_restart ? "at its next restart" : "at once"}</span>
                  </div>
                ))}
            </li>
          );
        })}
      </ul>
      {plan.firewalled && <p>This changes the firewall rules of {some(plan.firewalled)}.</p>}
      <Warnings outcome={plan} />
    </div>
  );
}

export function MovesPreview({ outcome }: { outcome: Outcome }): ReactNode {
  const moves = outcome.moves ?? [];
  return (
    <div className="preview" role="group" aria-label="Plan">
      {moves.length === 0 && <p className="muted">Nothing has to move.</p>}
      <ul>
        {moves.map(({ id, kind, name, from, to, reason }) => (
          <li key={id}>
            <Phase phase={to ? "Move" : "Cannot move"} tone={to ? "busy" : "bad"} /> {kind}/{name}{" "}
            <span className="muted">{to ? `from ${from} to ${to}` : sentence(reason ?? "")}</span>
          </li>
        ))}
      </ul>
      <Warnings outcome={outcome} />
    </div>
  );
}
