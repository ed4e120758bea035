import { useState, type ReactNode } from "react";
import { Link, useLocation } from "wouter";

import { namesOf, useAll } from "./api/live";
import { signOut } from "./api/session";
import type { Schemas } from "./api/types";
import { Input } from "./components/Input";
import { openDialog } from "./components/Overlays";
import { useHref, useParameter } from "./lib/project";
import { chooseTheme, storedTheme, THEMES } from "./lib/theme";
import { PasswordChange, useMethods } from "./pages/SignIn";

const PAGES = {
  Overview: "/",
  VMs: "/vms",
  Volumes: "/volumes",
  Networks: "/networks",
  Firewalls: "/firewalls",
  Backups: "/backups",
  Trash: "/trash",
  Events: "/events",
};
const CLUSTER_PAGES = { Nodes: "/nodes", Shares: "/shares", ISOs: "/isos", Projects: "/projects" };

export function Sidebar({ caller }: { caller: Schemas["CallerView"] }): ReactNode {
  const [[here], href, projects] = [useLocation(), useHref(), namesOf(useAll("project"))];
  const [project, setProject] = useParameter("project");
  const [theme, setTheme] = useState(storedTheme);
  const [isOpen, setOpen] = useState(false);
  const hasPassword = useMethods()?.is_team && !caller.name.startsWith("oidc:");
  const links = (pages: Record<string, string>): ReactNode =>
    Object.entries(pages).map(([title, path]) => (
      <Link
        key={path}
        href={href(path)}
        aria-current={`/${here.split("/")[1]}` === path ? "page" : undefined}
        onClick={() => setOpen(false)}
      >
        {title}
      </Link>
    ));
  return (
    <aside className={isOpen ? "sidebar open" : "sidebar"}>
      <div className="brand">
        <img src="/icon.svg" alt="" width={22} height={22} /> Hostler
        <button className="menu" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
          Menu
        </button>
      </div>
      {projects.length > 1 && (
        <Input label="Project" options={projects} blank="All projects" value={project} onChange={setProject} />
      )}
      <nav aria-label="Pages">
        {links(PAGES)}
        <span className="group">Cluster</span>
        {links({ ...CLUSTER_PAGES, ...(caller.role === "admin" && { "Users and tokens": "/access" }) })}
      </nav>
      <div className="foot">
        <Input
          label="Theme"
          options={THEMES}
          value={theme}
          onChange={(chosen) => {
            chooseTheme(chosen);
            setTheme(chosen);
          }}
        />
        <p>
          <strong>{caller.name}</strong>
          <br />
          <span className="muted">
            {caller.role} {caller.project && `in ${caller.project}`} · v{caller.version}
          </span>
        </p>
        {hasPassword && (
          <button onClick={() => openDialog("Change your password", <PasswordChange user={caller.name} />)}>
            Change password
          </button>
        )}
        <button onClick={() => void signOut()}>Sign out</button>
      </div>
    </aside>
  );
}
