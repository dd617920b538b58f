// How a row of findings reads: its line as the summary gives it, which opens down to its stacks.

import { html } from "./dom.js";
import { badges, frameLine, siteColumn, wholeStack } from "./naming.js";
import { figures, isEstimate, names, table } from "./table.js";
import { bytes, number } from "./words.js";

const FIRST_STACKS = 5;
const FEW_ROWS = 4;

/** @typedef {{ title: string, write: (figure: number) => string }} Part What a line's stacks have of its figure. */

/** @param {Line} line @param {Catalogue} catalogue */
export function sitesOf(line, { sites }) {
  return line.sites.map(([index]) => sites[index]);
}

/** @param {Line} line @param {Catalogue} catalogue @param {Part} part */
function stacksOf(line, { sites }, { title, write }) {
  if (line.sites.length === 1) return wholeStack(sites[line.sites[0][0]]);
  /** @type {Column<Line["sites"][number]>[]} */
  const columns = [
    siteColumn(
      "Stack",
      (it) => sites[it[0]],
      () => ({}),
    ),
    figures(
      title,
      (it) => it[1],
      write,
      (it) => sites[it[0]].estimated,
    ),
  ];
  return table(line.sites, columns, undefined, FIRST_STACKS);
}

/** @param {Line} line @param {Catalogue} catalogue @param {Part} part
 * @param {Frame} [reveal] A frame to show without opening the stacks. */
export function lineCell(line, catalogue, part, reveal) {
  const { frames } = catalogue;
  const count = line.sites.length > 1 ? `${number(line.sites.length)} stacks` : undefined;
  const lead = line.lead === null ? line.stand_in : frameLine(frames[line.lead]);
  const details = html("details", {}, html("summary", {}, lead, badges([...line.tags, count])));
  const open = () => line.sites.length > 0 && details.append(stacksOf(line, catalogue, part));
  details.addEventListener("toggle", open, { once: true });
  return html(
    "div",
    { class: "line" },
    details,
    line.warning && html("p", { class: "hint warn" }, line.warning),
    line.context.map(([how, index]) =>
      html("p", { class: "hint" }, `${how} `, frameLine(frames[index])),
    ),
    reveal && html("p", { class: "hint" }, "a stack has ", frameLine(reveal)),
    line.remark && html("p", { class: "hint remark" }, line.remark),
  );
}

/** The columns that name a line and its domain.
 * @template {Line} Row
 * @param {Catalogue} catalogue @param {Part} part @param {(row: Row) => Frame | undefined} [reveal]
 * @returns {Column<Row>[]} */
export function lineColumns(catalogue, part, reveal) {
  const { sites, frames } = catalogue;
  return [
    {
      title: "Line",
      wide: true,
      key: (it) => frames[it.lead ?? -1]?.name ?? "",
      show: (it) => lineCell(it, catalogue, part, reveal?.(it)),
    },
    names("Domain", (it) => sites[it.sites[0]?.[0]]?.domain ?? ""),
  ];
}

/** A list in the summary's order, which at first shows the summary's rows.
 * @param {List} list @param {Column<Listed>[]} columns */
export function listTable({ rows, shown }, columns) {
  return table(rows, columns, undefined, Math.max(shown, FEW_ROWS));
}

/** A list of live blocks. @param {List} list @param {Catalogue} catalogue @param {string} title */
export function blockTable(list, catalogue, title) {
  return listTable(list, [
    ...lineColumns(catalogue, { title, write: bytes }),
    figures(title, (it) => it.bytes, bytes, isEstimate),
    figures("Blocks", (it) => it.blocks, number, isEstimate),
  ]);
}
