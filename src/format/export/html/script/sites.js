// All memory in one table: by line, as the summary has it, or by stack, type or crate.

import { fill, html, searchBox, section, switches } from "./dom.js";
import { lineColumns, sitesOf } from "./lines.js";
import { siteColumn, tagsOf } from "./naming.js";
import { frameMatcher, framesOf, mentions } from "./stacks.js";
import { figures, isEstimate, names, table } from "./table.js";
import { bytes, lifetime, number } from "./words.js";

/** @typedef {Pick<Site, "peak" | "live" | "total" | "count" | "shortLived" | "estimated">} Sums */

/** @returns {Column<Sums>[]} */
function siteFigures() {
  return [
    figures("At peak", (it) => it.peak, bytes, isEstimate),
    figures("Live", (it) => it.live, bytes, isEstimate),
    figures("Allocated", (it) => it.total, bytes, isEstimate),
    figures("Allocations", (it) => it.count, number, isEstimate),
    figures("Temporary", (it) => it.shortLived, number, isEstimate),
  ];
}

/** @param {Site[]} sites @returns {Sums} */
function sumsOf(sites) {
  const sums = { peak: 0, live: 0, total: 0, count: 0, shortLived: 0 };
  for (const figure of /** @type {const} */ (["peak", "live", "total", "count", "shortLived"])) {
    for (const site of sites) sums[figure] += site[figure];
  }
  return { ...sums, estimated: sites.some((it) => it.estimated) };
}

/** Whether a site's own row shows `query`, and else the frame of its stack that does.
 * @param {string} query In lower case. */
function siteMatcher(query) {
  const matches = frameMatcher(query);
  return {
    isPlain: (/** @type {Site} */ it) =>
      matches(it.lead) || mentions([it.domain, ...tagsOf(it)].join(" "), query),
    folded: (/** @type {Site} */ it) => framesOf(it, false).find(matches),
  };
}

/** A table, and a function that filters it. A row that matches by a folded frame shows that frame.
 * @param {Site[]} sites */
function byStack(sites) {
  /** @type {(site: Site) => Frame | undefined} */
  let reveal = () => undefined;
  /** @type {Column<Site>} */
  const name = siteColumn(
    "Site",
    (it) => it,
    (it) => ({ reveal: reveal(it) }),
  );
  const life = figures("Mean life", (/** @type {Site} */ it) => it.lifetime, lifetime);
  const listing = table(
    sites,
    [
      { ...name, key: (it) => it.lead.name },
      names("Domain", (/** @type {Site} */ it) => it.domain),
      ...siteFigures(),
      life,
    ],
    "At peak",
  );
  const filter = (/** @type {string} */ query) => {
    const { isPlain, folded } = siteMatcher(query);
    reveal = (it) => (isPlain(it) ? undefined : folded(it));
    listing.keep((it) => isPlain(it) || reveal(it) !== undefined);
  };
  return { listing, filter };
}

/** The same, by line. @param {List} list @param {Catalogue} catalogue */
function byLine(list, catalogue) {
  const rows = list.rows.map((it) => ({ ...it, ...sumsOf(sitesOf(it, catalogue)) }));
  /** @type {Map<Line, Frame | undefined>} */
  let revealed = new Map();
  /** @type {Column<(typeof rows)[number]>[]} */
  const named = lineColumns(catalogue, { title: "At peak", write: bytes }, (it) =>
    revealed.get(it),
  );
  const listing = table(rows, [...named, ...siteFigures()], "At peak");
  const filter = (/** @type {string} */ query) => {
    const { isPlain, folded } = siteMatcher(query);
    revealed = new Map();
    for (const row of rows) {
      const sites = sitesOf(row, catalogue);
      const inner = sites.some(isPlain) ? null : sites.find(folded);
      if (inner !== undefined) revealed.set(row, inner ? folded(inner) : undefined);
    }
    listing.keep((it) => revealed.has(it));
  };
  return { listing, filter };
}

/** The same, by crate or by type. @param {Group[]} groups @param {string} title @param {Site[]} sites */
function byGroup(groups, title, sites) {
  const rows = groups.map(([name, indices]) => {
    const own = indices.map((index) => sites[index]);
    return { name, domain: own[0].domain, ...sumsOf(own) };
  });
  /** @type {Column<(typeof rows)[number]>[]} */
  const named = [
    { title, wide: true, key: (it) => it.name, show: (it) => html("code", {}, it.name) },
    names("Domain", (it) => it.domain),
  ];
  const listing = table(rows, [...named, ...siteFigures()], "At peak");
  const filter = (/** @type {string} */ query) =>
    listing.keep((it) => mentions(`${it.name} ${it.domain}`, query));
  return { listing, filter };
}

/** @param {Data} data @param {Catalogue} catalogue */
export function siteSection({ findings }, catalogue) {
  const { sites } = catalogue;
  if (findings.lines.rows.length === 0) return null;
  const views = {
    "By line": () => byLine(findings.lines, catalogue),
    "By stack": () => byStack(sites),
    "By type": () => byGroup(findings.types, "Type", sites),
    "By crate": () => byGroup(findings.crates, "Crate", sites),
  };
  /** @type {{ listing: HTMLElement, filter: (query: string) => void }} */
  let view = views["By line"]();
  let query = "";
  const holder = html("div", {}, view.listing);
  const grouping = switches(Object.keys(views), (index) => {
    view = Object.values(views)[index]();
    view.filter(query);
    fill(holder, [view.listing]);
  });
  const search = searchBox("Filter sites", (text) => {
    query = text;
    view.filter(query);
  });
  return section("Sites", [grouping, search], holder);
}
