// Uses the HTML report as a reader would. Run by tests/formats/html.rs, which writes the pages.

import assert from "node:assert/strict";
import { assertSays, pageTest, press, written } from "./browser.js";

const trainer = written("trainer.html");
const frames = (page) => page.locator(".flame button");
const frame = (page, name) => page.locator(`.flame button[title*="${name}"]`);

pageTest("the verdict and the domains are on top", trainer, async (page) => {
  await assertSays(
    page.locator("section").first(),
    "Leaked 514.0 MiB",
    "heap host 1.0 MiB 6.0 MiB ±64.0 KiB 20.0 MiB 203",
    "reserved 128.0 MiB 128.0 MiB requested 7.0 MiB 46.0 MiB",
    "60.0 MiB is unattributed",
  );
  await assertSays(page.locator("#out-of-memory"), "Fragmented: 80.0 MiB was free", "history");
  await assertSays(page.locator("#sizes"), "from 64.0 KiB 200", "512.0 MiB");
});

pageTest("a peak of guessed sizes is marked", written("guessed.html"), async (page) => {
  const top = page.locator("section").first();
  await assertSays(top, "staging pinned 2.0 MiB ~2.0 MiB", "total 643.0 MiB ~643.0 MiB");
});

pageTest("a leak opens to its stack", trainer, async (page) => {
  const leaks = page.locator("#leaks");
  await assertSays(leaks, "in a cycle", "held by a heap block from trainer::graph::link");
  await leaks.locator("summary").first().press("Enter");
  await assertSays(leaks.locator(".stack"), "grow_one", "trainer::main src/main.rs:12");
});

pageTest("leaks of a few bytes wait behind a button", written("crumbs.html"), async (page) => {
  assert.equal(await page.locator("#leaks tbody tr").count(), 4);
  await page.locator("#leaks .more").click();
  assert.equal(await page.locator("#leaks tbody tr").count(), 30);
});

pageTest("the timeline marks peaks, scopes and failures, and zooms", trainer, async (page) => {
  const chart = page.locator(".timeline");
  await chart.locator(".failure").waitFor({ state: "attached" });
  assert.equal(await chart.locator(".peak").count(), 4);
  assert.equal(await chart.locator(".span").count(), 3);
  await chart.focus();
  for (let step = 0; step < 35; step++) await page.keyboard.press("ArrowRight");
  await assertSays(page.locator("#timeline .readout"), "350.0 ms: heap 1.0 MiB, cuda:0 512.0 MiB");
  const { x, y, width } = await chart.boundingBox();
  await page.mouse.move(x + width * 0.8, y + 30);
  await page.mouse.down();
  await page.mouse.move(x + width, y + 30);
  await page.mouse.up();
  assert.equal(await chart.locator(".span").count(), 2);
  await press(page.locator("#timeline"), "Reset zoom");
  assert.equal(await chart.locator(".span").count(), 3);
});

pageTest("the flame graph switches domain and measure", trainer, async (page) => {
  await assertSays(frames(page).first(), "cuda:0/cache · 48.0 MiB");
  await page.getByLabel("Domain", { exact: true }).selectOption("heap");
  const expected = { Live: "1.0 MiB", Total: "20.0 MiB", Leaked: "4.0 KiB", "At peak": "6.0 MiB" };
  for (const [measure, size] of Object.entries(expected)) {
    await press(page.locator("#flame-graph"), measure);
    await assertSays(frames(page).first(), `heap · ${size}`);
  }
  assert.equal(await frame(page, "grow_one").count(), 0);
  await page.getByLabel("Runtime frames").check();
  assert.equal(await frame(page, "grow_one").count(), 1);
});

pageTest("the flame graph searches, and zooms by mouse and by keyboard", trainer, async (page) => {
  const share = async (name) =>
    Math.round(
      (100 * (await frame(page, name).boundingBox()).width) /
        (await frames(page).first().boundingBox()).width,
    );
  assert.equal(await share("remember"), 17);
  await page.getByLabel("Search frames").fill("REMEMBER");
  await assertSays(page.locator("#flame-graph .readout"), "hold 8.0 MiB (16.7%)");
  assert.equal(await page.locator(".flame .match").count(), 1);
  await frame(page, "forward").click();
  assert.equal(await share("forward"), 100);
  for (const key of ["Escape", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"]) {
    await page.keyboard.press(key);
  }
  assert.equal(await share("remember"), 100);
});

pageTest("sites and scopes sort", trainer, async (page) => {
  const first = (id) => page.locator(`${id} tbody tr`).first();
  await assertSays(first("#sites"), "Node::new");
  await press(page.locator("#sites"), "Allocations");
  await assertSays(first("#sites"), "trainer::data::load");
  await assertSays(first("#scopes"), "step cuda:0/cache 48.0 MiB");
  await page.locator("#scopes th[aria-sort] button").press("Enter");
  await assertSays(first("#scopes"), "load heap 6.0 MiB");
});

pageTest("a segment's blocks are drawn where they lie", trainer, async (page) => {
  const segment = page.locator("#pools .segment").first();
  const whole = await segment.boundingBox();
  const offsets = [];
  for (const block of await segment.locator("div").all()) {
    offsets.push(Math.round((64 * ((await block.boundingBox()).x - whole.x)) / whole.width));
  }
  assert.deepEqual(offsets, [20, 21, 42, 43]);
});

pageTest("the theme follows the system and the button", trainer, async (page) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await press(page, "Light / dark");
  assert.equal(await background(), light);
});

pageTest("names stay text, and estimates are marked", written("awkward.html"), async (page) => {
  await page.getByLabel("Domain", { exact: true }).selectOption("heap");
  await assertSays(frames(page).first(), "~6.0 MiB");
  await assertSays(page.locator("#sites"), '=1+1</script><b id="x"><!--;\\u{1b}', "~6.0 MiB");
  assert.equal(await page.locator("b").count(), 0);
});

pageTest(
  "50,000 sites make a small page that still finds each",
  written("large.html"),
  async (page) => {
    await frames(page).first().waitFor();
    await assertSays(page.locator("h1 .good"), "No leaks");
    assert((await page.locator("*").count()) < 1000);
    await page.locator("#sites .more").click();
    assert.equal(await page.locator("#sites tbody tr").count(), 115);
    await page.getByLabel("Filter sites").fill("f12345");
    await assertSays(page.locator("#sites tbody"), "app::f12345 src/main.rs:12355 heap 12.1 MiB");
  },
);

pageTest("an empty report claims nothing", written("empty.html"), async (page) => {
  await assertSays(page.locator("main"), "Leak check not run", "The heap is not tracked");
  assert.equal(await page.locator("section").count(), 1);
});

pageTest("rows that point nowhere are survived", written("dangling.html"), async (page) => {
  await assertSays(page.locator("#leaks"), "(unknown site)");
});
