import { useEffect, type ReactNode } from "react";
import { Link, useLocation, type LinkProps } from "wouter";

import { useHref } from "../lib/project";
import { Prose } from "./Prose";

/** A link that keeps the chosen project. */
export function To({
  path,
  ...rest
}: { path: string; className?: string; children: ReactNode } & Pick<LinkProps, "onClick">): ReactNode {
  const [here] = useLocation();
  const isHere = here === path;
  return <Link href={useHref()(path)} aria-current={isHere ? "page" : undefined} {...rest} />;
}

interface PageProps {
  title: string;
  /** The list that this is one of. */
  parent?: [title: string, path: string];
  badge?: ReactNode;
  actions?: ReactNode;
  children?: ReactNode;
}

export function Page({ title, parent, badge, actions, children }: PageProps): ReactNode {
  useEffect(() => {
    document.title = `${title} · Hostler`;
  }, [title]);
  return (
    <>
      <header className="heading">
        <div>
          {parent && (
            <To className="parent" path={parent[1]}>
              {parent[0]}
            </To>
          )}
          <div className="title">
            <h1>{title}</h1>
            {badge}
          </div>
        </div>
        <div className="actions">{actions}</div>
      </header>
      {children}
    </>
  );
}

export function Section({
  title,
  actions,
  children,
}: {
  title: string;
  actions?: ReactNode;
  children: ReactNode;
}): ReactNode {
  return (
    <section>
      <div className="heading">
        <h2>{title}</h2>
        <div className="actions">{actions}</div>
      </div>
      {children}
    </section>
  );
}

export function Tabs({ label, tabs }: { label: string; tabs: [title: string, path: string][] }): ReactNode {
  return (
    <nav className="tabs" aria-label={label}>
      {tabs.map(([title, path]) => (
        <To key={path} path={path}>
          {title}
        </To>
      ))}
    </nav>
  );
}

/** Facts that are empty are left out. */
export function Facts({ facts }: { facts: Record<string, ReactNode> }): ReactNode {
  const given = Object.entries(facts).filter(([, value]) => value || value === 0);
  return (
    <dl className="facts">
      {given.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Notice({
  tone = "busy",
  children,
}: {
  tone?: "busy" | "bad" | "good";
  children: ReactNode;
}): ReactNode {
  return (
    <div className={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      {typeof children === "string" ? <Prose text={children} /> : children}
    </div>
  );
}

export function Loading(): ReactNode {
  return (
    <p className="placeholder loading" role="status">
      Loading…
    </p>
  );
}

export function Missing({ what, isComplete }: { what: string; isComplete: boolean }): ReactNode {
  if (!isComplete) return <Loading />;
  return (
    <Page title="Not found">
      <p className="placeholder">
        There is no such {what}, or you may not see it. <To path="/">Go to the overview</To>
      </p>
    </Page>
  );
}
