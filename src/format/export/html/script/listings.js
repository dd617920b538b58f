// The sections that are tables: leaks, growth, churn, scopes, sizes, threads, processes and tests.

import { html, searchBox, section } from "./dom.js";
import { blockTable, lineColumns, listTable } from "./lines.js";
import { siteColumn } from "./naming.js";
import { mentions } from "./stacks.js";
import { figures, isEstimate, names, table } from "./table.js";
import { bytes, counted, duration, lifetime, number } from "./words.js";

const FIRST_CHURN_ROWS = 8;

/** @param {Data} data @param {Catalogue} catalogue */
export function leakSection({ leaks, findings }, catalogue) {
  if (findings.leaks.length === 0 && leaks.suppressions.length === 0) return null;
  const classes = findings.leaks.flatMap(({ title, rest, list }) => [
    html("h3", {}, `${title} ${rest}`),
    list.rows.length > 0 && blockTable(list, catalogue, "Bytes"),
  ]);
  const suppressed = table(leaks.suppressions, [
    names("Suppression", (it) => `leak:${it.pattern}`),
    figures("Bytes hidden", (it) => it.bytes, bytes),
    figures("Blocks hidden", (it) => it.blocks, number),
  ]);
  return section("Leaks", [], classes, leaks.suppressions.length > 0 && suppressed);
}

/** @param {Data} data @param {Catalogue} catalogue */
export function growthSection({ findings }, catalogue) {
  const overall = findings.headlines.find((it) => it.topic === "growth");
  if (!overall) return null;
  const write = (/** @type {number} */ rise) => `${bytes(rise)} ${findings.growth_rate}`;
  const growing = listTable(findings.growing_lines, [
    ...lineColumns(catalogue, { title: "Grows by", write }),
    figures("Grows by", (it) => it.bytes, write, isEstimate),
    figures("Up to", (it) => it.grown_bytes ?? null, bytes, isEstimate),
  ]);
  return section(
    "Growth",
    [],
    html("p", { class: "faint" }, `${overall.title} ${overall.rest}.`),
    findings.growing_domains.map((sentence) => html("p", {}, sentence)),
    findings.growing_lines.rows.length > 0 && growing,
    findings.growth_advice && html("p", { class: "faint" }, findings.growth_advice),
  );
}

/** @param {Data} data @param {Catalogue} catalogue */
export function churnSection({ findings: { churn, churn_overall, more_churn } }, catalogue) {
  if (churn.length === 0) return null;
  /** @type {Column<ChurnRow>[]} */
  const columns = [
    ...lineColumns(catalogue, { title: "Allocations", write: number }),
    figures("Allocations", (it) => it.blocks, number, isEstimate),
    figures("Allocated", (it) => it.bytes, bytes, isEstimate),
    {
      title: "Temporary",
      numeric: true,
      key: (it) => (it.temporary_blocks ?? 0) / it.blocks,
      show: (it) => it.temporary,
    },
    figures("Reallocs", (it) => it.reallocs, number, isEstimate),
    figures("Mean end size", (it) => it.end_bytes, bytes, isEstimate),
  ];
  return section(
    "Churn",
    [],
    html("p", { class: "faint" }, churn_overall),
    table(churn, columns, "Allocations", FIRST_CHURN_ROWS),
    more_churn > 0 &&
      html("p", { class: "faint" }, `Not listed: ${counted(more_churn, "smaller line")}.`),
  );
}

/** @param {Data} data */
export function scopeSection({ scopes, members }) {
  if (scopes.length === 0) return null;
  const peak = members.length > 0 ? "Highest peak" : "Peak";
  /** @type {Column<Data["scopes"][number]>[]} */
  const columns = [
    { ...names("Scope", (it) => it.path), wide: true },
    names("Domain", (it) => it.domain),
    figures(
      peak,
      (it) => it.peak_bytes,
      (_, it) => it.peak ?? "",
    ),
    figures("Live", (it) => it.current_bytes, bytes, isEstimate),
    figures("Allocated", (it) => it.total_bytes, bytes),
    figures("Allocations", (it) => it.total_blocks, number),
    figures("Calls", (it) => it.calls, number),
    figures("Mean time", (it) => it.mean_duration_ns, duration),
  ];
  const listing = table(scopes, columns, peak);
  const search = searchBox("Filter scopes", (query) =>
    listing.keep((it) => mentions(`${it.path} ${it.domain}`, query)),
  );
  return section("Scopes", [search], listing);
}

/** @param {Domain} domain */
function histogram({ name, sizes }) {
  if (!sizes || sizes.histogram.length === 0) return [];
  const most = sizes.histogram.reduce((count, it) => Math.max(count, it.blocks), 1);
  const bars = sizes.histogram.flatMap((it) => [
    html("span", { class: "number faint" }, `from ${bytes(it.from_bytes)}`),
    html("div", { class: "bar", style: `width:${(100 * it.blocks) / most}%` }),
    html("span", { class: "number" }, number(it.blocks)),
  ]);
  const range = `${bytes(sizes.least_bytes)} to ${bytes(sizes.greatest_bytes)}, mean ${bytes(sizes.mean_bytes)}`;
  return [
    html("h3", {}, `Allocations in ${name}: ${range}`),
    html("div", { class: "histogram" }, bars),
  ];
}

/** @param {Data} data @param {Site[]} sites */
export function sizeSection({ domains, blocks, process }, sites) {
  const histograms = domains.flatMap(histogram);
  if (histograms.length === 0 && blocks.length === 0) return null;
  const largest = table(
    blocks,
    [
      siteColumn(
        "Made at",
        (it) => sites[it.site ?? -1],
        (it) => ({ label: it.label }),
      ),
      names("Address", (it) => it.key ?? ""),
      names("Domain", (it) => it.domain),
      figures("Size", (it) => it.size_bytes, bytes, isEstimate),
      figures("Age", (it) => it.age_ns, lifetime),
    ],
    "Size",
  );
  return section(
    "Sizes",
    [],
    histograms,
    blocks.length > 0 && [
      html("h3", {}, "Largest live blocks"),
      process.mode === "sampled" &&
        html("p", { class: "faint" }, "Of the heap, only blocks that were sampled are known."),
      largest,
    ],
  );
}

/** @param {Data} data */
export function threadSection({ threads }) {
  if (threads.length === 0) return null;
  const byName = table(
    threads,
    [
      names("Name", (it) => it.name),
      figures("Threads", (it) => it.threads, number),
      figures("Live", (it) => it.current_bytes, bytes),
      figures("Allocated", (it) => it.total_bytes, bytes),
      figures("Allocations", (it) => it.total_blocks, number),
    ],
    "Allocated",
  );
  return section("Threads", [], byName);
}

/** @param {Data} data */
export function memberSection({ members }) {
  if (members.length === 0) return null;
  const each = table(
    members,
    [
      names("Process", (it) => it.label ?? ""),
      figures("Pid", (it) => it.pid, String),
      figures("Live", (it) => it.total?.current_bytes ?? null, bytes),
      figures(
        "Peak",
        (it) => it.total?.peak_bytes ?? null,
        (_, it) => it.peak ?? "",
      ),
      figures("Leaked", (it) => it.leaked_bytes, bytes),
    ],
    members.some((it) => it.leaked_bytes) ? "Leaked" : "Peak",
  );
  return section("Processes", [], each);
}

/** @param {Data} data */
export function testSection({ tests }) {
  if (tests.length === 0) return null;
  /** @type {Column<Data["tests"][number]>[]} */
  const columns = [
    { ...names("Test", (it) => it.name), wide: true },
    names("Target", (it) => it.target),
    figures("Leaked", (it) => it.leaked_bytes, bytes),
    figures("Allocations", (it) => it.total_blocks, number),
    figures("Allocated", (it) => it.total_bytes, bytes),
    figures("Peak", (it) => it.peak_bytes, bytes),
  ];
  const order = tests.some((it) => it.leaked_bytes) ? "Leaked" : "Allocations";
  const listing = table(tests, columns, order);
  const search = searchBox("Filter tests", (query) =>
    listing.keep((it) => mentions(`${it.target} ${it.name}`, query)),
  );
  return section("Tests", [search], listing);
}
