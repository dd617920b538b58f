// One domain's readings, stacked by line.

import { corners, nearest } from "./curves.js";
import { fill, html, legendRow, svg } from "./dom.js";
import { lineCell } from "./lines.js";
import { bytes, duration, marked } from "./words.js";

/** The lane, and a legend that gives each band's bytes at the reading or the peak last pointed at.
 * @param {Data} data @param {Findings["bands"][number]} stacked @param {Catalogue} catalogue */
export function stackedLane(data, [domain, ranked], catalogue) {
  const order = [...data.timeline.readings.keys()];
  order.sort((a, b) => data.timeline.readings[a].at_ns - data.timeline.readings[b].at_ns);
  const readings = order.map((at) => data.timeline.readings[at]);
  const peakAt = data.domains.find((it) => it.name === domain)?.peak_at_ns;
  const listed = ranked
    .map((it, rank) => ({
      ...it,
      sizes: order.map((at) => it.bytes[at]),
      colour: `series-${it.line ? rank : "rest"}`,
    }))
    .filter((it) => it.at_peak_bytes > 0 || it.sizes.some(Boolean));
  // Steady bands go at the bottom, where they do not take the slope of those that grow.
  const floor = (/** @type {(typeof listed)[number]} */ it) =>
    it.line ? Math.min(...it.sizes) : -1;
  const bands = listed.filter((it) => it.sizes.some(Boolean)).sort((a, b) => floor(b) - floor(a));
  /** @type {import("./curves.js").Samples[]} The lower edge of each band, then the top. */
  const edges = [readings.map((it) => [it.at_ns, 0])];
  for (const [rank, band] of bands.entries()) {
    edges.push(edges[rank].map(([ns, below], at) => [ns, below + band.sizes[at]]));
  }
  const top = edges[bands.length];
  const fullest = top.reduce((best, [, size], at) => (size > top[best][1] ? at : best), 0);

  const cells = listed.map(() => html("span", { class: "number" }));
  const title = html("h3");
  const entries = listed.map(({ line, colour }, rank) => {
    const name = line
      ? lineCell(line, catalogue, { title: "At peak", write: bytes })
      : html("div", {}, "other lines");
    return legendRow(colour, cells[rank], name);
  });
  /** @param {string} when @param {number[]} sizes */
  const show = (when, sizes) => {
    fill(title, [
      `${domain} by line, ${when}: ${marked(bytes(sizes.reduce((a, b) => a + b, 0)), listed[0]?.estimated)}`,
    ]);
    for (const [rank, band] of listed.entries())
      fill(cells[rank], [marked(bytes(sizes[rank]), band.estimated)]);
  };
  const showReading = (/** @type {number} */ at) =>
    show(
      `as read after ${duration(readings[at].at_ns)}`,
      listed.map((it) => it.sizes[at]),
    );
  showReading(fullest);

  /** @type {Lane} */
  const lane = {
    name: `${domain} by line`,
    caption: `highest reading ${bytes(top[fullest][1])}`,
    colour: "",
    height: 130,
    most: top[fullest][1],
    landmarks: [],
    draw: (view, y) =>
      bands.map(({ colour }, rank) => {
        const points = [
          ...corners(edges[rank + 1], view, y),
          ...corners(edges[rank], view, y).reverse(),
        ];
        return svg("polygon", { class: `band ${colour}`, points: points.join(" ") });
      }),
    read(ns) {
      if (ns === peakAt)
        show(
          "at its peak",
          listed.map((it) => it.at_peak_bytes),
        );
      else showReading(nearest(top, ns, Infinity));
      return undefined;
    },
  };
  return { lane, legend: [title, ...entries] };
}
