/** Reads and writes a form's fields in a YAML document, and finds the field that a problem is about. */
import { isCollection, isMap, isNode, isPair, isScalar, isSeq, parseDocument, visit, type Document } from "yaml";

import type { Problem } from "../api/types";
import type { InputSpec } from "../components/Input";
import { labelsIn, pairs } from "./format";
import { isFields, type Fields } from "./patch";

type Path = (string | number)[];

export interface Field extends InputSpec {
  path: Path;
  isRequired?: boolean;
  /** A `list` has an item on each line, `labels` have a `key=value` on each, and a `number` needs no quotes. */
  shape?: "list" | "labels" | "number";
}

export function isEditable(document: Document): boolean {
  try {
    return document.errors.length === 0 && isMap(document.contents) && !!JSON.stringify(document.toJS());
  } catch {
    // An alias has no anchor, holds itself, or expands too far.
    return false;
  }
}

/** A number that would not print as it was typed, such as the version `1.10`, stays text. */
export function parse(text: string): Document {
  const document = parseDocument(text);
  visit(document, {
    Scalar(_, node) {
      if (typeof node.value === "number" && node.source && String(node.value) !== node.source) node.value = node.source;
    },
  });
  return document;
}

export function toFields(document: Document): Fields {
  return document.toJS() as Fields;
}

export function read(document: Document, { path, shape }: Field): string {
  const node: unknown = document.getIn(path, true);
  const value: unknown = isNode(node) ? node.toJSON() : node;
  if (shape === "labels" && isFields(value)) return pairs(value as Record<string, string>).join("\n");
  if (Array.isArray(value))
    return value.map((item) => (typeof item === "string" ? item : JSON.stringify(item))).join("\n");
  if (isFields(value)) return JSON.stringify(value);
  return typeof value === "string" || typeof value === "number" || value === true ? String(value) : "";
}

function valueOf({ shape, type }: Field, text: string): unknown {
  const lines = text.split("\n").filter((line) => line.trim());
  if (shape === "list") return lines;
  if (shape === "labels") return labelsIn(lines);
  if (shape === "number" && /^[1-9]\d{0,14}$/.test(text)) return Number(text);
  return type === "flag" ? true : text;
}

/** An empty value takes the key out, and with it each map or list that has nothing else. */
export function write(document: Document, field: Field, text: string): void {
  const { path } = field;
  for (let length = 1; length < path.length; length++) {
    const parent = path.slice(0, length);
    if (document.hasIn(parent) && !isCollection(document.getIn(parent, true))) document.deleteIn(parent);
  }
  if (text.trim()) return document.setIn(path, document.createNode(valueOf(field, text)));
  for (let length = path.length; length > 0; length--) {
    const own = path.slice(0, length);
    const node: unknown = document.getIn(own, true);
    if (length < path.length && isCollection(node) && node.items.length > 0) return;
    // The next item of a list must not move up into the place that the field writes to.
    const [index, list]: unknown[] = [own.at(-1), document.getIn(own.slice(0, -1), true)];
    if (isSeq(list) && Number(index) < list.items.length - 1)
      return isCollection(node) ? undefined : document.setIn(own, "");
    if (document.hasIn(own)) document.deleteIn(own);
  }
}

/** The path of the innermost key or item at a place in the text. */
function pathAt(node: unknown, offset: number): Path {
  const items: unknown[] = isMap(node) || isSeq(node) ? node.items : [];
  const start = (item: unknown): number => {
    const first = isPair(item) ? item.key : item;
    return (isNode(first) && first.range?.[0]) || 0;
  };
  const index = items.findLastIndex((item) => start(item) <= offset);
  const item = items[index];
  if (index < 0) return [];
  if (isPair(item)) return [isScalar(item.key) ? String(item.key.value) : "", ...pathAt(item.value, offset)];
  return [index, ...pathAt(item, offset)];
}

export function fieldOf({ at, place }: Problem, text: string, root: Path, fields: Field[]): Field | undefined {
  const before = at ? text.split("\n").slice(0, at.line - 1) : [];
  const offset = before.reduce((sum, line) => sum + line.length + 1, (at?.column ?? 1) - 1);
  const path = at
    ? pathAt(parseDocument(text).contents, offset)
    : place?.field
      ? [...root, ...place.field.split(".")]
      : [];
  return fields.find((field) => field.path.every((key, index) => String(key) === String(path[index])));
}
