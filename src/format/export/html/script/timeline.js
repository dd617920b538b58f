// Use over time: lays out the lanes, and moves the cursor and the zoom.

import { stackedLane } from "./bands.js";
import { button, choice, fill, html, onWidth, section, svg } from "./dom.js";
import {
  clipped,
  domainLanes,
  residentLane,
  rulers,
  SPAN_DEPTHS,
  SPAN_ROW,
  scopesAt,
  spanBars,
  spanDepth,
} from "./lanes.js";
import { counted, instant } from "./words.js";

const CAPTION_ROW = 15;
const SNAP_PIXELS = 5;
const LEAST_VIEW_NS = 100;
const MAX_SCOPES_READ = 3;
const TIMELINE_HELP =
  "Point to read, click to pin the cursor, drag to zoom. Arrows move the cursor, P goes to the next peak or failure, + and - zoom.";

/** Draws `lane` from `top` down. Its caption takes further rows if the chart is narrow.
 * @param {Lane} lane @param {number} top @param {View} view */
function placed(lane, top, view) {
  const name = clipped(lane.name, view.width);
  const rows = [""];
  for (const word of lane.caption.split(" ")) {
    const taken = (rows.length === 1 ? name.length + 3 : 0) + rows[rows.length - 1].length;
    if ((taken + word.length) * 6.8 > view.width) rows.push("");
    rows[rows.length - 1] += `${word} `;
  }
  const texts = rows.map((row, index) =>
    svg(
      "text",
      { x: 0, y: top + (index + 1) * CAPTION_ROW },
      index === 0 && svg("tspan", { class: "name" }, `${name} `),
      svg("tspan", { dx: index === 0 ? 4 : 0 }, row),
    ),
  );
  const base = top + rows.length * CAPTION_ROW + 9 + lane.height;
  const y = (/** @type {number} */ count) =>
    Math.round(10 * (base - (count / (lane.most || 1)) * lane.height)) / 10;
  const group = svg("g", { class: `lane ${lane.colour}` });
  fill(group, [...texts, ...lane.draw(view, y)]);
  return { group, bottom: base + 4 };
}

/** @param {Data} data @param {Catalogue} catalogue */
export function timeline(data, catalogue) {
  const { spans, marks, series, gauges, dropped_spans, since_ns } = data.timeline;
  const readings = data.timeline.readings.toSorted((a, b) => a.at_ns - b.at_ns);
  const plain = [...domainLanes(data), residentLane(readings) ?? []].flat();
  const stackable = data.findings.bands;
  if (plain.length === 0 && stackable.length === 0) return null;
  const end = [...series, ...gauges].reduce(
    (ns, it) => Math.max(ns, it.points.at(-1)?.end_ns ?? 0),
    Math.max(data.process.elapsed_ns, readings.at(-1)?.at_ns ?? 0, 1),
  );
  const depths = spans.reduce((most, span) => Math.max(most, spanDepth(span.path) + 1), 0);
  const worst = data.findings.domains_by_trouble
    .map((name) => plain.find((it) => it.name === name))
    .find(Boolean);
  // Nothing is known of the time before a reset.
  const start = since_ns < end ? since_ns : 0;
  const landmarks = [...new Set([worst, ...plain].flatMap((it) => it?.landmarks ?? []))].filter(
    (ns) => ns <= end,
  );

  const dropped = dropped_spans
    ? ` Not drawn: ${counted(dropped_spans, "shorter scope call")}.`
    : "";
  const readout = html("p", { class: "readout", role: "status" }, TIMELINE_HELP + dropped);
  const about = { role: "img", "aria-label": `Live bytes over time. ${TIMELINE_HELP}` };
  const chart = svg("svg", { class: "timeline", tabindex: 0, ...about });
  const cursor = svg("rect", { class: "cursor", height: "100%" });
  const legend = html("div", { class: "bands" });
  const reset = button("Reset zoom", () => zoom(start, end));
  let lanes = plain;
  let [from, to, now] = [start, end, start];
  let isPinned = false;
  /** @type {Maybe} */
  let dragged = null;
  let width = 1;

  const within = (/** @type {number} */ ns) => Math.min(Math.max(ns, from), to);
  const x = (/** @type {number} */ ns) =>
    Math.round(((within(ns) - from) / (to - from)) * width * 10) / 10;
  const pixel = () => (to - from) / width;
  const timeOf = (/** @type {PointerEvent} */ event) =>
    within(from + (event.clientX - chart.getBoundingClientRect().left) * pixel());

  /** @param {number} index */
  function stack(index) {
    const stacked = stackedLane(data, stackable[index], catalogue);
    lanes = [...plain, stacked.lane];
    fill(legend, stacked.legend);
  }

  /** Shows `length` of the run, from as near to `first` as fits.
   * @param {number} first @param {number} length */
  function zoom(first, length) {
    const shown = Math.min(Math.max(length, LEAST_VIEW_NS, end / 1e12), end - start);
    from = Math.min(Math.max(first, start), end - shown);
    to = from + shown;
    width = Math.max(chart.clientWidth, 1);
    reset.disabled = shown === end - start;
    const view = { from, to, width, x };
    let bottom = marks.length > 0 ? CAPTION_ROW : 0;
    const groups = lanes.map((lane) => {
      const drawn = placed(lane, bottom, view);
      bottom = drawn.bottom;
      return drawn.group;
    });
    const bars = spanBars(spans, bottom + 2, view);
    bottom += 2 + Math.min(depths, SPAN_DEPTHS) * SPAN_ROW;
    cursor.setAttribute("width", "0");
    chart.setAttribute("height", `${bottom + 20}`);
    fill(chart, [rulers(marks, bottom, view), ...groups, bars, cursor]);
  }

  /** @param {number} factor */
  function magnify(factor) {
    const at = within(now);
    if (factor > 1 && to - from <= LEAST_VIEW_NS) return;
    zoom(at - (at - from) / factor, (to - from) / factor);
    pointAt(at);
  }

  /** Moves the cursor, and the view with it if it would leave. @param {number} ns */
  function pointAt(ns) {
    if (ns < from || ns > to) zoom(ns - (to - from) / 2, to - from);
    now = within(ns);
    cursor.setAttribute("x", `${Math.min(x(now), x(dragged ?? now), width - 1.5)}`);
    cursor.setAttribute("width", `${Math.max(1.5, Math.abs(x(now) - x(dragged ?? now)))}`);
    const open = scopesAt(spans, now);
    const more = open.length > MAX_SCOPES_READ ? ` and ${open.length - MAX_SCOPES_READ} more` : "";
    const scope =
      open.length > 0 ? `, in scope ${open.slice(0, MAX_SCOPES_READ).join(", ")}${more}` : "";
    const uses = lanes.flatMap((lane) => lane.read(now, 1.5 * pixel()) ?? []);
    fill(readout, [
      `After ${instant(now, 10 * pixel())}${scope}: ${uses.join(", ")}`,
      isPinned && " (pinned: click to release)",
    ]);
  }

  /** Where the pointer is, or a peak or a failure that it is near. @param {PointerEvent} event */
  function snapped(event) {
    const ns = timeOf(event);
    const near = landmarks.filter(
      (it) => it === within(it) && Math.abs(it - ns) <= SNAP_PIXELS * pixel(),
    );
    return near.sort((a, b) => Math.abs(a - ns) - Math.abs(b - ns))[0] ?? ns;
  }

  function nextLandmark() {
    isPinned = true;
    pointAt(landmarks[(landmarks.indexOf(now) + 1) % landmarks.length] ?? now);
  }

  chart.addEventListener("pointerdown", (event) => {
    dragged = timeOf(event);
    chart.setPointerCapture(event.pointerId);
  });
  chart.addEventListener("pointermove", (event) => {
    if (!isPinned || dragged !== null) pointAt(snapped(event));
  });
  chart.addEventListener("pointerup", (event) => {
    const [left, right] = [dragged ?? timeOf(event), timeOf(event)].sort((a, b) => a - b);
    dragged = null;
    if (x(right) - x(left) > SNAP_PIXELS) {
      isPinned = false;
      zoom(left, right - left);
    } else {
      isPinned = !isPinned || event.pointerType === "touch";
      pointAt(snapped(event));
    }
  });
  chart.addEventListener("pointercancel", () => {
    dragged = null;
  });
  chart.addEventListener("keydown", (event) => {
    const stride = (to - from) / (event.shiftKey ? 10 : 100);
    const action = {
      arrowleft: () => pointAt(within(now) - stride),
      arrowright: () => pointAt(within(now) + stride),
      home: () => pointAt(start),
      end: () => pointAt(end),
      p: nextLandmark,
      "+": () => magnify(2),
      "=": () => magnify(2),
      "-": () => magnify(0.5),
      escape: () => zoom(start, end),
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });

  const stacking = choice(
    "Stacked domain",
    stackable.map(([name]) => `${name} by line`),
    (index) => {
      stack(index);
      zoom(from, to - from);
    },
  );
  if (stackable.length > 0) stack(0);
  const controls = [
    stackable.length > 1 && stacking,
    landmarks.length > 0 && button("Next peak", nextLandmark),
    html(
      "div",
      { class: "switches" },
      button("+", () => magnify(2), { "aria-label": "Zoom in" }),
      button("−", () => magnify(0.5), { "aria-label": "Zoom out" }),
    ),
    reset,
  ];
  const element = section("Timeline", controls, chart, readout, legend);
  onWidth(element, () => zoom(from, to - from));
  return element;
}
