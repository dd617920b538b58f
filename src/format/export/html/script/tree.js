// The call tree behind the flame graph. A branch is split only when it is wide enough to be drawn,
// so the cost follows the picture and not the number of sites.

import { framesOf } from "./stacks.js";

/** @typedef {{ frames: Frame[], weight: number, estimated: boolean }} Path The frame nearest to the root is last. */

export class Branch {
  /** @type {Path[]} */
  paths = [];
  depth = 0;
  weight = 0;
  estimated = false;
  /** @type {Branch[] | undefined} */
  #children;

  /** @param {Frame} frame @param {Branch} [parent] */
  constructor(frame, parent) {
    this.frame = frame;
    this.parent = parent;
    if (parent) this.depth = parent.depth + 1;
  }

  /** @param {string} domain @param {Site[]} sites @param {Measure} measure
   * @param {{ withRuntime: boolean, isInverted: boolean }} how An inverted tree goes from the callee up. */
  static root(domain, sites, measure, { withRuntime, isInverted }) {
    const root = new Branch({ name: domain, place: "", origin: "unknown" });
    for (const site of sites) {
      if (site.domain !== domain || site[measure] === 0) continue;
      root.#add({
        frames: isInverted ? framesOf(site, withRuntime).toReversed() : framesOf(site, withRuntime),
        weight: site[measure],
        estimated: site.estimated,
      });
    }
    return root;
  }

  /** @param {Path} path */
  #add(path) {
    this.paths.push(path);
    this.weight += path.weight;
    this.estimated ||= path.estimated;
  }

  /** Whether a frame below this one passes the test. @param {(frame: Frame) => boolean} matches */
  leadsTo(matches) {
    return this.paths.some(({ frames }) =>
      frames.some((it, at) => at < frames.length - this.depth && matches(it)),
    );
  }

  /** The lines that this one leads to, widest first. */
  get children() {
    if (this.#children) return this.#children;
    /** @type {Map<string, Branch>} */
    const byLine = new Map();
    for (const path of this.paths) {
      const frame = path.frames.at(-1 - this.depth);
      if (!frame) continue;
      const line = `${frame.name} ${frame.place}`;
      const child = byLine.get(line) ?? new Branch(frame, this);
      byLine.set(line, child);
      child.#add(path);
    }
    this.#children = [...byLine.values()].sort((a, b) => b.weight - a.weight);
    return this.#children;
  }
}
