// Call sites and their frames, unpacked from the data.

import { shortened } from "./words.js";

/** @type {Frame} */
export const CUT = { name: "(outer frames cut off)", place: "", origin: "unknown" };

/** @param {Data} data @returns {Catalogue} */
export function unpack({ strings, frames, sites }) {
  const named = frames.map(([name, place, origin]) => ({
    name: strings[name],
    place: strings[place],
    origin,
  }));
  const unpacked = sites.map((row) => {
    const [texts, indices, lead, inside, figures, lifetime, estimated, cut] = row;
    const [domain, scope, type, label] = texts.map((index) => strings[index]);
    const [live, peak, total, leaked, count, shortLived] = figures;
    const stack = indices.map((index) => named[index]);
    return {
      domain,
      scope,
      type,
      label,
      stack,
      lead: stack[lead],
      inside: stack[inside ?? -1],
      cut,
      live,
      peak,
      total,
      leaked,
      count,
      shortLived,
      lifetime,
      estimated,
    };
  });
  return { sites: unpacked, frames: named };
}

/** The site's frames, innermost first. The runtime's stay if there are no others.
 * @param {Site} site @param {boolean} withRuntime */
export function framesOf(site, withRuntime) {
  const all = withRuntime || site.lead.origin === "runtime";
  const frames = site.stack.filter((frame) => all || frame.origin !== "runtime");
  return site.cut ? [...frames, CUT] : frames;
}

/** Whether `text` has `query` in it. A line number must match whole: `rs:1` is not `a.rs:12`.
 * @param {string} text @param {string} query In lower case. */
export function mentions(text, query) {
  const lower = text.toLowerCase();
  if (!/:\d+$/.test(query)) return lower.includes(query);
  return lower
    .split(query)
    .slice(1)
    .some((rest) => !/^\d/.test(rest));
}

/** Whether a frame is what `query` names, as the summary, a table or a flame graph writes it. Those may leave
 * out modules and generic arguments, and put "at" before the place.
 * @param {Frame} frame @param {string} query In lower case. */
function isNamedBy({ name, place }, query) {
  if (mentions(`${name} ${place}`, query)) return true;
  const words = query
    .replace(/<…>|\(…\)|…| at (?=\S)|[<>]/g, " ")
    .split(" ")
    .filter(Boolean);
  return (
    words.length > 0 &&
    words.join(" ") !== "at" &&
    words.every((it) => mentions(`${name} ${place}`, it) || mentions(shortened(name, 0), it))
  );
}

/** A test of whether a frame mentions `query`. Sites share frames, so answers are kept.
 * @param {string} query In lower case. */
export function frameMatcher(query) {
  /** @type {Map<Frame, boolean>} */
  const known = new Map();
  return (/** @type {Frame} */ frame) => {
    const found = known.get(frame) ?? isNamedBy(frame, query);
    known.set(frame, found);
    return found;
  };
}
