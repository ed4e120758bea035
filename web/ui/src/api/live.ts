/** A copy of each kind's views, which the scheduler's watch keeps up to date while any part of the page shows it. */
import { useMemo, useSyncExternalStore } from "react";

import { useProject } from "../lib/project";
import { refreshSoon } from "./queries";
import { openSocket } from "./session";
import { PLURALS, type Kind, type Schemas, type View, type ViewOf } from "./types";

export interface Live<T> {
  items: T[];
  /** All that exists has arrived. The first items are shown before that. */
  isComplete: boolean;
}

const RETRY = 1_000;
/** A list is drawn at most this often, in milliseconds. */
const PACE = 150;
/** A watch stays open this long after its last use, for a user who goes back. */
const LINGER = 60_000;

const collator = new Intl.Collator("en", { numeric: true });
const keyOf = (view: View): string => `${view.project}/${view.id}`;

class Collection {
  private views = new Map<string, View>();
  /** Until a new stream has sent all that exists, these are the views that it has not sent. */
  private unconfirmed?: Set<string>;
  private listeners = new Set<() => void>();
  private socket?: WebSocket;
  private timers: { draw?: number; retry?: number; close?: number } = {};
  private isComplete = false;
  private shown: Live<View> = { items: [], isComplete: false };

  constructor(private kind: Kind) {}

  snapshot = (): Live<View> => this.shown;

  subscribe = (listener: () => void): (() => void) => {
    this.listeners.add(listener);
    clearTimeout(this.timers.close);
    if (!this.socket) this.open();
    return () => {
      this.listeners.delete(listener);
      if (this.listeners.size === 0) this.timers.close = window.setTimeout(() => this.close(), LINGER);
    };
  };

  private open(): void {
    const socket = (this.socket = openSocket("watch", { kinds: PLURALS[this.kind], all_projects: "true" }));
    const decoder = new TextDecoder();
    let rest = "";
    this.unconfirmed = new Set(this.views.keys());
    socket.onmessage = (message: MessageEvent<ArrayBuffer>) => {
      const lines = (rest + decoder.decode(message.data, { stream: true })).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines) this.take(JSON.parse(line) as Schemas["WatchEvent"]);
    };
    socket.onclose = () => (this.timers.retry = window.setTimeout(() => this.open(), RETRY));
  }

  private close(): void {
    clearTimeout(this.timers.retry);
    if (this.socket) this.socket.onclose = this.socket.onmessage = null;
    this.socket?.close();
    this.socket = undefined;
    this.views.clear();
    this.isComplete = false;
    this.draw();
  }

  private take(event: Schemas["WatchEvent"]): void {
    if (event.event === "alive") return;
    if (event.event === "synced") {
      this.unconfirmed?.forEach((key) => this.views.delete(key));
      this.unconfirmed = undefined;
      this.isComplete = true;
    } else if (event.event === "deleted") {
      this.views.delete(keyOf(event.object));
    } else {
      this.views.set(keyOf(event.object), event.object);
      this.unconfirmed?.delete(keyOf(event.object));
    }
    if (!this.unconfirmed && event.event !== "synced") refreshSoon();
    this.timers.draw ??= window.setTimeout(() => this.draw(), this.shown.items.length === 0 ? 0 : PACE);
  }

  private draw(): void {
    this.timers.draw = undefined;
    const items = [...this.views.values()];
    items.sort((a, b) => collator.compare(a.name, b.name) || collator.compare(a.project ?? "", b.project ?? ""));
    this.shown = { items, isComplete: this.isComplete };
    this.listeners.forEach((listener) => listener());
  }
}

const collections = new Map<Kind, Collection>();

/** All of a kind that the user may see, in any project. */
export function useAll<K extends Kind>(kind: K): Live<ViewOf<K>> {
  const collection = collections.get(kind) ?? new Collection(kind);
  collections.set(kind, collection);
  return useSyncExternalStore(collection.subscribe, collection.snapshot) as Live<ViewOf<K>>;
}

/** Those of the chosen project, and what belongs to the cluster. */
export function useListed<K extends Kind>(kind: K): Live<ViewOf<K>> {
  const [all, project] = [useAll(kind), useProject()];
  return useMemo(
    () => ({ ...all, items: all.items.filter((view: View) => !project || !view.project || view.project === project) }),
    [all, project],
  );
}

export function namesOf(live: Live<View>): string[] {
  return [...new Set(live.items.map((view) => view.name))];
}
