// Sortable tables that draw only their first rows, so that their length costs nothing.

import { button, html } from "./dom.js";
import { marked, number } from "./words.js";

const FIRST_ROWS = 15;
const MORE_ROWS = 100;

/**
 * A column of figures. One that is not known stays blank.
 * @template Row
 * @param {string} title
 * @param {(row: Row) => Maybe} figure
 * @param {(figure: number, row: Row) => string} write
 * @param {(row: NoInfer<Row>) => boolean | undefined} [estimated]
 * @returns {Column<Row>}
 */
export function figures(title, figure, write, estimated) {
  return {
    title,
    numeric: true,
    key: (row) => figure(row) ?? -1,
    show(row) {
      const value = figure(row);
      return value !== null && marked(write(value, row), estimated?.(row));
    },
  };
}

/** @param {{ estimated: boolean }} row */
export const isEstimate = (row) => row.estimated;

/** @template Row @param {string} title @param {(row: Row) => string} name @returns {Column<Row>} */
export function names(title, name) {
  return { title, key: name, show: name };
}

/**
 * A table, whose `keep` hides the rows that fail a test and leaves the order as it is. A row is drawn once
 * for each filter, so sorting and showing more leave its stacks open.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {string} [sortedBy] The title of the column that it is sorted by at first.
 * @param {number} [firstRows]
 */
export function table(rows, columns, sortedBy, firstRows = FIRST_ROWS) {
  let sorted = rows;
  let limit = firstRows;
  /** @type {(row: Row) => boolean} */
  let isKept = () => true;
  const body = html("tbody");
  const style = (/** @type {Column<Row>} */ column) => ({
    class: column.numeric ? "number" : column.wide ? "wide" : "",
  });
  const heads = columns.map((column, index) => {
    const title = column.key ? button(column.title, () => sort(index)) : column.title;
    return html("th", { scope: "col", ...style(column) }, title);
  });
  const more = button("", showMore, { class: "more" });
  const none = html("p", { class: "faint" }, "Nothing matches.");

  /** @type {Map<Row, HTMLElement>} */
  const drawn = new Map();
  /** @type {Map<number, (number | string)[]>} Each column's key for each row. */
  const keys = new Map();

  /** @param {number} count */
  function draw(count) {
    limit = count;
    const kept = sorted.filter(isKept);
    const shown = kept.slice(0, limit);
    for (const column of columns) column.prepare?.(shown);
    const cells = (/** @type {Row} */ row) =>
      columns.map((it) => html("td", { ...style(it), "data-title": it.title }, it.show(row)));
    const elements = shown.map((row) => {
      const element = drawn.get(row) ?? html("tr", {}, cells(row));
      drawn.set(row, element);
      return element;
    });
    // Rows that keep their place are left alone, and so keep the focus and their layout.
    const same = elements.findIndex((it, at) => it !== body.children[at]);
    const first = same < 0 ? elements.length : same;
    while (body.children.length > first) body.lastElementChild?.remove();
    body.append(...elements.slice(first));
    none.hidden = kept.length > 0;
    more.hidden = limit >= kept.length;
    more.textContent = `Show more (${number(kept.length - limit)} left)`;
  }

  function showMore() {
    const first = body.children.length;
    draw(limit + MORE_ROWS);
    // A button that has gone cannot keep the focus, so the first new row takes it.
    const row = body.children[first];
    if (more.hidden && row instanceof HTMLElement) {
      row.tabIndex = -1;
      row.focus({ preventScroll: true });
    }
  }

  /** @param {number} index */
  function sort(index) {
    const { key, numeric } = columns[index];
    if (!key) return;
    const was = heads[index].ariaSort;
    const sign = (was ? was === "ascending" : numeric) ? -1 : 1;
    for (const head of heads) head.ariaSort = null;
    heads[index].ariaSort = sign < 0 ? "descending" : "ascending";
    const by = keys.get(index) ?? rows.map(key);
    keys.set(index, by);
    const order = [...rows.keys()].sort(
      (a, b) => sign * (Number(by[a] > by[b]) - Number(by[a] < by[b])),
    );
    sorted = order.map((at) => rows[at]);
    draw(limit);
  }

  if (sortedBy) sort(columns.findIndex((column) => column.title === sortedBy));
  else draw(limit);
  const element = html("table", {}, html("thead", {}, html("tr", {}, heads)), body);
  const kind = columns[0].wide ? "scroll cards" : "scroll narrow-cards";
  return Object.assign(html("div", { class: kind }, element, none, more), {
    /** @param {(row: Row) => boolean} test */
    keep(test) {
      isKept = test;
      drawn.clear();
      draw(firstRows);
    },
  });
}
