import type { ReactNode } from "react";

import { pairs } from "../lib/format";

export type Tone = "good" | "busy" | "bad" | "quiet";

const TONES: Record<Tone, string[]> = {
  good: ["Running", "Ready", "Attached", "Placed", "Succeeded", "Active"],
  busy: ["Pending", "Starting", "Creating", "Migrating", "Deleting", "Paused", "Cordoned", "Suspended"],
  bad: ["Failed", "NotReady", "Unreachable", "Unknown", "Damaged"],
  quiet: [],
};

export function Phase({ phase, tone }: { phase: string; tone?: Tone }): ReactNode {
  const usual = Object.entries(TONES).find(([, phases]) => phases.includes(phase))?.[0];
  return <span className={`badge ${tone ?? usual ?? "quiet"}`}>{phase}</span>;
}

export function Tags({ tags }: { tags: string[] }): ReactNode {
  return (
    <span className="tags">
      {tags.map((tag) => (
        <code key={tag}>{tag}</code>
      ))}
    </span>
  );
}

export function Labels({ labels }: { labels: Record<string, string> }): ReactNode {
  return <Tags tags={pairs(labels)} />;
}
