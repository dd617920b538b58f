// How a site reads in a list: its lead frame, what tells it from its neighbours, and its stack.

import { html } from "./dom.js";
import { framesOf } from "./stacks.js";
import { shortened } from "./words.js";

const NAME_ROOM = 48;

/**
 * @typedef {Map<Site, { frames: Frame[], ordinal?: string }>} Hints
 * @typedef {object} Extras What a row adds to its site.
 * @property {string | null} [label] Replaces the site's.
 * @property {Frame} [reveal] A frame to show without opening the stack.
 */

/** A `file:line` that a click copies, or selects where there is no clipboard.
 * @param {string} place */
function copyable(place) {
  const element = html(
    "span",
    { class: "place", role: "button", tabindex: 0, title: "Copy" },
    place,
  );
  const copy = async (/** @type {Event} */ event) => {
    event.preventDefault();
    try {
      await navigator.clipboard.writeText(element.textContent);
      element.classList.add("copied");
      setTimeout(() => element.classList.remove("copied"), 1200);
    } catch {
      getSelection()?.selectAllChildren(element);
    }
  };
  element.addEventListener("click", copy);
  element.addEventListener("keydown", (event) => event.key === "Enter" && copy(event));
  return element;
}

/** @param {Frame} frame @param {number} [room] Characters for the function's name. */
export function frameLine({ name, place, origin }, room = NAME_ROOM) {
  const about = { class: origin === "runtime" ? "faint" : "", title: name };
  return html("code", about, shortened(name, room), place && [" ", copyable(place)]);
}

/** What `frameLine` reads as. @param {Frame | undefined} frame */
export function frameText(frame) {
  return frame ? `${shortened(frame.name, NAME_ROOM)} ${frame.place}` : "";
}

/** @param {Site} site @param {Extras} extras */
export function tagsOf(site, { label } = {}) {
  const named = label || site.label;
  return [site.type, named && `"${named}"`, site.scope && `scope ${site.scope}`].flatMap(
    (it) => it || [],
  );
}

/** @param {(string | undefined)[]} tags */
export function badges(tags) {
  return tags.flatMap((tag) => (tag ? [" ", html("span", { class: "tag" }, tag)] : []));
}

/** @param {Site} site */
export function wholeStack(site) {
  const lines = framesOf(site, true).map((frame) => html("li", {}, frameLine(frame, 200)));
  return html("ol", { class: "stack" }, lines);
}

/** The frames that its row does not show yet, most telling first: the user's callers, then the way
 * into dependencies, then the rest. @param {Site} site */
function evidence({ stack, lead, inside }) {
  const at = stack.indexOf(lead);
  const frames = [...stack.slice(at + 1), ...stack.slice(0, at).reverse()];
  const rank = (/** @type {Frame} */ it) =>
    it.origin === "runtime" ? 3 : it.origin === "user" ? 0 : stack.indexOf(it) < at ? 1 : 2;
  return frames.filter((it) => it !== inside).sort((a, b) => rank(a) - rank(b));
}

/** For sites that are listed together and would read the same, the frames at which they part.
 * @param {(Site | undefined)[]} listed @param {(site: Site) => string[]} tags @returns {Hints} */
export function tellApart(listed, tags = tagsOf) {
  const rows = [...new Set(listed)].flatMap((site) => {
    if (!site) return [];
    const reading = [site.domain, frameText(site.lead), frameText(site.inside), ...tags(site)].join(
      "\n",
    );
    return { site, reading, rest: evidence(site), forks: /** @type {Frame[]} */ ([]) };
  });
  const groups = [...Map.groupBy(rows, (it) => it.reading).values()].map((alike) => ({
    alike,
    at: 0,
  }));
  for (const { alike, at } of groups) {
    if (alike.length < 2 || alike.every((it) => at >= it.rest.length)) continue;
    const parts = Map.groupBy(alike, (it) => frameText(it.rest[at]));
    for (const part of parts.values()) groups.push({ alike: part, at: at + 1 });
    if (parts.size > 1) for (const it of alike) it.forks.push(...it.rest.slice(at, at + 1));
  }
  // The first and last forks nearly always suffice. Rows that still read the same are numbered.
  for (const it of rows) it.forks.splice(1, it.forks.length - 2);
  /** @type {Hints} */
  const hints = new Map();
  for (const same of Map.groupBy(rows, (it) => it.reading + it.forks.map(frameText)).values()) {
    for (const [index, { site, forks }] of same.entries()) {
      const ordinal = same.length > 1 ? `stack ${index + 1} of ${same.length}` : undefined;
      hints.set(site, { frames: forks, ordinal });
    }
  }
  return hints;
}

/** @param {Site | undefined} site @param {Hints} hints @param {Extras} extras */
export function siteCell(site, hints, extras = {}) {
  if (!site) return "(unknown site)";
  const hint = hints.get(site);
  const tags = badges([...tagsOf(site, extras), hint?.ordinal]);
  const details = html("details", {}, html("summary", {}, frameLine(site.lead), tags));
  details.addEventListener("toggle", () => details.append(wholeStack(site)), { once: true });

  const wanted = [site.inside, extras.reveal, ...(hint?.frames ?? [])];
  const lines = [...new Set(site.stack)].map((frame) => {
    if (frame === site.lead || !wanted.includes(frame)) return null;
    const isInner = site.stack.indexOf(frame) < site.stack.indexOf(site.lead);
    const how = frame === site.inside ? "in " : isInner ? "through " : "called by ";
    return html("p", { class: "hint" }, how, frameLine(frame));
  });
  return html("div", {}, details, lines);
}

/**
 * A column of sites, no two of which read the same.
 * @template Row
 * @param {string} title
 * @param {(row: Row) => Site | undefined} siteOf
 * @param {(row: Row) => Extras} extrasOf
 * @returns {Column<Row>}
 */
export function siteColumn(title, siteOf, extrasOf) {
  /** @type {Hints} */
  let hints;
  return {
    title,
    wide: true,
    prepare(rows) {
      const extras = new Map(rows.map((row) => [siteOf(row), extrasOf(row)]));
      hints = tellApart([...extras.keys()], (site) => tagsOf(site, extras.get(site)));
    },
    show: (row) => siteCell(siteOf(row), hints, extrasOf(row)),
  };
}
