//! The line that a user would change for each site. Every list of findings has a row for each such line.

use super::{Frame, Key, Origin, Report, Site, SiteRole, paths};
use std::collections::HashMap;

/// How many callers are tried to tell apart sites that all allocate through one function.
const MAX_CALLERS: usize = 3;

/// What tells one frame from another for a reader. A line of source is one place, whichever closure or
/// instance of a generic function it was compiled into. The functions that one macro defines stay apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place<'a> {
    Line(&'a str, u32, &'a str),
    Function(&'a str),
    Address(Option<u32>, Option<Key>),
}

impl<'a> Place<'a> {
    pub fn of(frame: &'a Frame) -> Self {
        match (&frame.file, frame.line, &frame.function) {
            (Some(file), Some(line), function) => {
                Self::Line(file, line, function.as_deref().map_or("", paths::last_name))
            }
            (.., Some(function)) => Self::Function(function),
            _ => Self::Address(frame.module, frame.offset),
        }
    }
}

/// The frame that names a site. It differs from [`Report::lead_frame`] in two ways. A `clone` or an `xmalloc` gives way to
/// its caller, and in a stack that is all the runtime's, the allocator and the collections are passed over.
pub fn lead<'a>(report: &'a Report, site: &'a Site) -> Option<&'a Frame> {
    const PLUMBING: [&str; 4] = ["alloc::", "core::", "hashbrown::", "__rust"];
    let is_telling = |frame: &&Frame| {
        let name = frame.function.as_deref().map(|name| name.trim_start_matches('<'));
        let is_plumbing = |name: &str| {
            name.contains(" as alloc::") || PLUMBING.iter().any(|start| name.starts_with(start))
        };
        name.is_some_and(|name| !is_plumbing(name))
    };
    let first = report.lead_frame(site)?;
    let better = match first.origin {
        Origin::Runtime => report.stack(site).find(is_telling),
        origin => {
            report.stack(site).find(|it| it.origin == origin && !gives_way(it.function.as_deref()))
        }
    };
    better.or(Some(first))
}

/// Whether the function is a `clone`, or one of C's such as `xmalloc`, whose caller is the line to change.
pub fn gives_way(function: Option<&str>) -> bool {
    const WRAPPERS: [&str; 6] = ["malloc", "calloc", "realloc", "Malloc", "strdup", "strndup"];
    let is_wrapper =
        |name: &str| !name.contains("::") && WRAPPERS.iter().any(|it| name.ends_with(it));
    function.is_some_and(|name| name.ends_with("::clone") || name == "clone" || is_wrapper(name))
}

/// The names of the functions between the allocator and the code that asked for the block, which is a
/// dependency's or else the lead frame's.
pub fn functions_in_allocation<'a>(
    report: &'a Report,
    site: &'a Site,
) -> impl Iterator<Item = &'a str> {
    let asker = inside_dependency(report, site).or_else(|| lead(report, site));
    let inner = report
        .stack(site)
        .take_while(move |&it| !asker.is_some_and(|asker| std::ptr::eq(asker, it)));
    inner.filter_map(|frame| frame.function.as_deref())
}

/// Whether a site makes the block of an `Rc`, an `Arc` or a `shared_ptr`.
pub fn counts_references(report: &Report, site: &Site) -> bool {
    const NAMES: [&str; 6] =
        ["alloc::rc::", "alloc::sync::", "::Rc::", "::Arc::", "shared_ptr", "_Sp_counted"];
    site.type_name.as_ref().is_some_and(|name| name.starts_with("Rc<") || name.starts_with("Arc<"))
        || functions_in_allocation(report, site)
            .any(|name| NAMES.iter().any(|it| name.contains(it)))
}

/// How much a dependency's frame tells of what was allocated. A collection tells nothing, and a crate that
/// wraps a C library tells more than the library's own allocation routine.
pub fn rank_in_dependency(function: Option<&str>, file: Option<&str>, is_cpp: bool) -> u8 {
    const COLLECTIONS: [&str; 5] = ["hashbrown", "allocator_api2", "smallvec", "indexmap", "bytes"];
    let Some(function) = function else { return 0 };
    let owner = paths::crate_of(function);
    if owner.is_some_and(|it| COLLECTIONS.contains(&it)) || gives_way(Some(function)) {
        return 0;
    }
    1 + u8::from(file.map_or(owner.is_some() && !is_cpp, |file| file.ends_with(".rs")))
}

/// The frames of dependencies between the user's code and the allocation, innermost first.
fn in_dependencies<'a>(report: &'a Report, site: &'a Site) -> impl Iterator<Item = &'a Frame> {
    let users = report.stack(site).position(|frame| frame.origin == Origin::User);
    report.stack(site).take(users.unwrap_or(0)).filter(|frame| frame.origin == Origin::Library)
}

/// The function of a dependency's that the user's code called.
pub fn called_in_dependency<'a>(report: &'a Report, site: &'a Site) -> Option<&'a Frame> {
    in_dependencies(report, site).last()
}

/// Where that dependency made the allocation.
pub fn inside_dependency<'a>(report: &'a Report, site: &'a Site) -> Option<&'a Frame> {
    let mut best = None;
    for frame in in_dependencies(report, site) {
        let (function, file) = (frame.function.as_deref(), frame.file.as_deref());
        match rank_in_dependency(function, file, frame.symbol.is_some()) {
            2 => return Some(frame),
            rank if best.is_none_or(|(known, _)| rank > known) => best = Some((rank, frame)),
            _ => {}
        }
    }
    best.map(|(_, frame)| frame)
}

/// The lead frame, and then its callers in the same body of code. An interpreter's frames between two of
/// the user's are left out, as are the lead function's calls of itself, and a line that a closure shares with
/// its function comes once.
pub fn lead_and_callers<'a>(report: &'a Report, site: &'a Site) -> impl Iterator<Item = &'a Frame> {
    let lead = lead(report, site);
    let ending = |frame: &'a Frame| frame.file.as_deref().map(|file| file.ends_with(".rs"));
    let is_alike = move |frame: &&'a Frame| {
        lead.is_some_and(|lead| {
            (frame.origin, frame.module, ending(frame)) == (lead.origin, lead.module, ending(lead))
                && lead.origin != Origin::Runtime
                && (lead.function.is_none() || frame.function != lead.function)
        })
    };
    let from_lead =
        report.stack(site).skip_while(move |&it| !lead.is_some_and(|lead| std::ptr::eq(lead, it)));
    let mut last = None;
    let frames = lead.into_iter().chain(from_lead.skip(1).filter(is_alike));
    frames.filter(move |&frame| last.replace(Place::of(frame)) != Some(Place::of(frame)))
}

/// Numbers the lines of a report's sites.
///
/// If all of a domain's sites allocate on one line, as in a backend's `alloc`, that line is not the one
/// to change. Its callers then tell the sites apart.
pub struct Lines<'a> {
    report: &'a Report,
    callers: HashMap<&'a str, usize>,
    /// For each site.
    numbers: Vec<u32>,
}

impl<'a> Lines<'a> {
    pub fn new(report: &'a Report) -> Self {
        let mut by_domain = HashMap::<&str, Vec<&Site>>::new();
        let is_code = |site| report.lead_frame(site).is_some_and(|it| it.origin != Origin::Runtime);
        for site in
            report.sites.iter().filter(|site| site.role != SiteRole::Segments && is_code(site))
        {
            by_domain.entry(&site.domain).or_default().push(site);
        }
        let callers_that_differ = |sites: &[&'a Site]| {
            let has_variety = |&depth: &usize| {
                let mut places =
                    sites.iter().filter_map(|site| lead_and_callers(report, site).nth(depth));
                places
                    .next()
                    .is_some_and(|first| places.any(|it| Place::of(it) != Place::of(first)))
            };
            (0..=MAX_CALLERS).find(has_variety).unwrap_or(0)
        };
        let callers = by_domain.iter().map(|(&domain, sites)| (domain, callers_that_differ(sites)));
        let mut lines = Self { report, callers: callers.collect(), numbers: Vec::new() };
        let mut known = HashMap::new();
        let numbers = report.sites.iter().map(|site| {
            let places: Vec<_> = lines.frames(site).map(Place::of).collect();
            let has_line = !places.is_empty() && site.role != SiteRole::Segments;
            let (role, next) =
                (if has_line { SiteRole::Stack } else { site.role }, known.len() as u32);
            *known.entry((&site.domain, role, places)).or_insert(next)
        });
        lines.numbers = numbers.collect();
        lines
    }

    /// The frames that name a site's line: the lead, and callers if its domain needs them.
    pub fn frames(&self, site: &'a Site) -> impl Iterator<Item = &'a Frame> + use<'a> {
        let callers = self.callers.get(&*site.domain).copied().unwrap_or(0);
        lead_and_callers(self.report, site).take(1 + callers)
    }

    /// The same for all sites of one line in one domain. `site` is one of the report's.
    pub fn number(&self, site: &Site) -> Option<u32> {
        Some(self.numbers[self.report.sites.element_offset(site)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stack lists `function@file`, innermost first. Files in `/registry` are dependencies'.
    fn report(stacks: &[&[&str]]) -> Report {
        let mut report = Report::default();
        for stack in stacks {
            let first = report.frames.len() as u32;
            report.frames.extend(stack.iter().map(|text| {
                let (function, file) = text.split_once('@').unwrap();
                let origin = match file {
                    "std.rs" => Origin::Runtime,
                    _ if file.starts_with("/registry") => Origin::Library,
                    _ => Origin::User,
                };
                let (function, file) = (Some(function.into()), Some(file.into()));
                Frame { function, file, line: Some(1), origin, ..Frame::default() }
            }));
            let stack = (first..report.frames.len() as u32).collect();
            report.sites.push(Site { stack, ..Site::default() });
        }
        report
    }

    fn name(frame: Option<&Frame>) -> &str {
        frame.and_then(|it| it.function.as_deref()).unwrap()
    }

    #[test]
    fn the_lead_passes_over_plumbing_and_clones() {
        let report = report(&[
            &[
                "alloc::alloc::alloc@std.rs",
                "<u8 as alloc::vec::Spec>::new@std.rs",
                "std::io::stdin@std.rs",
            ],
            &["<app::Row as core::clone::Clone>::clone@row.rs", "app::main@main.rs"],
            &["xmalloc@util.c", "read_index@index.c"],
        ]);
        let leads = [0, 1, 2].map(|site| name(lead(&report, &report.sites[site])));
        assert_eq!(leads, ["std::io::stdin", "app::main", "read_index"]);
    }

    #[test]
    fn a_wrapper_crate_tells_more_than_its_c_library() {
        let report = report(&[&[
            "dbMalloc@/registry/db.c",
            "db::raw::prepare@/registry/raw.rs",
            "db::Connection::execute@/registry/lib.rs",
            "app::main@main.rs",
        ]]);
        assert_eq!(name(inside_dependency(&report, &report.sites[0])), "db::raw::prepare");
        assert_eq!(
            name(called_in_dependency(&report, &report.sites[0])),
            "db::Connection::execute"
        );
    }

    #[test]
    fn callers_part_a_line_only_if_it_is_the_only_one_and_they_are_no_interpreters() {
        let numbers = |stacks: &[&[&str]]| Lines::new(&report(stacks)).numbers;
        let [a, b]: [&[&str]; 2] = [&["alloc@gpu.rs", "a@a.rs"], &["alloc@gpu.rs", "b@b.rs"]];
        assert_eq!(numbers(&[a, b]), [0, 1]);
        assert_eq!(numbers(&[a, b, &["c@c.rs"]]), [0, 0, 1]);
        assert_eq!(numbers(&[a, &["alloc@gpu.rs", "alloc@again.rs", "a@a.rs"]]), [0, 0]);
        assert_eq!(
            numbers(&[&["f@f.rs", "call@vm.c", "a@a.rs"], &["f@f.rs", "pcall@do.c", "a@a.rs"]]),
            [0, 0]
        );
    }
}
