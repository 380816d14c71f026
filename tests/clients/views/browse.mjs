// Uses a report in headless Chromium. Arguments: the report, a scenario's name, and what that needs.
// Any console message, page error or request fails it.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import process from "node:process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [report, scenario, argument] = process.argv.slice(2);
const url = pathToFileURL(report).href;
const browser = await chromium.launch({
  executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
});
const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, colorScheme: "light" });
page.setDefaultTimeout(120_000);
const complaints = [];
page.on("console", (message) => complaints.push(message.text()));
page.on("pageerror", (error) => complaints.push(error.stack));
page.on("request", (request) => request.url() === url || complaints.push(request.url()));

const rows = (grid) => page.locator(`#${grid} .body .row`);
const chosen = (grid) => page.locator(`#${grid} [aria-selected=true]`).innerText();
const text = (selector) => page.locator(selector).innerText();
const press = async (...keys) => {
  for (const key of keys) await page.keyboard.press(key);
};

const scenarios = {
  /** The report of the faulty agent. */
  async explore() {
    await page.fill("#filter", "no such thing");
    assert.equal(await rows("run-list").count(), 0);
    await page.fill("#filter", "READ_LOG");
    assert.match(await text("#matches"), /^1 of \d+ traces$/);
    await rows("waterfall").filter({ hasText: "read_log" }).click();
    assert.match(await text("#details"), /96\.0 kB[^]*Context jump[^]*GET \/health 200/);
    assert.equal(await page.locator("#steps .step").count(), 6);

    await page.fill("#filter", "");
    await page.locator("#run-list").getByRole("button", { name: "In", exact: true }).click();
    assert.match(await chosen("run-list"), /Context jump/);

    await page.getByRole("tab", { name: "Findings" }).click();
    await rows("finding-list").filter({ hasText: "deploy failed" }).click();
    assert.match(await chosen("waterfall"), /deploy[^]*tool_error/);
    await page.getByRole("tab", { name: "Models and tools" }).click();
    assert.match(await text("#model-charts"), /Tokens by model[^]*claude[^]*Cost by model[^]*\$/);

    await press("/");
    await page.keyboard.type("loop");
    await press("Enter", "Enter", "End", "ArrowUp", "Enter");
    assert.match(await text("#details:focus"), /^status[^]*Tool loop/);
    await press("Escape", "Home");
    assert.match(await text("#details"), /^agent run/);

    const background = () => page.locator("body").evaluate((body) => globalThis.getComputedStyle(body).background);
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await background(), light);
    await page.click("#theme");
    assert.equal(await background(), light);
  },

  /** The report of errands.py. */
  async effects() {
    const open = (name) => rows("waterfall").filter({ hasText: name }).first().click();
    assert.match(await text("#summary"), /and 1 unread[^]*≥~/);
    assert.match(await text("#details .time"), /requests[^]*%/);
    assert.match(await text("#details .context"), /tool results[^]*Results by tool\s+weather\s+20\.0 kB/);
    assert.match(await text("#steps"), /Context by step/);

    await page.locator("#trace-findings .finding", { hasText: "ls in shell" }).click();
    assert.match(await chosen("waterfall"), /ls[^]*exit 2/);
    assert.match(await text("#details"), /Exit code\s+2/);
    await open("build");
    assert.match(await text("#details"), /301 processes[^]*without a span/);
    const rowCount = async () => Number(await page.locator("#waterfall").getAttribute("aria-rowcount"));
    const folded = await rowCount();
    await page.locator("#waterfall").press("End");
    await open("293 more processes");
    assert.ok((await rowCount()) > folded);
    assert.match(await chosen("waterfall"), /true[^]*exit 0/);

    await page.fill("#filter", "policies");
    assert.match(await text("#details"), /How long does a refund take/);
    await open("retrieval policies");
    assert.match(await text("#details"), /Documents[^]*score 0\.9[^]*<img src=x>Refunds take/);
    assert.equal(await page.locator("img").count(), 0);
    assert.equal(await page.locator("#steps .stack.estimated").count(), 2);
  },

  /** A run whose model, tool and prompt all hold `shown`. */
  async hostile(shown) {
    for (const [at, where] of [
      [1, "#details h2"],
      [1, "#details .message:has(h4:text-is('user'))"],
      [2, "#details h2"],
    ]) {
      await rows("waterfall").nth(at).click();
      assert.ok((await text(where)).includes(shown), await text(where));
    }
    await page.getByRole("tab", { name: "Models and tools" }).click();
    for (const list of ["#model-list", "#tool-list"]) assert.ok((await text(list)).includes(shown));
    assert.equal(await page.locator("img").count(), 0);
    assert.doesNotMatch(await page.locator("body").textContent(), /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/u);
    assert.match(await page.title(), /overhear$/);
  },

  /** A report of many spans. Prints how long each action took to show, in milliseconds. */
  async large() {
    const actions = {
      sort: () => page.locator("#run-list").getByRole("button", { name: "Cost" }).click(),
      filter: () => page.fill("#filter", "model-3"),
      "last run": () => press("Enter", "End"),
      "last span": () => press("Enter", "End"),
      findings: () => page.getByRole("tab", { name: "Findings" }).click(),
    };
    const times = { load: Date.now() - started };
    for (const [name, action] of Object.entries(actions)) {
      const before = Date.now();
      await action();
      await page.evaluate(() => new Promise(globalThis.requestAnimationFrame));
      times[name] = Date.now() - before;
      assert.ok((await page.locator("*").count()) < 3000, `too many elements after ${name}`);
    }
    for (const grid of ["#run-list", "#waterfall"]) {
      await page.getByRole("tab", { name: "Runs" }).click();
      await page.locator(grid).press("End");
      const last = await page.locator(`${grid} [aria-selected=true]`).getAttribute("aria-rowindex");
      assert.equal(last, await page.locator(grid).getAttribute("aria-rowcount"));
    }
    process.stdout.write(JSON.stringify(times));
  },
};

const started = Date.now();
try {
  await page.goto(url);
  await scenarios[scenario](argument);
} finally {
  await browser.close();
  assert.deepEqual(complaints, []);
}
