// The lines that allocate most, and what would help.

import { html, section } from "./dom.js";
import { lineColumns } from "./lines.js";
import { figures, table } from "./table.js";
import { bytes, counted, number } from "./words.js";

const FIRST_CHURN_ROWS = 8;

/** @param {Data} data @param {Catalogue} catalogue */
export function churnSection({ findings: { churn, churn_overall, more_churn } }, catalogue) {
  if (churn.length === 0) return null;
  const estimated = (/** @type {ChurnRow} */ it) => it.estimated;
  /** @type {Column<ChurnRow>[]} */
  const columns = [
    ...lineColumns(catalogue, { title: "Allocations", write: number }),
    figures("Allocations", (it) => it.blocks, number, estimated),
    figures("Allocated", (it) => it.bytes, bytes, estimated),
    {
      title: "Temporary",
      numeric: true,
      key: (it) => (it.temporary_blocks ?? 0) / it.blocks,
      show: (it) => it.temporary,
    },
    figures("Reallocs", (it) => it.reallocs, number, estimated),
    figures("Mean end size", (it) => it.end_bytes, bytes, estimated),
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
