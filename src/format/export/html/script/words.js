// Figures and names, written as the summary writes them.

const TENTHS = new Intl.NumberFormat("en", {
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  roundingMode: "halfEven",
  useGrouping: false,
});
const WHOLE = new Intl.NumberFormat("en");
/** @type {[number, string][]} */
const TIME_UNITS = [
  [3600e9, "h"],
  [60e9, "min"],
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
];
/** The usual tick of the clock that times blocks. */
const TICK_NS = 4e6;

/** @param {number} count */
export function bytes(count) {
  if (count < 1024) return `${count} B`;
  const power = Math.min(6, Math.floor(Math.log2(count) / 10));
  return `${TENTHS.format(count / 1024 ** power)} ${"KMGTPE"[power - 1]}iB`;
}

/** @param {number} count */
export function number(count) {
  return WHOLE.format(count);
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  return `${TENTHS.format(whole ? (100 * part) / whole : 0)}%`;
}

/** @param {number} ns */
export function duration(ns) {
  const unit = TIME_UNITS.find(([size]) => ns >= size);
  return unit ? `${TENTHS.format(ns / unit[0])} ${unit[1]}` : `${Math.round(ns)} ns`;
}

/** A time with enough digits to tell it from one `step` away.
 * @param {number} ns @param {number} step */
export function instant(ns, step) {
  const [size, unit] = TIME_UNITS.find(([size]) => ns >= size) ?? [1, "ns"];
  const digits = Math.min(Math.ceil(Math.log10(size / Math.max(step, 1))), 12);
  return digits > 1 ? `${(ns / size).toFixed(digits)} ${unit}` : duration(ns);
}

/** A block's life or age. @param {number} ns */
export function lifetime(ns) {
  return ns < TICK_NS ? `under ${TICK_NS / 1e6} ms` : `~${duration(ns)}`;
}

/** Drops generic arguments, then outer names, until `name` fits: its end says the most.
 * @param {string} name @param {number} room In characters. */
export function shortened(name, room) {
  let rest = name;
  for (const dispensable of [
    /(?<=\()[^()]+(?=\)( const)?$)/,
    /(::|(?<=[\w}]))<(?:->|[^<>])*(?<!-)>/g,
    /\b\w+::(?=\w)/,
    /^<[^<>]*>::/,
  ]) {
    for (let was = ""; rest.length > room && rest !== was; ) {
      [was, rest] = [rest, rest.replace(dispensable, "")];
    }
  }
  return rest;
}

/** @param {string} figure @param {boolean | undefined} estimated */
export function marked(figure, estimated) {
  return estimated ? `~${figure}` : figure;
}

/** Spells out characters that are invisible or would reorder the line. @param {string} text */
export function printable(text) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
}
