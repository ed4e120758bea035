import type { ReactNode } from "react";

import { sentence } from "../lib/format";

/** One of the scheduler's messages. What it has put between backticks is shown as code. */
export function Prose({ text }: { text: string }): ReactNode {
  return sentence(text)
    .split(/`([^`]*)`/)
    .map((piece, index) => (index % 2 === 1 ? <code key={index}>{piece}</code> : piece));
}
