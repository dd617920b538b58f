// Puts the page together. A section with nothing to show is left out.

import { fill, html } from "./dom.js";
import { flame } from "./flame.js";
import {
  growthSection,
  leakSection,
  memberSection,
  scopeSection,
  siteSection,
  sizeSection,
  threadSection,
} from "./listings.js";
import { overview } from "./overview.js";
import { failureSection, poolSection } from "./pools.js";
import { unpackSites } from "./stacks.js";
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
  const sites = unpackSites(data);
  const sections = [
    overview(data, sites),
    memberSection(data),
    timeline(data),
    flame(data, sites),
    leakSection(data, sites),
    growthSection(data, sites),
    failureSection(data, sites),
    siteSection(sites),
    scopeSection(data),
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
