/** The one dialog, and the toast. They are above the pages, so they outlast a row that changes under them. */
import { useEffect, useRef, type ReactNode } from "react";

import { createStore } from "../lib/store";
import { Contained } from "./Contained";

const TOAST_TIME = 6_000;

const dialog = createStore<{ title: string; content: ReactNode; isWide: boolean } | undefined>(undefined);
const message = createStore<{ text: string } | undefined>(undefined);

export function openDialog(title: string, content: ReactNode, isWide = false): void {
  dialog.set(() => ({ title, content, isWide }));
}

export function closeDialog(): void {
  dialog.set(() => undefined);
}

export function toast(text: string): void {
  const own = { text };
  message.set(() => own);
  setTimeout(() => message.set((shown) => (shown === own ? undefined : shown)), TOAST_TIME);
}

export function Overlays(): ReactNode {
  const [open, shown] = [dialog.useValue(), message.useValue()];
  const element = useRef<HTMLDialogElement>(null);
  useEffect(() => (open ? element.current?.showModal() : element.current?.close()), [open]);
  return (
    <>
      <dialog
        ref={element}
        className={open?.isWide ? "wide" : undefined}
        aria-labelledby="dialog-title"
        onCancel={closeDialog}
      >
        <h2 id="dialog-title">{open?.title}</h2>
        {open && <Contained>{open.content}</Contained>}
      </dialog>
      <div className="toasts" role="status">
        {shown && <p>{shown.text}</p>}
      </div>
    </>
  );
}
