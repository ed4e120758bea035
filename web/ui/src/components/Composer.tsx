/** A form and its YAML side by side, with the scheduler's plan below. The text is the truth, and the form edits it. */
import { useMutation, useQuery } from "@tanstack/react-query";
import { useId, useMemo, useState, type FormEvent, type ReactNode } from "react";
import { stringify, type Document } from "yaml";

import { Refusal } from "../api/client";
import type { Outcome, Plan, Problem } from "../api/types";
import { fieldOf, isEditable, parse, read, toFields, write, type Field } from "../lib/document";
import type { Fields } from "../lib/patch";
import { useSettled } from "../lib/settled";
import { CopyButton } from "./Copy";
import { Input } from "./Input";
import { Notice } from "./Page";
import { PlanPreview } from "./Preview";

export interface Draft {
  initial: Fields;
  /** The form, which may depend on what has been filled in. */
  fields: (valueAt: (...path: Field["path"]) => string) => Field[];
  /** Keeps other parts of the text in step with the form. */
  follow?: (document: Document, changed: Field) => void;
  /** Where in the text the resource is that the scheduler's problems are about. */
  root: Field["path"];
  verb: string;
  warning?: string;
  /** It is a whole request, which can be kept as a file. */
  isFile: boolean;
  plan: (text: string, fields: Fields) => Promise<Plan>;
  apply: (text: string, fields: Fields) => Promise<Outcome>;
  command: (text: string, fields: Fields) => string;
}

export interface Props {
  draft: Draft;
  onDone: (outcome: Outcome) => void;
  onCancel: () => void;
}

function problemsOf(error: Error | null): Problem[] {
  const listed = error instanceof Refusal ? error.body.problems : undefined;
  return listed?.length ? listed : error ? [{ message: error.message }] : [];
}

export default function Composer({ draft, onDone, onCancel }: Props): ReactNode {
  const [text, setText] = useState(() => stringify(draft.initial, { lineWidth: 0 }));
  // What is being typed is shown as it is, although the text has it without its empty lines.
  const [typing, setTyping] = useState<[label: string, value: string]>();
  const [id, settled] = [useId(), useSettled(text)];
  const document = useMemo(() => parse(text), [text]);
  const isReadable = isEditable(document);
  const fields = draft.fields((...path) => read(document, { path, label: "" }));
  const lacking = fields.find((field) => isReadable && field.isRequired && !read(document, field));

  const plan = useQuery({
    queryKey: ["preview", id, settled],
    queryFn: () => draft.plan(settled, toFields(parse(settled))),
    enabled: settled === text && isReadable && !lacking,
    placeholderData: (last) => last,
    gcTime: 0,
  });
  const apply = useMutation({
    mutationFn: () => draft.apply(text, toFields(document)),
    networkMode: "always",
  });
  const isPlanned = settled === text && isReadable && !lacking && plan.isSuccess && !plan.isPlaceholderData;

  const problems = problemsOf(lacking || !isReadable ? null : (apply.error ?? plan.error));
  const placed = problems.map((problem) => ({ ...problem, field: fieldOf(problem, settled, draft.root, fields) }));
  const retype = (next: string): void => {
    setText(next);
    apply.reset();
  };
  const change = (field: Field, value: string): void => {
    const next = document.clone();
    write(next, field, value);
    draft.follow?.(next, field);
    setTyping([field.label, value]);
    retype(next.toString({ lineWidth: 0 }));
  };
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    if (isPlanned) apply.mutate(undefined, { onSuccess: onDone });
  };

  return (
    <form className="composer" onSubmit={submit}>
      {draft.warning && <Notice>{draft.warning}</Notice>}
      <div className="sides">
        <fieldset disabled={!isReadable}>
          {fields.map((field) => (
            <Input
              key={field.label}
              {...field}
              value={typing?.[0] === field.label ? typing[1] : read(document, field)}
              problem={placed.find((problem) => problem.field === field)?.message}
              onChange={(value) => change(field, value)}
            />
          ))}
        </fieldset>
        <div className="outcome">
          <div className="input yaml">
            <label htmlFor={id}>{draft.isFile ? "Request file" : "All fields"}</label>
            <textarea
              id={id}
              value={text}
              spellCheck={false}
              wrap="off"
              onChange={(event) => {
                setTyping(undefined);
                retype(event.target.value);
              }}
            />
          </div>
          {!isReadable && (
            <Notice tone="bad">{document.errors[0]?.message ?? "the text must be one map of fields"}</Notice>
          )}
          {placed
            .filter((problem) => !problem.field)
            .map(({ message, at }) => (
              <Notice key={message} tone="bad">
                {at ? `Line ${at.line}: ${message}` : message}
              </Notice>
            ))}
          {lacking && <p className="preview muted">The plan appears once “{lacking.label}” is filled in.</p>}
          {!lacking && isReadable && plan.data && problems.length === 0 && <PlanPreview plan={plan.data} />}
        </div>
      </div>
      <div className="actions">
        {draft.isFile && <CopyButton label="Copy file" text={text} />}
        {isReadable && <CopyButton label="Copy command" text={draft.command(text, toFields(document))} />}
        <span className="spacer" />
        <button type="button" onClick={onCancel}>
          Cancel
        </button>
        <button className="primary" disabled={!isPlanned || apply.isPending}>
          {draft.verb}
        </button>
      </div>
    </form>
  );
}
