import type { ReactNode } from "react";

interface Props {
  label: string;
  value: number;
  /** Without it there is no limit, and no bar. */
  limit?: number;
  format?: (amount: number) => string;
  /** It shows how far work has come, so a full bar is no warning. */
  isProgress?: boolean;
}

export function Meter({ label, value, limit, format = String, isProgress }: Props): ReactNode {
  if (limit === undefined) return <span className="meter">{format(value)}</span>;
  const share = Math.min(limit > 0 ? value / limit : Number(value > 0), 1);
  const text = `${format(value)} of ${format(limit)}`;
  return (
    <span className="meter">
      <span className="track" role="img" aria-label={`${label}: ${Math.round(share * 100)}%`}>
        <span className={share >= 0.9 && !isProgress ? "full" : ""} style={{ width: `${share * 100}%` }} />
      </span>
      <span>{text}</span>
    </span>
  );
}
