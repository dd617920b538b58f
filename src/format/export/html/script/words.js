// Figures and names, written as the summary writes them.

const TENTHS = new Intl.NumberFormat("en", {
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  roundingMode: "halfEven",
  useGrouping: false,
});
const WHOLE = new Intl.NumberFormat("en");

/** @param {number} count */
export function bytes(count) {
  if (count < 1024) return `${count} B`;
  const power = Math.min(6, Math.floor(Math.log2(count) / 10));
  return `${TENTHS.format(count / 1024 ** power)} ${"KMGTPE"[power - 1]}iB`;
}

/** @param {number} count @param {Maybe} error */
export function bytesWithin(count, error) {
  return error ? `${bytes(count)} ±${bytes(error)}` : bytes(count);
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
  /** @type {[number, string][]} */
  const units = [
    [3600e9, "h"],
    [60e9, "min"],
    [1e9, "s"],
    [1e6, "ms"],
    [1e3, "µs"],
  ];
  const unit = units.find(([size]) => ns >= size);
  return unit ? `${TENTHS.format(ns / unit[0])} ${unit[1]}` : `${Math.round(ns)} ns`;
}

/** @param {string} figure @param {boolean | undefined} estimated */
export function marked(figure, estimated) {
  return estimated ? `~${figure}` : figure;
}

/** Spells out characters that are invisible or would reorder the line. @param {string} text */
export function printable(text) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
}
