// Running out of memory, and how the blocks of a pool lie in its segments.

import { html, legendRow, section } from "./dom.js";
import { blockTable } from "./lines.js";
import { siteCell, tellApart } from "./naming.js";
import { bytes, counted, duration, percent } from "./words.js";

const COLOURS = 4;

/** Colour classes for the sites with the most blocks: those are what pins segments.
 * @param {Segment[]} segments */
function siteColours(segments) {
  const bySite = Map.groupBy(
    segments.flatMap((segment) => segment.blocks),
    (block) => block.site ?? -1,
  );
  const ranked = [...bySite].sort((a, b) => b[1].length - a[1].length).slice(0, COLOURS);
  return new Map(ranked.map(([site], index) => [site, `series-${index}`]));
}

/** @param {Segment} segment @param {number} widest @param {Site[]} sites @param {Map<number, string>} colours */
function segmentBar(segment, widest, sites, colours) {
  const part = (/** @type {number} */ count) => `${(100 * count) / (segment.size_bytes || 1)}%`;
  const blocks = segment.blocks.map((block) =>
    html("div", {
      class: colours.get(block.site ?? -1) ?? "faint",
      style: `left:${part(block.offset_bytes)};width:${part(block.size_bytes)}`,
      title: `${bytes(block.size_bytes)} ${sites[block.site ?? -1]?.lead.name ?? ""}`,
    }),
  );
  const unlisted = segment.block_count - segment.blocks.length;
  if (unlisted > 0) {
    // What follows the listed blocks is not known, and must not look like a gap.
    const last = segment.blocks.at(-1);
    const style = `left:${part(last ? last.offset_bytes + last.size_bytes : 0)};right:0`;
    blocks.push(
      html("div", {
        class: "unlisted",
        style,
        title: `${counted(unlisted, "more block")}, not listed`,
      }),
    );
  }
  const about =
    `${segment.address}: ${bytes(segment.size_bytes)}, ${percent(segment.used_bytes, segment.size_bytes)} used ` +
    `by ${counted(segment.block_count, "block")}, largest gap ${bytes(segment.largest_gap_bytes)}`;
  const style = `width:${Math.max(5, (100 * segment.size_bytes) / widest)}%`;
  return [html("p", { class: "faint" }, about), html("div", { class: "segment", style }, blocks)];
}

/** @param {Fragmentation | null} spare @param {Site[]} sites */
function segmentBars(spare, sites) {
  if (!spare) return [];
  const widest = spare.segments.reduce((size, it) => Math.max(size, it.size_bytes), 1);
  const rest = spare.segment_count - spare.segments.length;
  const colours = siteColours(spare.segments);
  const hints = tellApart([...colours.keys()].map((site) => sites[site]));
  const legend = [...colours].map(([site, colour]) =>
    legendRow(colour, siteCell(sites[site], hints)),
  );
  return [
    ...spare.segments.flatMap((segment) => segmentBar(segment, widest, sites, colours)),
    ...legend,
    rest > 0 && html("p", { class: "faint" }, `Not drawn: ${counted(rest, "fuller segment")}.`),
  ];
}

/** @param {Data} data @param {Catalogue} catalogue */
export function failureSection({ domains }, catalogue) {
  const parts = domains.flatMap(
    ({ name, first_failure: failure, answers, held_at_failure: held }) => {
      if (!failure || !answers || !held) return [];
      const evidence = [
        null,
        held.rows.length > 0 && blockTable(held, catalogue, "Held"),
        segmentBars(failure.fragmentation, catalogue.sites),
      ];
      const entries = answers.flatMap(([question, answer], index) => [
        html("dt", {}, question),
        html("dd", {}, html("p", {}, answer), evidence[index]),
      ]);
      return [
        html("h3", { class: "bad" }, `${name}, after ${duration(failure.at_ns)}`),
        html("dl", {}, entries),
      ];
    },
  );
  return parts.length > 0 ? section("Out of memory", [], parts) : null;
}

/** @param {Data} data @param {Site[]} sites */
export function poolSection({ domains, process }, sites) {
  const parts = domains.flatMap(({ name, fragmentation: spare }) => {
    if (!spare || spare.segment_count === 0) return [];
    const free = `${bytes(spare.free_bytes)} free in ${counted(spare.segment_count, "segment")}`;
    const title = `${name}: ${free}, largest gap ${bytes(spare.largest_gap_bytes)}`;
    return [html("h3", {}, title), ...segmentBars(spare, sites)];
  });
  const moment = `${process.at_exit ? "at exit, " : ""}after ${duration(process.elapsed_ns)}`;
  const when = html("p", { class: "faint" }, `As they stood when this report was made: ${moment}.`);
  return parts.length > 0 ? section("Pools", [], when, parts) : null;
}
