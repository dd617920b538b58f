// What holds the memory: the summary's rows, and a flame graph of retained bytes. That has
// each root, and under it the blocks that only it keeps alive.

import { html, section } from "./dom.js";
import { fieldViews, madeBy } from "./fields.js";
import { flameGraph } from "./flame.js";
import { badges } from "./naming.js";
import { mentions } from "./stacks.js";
import { figures, table } from "./table.js";
import { bytes, counted, number } from "./words.js";

const FIRST_KEEPERS = 4;

/** @param {string} text @param {number} blocks @param {Site | undefined} site
 * @returns {{ frame: Frame, about?: string }} */
function heldNames(text, blocks, site) {
  if (!site) return { frame: { name: text, place: "", origin: "unknown" } };
  const what = [site.type, site.label && `"${site.label}"`].filter(Boolean).join(" ");
  const count = blocks > 1 ? `${number(blocks)} × ` : "";
  const name = what ? count + what : `${counted(blocks, "block")} from ${site.lead.name}`;
  return {
    frame: { ...site.lead, name: site.domain === "heap" ? name : `${name} in ${site.domain}` },
    about: `${text}: ${counted(blocks, "block")} in ${site.domain}${site.label && `, "${site.label}"`}`,
  };
}

/** @param {Data} data @param {Site[]} sites */
function holderTree({ retained, strings }, sites) {
  /** @type {FlameNode} */
  const root = {
    ...heldNames("all holders", 0, undefined),
    weight: 0,
    estimated: false,
    depth: 0,
    children: [],
  };
  /** @type {FlameNode[]} */
  const nodes = [];
  for (const row of retained) {
    const parent = nodes[row.parent ?? -1] ?? root;
    const names = heldNames(strings[row.text], row.blocks, sites[row.site ?? -1]);
    const node = {
      ...names,
      weight: row.bytes,
      estimated: false,
      depth: parent.depth + 1,
      parent,
      children: [],
    };
    nodes.push(node);
    parent.children.push(node);
    if (parent === root) root.weight += row.bytes;
  }
  for (const node of nodes) node.children.sort((a, b) => b.weight - a.weight);
  return root;
}

/** The nodes from `top` down that match, none inside another.
 * @param {FlameNode} top @param {(frame: Frame) => boolean} matches @param {string} query */
function matchingHolders(top, matches, query) {
  const [queue, found] = [[top], /** @type {FlameNode[]} */ ([])];
  for (const node of queue) {
    if (matches(node.frame) || mentions(node.about ?? "", query)) found.push(node);
    else for (const child of node.children) queue.push(child);
  }
  return found;
}

/** @param {Keeper} keeper @param {Frame[]} frames */
function keeperCell({ title, links }, frames) {
  const lines = links.map(([contents, made, tags]) =>
    html("p", { class: "hint" }, `through ${contents}`, madeBy(made, frames), badges(tags)),
  );
  return html("div", {}, html("code", {}, title), lines);
}

/** @param {Data} data @param {Catalogue} catalogue */
export function holderSection(data, { sites, frames }) {
  const { holders, fields } = data.findings;
  if (!holders || holders.keepers.length === 0) return null;
  const root = holderTree(data, sites);
  const graph = flameGraph(
    "Search holders",
    (matches, query) => matchingHolders(root, matches, query),
    (node, matches, query) => matchingHolders(node, matches, query).length > 0,
  );
  graph.show(root, bytes);
  /** @type {Column<Keeper>[]} */
  const columns = [
    { title: "Holder", wide: true, show: (it) => keeperCell(it, frames) },
    figures("Keeps alive", (it) => it.bytes, bytes),
  ];
  return section(
    "Holders",
    graph.controls,
    fields.lead && fieldViews(fields, frames),
    fields.lead && html("h3", {}, "By root"),
    html("p", { class: "faint" }, `This is ${holders.moment}.`),
    table(holders.keepers, columns, undefined, FIRST_KEEPERS),
    holders.unheld_bytes > 0 &&
      html("p", { class: "faint" }, `${bytes(holders.unheld_bytes)} ${holders.why_unheld}.`),
    fields.advice && html("p", { class: "faint" }, fields.advice),
    !fields.lead && fieldViews(fields, frames),
    html("p", { class: "faint" }, "Each box is as wide as the memory that it keeps alive."),
    graph.body,
  );
}
