// Draws a tree as a flame graph, parents above their children, with zoom and search.

import { button, fill, html, onWidth, searchBox } from "./dom.js";
import { frameMatcher, mentions } from "./stacks.js";
import { bytes, marked, percent, shortened } from "./words.js";

const FLAME_ROW = 22;
const MAX_FLAME_ROWS = 300;
const LEAST_PIXELS = 3;
const CHARACTER_PIXELS = 7.3;
const FLAME_HELP =
  "Your code is warm, libraries are blue. Click or Enter zooms in, Escape zooms out, arrows move.";

/** A warm hue derived from the name, so it is the same in every view. @param {string} name */
function hue(name) {
  return 14 + ([...name].reduce((hash, c) => (hash * 31 + c.charCodeAt(0)) % 997, 0) % 30);
}

/** As much of a box's name, line and size as fits.
 * @param {Frame} frame @param {string} size @param {number} pixels */
function boxLabel({ name, place }, size, pixels) {
  const room = (pixels - 8) / CHARACTER_PIXELS;
  if (room < 3) return "";
  const file = place && ` ${place.slice(place.lastIndexOf("/") + 1)}`;
  const line = /:\d+$/.exec(place)?.[0] ?? "";
  const labels = [`${file} · ${size}`, file, line].map(
    (end) => shortened(name, room - end.length) + end,
  );
  return labels.find((it) => it.length <= room) ?? labels[2];
}

/**
 * @param {string} searchLabel
 * @param {(matches: (frame: Frame) => boolean, query: string) => { weight: number, estimated: boolean }[]} find
 * The parts of the tree that match a search, none inside another.
 * @param {(node: FlameNode, matches: (frame: Frame) => boolean, query: string) => boolean} leadsTo
 * Whether there is a match below a node.
 */
export function flameGraph(searchLabel, find, leadsTo) {
  /** @type {FlameNode} */
  let root;
  /** @type {FlameNode} */
  let zoomed;
  let query = "";
  let write = bytes;
  /** @type {Map<FlameNode, HTMLElement>} In the order drawn: within a row, from the left. */
  const drawn = new Map();
  const graph = html("div", {
    class: "flame",
    role: "group",
    "aria-label": `Flame graph. ${FLAME_HELP}`,
  });
  const scroller = html("div", { class: "deep" }, graph);
  const readout = html("p", { class: "readout", role: "status" });
  const reset = button("Reset zoom", () => zoom(root));
  const search = searchBox(searchLabel, (text) => {
    // A box's label ends in its figure, which is no part of its name.
    [query] = text.split(" · ");
    draw();
    const first = graph.querySelector(".match, .has-match");
    scroller.scrollTop = first instanceof HTMLElement ? first.offsetTop - 2 * FLAME_ROW : 0;
  });

  /** @param {number} count @param {boolean} estimated */
  const share = (count, estimated) =>
    `${marked(write(count), estimated)} (${percent(count, root.weight)})`;

  /** @param {FlameNode} node */
  function zoom(node) {
    zoomed = node;
    draw();
    scroller.scrollTop = Math.max(0, node.depth - 2) * FLAME_ROW;
    drawn.get(node)?.focus();
  }

  function draw() {
    const pixels = graph.clientWidth;
    const matches = frameMatcher(query);
    drawn.clear();
    /** @type {[FlameNode, number, number][]} Each with its left edge and width, as parts of 1. */
    const queue = [[zoomed, 0, 1]];
    for (const [node, start, room] of queue) {
      if (node.depth - zoomed.depth >= MAX_FLAME_ROWS) break;
      // In a report from a file, children may claim more than their parent has.
      const whole = Math.max(
        1,
        node.weight,
        node.children.reduce((sum, it) => sum + it.weight, 0),
      );
      let left = start;
      for (const child of node.children) {
        const width = (room * child.weight) / whole;
        if (width * pixels < LEAST_PIXELS) break;
        queue.push([child, left, width]);
        left += width;
      }
    }
    const rows = queue[queue.length - 1][0].depth + 1;
    for (let outer = zoomed.parent; outer; outer = outer.parent) queue.unshift([outer, 0, 1]);
    const shown = new Set(queue.map(([node]) => node));
    const isMatch = (/** @type {FlameNode} */ it) =>
      matches(it.frame) || mentions(it.about ?? "", query);
    // A match that is too narrow to draw is marked on the nearest box that is drawn.
    const hasNarrowMatch = (/** @type {FlameNode} */ node) =>
      node.depth >= zoomed.depth &&
      node.children.some((it) => !shown.has(it) && (isMatch(it) || leadsTo(it, matches, query)));
    for (const [node, left, width] of queue) {
      const mark = query && (isMatch(node) ? "match" : hasNarrowMatch(node) ? "has-match" : "");
      drawn.set(node, box(node, left, width, pixels, mark));
    }
    fill(graph, [...drawn.values()]);
    graph.style.height = `${rows * FLAME_ROW}px`;
    reset.disabled = zoomed === root;
    const found = query ? find(matches, query) : [];
    const matched = share(
      found.reduce((sum, it) => sum + it.weight, 0),
      found.some((it) => it.estimated),
    );
    const idle = root.weight === 0 ? "Nothing in this domain by this measure." : FLAME_HELP;
    const narrow =
      graph.querySelector(".has-match") && ". Underlined boxes lead to matches too narrow to draw.";
    fill(readout, query ? [`Matching frames hold ${matched}`, narrow] : [idle]);
  }

  /** @param {FlameNode} node @param {number} left @param {number} width @param {number} pixels @param {string} mark */
  function box(node, left, width, pixels, mark) {
    const { name, place, origin } = node.frame;
    const about = `${share(node.weight, node.estimated)} ${node.about ?? `${name} ${place}`}`;
    const label = boxLabel(node.frame, marked(write(node.weight), node.estimated), width * pixels);
    const element = button(label, () => zoom(node), {
      class: `${origin} ${mark} ${node.depth < zoomed.depth ? "outer" : ""}`,
      style: `left:${left * 100}%;width:${width * 100}%;top:${node.depth * FLAME_ROW}px;--hue:${hue(name)}`,
      title: about,
      "aria-label": about,
      tabindex: node === zoomed ? 0 : -1,
    });
    for (const event of ["pointerenter", "focus"])
      element.addEventListener(event, () => fill(readout, [about]));
    element.addEventListener("keydown", (event) => steer(event, node));
    return element;
  }

  /** @param {KeyboardEvent} event @param {FlameNode} node */
  function steer(event, node) {
    if (event.key === "Escape") zoom(root);
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const row = [...drawn.keys()].filter((it) => it.depth === node.depth);
    const next = {
      ArrowUp: node.parent,
      ArrowDown: node.children.find((child) => drawn.has(child)),
      ArrowLeft: row[row.indexOf(node) - 1],
      ArrowRight: row[row.indexOf(node) + 1],
    }[event.key];
    if (next) drawn.get(next)?.focus();
  }

  onWidth(graph, draw);
  return {
    controls: [search, reset],
    body: [scroller, readout],
    /** @param {FlameNode} tree @param {(weight: number) => string} writeWeight */
    show(tree, writeWeight) {
      root = zoomed = tree;
      write = writeWeight;
      scroller.scrollTop = 0;
      if (graph.isConnected) draw();
    },
  };
}
