// What holds the memory, by field: the summary's rows, and a tree that opens level by level.

import { html } from "./dom.js";
import { badges, frameLine } from "./naming.js";
import { figures, table } from "./table.js";
import { bytes } from "./words.js";

const FIRST_FIELDS = 5;

/** @param {Maybe} made @param {Frame[]} frames */
export function madeBy(made, frames) {
  return made === null ? [] : [" made by ", frameLine(frames[made])];
}

/** A level is built when it is first opened.
 * @param {FieldRow[]} rows @param {number[][]} children @param {number[]} level @returns {HTMLElement} */
function fieldLevel(rows, children, level) {
  const items = level
    .toSorted((a, b) => rows[b].bytes - rows[a].bytes)
    .map((index) => {
      const row = rows[index];
      const spare = row.spare_bytes > 0 && `${bytes(row.spare_bytes)} unused capacity`;
      const line = [
        html("span", { class: "size" }, bytes(row.bytes)),
        html("code", {}, row.step),
        html("span", { class: "faint" }, ` ${row.type_name ?? ""}`),
        html("span", {}, badges(spare ? [spare] : [])),
      ];
      if (children[index].length === 0) return html("li", { class: "leaf" }, line);
      const details = html("details", {}, html("summary", {}, line));
      const open = () => details.append(fieldLevel(rows, children, children[index]));
      details.addEventListener("toggle", open, { once: true });
      return html("li", {}, details);
    });
  return html("ul", { class: "fields" }, items);
}

/** @param {Fields} fields @param {Frame[]} frames */
export function fieldViews(fields, frames) {
  const { rows, excess } = fields;
  /** @type {number[][]} */
  const children = rows.map(() => []);
  for (const [index, row] of rows.entries()) children[row.parent ?? -1]?.push(index);
  /** @type {Column<LeadingField>[]} */
  const columns = [
    {
      title: "Field",
      wide: true,
      show({ row, path, made, tags }) {
        const about = [rows[row].type_name ?? "", ...madeBy(made, frames)];
        const hint = html("p", { class: "hint" }, about, badges(tags));
        return html("div", {}, html("code", {}, path), hint);
      },
    },
    figures("Keeps alive", (it) => rows[it.row].bytes, bytes),
  ];
  const forgotten = excess.length > 0 && [
    html("h3", {}, `${fields.excess_title} ${fields.excess_meaning}`),
    ...excess.map(([words, made]) => html("p", {}, words, madeBy(made, frames))),
  ];
  const views = fields.views
    .filter((view) => view.tops.length > 0)
    .map((view) =>
      html(
        "div",
        { class: "field-view" },
        html("h3", {}, `${view.title} ${view.moment}`),
        table(view.leading, columns, undefined, FIRST_FIELDS),
        view.waste.map(([size, words]) => html("p", {}, `${bytes(size)} wasted in ${words}`)),
        fieldLevel(rows, children, view.tops),
      ),
    );
  return html("div", {}, forgotten || [], views);
}
