// The top of the page: the largest finding, the others, and the table of domains.

import { html } from "./dom.js";
import { figures, names, table } from "./table.js";
import { bytes, counted, number } from "./words.js";

/** @type {Record<Topic, string>} */
const TONES = {
  out_of_memory: "bad",
  leaks: "bad",
  growth: "warn",
  untracked: "warn",
  resident: "warn",
  incomplete: "warn",
};

/** The findings, largest first, then the leak verdict if it is not among them.
 * @param {Data} data @returns {{ tone: string, title: string, rest: string }[]} */
function statements({ findings: { headlines, all_clear }, leaks }) {
  const found = headlines.map((it) => ({ ...it, tone: TONES[it.topic] }));
  const has = (/** @type {Topic} */ topic) => headlines.some((it) => it.topic === topic);
  if (has("incomplete")) return found;
  if (leaks.status !== "complete" || leaks.unjudged_bytes > 0) {
    const title = `Leak check ${leaks.status === "not_run" ? "not run" : "incomplete"}`;
    return [
      ...found,
      { tone: "warn", title: leaks.reason ? `${title}:` : title, rest: leaks.reason ?? "" },
    ];
  }
  if (all_clear === null) return found;
  if (found.length === 0) return [{ tone: "good", title: "No leaks", rest: all_clear }];
  return [...found, { tone: "", title: "Leak check:", rest: `no leaks ${all_clear}` }];
}

/** @param {Data} data */
function verdict(data) {
  const { leaks, process, total, members } = data;
  const peak = members.length > 0 ? "highest peak" : "peak";
  const size = (/** @type {Maybe} */ count) => (count ? bytes(count) : null);
  const sizes = [
    [`${peak} tracked`, total?.peak_bytes ? total.peak : null],
    [`${peak} resident`, size(process.peak_resident_bytes)],
    ["lost", size(leaks.lost_bytes), "nothing points to it"],
    ["indirectly lost", size(leaks.indirect_bytes), "only lost blocks point to it"],
    ["unfreed", size(leaks.unfreed_bytes), "given to a hook and never freed"],
    ["possibly lost", size(leaks.possibly_lost_bytes), "the evidence is weak either way"],
    ["suppressed", size(leaks.suppressed_bytes), "leaks that a setting hides"],
    ["unjudged", size(leaks.unjudged_bytes), "live, and may or may not be leaked"],
    ["reachable", size(leaks.reachable_bytes), "the program can still get to it: no leak"],
  ];
  const tiles = sizes.map(
    ([name, figure, meaning]) =>
      figure &&
      html(
        "div",
        {},
        html("strong", {}, figure),
        name,
        meaning && html("small", { class: "faint" }, meaning),
      ),
  );
  const lines = statements(data).map(({ tone, title, rest }, rank) =>
    html(rank === 0 ? "h1" : "p", {}, html("strong", { class: tone }, title), rest && ` ${rest}`),
  );
  const subject = html("p", { class: "faint" }, data.subject);
  return html(
    "div",
    { class: "verdict" },
    subject,
    lines,
    html("div", { class: "figures" }, tiles),
  );
}

/** @param {Data} data */
function domainTable({ domains, total, members }) {
  /** @type {(Partial<Domain> & { name: string })[]} */
  const rows = domains.flatMap((domain) => {
    if (domain.parent === null) return [domain];
    /** @type {(kind: string, now: Maybe, peak: Maybe) => (Partial<Domain> & { name: string })[]} */
    const part = (kind, now, peak) =>
      now === null
        ? []
        : [{ name: "", kind, current_bytes: now, peak: peak === null ? "" : bytes(peak) }];
    return [
      { ...domain, kind: "in use" },
      ...part("reserved", domain.reserved_bytes, domain.peak_reserved_bytes),
      ...part("requested", domain.requested_bytes, domain.peak_requested_bytes),
    ];
  });
  if (total && domains.length > 1) {
    rows.push({
      name: "total",
      ...total,
      estimated_bytes: domains.find((it) => it.estimated_bytes)?.estimated_bytes,
    });
  }
  const estimated = (/** @type {Partial<Domain>} */ row) => Boolean(row.estimated_bytes);
  /** @type {Column<(typeof rows)[number]>[]} */
  const columns = [
    { title: "Domain", show: (row) => html("strong", {}, row.name) },
    names("Kind", (row) => row.kind ?? ""),
    figures("Live", (row) => row.current_bytes ?? null, bytes, estimated),
    { title: members.length > 0 ? "Highest peak" : "Peak", numeric: true, show: (row) => row.peak },
    figures("Allocated", (row) => row.total_bytes ?? null, bytes),
    figures("Allocations", (row) => row.total_blocks ?? null, number),
  ];
  if (domains.some((it) => it.failures))
    columns.push(figures("Failed", (row) => row.failures || null, number));
  // Sorting would separate a pool from its reserved and requested rows.
  return table(
    rows,
    columns.map((column) => ({ ...column, key: undefined })),
  );
}

/** @param {Data} data */
export function overview(data) {
  const { leaks, process } = data;
  const warnings = [
    leaks.unstopped_threads > 0 &&
      `${counted(leaks.unstopped_threads, "thread")} could not be stopped for the scan.`,
    !process.shim_installed && "The heap is not tracked: add memledger::install!(); to main.rs.",
    ...data.notes,
  ];
  /** @type {[string, Maybe][]} */
  const sizes = [
    ["resident", process.resident_bytes],
    ["allocator reserved", process.allocator_reserved_bytes],
    ["tracker's own", process.tracker_bytes],
  ];
  const known = sizes.flatMap(([name, size]) => (size === null ? [] : `${name} ${bytes(size)}`));
  const remarks = [
    ...data.domains.flatMap((domain) =>
      domain.remarks.map((remark) => `${domain.name}: ${remark}`),
    ),
    known.length > 0 && `Memory: ${known.join(", ")}`,
    data.findings.estimates,
  ];
  return html(
    "section",
    { id: "verdict", "aria-label": "Verdict" },
    verdict(data),
    data.domains.length > 0 && domainTable(data),
    remarks.map((text) => text && html("p", { class: "faint" }, text)),
    warnings.map((text) => text && html("p", { class: "warn" }, text)),
  );
}
