import type { ReactNode } from "react";

import { toast } from "./Overlays";

export function CopyButton({ label, text }: { label: string; text: string }): ReactNode {
  const copy = (): void => {
    navigator.clipboard.writeText(text).then(
      () => toast("Copied."),
      () => toast("The browser did not allow copying. Select the text instead."),
    );
  };
  return (
    <button type="button" onClick={copy}>
      {label}
    </button>
  );
}

export function Copyable({ label, text }: { label: string; text: string }): ReactNode {
  return (
    <div className="copyable">
      <pre>{text}</pre>
      <CopyButton label={label} text={text} />
    </div>
  );
}
