// The page's headline, growth, holders and lists. Run by tests/formats/html.rs, which writes the pages.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { assertSays, pageTest, press, resize, written } from "./browser.js";

const growing = written("growing.html");
const siteNames = (page) => page.locator("#sites td.wide").allInnerTexts();

/** The figures in tables that take more than one line. */
function brokenFigures(page) {
  return page.locator("td.number").evaluateAll((cells) =>
    cells.flatMap((cell) => {
      const range = document.createRange();
      range.selectNodeContents(cell);
      const tops = [...range.getClientRects()].map((it) => it.top);
      return Math.max(...tops) - Math.min(...tops) > 8 ? [cell.textContent] : [];
    }),
  );
}

const RUNS = {
  growing: ["Growing: by 17.0 MiB a step after warm-up, in 20 steps", "cuda:0"],
  failed: ["Out of memory in cuda:0", "cuda:0"],
  sampled: ["Growing: by ~17.0 MiB every 400.0 ms after warm-up, in 10.0 s", "heap"],
  merged: ["Growing: by 17.0 MiB a step", "cuda:0"],
  partial: ["Leak check incomplete: the scan ran out of time", "cuda:0"],
  untracked: ["Not tracked: ~300.0 MiB of the 400.0 MiB resident is C's malloc.", "cuda:0"],
};
for (const [run, [headline, domain]] of Object.entries(RUNS)) {
  pageTest(
    `the ${run} run leads with its trouble, at any width`,
    written(`${run}.html`),
    async (page) => {
      const summary = readFileSync(written(`${run}.txt`), "utf8").replace(/\s+/g, " ");
      await assertSays(page.locator("h1"), headline);
      assert(summary.includes(await page.locator("h1").innerText()), summary);
      assert.equal(await page.locator(".good").count(), 0);
      await assertSays(page.locator(".figures"), "450.0 MiB", "peak resident");
      assert.equal(await page.getByLabel("Domain", { exact: true }).inputValue(), domain);
      await press(page, "By stack");
      const names = await siteNames(page);
      assert.equal(new Set(names).size, 8, names.join("\n\n"));

      const deep = page.locator("#sites tr", { hasText: "60.0 MiB" });
      await deep.locator("summary").press("Enter");
      for (const width of [700, 420]) {
        await resize(page, width);
        assert((await deep.locator(".wide").boundingBox()).width > 0.85 * width);
        assert((await deep.locator(".stack").boundingBox()).height < 900);
        assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
        assert.deepEqual(await brokenFigures(page), []);
      }
    },
  );
}

pageTest("growth has the summary's words, and names the holder", growing, async (page) => {
  const growth = page.locator("#growth");
  await assertSays(
    growth,
    "in 20 steps",
    "npu grows by 2.0 MiB a step, to 50.0 MiB, by the driver's gauge.",
    "Up to",
    "held by static app::LOSSES, through Vec<Loss> made by app::remember at src/main.rs:40",
    "15.0 MiB a step 300.0 MiB",
  );
  assert.doesNotMatch(await growth.innerText(), /\bnow\b|17 steps|HOLDERS/i);
});

pageTest(
  "sampled growth is an estimate, by the interval",
  written("sampled.html"),
  async (page) => {
    await assertSays(page.locator("#growth"), "~15.0 MiB every 400.0 ms", "MEMLEDGER_HOLDERS=on");
    await assertSays(page.locator("#verdict"), "Leak check not run: the heap is sampled");
    await press(page, "By crate");
    await assertSays(page.locator("#sites"), "tensors heap ~3.0 MiB");
  },
);

pageTest("the resident size is split into parts", growing, async (page) => {
  await assertSays(
    page.locator("#resident-size"),
    "malloc_trim(0)",
    "~300.0 MiB freed but kept by the allocator 75.0% 60.0 MiB Rust's heap",
  );
});

pageTest("holders are a flame graph of retained bytes", growing, async (page) => {
  const holders = page.locator("#holders");
  const box = (text) => holders.locator(`.flame button[title*="${text}"]`);
  await assertSays(
    holders,
    "what kept 639.0 MiB alive after 8.0 s, away from the peak of 908.0 MiB",
    "static app::LOSSES · 323.0 MiB",
  );
  await assertSays(box("Arc<Node> made by"), "20 × Arc<Node> main.rs:30 · 323.0 MiB");
  assert.equal(await box("shared by static app::LOSSES and locals of app::main").count(), 1);
  const width = async (text) => (await box(text).boundingBox()).width;
  assert.equal(Math.round((639 * (await width("logits"))) / (await width("all holders"))), 320);
  await page.getByLabel("Search holders").fill("main.rs:30");
  await assertSays(holders.locator(".readout"), "hold 323.0 MiB (50.5%)");
  await box("Vec<Loss>").click();
  assert.equal(await width("Vec<Loss>"), await width("all holders"));
});

pageTest("fields lead, and open level by level", written("fields.html"), async (page) => {
  const [holders, tree] = [page.locator("#holders"), page.locator(".field-view > .fields")];
  await assertSays(holders.locator("td.wide").first(), "app::APP.state.by_user");
  await assertSays(holders, "97.0 MiB wasted in app::APP.outbox", "counts 1,001 owners");
  assert.equal(await tree.locator("li").count(), 1);
  await tree.getByText("app::APP").click();
  await tree.getByText(".state").click();
  await assertSays(tree.locator(".leaf", { hasText: ".by_user" }), "490.0 MiB");
  assert.equal(await holders.locator('.flame button[title*=".by_user"]').count(), 1);
});

pageTest(
  "forged holders and readings stay in bounds, and text",
  written("forged.html"),
  async (page) => {
    const holders = page.locator("#holders");
    await assertSays(holders, '=1+1</script><b id="x">');
    assert.equal(await page.locator("b").count(), 0);
    assert(await holders.locator(".flame").evaluate((it) => it.scrollWidth <= it.clientWidth + 1));
    await assertSays(page.locator("#growth"), "(unknown site)");
    assert.equal(await page.locator(".band").count(), 3);
  },
);

pageTest(
  "the flame graph has lines, and a search by line marks that one",
  growing,
  async (page) => {
    const graph = page.locator("#flame-graph");
    await assertSays(graph, "app::main main.rs:12 · 592.0 MiB", "app::main main.rs:1 · 256.0 MiB");
    await page.getByLabel("Search frames").fill("src/main.rs:1");
    assert.deepEqual(await graph.locator(".match").allInnerTexts(), [
      "app::main main.rs:1 · 256.0 MiB",
    ]);
    await assertSays(graph.locator(".readout"), "hold 256.0 MiB");
  },
);

pageTest("sites of one line are told apart by where they differ", growing, async (page) => {
  await press(page, "By stack");
  await assertSays(
    page.locator("#sites"),
    '"logits" scope step/forward in tensors::zeros tensors-1.0/src/ops.rs:7 through tensors::matmul',
    "stack 2 of 2",
    "called by app::main src/main.rs:12 heap 2.0 MiB",
    "called by app::main src/main.rs:1 heap 1.0 MiB",
  );
});

pageTest("a life is no finer than the clock, and needs a freed block", growing, async (page) => {
  await press(page, "By stack");
  const life = (text) =>
    page.locator("#sites tr", { hasText: text }).locator("td").last().innerText();
  assert.equal(await life("weights"), "under 4 ms");
  assert.equal(await life("60.0 MiB"), "");
});

pageTest("a filter keeps the sort, and shows what it matched", growing, async (page) => {
  await press(page, "By stack");
  const filtered = async (query) => {
    await page.getByLabel("Filter sites").fill(query);
    return siteNames(page);
  };
  await page.locator("#sites th[aria-sort] button").click();
  assert.equal((await filtered("scope step")).length, 3);
  await assertSays(page.locator("#sites tbody tr").first(), "72.0 MiB");
  assert.equal((await filtered("weights")).length, 1);
  assert.equal((await filtered("arc<node>")).length, 2);
  assert.deepEqual(await filtered("finish_grow"), []);
  assert.match((await filtered("matmul")).join(), /through tensors::matmul/);
});

pageTest("scopes filter, and a large error is a range", growing, async (page) => {
  await page.getByLabel("Filter scopes").fill("load");
  assert.equal(await page.locator("#scopes tbody tr").count(), 1);
  await assertSays(page.locator("#scopes"), "load heap 0 B to 224.0 KiB");
});

pageTest("memory is added up by line, type and crate", written("merged.html"), async (page) => {
  const sums = {
    "By line": "tensors-1.0/src/ops.rs:7 cuda:0 592.0 MiB",
    "By type": "Arc<Node> heap 3.0 MiB",
    "By crate": "tensors cuda:0 848.0 MiB",
  };
  for (const [view, row] of Object.entries(sums)) {
    await press(page, view);
    await assertSays(page.locator("#sites"), row);
  }
});

pageTest("a click copies a file and line, and leaves the stack shut", growing, async (page) => {
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await press(page.locator("#growth summary"), "src/main.rs:30");
  await page.locator(".copied").waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "src/main.rs:30");
  assert.equal(await page.locator("details[open]").count(), 0);
});
