import type { UseQueryResult } from "@tanstack/react-query";
import { useWindowVirtualizer } from "@tanstack/react-virtual";
import { useState, type ReactNode } from "react";

import type { Live } from "../api/live";
import type { View } from "../api/types";
import { Phase } from "./Badge";
import { Loading, Notice } from "./Page";
import { Prose } from "./Prose";

export interface Column<T> {
  title: string;
  cell: (item: T) => ReactNode;
  /** Stands in the heading's place. */
  control?: ReactNode;
  /** `minor` is left out on a narrow screen, `text` may wrap, and `end` holds buttons. */
  look?: "minor" | "text" | "end" | "check";
}

/** A column that is `false` is left out. */
export type Columns<T> = (Column<T> | false)[];

interface Props<T> {
  label: string;
  rows: Live<T> | UseQueryResult<T[]>;
  columns: Columns<T>;
  keyOf: (item: T) => string;
  /** What is shown in place of no rows. */
  empty: ReactNode;
}

/** Of a longer table, only the rows in view are drawn. */
const DRAWN_WHOLE = 50;
const ROW_HEIGHT = 45;

export function Table<T>({ label, rows, columns: given, keyOf, empty }: Props<T>): ReactNode {
  const items = ("items" in rows ? rows.items : rows.data) ?? [];
  const [body, setBody] = useState<HTMLElement | null>(null);
  const isLong = items.length > DRAWN_WHOLE;
  const scrollMargin = body && isLong ? Math.round(body.getBoundingClientRect().top + scrollY) : 0;
  const window = useWindowVirtualizer({
    count: items.length,
    enabled: isLong,
    estimateSize: () => ROW_HEIGHT,
    overscan: 10,
    scrollMargin,
  });
  const inView = window.getVirtualItems();
  const [first, end] = isLong ? [inView[0]?.index ?? 0, (inView.at(-1)?.index ?? DRAWN_WHOLE) + 1] : [0, items.length];

  if ("error" in rows && rows.error && !rows.data) return <Notice tone="bad">{rows.error.message}</Notice>;
  if (items.length === 0) {
    return ("items" in rows ? rows.isComplete : !rows.isPending) ? <p className="placeholder">{empty}</p> : <Loading />;
  }
  const columns = given.filter((column) => !!column);
  const gap = (count: number): ReactNode => count > 0 && <tr aria-hidden style={{ height: count * ROW_HEIGHT }} />;
  return (
    <div className="scroller" role="group" aria-label={label} tabIndex={0}>
      <table className={isLong ? "long" : undefined} aria-label={label} aria-rowcount={items.length + 1}>
        <thead>
          <tr>
            {columns.map(({ title, control, look }) => (
              <th key={title} className={look} scope="col">
                {control ?? <span className={look === "end" ? "unseen" : undefined}>{title}</span>}
              </th>
            ))}
          </tr>
        </thead>
        <tbody ref={setBody}>
          {gap(first)}
          {items.slice(first, end).map((item, index) => (
            <tr key={keyOf(item)} aria-rowindex={first + index + 2}>
              {columns.map(({ title, cell, look }) => (
                <td key={title} className={look} data-title={title}>
                  {cell(item)}
                </td>
              ))}
            </tr>
          ))}
          {gap(items.length - end)}
        </tbody>
      </table>
    </div>
  );
}

export function listed<T>(items: T[], isComplete = true): Live<T> {
  return { items, isComplete };
}

export function idOf(item: { id: string; project?: string | null }): string {
  return `${item.project}/${item.id}`;
}

export const NAME: Column<{ name: string }> = { title: "Name", cell: ({ name }) => <strong>{name}</strong> };
export const PHASE: Column<{ phase: string }> = { title: "Phase", cell: ({ phase }) => <Phase phase={phase} /> };

/** It is there only if a row has a message. */
export function messageColumn(items: Pick<View, "message">[] = []): Column<Pick<View, "message">> | false {
  return (
    items.some((item) => item.message) && {
      title: "Message",
      look: "text",
      cell: (item) => <Prose text={item.message} />,
    }
  );
}

/** It is there only if the rows are of several projects. */
export function projectColumn(items: Pick<View, "project">[] = []): Column<Pick<View, "project">> | false {
  const projects = new Set(items.map((item) => item.project).filter(Boolean));
  return projects.size > 1 && { title: "Project", cell: (item) => item.project };
}

export const BUTTONS = { title: "Actions", look: "end" } as const;
