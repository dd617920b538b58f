// Where the resident size went.

import { html, legendRow, section } from "./dom.js";
import { bytes, marked, percent } from "./words.js";

/** @param {Data} data */
export function residentSection({ findings: { resident_parts: parts, resident_advice: advice } }) {
  if (parts.length === 0) return null;
  const all = parts.reduce((sum, [, size]) => sum + size, 0);
  const colour = (/** @type {number} */ rank) => `series-${rank < 7 ? rank : "rest"}`;
  const bar = parts.map(([name, size], rank) =>
    html("div", { class: colour(rank), style: `width:${(100 * size) / all}%`, title: name }),
  );
  const legend = parts.map(([name, size, estimated], rank) =>
    legendRow(
      colour(rank),
      html("span", { class: "number" }, marked(bytes(size), estimated)),
      html("span", {}, name, html("span", { class: "faint" }, ` ${percent(size, all)}`)),
    ),
  );
  return section(
    "Resident size",
    [],
    advice && html("p", {}, advice),
    html("div", { class: "parts" }, bar),
    legend,
    parts.some(([, , estimated]) => estimated) &&
      html("p", { class: "faint" }, "~ marks a part that is worked out from other figures."),
  );
}
