// The timeline's strips: each domain, the resident size, the scopes and the time axis.

import { corners, nearest, stairs, useNear } from "./curves.js";
import { svg } from "./dom.js";
import { bytes, duration, instant } from "./words.js";

const LANE = 52;
const SAME_FAILURE_NS = 1e9;
export const SPAN_ROW = 17;
export const SPAN_DEPTHS = 5;

/** @param {string} text @param {number} pixels */
export function clipped(text, pixels) {
  const room = Math.floor(pixels / 7);
  if (text.length <= room) return text;
  return room < 4 ? "" : `${text.slice(0, room - 1)}…`;
}

/** A line for each failure. Only the one that the report explains has a label.
 * @param {Data} data @param {string} name @param {Domain["first_failure"] | undefined} explained
 * @param {View} view @param {number} top @param {number} base */
function failureLines(data, name, explained, { x, from, to, width }, top, base) {
  const others = data.timeline.failures.filter((it) => it.domain === name);
  if (explained) {
    // The log has that failure too, with a reading of the clock of its own.
    const gap = (/** @type {{ at_ns: number }} */ it) => Math.abs(it.at_ns - explained.at_ns);
    const [twin] = others
      .filter((it) => it.size_bytes === explained.size_bytes)
      .sort((a, b) => gap(a) - gap(b));
    if (twin && gap(twin) < SAME_FAILURE_NS) others.splice(others.indexOf(twin), 1);
  }
  return [...others, explained].flatMap((failure) => {
    if (!failure || failure.at_ns < from || failure.at_ns > to) return [];
    const [at, text] = [x(failure.at_ns), `${bytes(failure.size_bytes)} failed`];
    const kind = failure === explained ? "failure" : "failure minor";
    const line = svg(
      "line",
      { class: kind, x1: at, x2: at, y1: top, y2: base },
      svg("title", {}, text),
    );
    const place =
      at > width / 2 ? { x: at - 6, "text-anchor": "end" } : { x: at + 6, "text-anchor": "start" };
    return [
      line,
      failure === explained && svg("text", { class: "failed", y: base - 6, ...place }, text),
    ];
  });
}

/** @param {Data} data @param {string} name @param {number} index @returns {Lane} */
function domainLane(data, name, index) {
  const [tracked, driver] = [data.timeline.series, data.timeline.gauges].map((all) =>
    all.find((it) => it.domain === name && it.points.length > 0),
  );
  const domain = tracked && data.domains.find((it) => it.name === name);
  const greatest = domain?.peak_bytes ?? tracked?.greatest_bytes ?? 0;
  const peak = domain?.peak ?? bytes(greatest);
  const peakAt =
    domain?.peak_at_ns ??
    tracked?.points.find((it) => it.greatest_bytes === tracked.greatest_bytes)?.start_ns;
  const most = [tracked, driver]
    .flatMap((it) => it?.points ?? [])
    .reduce((top, it) => Math.max(top, it.greatest_bytes), greatest);
  const captions = [
    tracked && `peak ${peak}${peakAt === undefined ? "" : ` after ${duration(peakAt)}`}`,
    domain?.from_gauges && "by the driver's gauge",
    driver && `dashed: the driver's gauge, up to ${bytes(driver.greatest_bytes)}`,
  ];
  return {
    name,
    caption: captions.filter(Boolean).join(", "),
    colour: `series-${index % 4}`,
    height: LANE,
    most,
    landmarks: [peakAt, domain?.first_failure?.at_ns].flatMap((it) => it ?? []),
    draw: (view, y) => [
      tracked && svg("path", { class: "use", d: `M0,${y(0)}L${stairs(tracked, view, y)}V${y(0)}` }),
      driver && svg("path", { class: "gauge", d: `M${stairs(driver, view, y)}` }),
      ...failureLines(data, name, domain?.first_failure, view, y(most), y(0)),
      peakAt !== undefined &&
        peakAt >= view.from &&
        peakAt <= view.to &&
        svg("circle", {
          class: "peak",
          cx: Math.min(Math.max(view.x(peakAt), 3), view.width - 3),
          cy: y(greatest),
          r: 4.5,
        }),
    ],
    read(ns, slack) {
      const use = tracked && (ns === peakAt ? `${peak} (its peak)` : useNear(tracked, ns, slack));
      return [name, use, driver && `(driver ${useNear(driver, ns, slack)})`]
        .filter(Boolean)
        .join(" ");
    },
  };
}

/** Each domain has a scale of its own: a heap is small beside a GPU. @param {Data} data */
export function domainLanes(data) {
  const all = [...data.timeline.series, ...data.timeline.gauges].filter(
    (it) => it.points.length > 0,
  );
  return [...new Set(all.map((it) => it.domain))].map((name, index) =>
    domainLane(data, name, index),
  );
}

/** @param {Reading[]} readings @returns {Lane | null} */
export function residentLane(readings) {
  /** @type {import("./curves.js").Samples} */
  const samples = readings.flatMap((it) =>
    it.resident_bytes === null ? [] : [[it.at_ns, it.resident_bytes]],
  );
  if (samples.length === 0) return null;
  const most = samples.reduce((top, [, size]) => Math.max(top, size), 0);
  return {
    name: "resident size",
    caption: `highest reading ${bytes(most)}`,
    colour: "series-rest",
    height: LANE,
    most,
    landmarks: [],
    draw(view, y) {
      const points = [
        ...corners(samples, view, y),
        ...corners(samples, view, () => y(0)).reverse(),
      ];
      return [svg("polygon", { class: "use resident", points: points.join(" ") })];
    },
    read(ns, slack) {
      const sample = samples[nearest(samples, ns, slack)];
      return sample && `resident ${bytes(sample[1])}`;
    },
  };
}

/** @param {string} path */
export function spanDepth(path) {
  return path.split("/").length - 1;
}

/** The innermost scopes that were open at `ns`.
 * @param {Data["timeline"]["spans"]} spans @param {number} ns */
export function scopesAt(spans, ns) {
  const open = spans.filter((it) => it.start_ns <= ns && ns <= it.start_ns + it.duration_ns);
  const paths = [...new Set(open.map((it) => it.path))];
  return paths.filter((path) => !paths.some((inner) => inner.startsWith(`${path}/`)));
}

/** @param {Data["timeline"]["spans"]} spans @param {number} top @param {View} view */
export function spanBars(spans, top, { x, from, to }) {
  const group = svg("g");
  const drawnTo = new Array(SPAN_DEPTHS).fill(0);
  for (const { path, start_ns, duration_ns } of spans) {
    const depth = spanDepth(path);
    if (depth >= SPAN_DEPTHS || start_ns > to || start_ns + duration_ns < from) continue;
    // Concurrent calls share a row: each shows the part that earlier ones leave free.
    const left = Math.max(x(start_ns), drawnTo[depth]);
    const end = x(start_ns + duration_ns);
    if (end < left) continue;
    const width = Math.max(1, end - left - 1);
    drawnTo[depth] = left + width + 1;
    const y = top + depth * SPAN_ROW;
    const title = svg("title", {}, `${path}, ${duration(duration_ns)}`);
    group.append(
      svg("rect", { class: "span", x: left, y, width, height: SPAN_ROW - 2, rx: 2 }, title),
    );
    const name = clipped(path.slice(path.lastIndexOf("/") + 1), width);
    if (name) group.append(svg("text", { class: "span-name", x: left + 3, y: y + 11 }, name));
  }
  return group;
}

/** The time axis, and the user's marks.
 * @param {Data["timeline"]["marks"]} marks @param {number} bottom @param {View} view */
export function rulers(marks, bottom, { x, from, to, width }) {
  const group = svg("g");
  const rough = Math.max(1, (to - from) / Math.max(2, width / 110));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10);
  const first = Math.ceil(from / step) * step;
  for (let tick = 0; tick < 50 && first + tick * step <= to; tick++) {
    const ns = first + tick * step;
    const label = ns ? instant(ns, step) : "0";
    const anchor = x(ns) > width - 30 ? "end" : x(ns) < 30 ? "start" : "middle";
    group.append(svg("line", { class: "grid", x1: x(ns), x2: x(ns), y1: 0, y2: bottom }));
    group.append(svg("text", { x: x(ns), y: bottom + 14, "text-anchor": anchor }, label));
  }
  const shown = marks.filter((mark) => mark.at_ns >= from && mark.at_ns <= to);
  for (const [index, mark] of shown.entries()) {
    const at = x(mark.at_ns);
    const room = (index + 1 < shown.length ? x(shown[index + 1].at_ns) : width) - at;
    group.append(
      svg(
        "line",
        { class: "mark", x1: at, x2: at, y1: 2, y2: bottom },
        svg("title", {}, mark.name),
      ),
    );
    group.append(svg("text", { x: at + 4, y: 11 }, clipped(mark.name, room)));
  }
  return group;
}
