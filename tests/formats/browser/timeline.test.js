// The page's timeline. Run by tests/formats/html.rs, which writes the pages.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { assertSays, pageTest, press, resize, written } from "./browser.js";

const growing = written("growing.html");
const readout = (page) => page.locator("#timeline .readout");
const lane = (page, name) =>
  page.locator(".lane").filter({ has: page.getByText(name, { exact: true }) });

/** Where a moment of the 10 s run lies in the whole chart. */
async function spot(page, seconds) {
  await page.locator(".timeline").evaluate((it) => it.scrollIntoView({ block: "center" }));
  const { x, y, width } = await page.locator(".timeline").boundingBox();
  return [x + (width * seconds) / 10, y + 30];
}

async function drag(page, from, to) {
  await page.mouse.move(...(await spot(page, from)));
  await page.mouse.down();
  await page.mouse.move(...(await spot(page, to)));
  await page.mouse.up();
}

pageTest("a zoomed view draws nothing from outside it", growing, async (page) => {
  const height = () =>
    lane(page, "cuda:0")
      .locator(".use")
      .evaluate((it) => it.getBBox().height);
  const whole = await height();
  await drag(page, 0.5, 0.7);
  assert.equal(Math.round((100 * (await height())) / whole), Math.round((100 * 272) / 848));
});

pageTest("pointing at or near a spike reads its height and scope", growing, async (page) => {
  await page.mouse.move(...(await spot(page, 8.42)));
  await assertSays(
    readout(page),
    "After 8.4",
    "in scope step/forward:",
    "cuda:0 848.0 MiB (its peak)",
  );
  await page.mouse.move(...(await spot(page, 4.005)));
  await assertSays(readout(page), "cuda:0 up to 616.0 MiB");
  await page.mouse.move(...(await spot(page, 4.2)));
  await assertSays(readout(page), "cuda:0 416.0 MiB");
});

pageTest("one key reaches the peak, and zooming goes by steps", growing, async (page) => {
  const time = async () => /After ([\d.]+)/.exec(await readout(page).innerText())[1];
  await page.locator(".timeline").press("p");
  await assertSays(readout(page), "848.0 MiB (its peak)");
  const coarse = await time();
  for (let step = 0; step < 10; step++) await page.keyboard.press("+");
  const fine = await time();
  assert(fine.length >= coarse.length + 3 && Number(fine) === 8.4, `${coarse}, then ${fine}`);
  const reset = page.locator("#timeline").getByRole("button", { name: "Reset zoom" });
  for (let step = 0; step < 9; step++) await page.keyboard.press("-");
  assert(await reset.isEnabled());
  await page.keyboard.press("-");
  assert(await reset.isDisabled());
});

pageTest("a click pins the cursor, and the buttons zoom to it", growing, async (page) => {
  await page.mouse.click(...(await spot(page, 2)));
  await page.mouse.move(...(await spot(page, 9)));
  await press(page, "Zoom in");
  assert.match(await readout(page).innerText(), /^After (1\.9|2\.0).*pinned/);
});

pageTest("at a peak, the legend has the lines of that peak", growing, async (page) => {
  await press(page, "Next peak");
  await assertSays(readout(page), "848.0 MiB (its peak)");
  await assertSays(page.locator(".bands"), "848.0 MiB", "592.0 MiB app::forward");
});

pageTest("the peak is at the time that the summary gives", growing, async (page) => {
  assert.match(readFileSync(written("growing.txt"), "utf8"), /heap: 64.0 MiB, after 1.5 s/);
  assert.match(await lane(page, "heap").textContent(), /peak 64.0 MiB after 1.5 s/);
  const dot = await lane(page, "heap").locator(".peak").boundingBox();
  assert(Math.abs(dot.x + dot.width / 2 - (await spot(page, 1.5))[0]) < 2);
});

pageTest(
  "the failure that is labelled is the one explained",
  written("failed.html"),
  async (page) => {
    assert.equal(await page.locator(".timeline .failure").count(), 2);
    assert.deepEqual(await page.locator(".timeline .failed").allTextContents(), [
      "512.0 MiB failed",
    ]);
    await assertSays(page.locator("#out-of-memory"), "A request for 512.0 MiB");
  },
);

pageTest(
  "the largest lines are stacked, and the legend follows the cursor",
  growing,
  async (page) => {
    const boxes = await Promise.all(
      (await page.locator(".band").all()).map((it) => it.boundingBox()),
    );
    const base = boxes[0].y + boxes[0].height;
    const tops = boxes.map((it) => Math.round((576 * (base - it.y)) / (base - boxes[2].y)));
    assert.deepEqual(tops, [256, 556, 576]);
    const legend = page.locator(".bands");
    await assertSays(legend, "after 8.0 s", "300.0 MiB app::forward", "20.0 MiB other lines");
    await page.mouse.move(...(await spot(page, 2)));
    await assertSays(legend, "after 2.0 s", "75.0 MiB app::forward", "256.0 MiB app::load");
    await page.getByLabel("Stacked domain").selectOption("heap by line");
    assert.equal(await page.locator(".band").count(), 1);
  },
);

pageTest("sampled lines are stacked as estimates", written("sampled.html"), async (page) => {
  await assertSays(page.locator(".bands"), "heap by line", "~60.0 MiB app::load");
});

pageTest(
  "the resident size and gauges are drawn and read",
  written("partial.html"),
  async (page) => {
    for (const outline of [".resident", ".gauge"]) {
      assert((await page.locator(outline).evaluate((it) => it.getBBox().height)) > 20, outline);
    }
    assert.match(await lane(page, "npu").textContent(), /peak 50.0 MiB.*by the driver's gauge/);
    await page.mouse.move(...(await spot(page, 6.1)));
    await assertSays(readout(page), "(driver 400.0 MiB)", "npu 50.0 MiB", "resident 350.0 MiB");
  },
);

pageTest("a narrow timeline cuts off no caption or readout", growing, async (page) => {
  await resize(page, 400);
  await press(page, "Next peak");
  assert(await readout(page).evaluate((it) => it.scrollWidth <= it.clientWidth));
  const chart = await page.locator(".timeline").boundingBox();
  const ends = await page
    .locator(".lane text")
    .evaluateAll((all) => all.map((it) => it.getBoundingClientRect().right));
  assert(ends.length > 5 && Math.max(...ends) <= chart.x + chart.width + 4, `${ends}`);
});
