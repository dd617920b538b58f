// Call sites: unpacked from the data, and shown by their lead frame with the stack a click away.

import { html } from "./dom.js";

export const LEAK_CLASSES = ["lost", "indirect", "unfreed"];

/** @type {Frame} */
export const CUT = { name: "(outer frames cut off)", place: "", origin: "unknown" };

/** @param {Data} data @returns {Site[]} */
export function unpackSites({ strings, frames, sites, leaks }) {
  const named = frames.map(([name, place, origin]) => ({
    name: strings[name],
    place: strings[place],
    origin,
  }));
  const unpacked = sites.map((row) => {
    const [domain, scope, stack, lead, figures, lifetime, shortLived, estimated, cut] = row;
    const [live, , peak, , total, count] = figures;
    const where = { domain: strings[domain], scope: strings[scope] };
    const calls = { stack: stack.map((index) => named[index]), lead: named[lead], cut };
    return {
      ...where,
      ...calls,
      live,
      peak,
      total,
      leaked: 0,
      count,
      lifetime,
      shortLived,
      estimated,
    };
  });
  for (const group of leaks.groups) {
    const site = unpacked[group.site];
    if (site && LEAK_CLASSES.includes(group.class)) site.leaked += group.bytes;
  }
  return unpacked;
}

/** The site's frames, innermost first. The runtime's stay if there are no others.
 * @param {Site} site @param {boolean} withRuntime */
export function framesOf(site, withRuntime) {
  const all = withRuntime || site.lead.origin === "runtime";
  const frames = site.stack.filter((frame) => all || frame.origin !== "runtime");
  return site.cut ? [...frames, CUT] : frames;
}

/** A test of whether a frame has `query` in it. Sites share frames, so answers are kept.
 * @param {string} query In lower case. */
export function frameMatcher(query) {
  /** @type {Map<Frame, boolean>} */
  const known = new Map();
  return (/** @type {Frame} */ frame) => {
    const found = known.get(frame) ?? `${frame.name} ${frame.place}`.toLowerCase().includes(query);
    known.set(frame, found);
    return found;
  };
}

/** @param {Frame} frame */
export function frameLine(frame) {
  const place = frame.place && html("span", { class: "faint" }, `  ${frame.place}`);
  return html("code", { class: frame.origin === "runtime" ? "faint" : "" }, frame.name, place);
}

/** @param {Site | undefined} site @param {(string | null | false)[]} tags */
export function siteCell(site, ...tags) {
  if (!site) return "(unknown site)";
  const shown = [site.scope && `scope ${site.scope}`, ...tags];
  const labels = shown.map((tag) => tag && html("span", { class: "tag" }, tag));
  const details = html("details", {}, html("summary", {}, frameLine(site.lead), labels));
  const open = () => {
    const lines = framesOf(site, true).map((frame) => html("li", {}, frameLine(frame)));
    details.append(html("ol", { class: "stack" }, lines));
  };
  details.addEventListener("toggle", open, { once: true });
  return details;
}
