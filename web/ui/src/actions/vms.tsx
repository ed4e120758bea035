/** What is done to VMs, one or several at a time. */
import { about, answer, api, scope } from "../api/client";
import type { Outcome, Schemas, Vm } from "../api/types";
import type { Action, Values } from "../components/Action";
import { MovesPreview } from "../components/Preview";
import { flag, hostler, path } from "../lib/command";
import { count } from "../lib/format";
import { listOf } from "../lib/patch";
import { remove } from "./deletion";

function titleOf(vms: Vm[]): string {
  return vms.length === 1 ? vms[0]!.name : count(vms.length, "VM");
}

function byProject(vms: Vm[]): [string | undefined, Vm[]][] {
  const projects = [...new Set(vms.map((vm) => scope(vm).project))];
  return projects.map((project) => [project, vms.filter((vm) => scope(vm).project === project)]);
}

function commands(vms: Vm[], words: (paths: string[]) => (string | false)[]): string {
  return byProject(vms)
    .map(([project, own]) => hostler(project, ...words(own.map(path))))
    .join("\n");
}

/** One refusal does not keep the others from being tried. */
async function forEach(vms: Vm[], call: (vm: Vm) => Promise<unknown>): Promise<void> {
  const failures: string[] = [];
  for (const vm of vms) await call(vm).catch((error: Error) => failures.push(error.message));
  const tally = vms.length > 1 ? [`${failures.length} of ${vms.length} were refused, and the rest were accepted.`] : [];
  if (failures.length > 0) throw new Error([...tally, ...failures.slice(0, 10)].join("\n"));
}

const SWITCHES: Record<Schemas["Switch"], [verb: string, doing: string, explanation: string]> = {
  start: ["Start", "Starting", "The guest boots."],
  stop: ["Stop", "Stopping", "The guest is asked to shut down. Its power is cut if it has not done so in time."],
  restart: [
    "Restart",
    "Restarting",
    "The guest shuts down and boots again, with any changes that were waiting for that.",
  ],
  pause: ["Pause", "Pausing", "The guest's CPUs stand still. It keeps its memory."],
  resume: ["Resume", "Resuming", "The guest goes on where it was."],
};

export function power(vms: Vm[], action: Schemas["Switch"]): Action {
  const [verb, doing, explanation] = SWITCHES[action];
  const canForce = action === "stop" || action === "restart";
  return {
    title: `${verb} ${titleOf(vms)}`,
    verb,
    explanation,
    inputs: canForce
      ? { force: { label: "Cut the power at once", type: "flag", hint: "What the guest has not written yet is lost" } }
      : {},
    command: ({ force }) => commands(vms, (paths) => [action, ...paths, !!force && "--force"]),
    async run({ force }) {
      await forEach(vms, (vm) =>
        answer(api.POST("/v1/vms/{name}/power", { params: about(vm), body: { action, force: !!force } })),
      );
      return `${doing} ${titleOf(vms)}.`;
    },
  };
}

export function migration(vm: Vm, nodes: string[]): Action {
  const send = ({ to }: Values, dry_run: boolean): Promise<Outcome> =>
    answer(
      api.POST("/v1/migrations", {
        params: { query: scope(vm) },
        body: { kind: "vm", name: vm.id, to: to || null, dry_run },
      }),
    );
  return {
    title: `Migrate ${vm.name}`,
    verb: "Migrate",
    explanation: "A running guest keeps running, and its local disks go with it.",
    inputs: {
      to: { label: "To", options: nodes.filter((node) => node !== vm.node), blank: "The best node that fits" },
    },
    command: ({ to }) => hostler(vm.project, "migrate", path(vm), ...flag("--to", to)),
    preview: async (values) => <MovesPreview outcome={await send(values, true)} />,
    run: (values) => send(values, false).then(() => `Migrating ${vm.name}.`),
  };
}

export function cancellation(vm: Vm): Action {
  return {
    title: `Call off the migration of ${vm.name}`,
    verb: "Call it off",
    explanation: "The VM stays where it is, unless it has been handed over already.",
    command: () => hostler(vm.project, "migrate", path(vm), "--cancel"),
    run: () =>
      answer(api.POST("/v1/cancellations", { params: { query: scope(vm) }, body: { kind: "vm", name: vm.id } })).then(
        () => "Calling it off.",
      ),
  };
}

export function backup(vms: Vm[], repositories: string[]): Action {
  return {
    title: `Back up ${titleOf(vms)}`,
    verb: "Back up",
    explanation: "A guest runs on meanwhile. After its first backup, only what has changed is read.",
    inputs: { repository: { label: "Repository", options: repositories, initial: repositories[0], isRequired: true } },
    command: ({ repository }) =>
      commands(vms, (paths) => ["backup", "create", ...paths, ...flag("--repository", repository)]),
    async run({ repository }) {
      await forEach(vms, (vm) =>
        answer(api.POST("/v1/backups", { params: { query: scope(vm) }, body: { vms: [vm.id], repository } })),
      );
      return `Backing up ${titleOf(vms)}.`;
    },
  };
}

export function cloning(vm: Vm): Action {
  return {
    title: `Clone ${vm.name}`,
    verb: "Clone",
    explanation:
      "The clone gets copies of the disks, and MAC addresses, IP addresses and a cloud-init identity of its own.",
    inputs: { name: { label: "Name of the clone", isRequired: true } },
    command: ({ name }) => hostler(vm.project, "clone", path(vm), name),
    run: ({ name = "" }) =>
      answer(api.POST("/v1/vms/{name}/clone", { params: about(vm), body: { name } })).then(
        () => `Cloning ${vm.name} as ${name}.`,
      ),
  };
}

/** VMs of one project are deleted in one step, so the scheduler names all that would be lost before any of it is. */
export function vmDeletion(vms: Vm[], onDone?: () => void): Action {
  const [first, ...others] = byProject(vms);
  const parts = (vm: Vm, kind: "volume" | "nic"): { kind: typeof kind; name: string; id: string }[] =>
    listOf(vm.spec, `${kind}s`).map((name) => ({ kind, name: String(name), id: String(name) }));
  const doomed = (own: Vm[], { disks }: Values): Parameters<typeof remove>[1] =>
    own.flatMap((vm) => [vm, ...parts(vm, "nic"), ...(disks ? parts(vm, "volume") : [])]);
  return {
    title: `Delete ${titleOf(vms)}`,
    verb: "Delete",
    explanation:
      "A running guest is shut down, and its NICs give up their addresses. Backups stay in their repositories.",
    isDangerous: true,
    inputs: {
      disks: { label: "Also delete the disks", type: "flag", initial: "true", hint: "You are shown which ones first" },
    },
    command: (values) =>
      byProject(vms)
        .map(([project, own]) => hostler(project, "delete", ...doomed(own, values).map(path)))
        .join("\n"),
    async run(values, erase) {
      if (!first || others.length > 0)
        throw new Error("these VMs are of several projects; delete those of one project at a time");
      const said = await remove(first[0], doomed(first[1], values), erase);
      onDone?.();
      return said;
    },
  };
}
