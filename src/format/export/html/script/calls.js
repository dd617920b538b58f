// The flame graph of one domain's call stacks.

import { choice, html, section, switches } from "./dom.js";
import { flameGraph } from "./flame.js";
import { Branch } from "./tree.js";
import { bytes, number } from "./words.js";

/** @type {Record<string, Measure>} */
const MEASURES = {
  "At peak": "peak",
  Live: "live",
  Total: "total",
  Allocations: "count",
  Leaked: "leaked",
};

/** @param {Data} data @param {Site[]} sites */
export function callSection(data, sites) {
  const used = new Set(sites.map((site) => site.domain));
  const domains = data.domains.map((it) => it.name).filter((name) => used.has(name));
  if (domains.length === 0) return null;
  let measure = MEASURES["At peak"];
  /** @type {Branch} */
  let root;
  const graph = flameGraph(
    "Search frames",
    (matches) => root.paths.filter((path) => path.frames.some(matches)),
    (node, matches) => node instanceof Branch && node.leadsTo(matches),
  );
  const domain = choice("Domain", domains, rebuild);
  domain.selectedIndex = domains.indexOf(
    data.findings.domains_by_trouble.find((it) => used.has(it)) ?? domains[0],
  );
  // Without a leak check, leaked bytes are not 0 but unknown.
  const hasVerdict = data.leaks.status !== "not_run" || data.leaks.unfreed_bytes > 0;
  const titles = Object.keys(MEASURES).filter((it) => hasVerdict || MEASURES[it] !== "leaked");
  const measures = switches(titles, (index) => {
    measure = MEASURES[titles[index]];
    rebuild();
  });
  const [runtime, inverted] = [0, 1].map(() => html("input", { type: "checkbox" }));
  for (const box of [runtime, inverted]) box.addEventListener("change", rebuild);

  function rebuild() {
    const how = { withRuntime: runtime.checked, isInverted: inverted.checked };
    root = Branch.root(domains[domain.selectedIndex], sites, measure, how);
    graph.show(root, measure === "count" ? number : bytes);
  }

  rebuild();
  const controls = [
    domain,
    measures,
    html("label", {}, inverted, " From the callee up"),
    html("label", {}, runtime, " Runtime frames"),
    ...graph.controls,
  ];
  return section("Flame graph", controls, graph.body);
}
