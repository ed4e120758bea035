/** Answers whether one VM can reach another. The question is in the URL, so that it can be passed on. */
import type { ReactNode } from "react";
import { answer, api } from "../api/client";
import { useAll } from "../api/live";
import { homeProject, useFetched } from "../api/queries";
import { Phase } from "../components/Badge";
import { Input } from "../components/Input";
import { Notice, Section } from "../components/Page";
import { Prose } from "../components/Prose";
import { listed, Table } from "../components/Table";
import { sentence } from "../lib/format";
import { useParameter, useProject } from "../lib/project";

const SUGGESTED = 200;

export function Reachability(): ReactNode {
  const project = homeProject(useProject());
  const [[from, setFrom], [to, setTo], [port, setPort]] = [
    useParameter("from"),
    useParameter("to"),
    useParameter("port"),
  ];
  const names = useAll("vm")
    .items.filter((vm) => vm.project === (project ?? "default"))
    .map((vm) => vm.name);
  const like = (typed: string): string[] => names.filter((name) => name.includes(typed)).slice(0, SUGGESTED);
  const isAsked = [from, to, port].every((own) => own.trim());
  const { data, error } = useFetched(["reachability", project, from, to, port], async () =>
    isAsked ? answer(api.GET("/v1/firewall-check", { params: { query: { project, from, to, port } } })) : null,
  );
  return (
    <Section title="Can one reach the other?">
      <div className="toolbar">
        <Input label="From a VM or an address" suggestions={like(from)} value={from} onChange={setFrom} />
        <Input label="To a VM or an address" suggestions={like(to)} value={to} onChange={setTo} />
        <Input label="Port, such as 22, 53/udp or icmp" value={port} onChange={setPort} />
      </div>
      {error ? (
        <Notice>{error.message}</Notice>
      ) : (
        data && (
          <>
            <Notice tone={data.passes ? "good" : "bad"}>
              {[
                data.passes ? "Yes, the firewalls let it pass." : "No, it would not pass.",
                ...data.notes.map((note) => `${sentence(note)}.`),
              ].join(" ")}
            </Notice>
            {data.paths.length > 0 && (
              <Table
                label="Paths"
                rows={listed(data.paths.map((path, index) => ({ ...path, index })))}
                keyOf={({ index }) => String(index)}
                empty=""
                columns={[
                  {
                    title: "Path",
                    look: "text",
                    cell: (path) => `${path.from ?? "Unknown"} → ${path.to ?? "Unknown"}`,
                  },
                  {
                    title: "Verdict",
                    cell: ({ passes }) => (
                      <Phase phase={passes ? "Allowed" : "Denied"} tone={passes ? "good" : "bad"} />
                    ),
                  },
                  { title: "Leaving", look: "text", cell: (path) => <Prose text={path.egress.message} /> },
                  { title: "Arriving", look: "text", cell: (path) => <Prose text={path.ingress.message} /> },
                ]}
              />
            )}
          </>
        )
      )}
    </Section>
  );
}
