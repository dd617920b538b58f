// Puts the page together. A section with nothing to show is left out.

import { fill, html } from "./dom.js";
import { callSection } from "./calls.js";
import { holderSection } from "./holders.js";
import {
  churnSection,
  growthSection,
  leakSection,
  memberSection,
  scopeSection,
  sizeSection,
  testSection,
  threadSection,
} from "./listings.js";
import { overview } from "./overview.js";
import { failureSection, poolSection } from "./pools.js";
import { residentSection } from "./resident.js";
import { siteSection } from "./sites.js";
import { unpack } from "./stacks.js";
import { timeline } from "./timeline.js";
import { printable } from "./words.js";

/** @param {string} id */
function pageElement(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

function showReport() {
  /** @type {Data} */
  const data = JSON.parse(pageElement("data").textContent);
  const catalogue = unpack(data);
  const { sites } = catalogue;
  const resident = residentSection(data);
  /** @type {Map<Topic, HTMLElement | null>} */
  const topics = new Map([
    ["out_of_memory", failureSection(data, catalogue)],
    ["leaks", leakSection(data, catalogue)],
    ["growth", growthSection(data, catalogue)],
    ["untracked", resident],
    ["resident", resident],
  ]);
  const found = data.findings.headlines.map((it) => topics.get(it.topic));
  const sections = [
    overview(data),
    ...found,
    testSection(data),
    memberSection(data),
    timeline(data, catalogue),
    holderSection(data, catalogue),
    siteSection(data, catalogue),
    churnSection(data, catalogue),
    callSection(data, sites),
    scopeSection(data),
    ...[...new Set(topics.values())].filter((it) => !found.includes(it)),
    poolSection(data, sites),
    sizeSection(data, sites),
    threadSection(data),
  ];
  document.title = printable(`${data.process.program ?? "Report"} · memledger`);
  fill(pageElement("report"), sections);
  fill(
    pageElement("contents"),
    sections.map((it) => it && html("a", { href: `#${it.id}` }, it.ariaLabel)),
  );
}

function switchTheme() {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
}

pageElement("theme").addEventListener("click", switchTheme);
showReport();
