import type { ReactNode } from "react";

import { allPages, answer, api } from "../api/client";
import { namesOf, useAll } from "../api/live";
import { useFetched } from "../api/queries";
import type { Role, Schemas } from "../api/types";
import { Do, type Action } from "../components/Action";
import { Phase } from "../components/Badge";
import { Copyable } from "../components/Copy";
import { Page, Section } from "../components/Page";
import { BUTTONS, idOf, NAME, PHASE, Table } from "../components/Table";
import { flag, hostler } from "../lib/command";
import { time } from "../lib/format";

const DAY = 24 * 60 * 60;

function revoking(what: string, explanation: string, words: string[], call: () => Promise<unknown>): Action {
  return {
    title: `Revoke ${what}`,
    verb: "Revoke",
    explanation,
    isDangerous: true,
    command: () => hostler(undefined, ...words),
    run: () => call().then(() => "Revoked."),
  };
}

function newToken(user: string): Action {
  return {
    title: `Create an API token for ${user}`,
    verb: "Create",
    explanation: "A script that has the token can do all that this user can.",
    inputs: {
      description: { label: "What it is for" },
      days: { label: "Days until it expires", options: ["1", "30", "90", "365"], initial: "90" },
    },
    command: ({ description, days }) =>
      hostler(
        undefined,
        "user",
        "token",
        "create",
        `user/${user}`,
        `--ttl=${days}d`,
        ...flag("--description", description),
      ),
    async run({ description, days }) {
      const { token } = await answer(
        api.POST("/v1/api-tokens", { body: { user, description, ttl_seconds: Number(days) * DAY } }),
      );
      return {
        show: (
          <>
            <p>The token is shown only now.</p>
            <Copyable label="Copy token" text={token} />
          </>
        ),
      };
    },
  };
}

async function invite(body: Schemas["NewInvitation"]): Promise<{ show: ReactNode }> {
  const { link, expires_at } = await answer(api.POST("/v1/invitations", { body }));
  return {
    show: (
      <>
        <p>
          Hand this link to {body.user} privately. It sets their password once, until {time(expires_at)}.
        </p>
        <Copyable label="Copy link" text={link} />
      </>
    ),
  };
}

function newUser(projects: string[]): Action {
  return {
    title: "Invite a user",
    verb: "Invite",
    explanation:
      "A viewer sees everything. The role console also opens consoles and switches power, and an operator changes VMs. An admin changes nodes and users too.",
    inputs: {
      user: { label: "Name", isRequired: true },
      role: { label: "Role", options: ["viewer", "console", "operator", "admin"], initial: "viewer" },
      project: { label: "Project", options: projects.filter((name) => name !== "default"), blank: "All projects" },
    },
    command: ({ user, role, project }) =>
      hostler(project, "user", "invite", `user/${user || "NAME"}`, ...flag("--role", role), !project && "-A"),
    run: ({ user, role, project }) => invite({ user: user ?? "", role: role as Role, project: project || undefined }),
  };
}

function newLink(user: string): Action {
  return {
    title: `Let ${user} set a password`,
    verb: "Create a link",
    explanation: "Any password that they have holds until the link is used.",
    command: () => hostler(undefined, "user", "invite", `user/${user}`),
    run: () => invite({ user }),
  };
}

function confirmation(name: string): Action {
  return {
    title: `Let ${name} in again`,
    verb: "Confirm",
    explanation: "The user has been revoked, or may have been since the backup that the cluster was restored from.",
    command: () => hostler(undefined, "user", "confirm", `user/${name}`),
    run: () => answer(api.POST("/v1/users/{name}/confirm", { params: { path: { name } } })).then(() => "Confirmed."),
  };
}

function Users(): ReactNode {
  const projects = namesOf(useAll("project"));
  const users = useFetched(["users"], () =>
    allPages((after) => api.GET("/v1/users", { params: { query: { after } } })),
  );
  const revoke = (name: string): Action =>
    revoking(
      name,
      "The user's certificate, password, tokens and sessions stop working at once.",
      ["user", "revoke", `user/${name}`],
      () => answer(api.DELETE("/v1/users/{name}", { params: { path: { name } } })),
    );
  return (
    <Section
      title="Users"
      actions={
        <Do role="admin" isPrimary action={() => newUser(projects)}>
          Invite a user
        </Do>
      }
    >
      <Table
        label="Users"
        rows={users}
        keyOf={(user) => user.name}
        empty="There are no users yet."
        columns={[
          {
            ...NAME,
            cell: (user) => (
              <>
                <strong>{user.name}</strong> {user.suspended && <Phase phase="Suspended" />}
              </>
            ),
          },
          { title: "Role", cell: (user) => user.role },
          { title: "Project", cell: (user) => user.project ?? "All" },
          { title: "Signs in with", look: "minor", cell: (user) => user.signs_in_with?.join(", ") },
          { title: "Expires", look: "minor", cell: (user) => time(user.expires_at) },
          {
            ...BUTTONS,
            cell: ({ name, suspended, signs_in_with }) => (
              <>
                {suspended && (
                  <Do role="admin" of={name} action={() => confirmation(name)}>
                    Confirm
                  </Do>
                )}
                {!signs_in_with?.includes("provider") && (
                  <>
                    <Do role="admin" of={`for ${name}`} action={() => newLink(name)}>
                      Password link
                    </Do>
                    <Do role="admin" of={`for ${name}`} action={() => newToken(name)}>
                      New token
                    </Do>
                  </>
                )}
                <Do role="admin" of={name} action={() => revoke(name)}>
                  Revoke
                </Do>
              </>
            ),
          },
        ]}
      />
      <p className="muted">A user of the command line needs a key, which this command makes on your own machine:</p>
      <Copyable label="Copy command" text="hostler user create NAME --role operator --project PROJECT" />
    </Section>
  );
}

export function Access(): ReactNode {
  const apiTokens = useFetched(["api tokens"], () => answer(api.GET("/v1/api-tokens")));
  const joinTokens = useFetched(["join tokens"], () =>
    allPages((after) => api.GET("/v1/tokens", { params: { query: { after } } })),
  );
  const revokeApi = (id: string): Action =>
    revoking(
      `the API token ${id}`,
      "Scripts that use it are refused from now on.",
      ["user", "token", "revoke", id],
      () => answer(api.DELETE("/v1/api-tokens/{id}", { params: { path: { id } } })),
    );
  const revokeJoin = (id: string): Action =>
    revoking(`the join token ${id}`, "Nodes that have joined with it stay.", ["token", "revoke", id], () =>
      answer(api.DELETE("/v1/tokens/{id}", { params: { path: { id } } })),
    );
  return (
    <Page title="Users and tokens">
      <Users />
      <Section title="API tokens">
        <Table
          label="API tokens"
          rows={apiTokens}
          keyOf={idOf}
          empty="There are no API tokens."
          columns={[
            { title: "Id", cell: (own) => <code>{own.id}</code> },
            { title: "User", cell: (own) => own.user },
            { title: "For", look: "minor", cell: (own) => own.description },
            {
              title: "Expires",
              look: "minor",
              cell: (own) => (own.expired ? <Phase phase="Expired" /> : time(own.expires_at)),
            },
            {
              ...BUTTONS,
              cell: ({ id }) => (
                <Do role="admin" of={id} action={() => revokeApi(id)}>
                  Revoke
                </Do>
              ),
            },
          ]}
        />
      </Section>
      <Section title="Join tokens">
        <Table
          label="Join tokens"
          rows={joinTokens}
          keyOf={idOf}
          empty="There are no join tokens."
          columns={[
            { title: "Id", cell: (own) => <code>{own.id}</code> },
            PHASE,
            { title: "For", look: "minor", cell: (own) => own.description },
            { title: "Expires", look: "minor", cell: (own) => time(own.expires_at) || "Never" },
            {
              ...BUTTONS,
              cell: ({ id }) => (
                <Do role="admin" of={id} action={() => revokeJoin(id)}>
                  Revoke
                </Do>
              ),
            },
          ]}
        />
      </Section>
    </Page>
  );
}
