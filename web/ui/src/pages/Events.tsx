import type { ReactNode } from "react";

import { allPages, api } from "../api/client";
import { queries, useFetched } from "../api/queries";
import type { Schemas } from "../api/types";
import { Input } from "../components/Input";
import { Page } from "../components/Page";
import { listed, projectColumn, Table } from "../components/Table";
import { sentence } from "../lib/format";
import { useParameter, useProject } from "../lib/project";

type Event = Schemas["EventView"];

/** The page keeps only so many, however long it stays open. */
const KEPT = 5_000;

export function EventTable({
  project,
  object,
  search = "",
}: {
  project?: string;
  object?: string;
  search?: string;
}): ReactNode {
  const key = ["events", project, object];
  const events = useFetched(key, async () => {
    const known = queries.getQueryData<Event[]>(["cheap", ...key]) ?? [];
    const query = { project, all_projects: !project, object, limit: 5000 };
    const news = await allPages((after) =>
      api.GET("/v1/events", { params: { query: { ...query, after: Number(after ?? known[0]?.number ?? 0) } } }),
    );
    return news.length > 0 ? [...news.reverse(), ...known].slice(0, KEPT) : known;
  });
  const matching = events.data?.filter((own) =>
    [own.actor, own.action, own.object, own.message].join(" ").toLowerCase().includes(search.trim().toLowerCase()),
  );
  return (
    <Table
      label="Events"
      rows={matching ? listed(matching) : events}
      keyOf={(own) => [own.number, own.project, own.object, own.action].join()}
      empty={search ? "No event matches." : "Nothing has happened yet."}
      columns={[
        {
          title: "Time",
          cell: (own) => new Date(own.time).toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium" }),
        },
        !object && { title: "Object", cell: (own) => <strong>{own.object}</strong> },
        projectColumn(events.data),
        { title: "What", cell: (own) => own.action },
        { title: "By", look: "minor", cell: (own) => own.actor },
        { title: "Details", look: "text", cell: (own) => <span title={own.message}>{sentence(own.message)}</span> },
      ]}
    />
  );
}

export function Events(): ReactNode {
  const [search, setSearch] = useParameter("q");
  return (
    <Page title="Events">
      <div className="toolbar">
        <Input label="Search the latest 5,000" value={search} onChange={setSearch} />
      </div>
      <EventTable project={useProject()} search={search} />
    </Page>
  );
}
