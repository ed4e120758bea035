// A real lab, `hostler web` and Chromium. It needs root, HOSTLER_TEST_BINARY and HOSTLER_TEST_IMAGES, as scripts/test sets them.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";

import { chromium } from "playwright-core";

const { HOSTLER_TEST_BINARY: BINARY, HOSTLER_TEST_IMAGES: IMAGES, HOSTLER_SCREENSHOTS: SCREENSHOTS } = process.env;
assert.ok(BINARY && IMAGES, "run this with scripts/test --full web");
const AXE = readFileSync(new URL(import.meta.resolve("axe-core/axe.min.js")), "utf8");
const PATIENCE = 120_000;
const WIDTHS = { desktop: { width: 1280, height: 800 }, phone: { width: 390, height: 800 } };

export async function until(what, holds) {
  for (const began = Date.now(); !(await holds()); await pause(100)) {
    assert.ok(Date.now() - began < PATIENCE, `gave up waiting until ${what}`);
  }
}

export function launchBrowser() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const quiet = ["background-networking", "component-update", "sync", "quic", "gpu"].map((what) => `--disable-${what}`);
  return chromium.launch({
    executablePath,
    args: [...quiet, "--no-proxy-server", "--js-flags=--expose-gc", "--enable-precise-memory-info"],
  });
}

export class Site {
  folder = mkdtempSync(join(tmpdir(), "hostler-web-"));
  config = join(this.folder, "client.toml");
  #servers = [];

  async start(nodes) {
    this.lab("up", "--nodes", String(nodes), "--images", IMAGES);
    this.browser = await launchBrowser();
  }

  async end() {
    await this.browser?.close();
    this.#servers.forEach((server) => server.kill());
    this.lab("down");
    rmSync(this.folder, { recursive: true, force: true });
  }

  hostler(words, input) {
    const env = { ...process.env, HOSTLER_CONFIG: this.config };
    return execFileSync(BINARY, words, { env, input, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 26 });
  }

  lab(command, ...words) {
    return this.hostler(["lab", command, "--dir", this.folder, ...words]);
  }

  apply(request, ...flags) {
    return this.hostler(["apply", "-f", "-", ...flags], JSON.stringify(request));
  }

  get(path, ...flags) {
    return JSON.parse(this.hostler(["get", path, "-o", "json", ...flags]));
  }

  /** Returns the configuration of a new user. */
  user(name, ...flags) {
    const file = join(this.folder, `${name}.toml`);
    this.hostler(["user", "create", name, "--file", file, ...flags]);
    return file;
  }

  /** Runs `hostler web`, and opens its link in a browser that has never been there. */
  async signIn(config = this.config) {
    const server = spawn(BINARY, ["web", "--port", "0", "--no-open"], {
      env: { ...process.env, HOSTLER_CONFIG: config },
    });
    this.#servers.push(server);
    const [link] = await once(createInterface(server.stdout), "line");
    return Object.assign(await this.open(link), { link });
  }

  async open(url) {
    const context = await this.browser.newContext({
      baseURL: new URL(url).origin,
      viewport: WIDTHS.desktop,
      locale: "en-GB",
      ignoreHTTPSErrors: true,
    });
    await context.grantPermissions(["clipboard-read", "clipboard-write"]);
    const page = await context.newPage();
    page.setDefaultTimeout(PATIENCE);
    page.faults = [];
    page.on("pageerror", (error) => page.faults.push(error.message));
    page.on("console", (message) => /Content Security Policy/.test(message.text()) && page.faults.push(message.text()));
    await page.goto(url);
    await page.getByRole("heading", { level: 1 }).waitFor();
    return page;
  }
}

export function button(scope, name) {
  return scope.getByRole("button", { name, exact: true });
}

export function row(page, text) {
  return page.getByRole("row").filter({ hasText: text });
}

export async function follow(page, ...names) {
  for (const name of names) await page.getByRole("link", { name, exact: true }).last().click();
}

export async function goTo(page, name) {
  await page.getByRole("navigation", { name: "Pages" }).getByRole("link", { name, exact: true }).click();
}

export async function fill(scope, values) {
  for (const [label, value] of Object.entries(values)) {
    const input = scope.getByLabel(label, { exact: true });
    await ((await input.evaluate((own) => own.tagName)) === "SELECT" ? input.selectOption(value) : input.fill(value));
  }
}

/** Opens a dialog, fills it in, and presses each of its buttons in turn. */
export async function act(page, opener, values, ...verbs) {
  const dialog = page.getByRole("dialog");
  await button(page, opener).click();
  await fill(dialog, values);
  for (const verb of verbs) await button(dialog, verb).click();
  await dialog.waitFor({ state: "hidden" });
}

/** Checks what is shown in both themes and at both widths. With HOSTLER_SCREENSHOTS, it keeps a picture of each there. */
export async function inspect(page, name) {
  await until("it has loaded", async () => (await page.locator(".loading").count()) === 0);
  await page.evaluate(AXE);
  for (const [width, size] of Object.entries(WIDTHS).reverse()) {
    await page.setViewportSize(size);
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
      const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
      assert.deepEqual(
        serious.map(({ id, nodes }) => `${id}: ${nodes[0].html}`),
        [],
        `${name}, ${width}, ${colorScheme}`,
      );
      if (SCREENSHOTS) {
        mkdirSync(SCREENSHOTS, { recursive: true });
        await page.screenshot({
          path: join(SCREENSHOTS, `${name}-${width}-${colorScheme}.png`),
          style: ".toasts { display: none }",
        });
      }
    }
    assert.ok(
      await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
      `${name} is wider than a ${width}`,
    );
  }
  assert.deepEqual(page.faults, [], name);
}
