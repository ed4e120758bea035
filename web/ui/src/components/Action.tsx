/** A change that is asked for in a dialog: it is explained, previewed where the scheduler can, and shown as a command. */
import { useMutation, useQuery } from "@tanstack/react-query";
import { useId, useState, type FormEvent, type ReactNode } from "react";

import { hasCode } from "../api/client";
import { queries, useRights } from "../api/queries";
import type { Role } from "../api/types";
import { useSettled } from "../lib/settled";
import { Copyable } from "./Copy";
import { Input, type InputSpec } from "./Input";
import { closeDialog, openDialog, toast } from "./Overlays";
import { Notice } from "./Page";

export type Values = Record<string, string | undefined>;

export interface Action {
  title: string;
  /** The word on its button. */
  verb: string;
  explanation: ReactNode;
  isDangerous?: boolean;
  inputs?: Record<string, InputSpec & { initial?: string; isRequired?: boolean }>;
  command: (values: Values) => string;
  preview?: (values: Values) => Promise<ReactNode>;
  /** `erase` is the user's consent to what the scheduler has said would be lost. */
  run: (values: Values, erase?: string) => Promise<string | { show: ReactNode }>;
}

function ActionForm({ action }: { action: Action }): ReactNode {
  const inputs = Object.entries(action.inputs ?? {});
  const [values, setValues] = useState<Values>(Object.fromEntries(inputs.map(([name, own]) => [name, own.initial])));
  const [id, settled] = [useId(), useSettled(JSON.stringify(values))];
  const isComplete = inputs.every(([name, own]) => !own.isRequired || values[name]);
  const preview = useQuery({
    queryKey: ["preview", id, settled],
    queryFn: () => action.preview!(JSON.parse(settled) as Values),
    enabled: !!action.preview && isComplete && settled === JSON.stringify(values),
    placeholderData: (last) => last,
    structuralSharing: false,
    gcTime: 0,
  });
  const run = useMutation({
    mutationFn: (erase?: string) => action.run(values, erase),
    networkMode: "always",
    onSuccess(result) {
      void queries.invalidateQueries({ predicate: (query) => query.queryKey[0] !== "preview" });
      if (typeof result === "string") toast(result);
    },
  });
  const erasure = hasCode(run.error, "needs-consent") ? run.error.body.erasure : undefined;
  const failure = erasure ? undefined : (run.error ?? preview.error);
  // With one field, what is wrong with the input is wrong with that.
  const isOfField = hasCode(failure, "invalid") && inputs.length === 1;
  // A callback that is given here is not called once this dialog has gone, so it closes no other.
  const send = (erase?: string): void =>
    run.mutate(erase, { onSuccess: (result) => typeof result === "string" && closeDialog() });
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    // Consent has a button of its own, so that a held Enter cannot give it.
    if (!erasure) send();
  };

  if (typeof run.data === "object") {
    return (
      <>
        {run.data.show}
        <div className="actions">
          <button onClick={closeDialog}>Close</button>
        </div>
      </>
    );
  }
  return (
    <form onSubmit={submit}>
      <p>{action.explanation}</p>
      {inputs.map(([name, spec]) => (
        <Input
          key={name}
          {...spec}
          value={values[name] ?? ""}
          problem={isOfField ? failure.message : undefined}
          onChange={(value) => {
            setValues({ ...values, [name]: value });
            run.reset();
          }}
        />
      ))}
      {preview.data}
      {failure && !isOfField && <Notice tone="bad">{failure.message}</Notice>}
      {erasure && (
        <Notice tone="bad">
          This erases:
          <ul>
            {erasure.volumes.map((volume) => (
              <li key={volume}>{volume}</li>
            ))}
          </ul>
        </Notice>
      )}
      <Copyable label="Copy command" text={action.command(values)} />
      <div className="actions">
        <button type="button" onClick={closeDialog}>
          Cancel
        </button>
        {erasure ? (
          // Nor can the second half of a double click.
          <button
            key={erasure.consent}
            type="button"
            className="danger"
            onClick={(event) => event.detail < 2 && send(erasure.consent)}
          >
            Erase
          </button>
        ) : (
          <button className={action.isDangerous ? "danger" : "primary"} disabled={!isComplete || run.isPending}>
            {action.verb}
          </button>
        )}
      </div>
    </form>
  );
}

export function openAction(action: Action): void {
  openDialog(action.title, <ActionForm action={action} />);
}

interface ButtonProps {
  /** It is shown only to this role and those above. */
  role: Role;
  onClick: () => void;
  isPrimary?: boolean;
  /** What it acts on, where several buttons have the same word. */
  of?: string;
  children: string;
}

export function Button({ role, onClick, isPrimary, of, children }: ButtonProps): ReactNode {
  return (
    useRights().has(role) && (
      <button className={isPrimary ? "primary" : undefined} aria-label={of && `${children} ${of}`} onClick={onClick}>
        {children}
      </button>
    )
  );
}

export function Do({ action, ...button }: { action: () => Action } & Omit<ButtonProps, "onClick">): ReactNode {
  return <Button {...button} onClick={() => openAction(action())} />;
}
