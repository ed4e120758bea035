// Signing in to the console's service: a scheduler, `hostler web --service` and a real OpenID provider, all on loopback.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";

import Provider from "oidc-provider";

import { act, button, fill, goTo, inspect, launchBrowser, row, Site, until } from "./site.js";

const PASSWORD = "correct horse battery";
/** Each person's name at the provider, and their groups. */
const people = {
  olga: ["olga", ["staff", "ops"]],
  dana: ["dana", ["developers"]],
  double: ["olga", ["staff"]],
  guest: ["guest", []],
};

const site = new Site();
const daemons = [];
let address, providerServer, admin;

async function listen() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  return [server, server.address().port];
}

async function startDaemon(...words) {
  const env = { ...process.env, HOSTLER_SETTINGS_DIR: site.folder, HOSTLER_STATE_DIR: site.folder };
  const daemon = spawn(process.env.HOSTLER_TEST_BINARY, words, { env });
  daemons.push(daemon);
  const said = [];
  for await (const line of createInterface(daemon.stderr)) {
    if (line.includes("listening on")) return daemon.stderr.resume();
    said.push(line);
  }
  assert.fail(said.join("\n"));
}

function serveProvider(issuer) {
  const provider = new Provider(issuer, {
    clients: [{ client_id: "hostler", client_secret: "sesame", redirect_uris: [`${address}/sign-in/provider`] }],
    claims: { profile: ["preferred_username"], groups: ["groups"] },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, preferred_username: people[sub][0], groups: people[sub][1] }),
    }),
  });
  providerServer.on("request", provider.callback());
}

before(async () => {
  const [spare, port] = await listen();
  address = `https://localhost:${port}`;
  let providerPort;
  [providerServer, providerPort] = await listen();
  serveProvider(`http://127.0.0.1:${providerPort}`);
  writeFileSync(join(site.folder, "secret"), "sesame\n");
  writeFileSync(
    join(site.folder, "scheduler.toml"),
    `listen = "127.0.0.1:0"
    web.listen = "127.0.0.1:${port}"
    web.url = "${address}"
    web.oidc.issuer = "http://127.0.0.1:${providerPort}"
    web.oidc.client_id = "hostler"
    web.oidc.client_secret_file = "${site.folder}/secret"
    web.oidc.name = "Example ID"
    web.oidc.groups = [
      { group = "ops", role = "admin" },
      { group = "developers", role = "operator", project = "dev" },
      { group = "staff", role = "viewer" },
    ]`,
  );
  await startDaemon("scheduler");
  await once(spare.close(), "close");
  await startDaemon("web", "--service");
  site.config = join(site.folder, "scheduler/admin.toml");
  site.apply({
    id: "site",
    spec: [
      { type: "project", name: "dev" },
      { type: "vm", name: "payroll", vcpus: 1, memory: "1g" },
    ],
  });
  site.browser = await launchBrowser();
});

after(async () => {
  await site.browser?.close();
  await Promise.all(daemons.map((daemon) => daemon.kill() && once(daemon, "exit")));
  providerServer?.close().closeAllConnections();
  rmSync(site.folder, { recursive: true, force: true });
});

async function setPassword(link, password = PASSWORD) {
  const page = await site.open(link.trim());
  await fill(page, { "New password": password, "New password again": password });
  await button(page, "Set it and sign in").click();
  return page;
}

async function signIn(page, name, password) {
  await fill(page, { Name: name, Password: password });
  await button(page, "Sign in").click();
}

async function throughProvider(person, path = "/") {
  const page = await site.open(address + path);
  // The provider's own pages ask for a font from elsewhere.
  await page.route(
    ({ hostname }) => !["localhost", "127.0.0.1"].includes(hostname),
    (route) => route.abort(),
  );
  await button(page, "Sign in with Example ID").click();
  await page.locator("[name=login]").fill(person);
  await page.locator("[name=password]").fill("any");
  await button(page, "Sign-in").click();
  await button(page, "Continue").click();
  return page;
}

const signedInAs = (page, text) => page.locator(".foot").getByText(text).waitFor();

test("a link sets a password once, and one that has expired does not", async () => {
  const link = site.hostler(["user", "invite", "root", "--role", "admin"]);
  const short = await setPassword(link, "short");
  await short.getByText("from 12 to 256 characters").waitFor();
  await inspect(short, "invitation");
  admin = await setPassword(link);
  await signedInAs(admin, "root");
  await (await setPassword(link, "another long password")).getByText("has been used").waitFor();

  const late = site.hostler(["user", "invite", "late", "--role", "admin", "--ttl", "1s"]);
  await until("it has expired", () => site.get("users").find(({ name }) => name === "late").signs_in_with.length === 0);
  await (await setPassword(late)).getByText("has expired").waitFor();
});

test("an invited user signs in, changes their password, keeps to their project, and is revoked", async () => {
  await goTo(admin, "Users and tokens");
  await button(admin, "Invite a user").click();
  await fill(admin.getByRole("dialog"), { Name: "tom", Role: "operator", Project: "dev" });
  await inspect(admin, "invite");
  await button(admin, "Invite").click();
  const first = await setPassword(await admin.getByText(/^https:.*\/invitation#/).innerText());
  await signedInAs(first, "operator in dev");
  await button(admin, "Close").click();

  const second = await site.open(`${address}/vms/${site.get("vm/payroll").id}?project=default`);
  await signIn(second, "tom", "not the password");
  await second.getByText("The name or the password is wrong").waitFor();
  await inspect(second, "sign-in");
  await signIn(second, "tom", PASSWORD);
  await second.getByText("There is no such VM").waitFor();

  await button(second, "Change password").click();
  await fill(second.getByRole("dialog"), {
    Password: PASSWORD,
    "New password": "a better password",
    "New password again": "a better password",
  });
  await button(second, "Change it").click();
  await first.getByText("This session has ended").waitFor();
  await signIn(first, "tom", "a better password");
  await signedInAs(first, "tom");

  await act(admin, "Revoke tom", {}, "Revoke");
  await second.getByText("This session has ended").waitFor();
  await signIn(second, "tom", "a better password");
  await second.getByText("The name or the password is wrong").waitFor();
});

test("the provider's groups decide the role and the project", async () => {
  const olga = await throughProvider("olga", "/vms");
  await row(olga, "payroll").waitFor();
  await signedInAs(olga, /^admin/);
  await signedInAs(await throughProvider("dana"), "operator in dev");
  await (await throughProvider("guest")).getByText("is in none of the groups").waitFor();

  const double = await throughProvider("double");
  await signedInAs(double, /^oidc:olga-\w{12}$/);
  await signedInAs(double, /^viewer/);
  await row(admin, "oidc:dana").waitFor();
  await inspect(admin, "users-of-a-team");

  people.double[1] = ["developers"];
  await signedInAs(await throughProvider("double"), "operator in dev");
  await double.getByText("This session has ended").waitFor();
  people.olga[1] = [];
  await (await throughProvider("olga")).getByText("is in none of the groups").waitFor();
  await olga.getByText("This session has ended").waitFor();
});

test("a revoked user of the provider stays out, and so does a sign-in that was begun elsewhere", async () => {
  site.hostler(["user", "revoke", "oidc:dana"]);
  await (await throughProvider("dana")).getByText("suspended").waitFor();
  await act(admin, "Confirm oidc:dana", {}, "Confirm");
  const dana = await throughProvider("dana");
  await signedInAs(dana, "operator in dev");
  await button(dana, "Sign out").click();
  await dana.getByRole("heading", { name: "Sign in" }).waitFor();
  await dana.goto("/sign-in/provider?code=theirs&state=theirs");
  await dana.getByText("was not begun here").waitFor();
});
