// The sections that are tables: leaks, growth, sites, scopes, sizes, threads and processes.

import { fill, html, searchBox, section } from "./dom.js";
import { frameLine, frameMatcher, LEAK_CLASSES, siteCell } from "./stacks.js";
import { figures, names, table } from "./table.js";
import { bytes, bytesWithin, duration, marked, number } from "./words.js";

/** @param {{ estimated: boolean }} row */
const isEstimate = (row) => row.estimated;

/** @param {Data} data @param {Site[]} sites */
export function leakSection({ leaks }, sites) {
  const groups = leaks.groups.filter((group) => LEAK_CLASSES.includes(group.class));
  if (groups.length === 0 && leaks.suppressions.length === 0) return null;
  /** @param {Leak} group */
  const origin = (group) => {
    const cell = siteCell(
      sites[group.site],
      group.label && `"${group.label}"`,
      group.cycle && "in a cycle",
    );
    const holder = sites[group.held_by ?? -1];
    const held =
      holder && html("p", { class: "faint" }, "held by a block from ", frameLine(holder.lead));
    return html("div", {}, cell, held);
  };
  const leaked = table(groups, [
    { title: "Made at", show: origin },
    names("Class", (it) => it.class),
    names("Domain", (it) => sites[it.site]?.domain ?? ""),
    figures("Bytes", (it) => it.bytes, bytes),
    figures("Blocks", (it) => it.blocks, number),
    figures("Keeps alive", (it) => it.retained_bytes || null, bytes),
  ]);
  const suppressed = table(leaks.suppressions, [
    names("Suppression", (it) => `leak:${it.pattern}`),
    figures("Bytes hidden", (it) => it.bytes, bytes),
    figures("Blocks hidden", (it) => it.blocks, number),
  ]);
  return section(
    "Leaks",
    [],
    groups.length > 0 && leaked,
    leaks.suppressions.length > 0 && suppressed,
  );
}

/** @param {Data} data @param {Site[]} sites */
export function growthSection({ growth }, sites) {
  if (growth.length === 0) return null;
  const estimated = (/** @type {{ site: number }} */ it) => sites[it.site]?.estimated;
  const growing = table(growth, [
    { title: "Keeps growing after warm-up", show: (it) => siteCell(sites[it.site]) },
    names("Domain", (it) => sites[it.site]?.domain ?? ""),
    figures("Per step", (it) => it.bytes_per_step, bytes, estimated),
    figures("Now", (it) => it.current_bytes, bytes, estimated),
    figures("Steps", (it) => it.steps, number),
  ]);
  return section("Growth", [], growing);
}

/** @param {Site[]} sites */
export function siteSection(sites) {
  if (sites.length === 0) return null;
  /** @type {Column<Site>[]} */
  const columns = [
    { title: "Site", key: (it) => it.lead.name, show: (it) => siteCell(it) },
    names("Domain", (it) => it.domain),
    figures("At peak", (it) => it.peak, bytes, isEstimate),
    figures("Live", (it) => it.live, bytes, isEstimate),
    figures("Allocated", (it) => it.total, bytes, isEstimate),
    figures("Allocations", (it) => it.count, number, isEstimate),
    figures("Short-lived", (it) => it.shortLived, number, isEstimate),
    figures(
      "Mean life",
      (it) => it.lifetime,
      duration,
      () => true,
    ),
  ];
  const holder = html("div", {}, table(sites, columns, "At peak"));
  const search = searchBox("Filter sites", (query) => {
    const matches = frameMatcher(query);
    const found = sites.filter(
      (it) => `${it.domain} ${it.scope}`.toLowerCase().includes(query) || it.stack.some(matches),
    );
    fill(holder, [found.length > 0 ? table(found, columns, "At peak") : "No site matches."]);
  });
  return section("Sites", [search], holder);
}

/** @param {Data} data */
export function scopeSection({ scopes, members }) {
  if (scopes.length === 0) return null;
  const peak = members.length > 0 ? "Highest peak" : "Peak";
  /** @type {Column<Data["scopes"][number]>[]} */
  const columns = [
    names("Scope", (it) => it.path),
    names("Domain", (it) => it.domain),
    figures(
      peak,
      (it) => it.peak_bytes,
      (count, it) => bytesWithin(count, it.peak_error_bytes),
      isEstimate,
    ),
    figures("Live", (it) => it.current_bytes, bytes, isEstimate),
    figures("Allocated", (it) => it.total_bytes, bytes),
    figures("Allocations", (it) => it.total_blocks, number),
    figures("Calls", (it) => it.calls, number),
    figures("Mean time", (it) => it.mean_duration_ns, duration),
  ];
  return section("Scopes", [], table(scopes, columns, peak));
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
export function sizeSection({ domains, blocks }, sites) {
  const histograms = domains.flatMap(histogram);
  if (histograms.length === 0 && blocks.length === 0) return null;
  const largest = table(
    blocks,
    [
      {
        title: "Made at",
        show: (it) => siteCell(sites[it.site ?? -1], it.label && `"${it.label}"`),
      },
      names("Domain", (it) => it.domain),
      figures("Size", (it) => it.size_bytes, bytes, isEstimate),
      figures(
        "Age",
        (it) => it.age_ns,
        (ns) => marked(duration(ns), true),
      ),
    ],
    "Size",
  );
  return section(
    "Sizes",
    [],
    histograms,
    blocks.length > 0 && [html("h3", {}, "Largest live blocks"), largest],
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
        (peak, it) => bytesWithin(peak, it.total?.peak_error_bytes ?? 0),
      ),
    ],
    "Peak",
  );
  return section("Processes", [], each);
}
