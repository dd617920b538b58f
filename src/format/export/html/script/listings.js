// The sections that are tables: leaks, scopes, sizes, threads and processes.

import { html, searchBox, section } from "./dom.js";
import { frameLine, siteColumn } from "./naming.js";
import { LEAK_CLASSES, mentions } from "./stacks.js";
import { figures, names, notableRows, table } from "./table.js";
import { bytes, bytesWithin, duration, lifetime, number } from "./words.js";

/** @param {{ estimated: boolean }} row */
const isEstimate = (row) => row.estimated;

/** @param {Data} data @param {Site[]} sites */
export function leakSection({ leaks }, sites) {
  const listed = [...LEAK_CLASSES, "possibly_lost"];
  const groups = leaks.groups.filter((group) => listed.includes(group.class));
  if (groups.length === 0 && leaks.suppressions.length === 0) return null;
  /** @param {Leak} group */
  const extras = (group) => {
    const holder = sites[group.held_by ?? -1];
    return {
      label: group.label,
      tag: group.cycle && "in a cycle",
      remark: group.reason
        ? html("span", {}, group.reason)
        : holder && html("span", {}, "held by a block from ", frameLine(holder.lead)),
    };
  };
  const leaked = table(
    groups,
    [
      siteColumn("Made at", (it) => sites[it.site], extras),
      names("Class", (it) => it.class.replace("_", " ")),
      names("Domain", (it) => sites[it.site]?.domain ?? ""),
      figures("Bytes", (it) => it.bytes, bytes),
      figures("Blocks", (it) => it.blocks, number),
      figures("Keeps alive", (it) => it.retained_bytes || null, bytes),
    ],
    undefined,
    notableRows(groups.map((it) => it.bytes + it.retained_bytes)),
  );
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
      (count, it) => bytesWithin(count, it.peak_error_bytes),
      isEstimate,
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
export function sizeSection({ domains, blocks }, sites) {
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
