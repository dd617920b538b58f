// The domains and lines that keep growing.

import { html, section } from "./dom.js";
import { lineColumns, listTable } from "./lines.js";
import { figures } from "./table.js";
import { bytes } from "./words.js";

/** @param {Data} data @param {Catalogue} catalogue */
export function growthSection({ findings }, catalogue) {
  const overall = findings.headlines.find((it) => it.topic === "growth");
  if (!overall) return null;
  const estimated = (/** @type {Listed} */ it) => it.estimated;
  const write = (/** @type {number} */ rise) => `${bytes(rise)} ${findings.growth_rate}`;
  const growing = listTable(findings.growing_lines, [
    ...lineColumns(catalogue, { title: "Grows by", write }),
    figures("Grows by", (it) => it.bytes, write, estimated),
    figures("Up to", (it) => it.grown_bytes ?? null, bytes, estimated),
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
