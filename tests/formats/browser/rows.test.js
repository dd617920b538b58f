// The page's first rows are the summary's. Run by tests/findings/lines.rs, on a recursive parser's reports.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { assertSays, pageTest, press, written } from "./browser.js";

/** The first figure and the place of each row under a heading of the summary. */
function summaryRows(run, heading) {
  const lines = readFileSync(written(`${run}.txt`), "utf8").split("\n");
  const below = lines.slice(lines.findIndex((line) => line.startsWith(heading)) + 1);
  const rows = below
    .slice(
      0,
      below.findIndex((line) => !line.startsWith(" ")),
    )
    .flatMap((line) => {
      const [figure, place] = [line.slice(0, 12).trim(), / at (\S+:\d+)/.exec(line)?.[1]];
      return /^~?\d/.test(figure) && place ? [[figure, place]] : [];
    });
  assert(
    lines.some((line) => line.startsWith(heading)) && rows.length > 0,
    `${heading}\n${lines.join("\n")}`,
  );
  return rows;
}

async function assertLeadsAlike(table, column, expected) {
  const rows = await table.evaluate((element, column) => {
    const text = (row, selector) => row.querySelector(selector)?.textContent;
    const all = [...element.querySelectorAll("tbody tr")];
    return all.map((row) => [text(row, `[data-title="${column}"]`), text(row, ".place")]);
  }, column);
  const figures = rows
    .slice(0, expected.length)
    .map(([figure, place]) => [figure.replace(" a step", ""), place]);
  assert.deepEqual(figures, expected);
}

for (const run of ["full", "sampled", "merged"]) {
  pageTest(
    `the ${run} page leads with the summary's rows`,
    written(`${run}.html`),
    async (page) => {
      const first = (id) => page.locator(`${id} table`).first();
      const [growth, summary] = [
        summaryRows(run, "Growing:"),
        readFileSync(written(`${run}.txt`), "utf8"),
      ];
      assert(summary.split("\n")[2].startsWith(await page.locator("h1").innerText()), summary);
      await assertLeadsAlike(first("#growth"), "Grows by", growth);
      await assertLeadsAlike(
        first("#sites"),
        "At peak",
        summaryRows(run, "At the peak of heap:").slice(0, 2),
      );
      await assertLeadsAlike(
        first("#churn"),
        "Allocations",
        summaryRows(run, "Most allocations:").slice(0, 3),
      );
      if (run !== "sampled") {
        await assertLeadsAlike(first("#leaks"), "Bytes", summaryRows(run, "Lost:"));
        const [, figure, holder] = /Holders:.*\n +(\S+ \S+) +(.*)/.exec(summary);
        await assertSays(first("#holders").locator("tbody tr").first(), holder, figure);
      }
      if (run !== "merged")
        assert.equal(await page.locator(".bands .place").first().innerText(), growth[0][1]);
      else await assertSays(page.locator("#leaks"), "in all 2 processes");
    },
  );
}

pageTest("a line opens down to its stacks, which stay open", written("full.html"), async (page) => {
  const line = page.locator("#sites .line", { hasText: "920 stacks" }).first();
  await line.locator("summary").first().press("Enter");
  await line.locator("td summary").first().press("Enter");
  await assertSays(line.locator(".stack"), "lines::intern", "lines::parse");
  const sort = page.locator("#sites th button", { hasText: "Allocations" }).first();
  await sort.press("Enter");
  assert.equal(await page.locator("#sites .stack").count(), 1);
  assert(await sort.evaluate((it) => it === document.activeElement));
});

pageTest(
  "the filter takes the summary's wording, and whole line numbers",
  written("full.html"),
  async (page) => {
    const [[, place]] = summaryRows("full", "Lost:");
    const count = async (query) => {
      await page.getByLabel("Filter sites").fill(query);
      return page.locator("#sites .line").count();
    };
    assert.equal(await count(`findings::lines::forget_span at ${place}`), 1);
    assert.equal(await count(place.slice(place.indexOf("rs:"))), 1);
    assert.equal(await count(`lines.${place.slice(place.indexOf("rs:"), -1)}`), 0);
  },
);

pageTest(
  "the flame graph counts, turns over, and marks narrow matches",
  written("full.html"),
  async (page) => {
    const graph = page.locator("#flame-graph");
    await page.getByLabel("Search frames").fill("forget_span");
    assert(
      (await graph.locator(".has-match").count()) > 0 &&
        (await graph.locator(".match").count()) === 0,
    );
    await press(graph, "Allocations");
    await page.getByLabel("From the callee up").check();
    const label = await graph.locator(".flame button").nth(1).innerText();
    assert.match(label, /lines::token lines.rs:\d+ · 4,600$/);
    await page.getByLabel("Search frames").fill(label);
    assert.deepEqual(await graph.locator(".match").allInnerTexts(), [label]);
  },
);

pageTest("a sampled page says what it does not know", written("sampled.html"), async (page) => {
  assert.equal(await page.getByRole("button", { name: "Leaked", exact: true }).count(), 0);
  await assertSays(page.locator("#verdict"), "sampled every 4.0 KiB");
  await assertSays(page.locator("#sizes"), "only blocks that were sampled");
});
