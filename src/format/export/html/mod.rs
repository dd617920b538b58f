//! One HTML page that fetches nothing: the report as data, with the script and style that show it.

mod data;
mod fields;
mod findings;
mod rows;

use crate::report::Report;
use std::io::{self, Write};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = concat!(include_str!("style/page.css"), include_str!("style/charts.css"));

/// ES modules in dependency order. They are concatenated into one script, so top-level names must
/// be unique across them.
const SCRIPTS: &[&str] = &[
    include_str!("script/words.js"),
    include_str!("script/dom.js"),
    include_str!("script/table.js"),
    include_str!("script/stacks.js"),
    include_str!("script/naming.js"),
    include_str!("script/lines.js"),
    include_str!("script/overview.js"),
    include_str!("script/resident.js"),
    include_str!("script/curves.js"),
    include_str!("script/lanes.js"),
    include_str!("script/bands.js"),
    include_str!("script/timeline.js"),
    include_str!("script/tree.js"),
    include_str!("script/flame.js"),
    include_str!("script/calls.js"),
    include_str!("script/fields.js"),
    include_str!("script/holders.js"),
    include_str!("script/sites.js"),
    include_str!("script/listings.js"),
    include_str!("script/pools.js"),
    include_str!("script/main.js"),
];

pub(in crate::format) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let (head, tail) = PAGE.split_once("</body>").expect("the page has a body");
    let head = head.replace("<style></style>", &format!("<style>\n{STYLE}</style>"));
    // Escape `<` so that data cannot close the script element. In JSON it occurs only in strings.
    let data = ser_write_json::to_string(&data::Data::new(report))
        .map_err(io::Error::other)?
        .replace('<', r"\u003c");
    writeln!(out, "{head}<script id=\"data\" type=\"application/json\">{data}</script>")?;
    writeln!(out, "<script type=\"module\">")?;
    for script in SCRIPTS {
        let mut in_import = false;
        for line in script.lines() {
            if in_import || line.starts_with("import ") {
                in_import = !line.ends_with(';');
            } else {
                writeln!(out, "{line}")?;
            }
        }
    }
    write!(out, "</script>\n</body>{tail}")
}
