import { useState, type PointerEvent, type ReactNode } from "react";

const SECONDS = 3600;
const [WIDTH, HEIGHT] = [360, 90];
/** Samples that are further apart have a gap between them, in which the VM did not run. */
const GAP = 45;

interface Props<T> {
  title: string;
  /** Oldest first. */
  samples: T[];
  series: [name: string, amount: (sample: T) => number][];
  format: (amount: number) => string;
  /** The top of the scale, unless a sample is above it. */
  ceiling: number;
}

/** The last hour of one or two amounts. */
export function Chart<T extends { seconds_ago: number }>({
  title,
  samples,
  series,
  format,
  ceiling,
}: Props<T>): ReactNode {
  const [pointed, setPointed] = useState<T>();
  const top = Math.max(ceiling, ...series.flatMap(([, amount]) => samples.map(amount)));
  const x = (sample: T): number => WIDTH * (1 - sample.seconds_ago / SECONDS);
  const line = (amount: (sample: T) => number): string =>
    samples
      .map((sample, index) => {
        const point = `${x(sample).toFixed(1)},${(HEIGHT * (1 - amount(sample) / top)).toFixed(1)}`;
        return (samples[index - 1]?.seconds_ago ?? Infinity) - sample.seconds_ago > GAP ? `M${point}h0` : `L${point}`;
      })
      .join("");
  const point = (event: PointerEvent<SVGElement>): void => {
    const box = event.currentTarget.getBoundingClientRect();
    const ago = (1 - (event.clientX - box.left) / box.width) * SECONDS;
    setPointed(samples.find((sample) => Math.abs(sample.seconds_ago - ago) < GAP / 2));
  };
  const shown = pointed ?? samples.at(-1);
  return (
    <figure className="chart">
      <figcaption>
        <strong>{title}</strong>
        {series.map(([name, amount], index) => (
          <span key={name} className={`key series-${index}`}>
            {name} {shown ? format(amount(shown)) : "–"}
          </span>
        ))}
      </figcaption>
      <div className="plot">
        <span className="scale">{format(top)}</span>
        <svg
          viewBox={`0 0 ${WIDTH} ${HEIGHT}`}
          preserveAspectRatio="none"
          role="img"
          aria-label={`${title} in the last hour`}
          onPointerMove={point}
          onPointerLeave={() => setPointed(undefined)}
        >
          {series.map(([name, amount], index) => (
            <path key={name} className={`series-${index}`} d={line(amount)} />
          ))}
          {pointed && <path className="pointer" d={`M${x(pointed)},0V${HEIGHT}`} />}
        </svg>
      </div>
      <div className="axis">
        <span>An hour ago</span>
        <span>{pointed ? `${Math.round(pointed.seconds_ago / 60)} min ago` : "Now"}</span>
      </div>
    </figure>
  );
}
