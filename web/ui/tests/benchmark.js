// The size of the first view, and how the list of VMs fares with 10,000. `scripts/bench web` runs it.
import { Site } from "./site.js";

const ROUNDS = 7;
const site = new Site();

function verdict(what, figure, most) {
  console.log(
    `${what.padEnd(56)} ${figure.toFixed(2).padStart(8)}   target ${most}  ${figure <= most ? "met" : "MISSED"}`,
  );
  if (figure > most) process.exitCode = 1;
}

function addVms(name, count) {
  const vm = { type: "vm", name, count, vcpus: 1, memory: "1g", labels: { tier: name } };
  site.apply({ id: name, spec: [vm] });
}

/** From the start of a page's load until a row has answered a click, as the median in milliseconds. */
async function timeUntilUsable(page) {
  const times = [];
  for (let round = 0; round < ROUNDS; round++) {
    await page.goto("about:blank");
    await page.goto("/vms", { waitUntil: "commit" });
    const usable = await page.waitForFunction(() => {
      const box = document.querySelector("tbody input");
      if (box && !box.checked) box.click();
      return document.querySelector(".selection button") && performance.now();
    });
    times.push(await usable.jsonValue());
  }
  return times.sort((a, b) => a - b)[ROUNDS >> 1];
}

async function heapAfterChanges(page, rounds) {
  for (let round = 0; round < rounds; round++) {
    const value = Math.random().toFixed(6);
    site.apply({
      id: "a",
      spec: [{ type: "vm", name: "a", count: 100, vcpus: 1, memory: "1g", labels: { tier: value } }],
    });
    await page.getByText(`tier=${value}`).first().waitFor();
  }
  return page.evaluate(() => (globalThis.gc(), performance.memory.usedJSHeapSize));
}

try {
  await site.start(0);
  const page = await site.signIn();
  await page.getByText("Nothing needs attention.").waitFor();
  const loaded = await page.evaluate(() =>
    performance.getEntries().reduce((sum, entry) => sum + (entry.encodedBodySize ?? 0), 0),
  );
  verdict("the first view, compressed, in kB", loaded / 1000, 200);

  addVms("a", 100);
  const few = await timeUntilUsable(page);
  addVms("b", 4950);
  addVms("c", 4950);
  const many = await timeUntilUsable(page);
  await page.getByText("1 chosen").waitFor();
  await page.locator("tbody input:checked").uncheck();
  await page.getByText("10,000 VMs", { exact: true }).waitFor();
  const whole = await page.evaluate(() => performance.now());
  console.log(
    `usable after ${few.toFixed(0)} ms with 100 VMs, and ${many.toFixed(0)} ms with 10,000, which are all there after ${whole.toFixed(0)} ms`,
  );
  verdict("the ratio of the two", many / few, 2);

  const [before, after] = [await heapAfterChanges(page, 20), await heapAfterChanges(page, 100)];
  console.log(
    `the heap has ${(before / 1e6).toFixed(1)} MB, and ${(after / 1e6).toFixed(1)} MB after 10,000 more changes`,
  );
  verdict("the ratio of the two", after / before, 1.05);
} finally {
  await site.end();
}
