import { useSyncExternalStore } from "react";

/** A value that any code can set, and that components follow. */
export function createStore<T>(value: T): { set: (next: (last: T) => T) => void; useValue: () => T } {
  const listeners = new Set<() => void>();
  const subscribe = (listener: () => void): (() => void) => {
    listeners.add(listener);
    return () => listeners.delete(listener);
  };
  return {
    set(next) {
      value = next(value);
      listeners.forEach((listener) => listener());
    },
    useValue: () => useSyncExternalStore(subscribe, () => value),
  };
}
