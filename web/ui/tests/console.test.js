// Each area of the console, as its users go through it. The steps build on each other.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, beforeEach, test } from "node:test";

import { act, button, fill, follow, goTo, inspect, row, Site, until } from "./site.js";

const MARKUP = `<img src=x onerror="alert(1)"> $(id) '`;
const site = new Site();
let page;

before(async () => {
  await site.start(2);
  page = await site.signIn();
});
after(() => site.end());
// A step that has failed may have left a dialog open.
beforeEach(() => page?.keyboard.press("Escape"));

async function openVm(name, tab) {
  await page.keyboard.press("Escape");
  await goTo(page, "VMs");
  await follow(page, name);
  if (tab) await page.getByRole("navigation", { name: "Parts of the VM" }).getByRole("link", { name: tab }).click();
}

async function typeText(text) {
  await page.getByText("Connected", { exact: true }).waitFor();
  await act(page, "Type text", { Text: text }, "Type it");
}

/** What is typed before the guest has a shell is lost, so it is typed until the answer comes. */
async function ask(command, answer) {
  await until(`the guest says ${answer}`, async () => {
    await typeText(`${command}\n`);
    const rows = page.locator(".xterm-rows").getByText(answer);
    return rows
      .first()
      .waitFor({ timeout: 2000 })
      .then(
        () => true,
        () => false,
      );
  });
}

test("an empty cluster says what is missing", async () => {
  await page.getByText("Nothing needs attention.").waitFor();
  await goTo(page, "VMs");
  await page.getByText("There are no VMs yet.").waitFor();
  await inspect(page, "vms-empty");
});

test("a network, a repository and a project are created from forms", async () => {
  await goTo(page, "Networks");
  await act(page, "New network", { Name: "front", Type: "network/vlan", "VLAN id": "100" }, "Create");
  await row(page, "VLAN 100").waitFor();
  await goTo(page, "Backups");
  await act(
    page,
    "New repository",
    { Name: "vault", "Or a folder": "/run/lab/share/vault", Password: "sesame" },
    "Create",
  );
  await row(page, "vault").getByText("Ready").waitFor();
  await act(page, "New policy", { Name: "nightly" }, "Create");
  await goTo(page, "Projects");
  await act(page, "New project", { Name: "dev", "Quota: VMs": "4", "Quota: Memory": "8GiB" }, "Create");
  await row(page, "dev").getByText("0 of 4").waitFor();
});

test("a VM is planned, refused beside the wrong field, and created", async () => {
  await goTo(page, "VMs");
  await follow(page, "New VM");
  await fill(page, {
    Name: "web",
    Image: "guest.qcow2",
    vCPUs: "1",
    Memory: "256",
    "Disk size": "64MiB",
    Labels: "tier=web",
  });
  await page.locator(".input", { hasText: "Memory" }).locator(".problem").getByText("unit").waitFor();
  assert.ok(await button(page, "Create").isDisabled());
  await inspect(page, "new-vm-refused");

  const file = page.getByLabel("Request file");
  await file.fill((await file.inputValue()).replace(/memory: .*/, "memory: 256MiB"));
  assert.equal(await page.getByLabel("Memory", { exact: true }).inputValue(), "256MiB");
  await page.getByRole("group", { name: "Plan" }).getByText("vm/web").waitFor();
  await inspect(page, "new-vm");
  await button(page, "Copy command").click();
  const command = await page.evaluate(() => navigator.clipboard.readText());
  await button(page, "Create").click();
  await page.locator(".title").getByText("Running").waitFor();

  const env = { ...process.env, HOSTLER_CONFIG: site.config };
  const said = execFileSync("bash", ["-c", `hostler() { "$HOSTLER_TEST_BINARY" "$@"; }\n${command}`], {
    env,
    encoding: "utf8",
  });
  assert.match(said, /^vm\/web unchanged$/m);
});

test("the guest boots in both consoles, which come back after a restart", async () => {
  await openVm("web", "Serial console");
  await ask("echo $((6 * 7))-before", "42-before");
  await inspect(page, "vm-serial");
  await act(page, "Restart", {}, "Restart");
  await page.getByText("Not connected").waitFor();
  await ask("echo $((6 * 7))-after", "42-after");

  await follow(page, "Screen");
  await page.getByText("Connected", { exact: true }).waitFor();
  await until("the screen shows text", () =>
    page.locator(".display canvas").evaluate((canvas) => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return data.some((value, index) => index % 4 === 0 && value > 100);
    }),
  );
  await inspect(page, "vm-screen");
});

test("the screen takes typed text and Ctrl-Alt-Del", async () => {
  await follow(page, "Serial console");
  await ask("before=1; exec 3</dev/tty1; echo $((6 * 7))-listening", "42-listening");
  await follow(page, "Screen");
  await typeText("Pass_w0rd!\n");
  await until("the keys have been sent", () =>
    page.locator(".display canvas").evaluate((own) => own === document.activeElement),
  );
  await follow(page, "Serial console");
  await ask('read -t 1 typed <&3 && echo "$((6 * 7))-$typed"', "42-Pass_w0rd!");
  await follow(page, "Screen");
  await button(page, "Ctrl-Alt-Del").click();
  await follow(page, "Serial console");
  await ask("echo $((6 * 7))-${before:-rebooted}", "42-rebooted");
});

test("a firewall is made and edited, and the console says who can reach whom", async () => {
  const verdict = (text) => page.locator(".notice").getByText(text).waitFor();
  await goTo(page, "Firewalls");
  await act(page, "New firewall", { Name: "web", "Guards the VMs with these labels": "tier=web" }, "Create");
  await row(page, "Closed").getByText("Ready").waitFor();
  const question = {
    "From a VM or an address": "10.20.0.254",
    "To a VM or an address": "web",
    "Port, such as 22, 53/udp or icmp": "80",
  };
  await fill(page, question);
  await verdict("No, it would not pass.");

  await follow(page, "web");
  await button(page, "Add a rule incoming connections").click();
  const dialog = page.getByRole("dialog");
  await fill(dialog, { "Addresses or subnets": "10.20.0.0/24", Ports: "80, 53/udp" });
  await dialog.getByText("This changes the firewall rules of web.").waitFor();
  await inspect(page, "firewall-rule");
  await button(dialog, "Add").click();
  await row(page, "80, 53/udp").waitFor();
  await inspect(page, "firewall");
  await page.goBack();
  await verdict("Yes, the firewalls let it pass.");
  await inspect(page, "firewalls");

  await follow(page, "web");
  await act(page, "Remove rule 1 of incoming connections", {}, "Remove");
  await page.getByText("This firewall allows none.").waitFor();
  await act(page, "Delete", {}, "Delete");
});

test("hardware is edited with a plan, and a VM of a file warns", async () => {
  await openVm("web", "Hardware");
  await act(page, "Add a disk", { Size: "8MiB" }, "Add");
  await row(page, "web-disk1").getByText("Ready").waitFor();
  await button(page, "Edit").click();
  await fill(page.getByRole("dialog"), { vCPUs: "0" });
  await page.locator(".input", { hasText: "vCPUs" }).locator(".problem").waitFor();
  await fill(page.getByRole("dialog"), { vCPUs: "1", Labels: "tier=web\nversion=1.10" });
  await page.getByRole("group", { name: "Plan" }).getByText("vm/web").waitFor();
  await inspect(page, "vm-edit");
  await button(page, "Save").click();
  await until("it is saved", () => site.get("vm/web").labels.version === "1.10");
  await inspect(page, "vm-hardware");

  site.apply({ id: "odd", spec: [{ type: "vm", name: MARKUP, vcpus: 200, memory: "1g" }] });
  await openVm(MARKUP, "Hardware");
  await button(page, "Edit").click();
  await page.getByText("may undo an edit").waitFor();
  await button(page, "Cancel").click();
  assert.equal(await page.locator("img[src=x]").count(), 0);
});

test("a form undoes nothing that it has not shown", async () => {
  const dialog = page.getByRole("dialog");
  site.apply({ id: "two", spec: [{ type: "vm", name: "two", vcpus: 200, memory: "1g", cdroms: ["a.iso", "b.iso"] }] });
  await openVm("two", "Hardware");
  await button(page, "Edit").click();
  const text = dialog.getByLabel("All fields");
  await text.fill(`${await text.inputValue()}labels: {agent: 007}\n`);
  await fill(dialog, { "CD-ROM": "" });
  await fill(dialog, { "CD-ROM": "c.iso" });
  await button(dialog, "Save").click();
  await dialog.waitFor({ state: "hidden" });
  const { spec, labels } = site.get("vm/two");
  assert.deepEqual([spec.cdroms, labels], [["c.iso", "b.iso"], { agent: "007" }]);

  await button(page, "Add a disk").click();
  site.hostler(["edit", "vm/two", "--patch", '{"volumes": [{"name": "theirs", "size": "1g"}]}']);
  await button(dialog, "Add").click();
  await dialog.getByText("have changed since you opened this").waitFor();
  assert.deepEqual(site.get("vm/two").spec.volumes, ["two-theirs"]);
  site.hostler(["delete", "request/two", "--yes", "--now"]);

  await page.keyboard.press("Escape");
  await page.goto("/vms/new");
  await fill(page, { Name: "web" });
  await page.getByText("already; choose another name").waitFor();
  assert.ok(await button(page, "Create").isDisabled());
});

test("a snapshot, a backup, a drain and a restore each do what they say", async () => {
  const write = (text) =>
    ask(
      `echo ${text} | dd of=/dev/vdb conv=sync,fsync 2>/dev/null && echo $((6 * 7))-wrote-${text}`,
      `42-wrote-${text}`,
    );
  await openVm("web", "Serial console");
  await write("saved");
  await follow(page, "Snapshots");
  await act(page, "Take snapshot", { Name: "first" }, "Take snapshot");
  await row(page, "first").getByText("Ready").waitFor();
  await inspect(page, "vm-snapshots");
  await act(page, "Delete first", {}, "Delete");
  await page.getByText("It has no snapshots.").waitFor();

  await follow(page, "Backups");
  await act(page, "Back up now", {}, "Back up");
  await row(page, "By hand").waitFor();
  await inspect(page, "vm-backups");
  await follow(page, "Serial console");
  await write("later");

  const { node } = site.get("vm/web");
  await goTo(page, "Nodes");
  await follow(page, node);
  await button(page, "Drain").click();
  await page.getByRole("group", { name: "Plan" }).getByText("vm/web").waitFor();
  await inspect(page, "node-drain");
  await button(page.getByRole("dialog"), "Drain").click();
  await page.getByText("The drain is done").waitFor();
  assert.notEqual(site.get("vm/web").node, node);
  await act(page, "Uncordon", {}, "Uncordon");

  await openVm("web", "Backups");
  await page.getByRole("button", { name: /^Restore / }).click();
  await page.getByLabel("As a new VM named").press("Enter");
  await page.getByRole("alert").getByText("web-disk1").waitFor();
  // Only the button agrees, so the dialog is still there afterwards.
  await page.getByLabel("As a new VM named").press("Enter");
  await inspect(page, "vm-restore");
  await button(page, "Erase").click();
  await until("the old disks are in the trash", () => site.get("trash").length === 2);
  await follow(page, "Serial console");
  await ask("echo $((6 * 7))-read-$(head -c 5 /dev/vdb)", "42-read-saved");
});

test("a disk is uploaded, deleted and brought back", async () => {
  const file = join(site.folder, "data.raw");
  writeFileSync(file, Buffer.alloc(5 << 20, "uploaded"));
  await goTo(page, "Volumes");
  await button(page, "Upload a disk").click();
  await page.getByLabel("File").setInputFiles(file);
  await inspect(page, "upload");
  await button(page, "Upload").click();
  await row(page, "data").getByText("Ready").waitFor();
  await act(page, "Delete data", {}, "Delete", "Erase");
  await goTo(page, "Trash");
  await act(page, "Bring back data", { "Under another name": "back" }, "Bring back");
  site.hostler(["wait", "volume/back", "--for", "phase=Ready"]);
  site.hostler(["volume", "export", "back", `${file}.qcow2`]);
  execFileSync("qemu-img", ["compare", file, `${file}.qcow2`]);
});

test("an ISO is uploaded to every node, offered for a new VM, and deleted", async () => {
  const content = Buffer.alloc(3 << 20);
  content.write("CD001", 0x8001);
  await goTo(page, "ISOs");
  await button(page, "Upload an ISO").click();
  await page
    .getByLabel("File")
    .setInputFiles({ name: "notes.iso", mimeType: "text/plain", buffer: Buffer.from("no disc") });
  await button(page, "Upload").click();
  await page.getByText("it is no ISO").waitFor();
  await inspect(page, "iso-upload");
  await page.getByLabel("File").setInputFiles({ name: "setup 1.iso", mimeType: "text/plain", buffer: content });
  await button(page, "Upload").click();
  await row(page, "setup 1.iso").getByText("Every node").waitFor();
  await inspect(page, "isos");
  await page.goto("/vms/new/iso");
  await page.locator("datalist option[value='setup 1.iso']").waitFor({ state: "attached" });
  await goTo(page, "ISOs");
  await act(page, "Delete setup 1.iso", {}, "Delete");
  await row(page, "setup 1.iso").waitFor({ state: "hidden" });
});

test("nodes, tokens and a choice of VMs are managed", async () => {
  await goTo(page, "Nodes");
  await button(page, "Add a node").click();
  await button(page, "Create a token").click();
  await page.getByText(/^hostler join \S{40}/).waitFor();
  await page.keyboard.press("Escape");
  await button(page, "Rebalance").click();
  await page.getByRole("group", { name: "Plan" }).waitFor();
  await page.keyboard.press("Escape");
  await button(page, "Promote").click();
  await button(page.getByRole("dialog"), "Promote").click();
  await page.getByText(/host has to be a node/).waitFor();
  await page.keyboard.press("Escape");
  await follow(page, "node1");
  await act(page, "Add taint", { Key: "db", Effect: "PreferNoSchedule" }, "Add taint");
  await row(page, "db:PreferNoSchedule").waitFor();

  site.user("alice", "--role", "viewer");
  await goTo(page, "Users and tokens");
  await button(page, "New token for alice").click();
  await button(page, "Create").click();
  await page.getByText(/^hostlerapi1\./).waitFor();
  await button(page, "Close").click();

  site.apply({
    id: "batch",
    spec: [
      { type: "vm", name: "batch", count: 3, vcpus: 1, memory: "64m", status: "poweroff", labels: { tier: "batch" } },
    ],
  });
  await goTo(page, "VMs");
  await page.getByLabel(/^Search/).fill("tier=batch");
  await page.getByText("3 VMs", { exact: true }).waitFor();
  await page.reload();
  await page.getByText("3 VMs", { exact: true }).waitFor();
  await page.getByLabel("Choose all").check();
  await page.getByLabel("Choose batch-3").uncheck();
  await act(page, "Delete", {}, "Delete");
  await page.getByText("1 VM", { exact: true }).waitFor();
  assert.deepEqual(
    site.get("vms", "-l", "tier").map((vm) => vm.name),
    ["batch-3", "web"],
  );
});

test("every page can be used in both themes and at both widths", async () => {
  await goTo(page, "Overview");
  await row(page, "Waiting").getByText("not enough").waitFor();
  await row(page, "web:").waitFor();
  for (const name of [
    "Overview",
    "VMs",
    "Volumes",
    "Networks",
    "Backups",
    "Trash",
    "Events",
    "Nodes",
    "Shares",
    "Projects",
    "Users and tokens",
  ]) {
    await goTo(page, name);
    await inspect(page, name.toLowerCase().split(" ")[0]);
  }
  for (const [list, name] of [
    ["Nodes", "node1"],
    ["Networks", "front"],
  ]) {
    await goTo(page, list);
    await follow(page, name);
    await inspect(page, name);
  }
  await openVm("web");
  await page.locator(".chart path[d^=M]").first().waitFor({ state: "attached" });
  await inspect(page, "vm");
});

test("a used link, a lesser role, another project and a revoked user get nothing", async () => {
  const second = await site.open(page.link);
  await second.getByText("has been used").waitFor();
  await inspect(second, "signed-out");

  const { id } = site.get("vm/web");
  const viewer = await site.signIn(site.user("vera", "--role", "viewer"));
  await viewer.goto(`/vms/${id}`);
  await viewer.getByRole("heading", { name: "web" }).waitFor();
  assert.equal(
    (await viewer.getByRole("main").getByRole("button").count()) +
      (await viewer.getByRole("link", { name: "Screen" }).count()),
    0,
  );

  const tenant = await site.signIn(site.user("tom", "--role", "operator", "--project", "dev"));
  await tenant.getByText("0 of 4").waitFor();
  await tenant.goto(`/vms/${id}/serial?project=default`);
  await tenant.getByText("There is no such VM").waitFor();
  site.hostler(["user", "revoke", "tom"]);
  await tenant.getByText("revoked").waitFor();
});

test("the console says when the scheduler is away, and catches up afterwards", async () => {
  await goTo(page, "VMs");
  await row(page, "batch-3").waitFor();
  site.lab("fault", "scheduler", "kill");
  await page.getByText("The scheduler cannot be reached.").waitFor();
  await inspect(page, "unreachable");
  site.lab("fault", "scheduler", "heal");
  await page.getByText("The scheduler cannot be reached.").waitFor({ state: "hidden" });
  site.hostler(["delete", "vm/batch-3"]);
  await row(page, "batch-3").waitFor({ state: "hidden" });
});
