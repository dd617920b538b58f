//! The summary's footer: process-level figures, notes and hints.

use super::page::{self, Page};
use super::resident;
use crate::findings::topics::{self, Topic};
use crate::format::words::{bytes, joined};
use crate::report::{Mode, NO_LINES, NO_NAMES, Origin, Report};

/// The resident size and its parts.
pub(super) fn memory(page: &mut Page, report: &Report) {
    let process = &report.process;
    page.gap();
    let most = process.peak_resident_bytes.map(|peak| format!(" (peak {})", bytes(peak)));
    let figures = [
        process
            .resident_bytes
            .map(|now| format!("resident {}{}", bytes(now), most.unwrap_or_default())),
        process.allocator_reserved_bytes.map(|held| format!("allocator reserved {}", bytes(held))),
        process.tracker_bytes.map(|own| format!("tracker's own {}", bytes(own))),
    ];
    if let Some(figures) = joined(figures.into_iter().flatten(), ", ") {
        page.heading(page::STRONG, "Memory:", &figures);
    }
    if let Some(parts) = resident::parts(report) {
        page.heading(page::STRONG, "Resident:", &parts);
    }
}

/// What `~` means, if there is a figure from sampling.
pub(in crate::format) fn estimates(report: &Report) -> Option<String> {
    let has_any =
        report.sites.iter().any(|it| it.estimated) || report.scopes.iter().any(|it| it.estimated);
    let period = report.process.sample_period_bytes.map(bytes);
    let period = period.map(|it| format!(" every {it} on average")).unwrap_or_default();
    has_any.then(|| format!("~ marks an estimate, from stacks sampled{period}."))
}

/// Whether the allocations took a noticeable time, and a tenth of the run, at what each costs in such a build.
fn was_slowed_by_build(report: &Report) -> bool {
    const NOTICEABLE_NS: u64 = 100_000_000;
    let (process, blocks) = (&report.process, report.domains.iter().map(|it| it.total_blocks));
    let each_ns = if process.mode == Mode::Full { 1000 } else { 100 };
    let cost_ns = crate::order::sum(blocks).saturating_mul(each_ns);
    process.build.unoptimised && cost_ns >= NOTICEABLE_NS.max(process.elapsed_ns / 10)
}

pub(super) fn write(page: &mut Page, report: &Report) {
    let process = &report.process;
    if report.is_of_tests() {
        page.gap();
    } else {
        memory(page, report);
    }
    if let Some(advice) = resident::advice(report)
        && !report.is_of_tests()
        && !topics::of(report).iter().any(|it| matches!(it, Topic::Untracked | Topic::Resident))
    {
        page.paragraph(&advice);
    }
    estimates(report).into_iter().for_each(|text| page.paragraph(&text));
    if was_slowed_by_build(report) {
        let cure = "add `[profile.dev.package.memledger]` with `opt-level = 3` to Cargo.toml.";
        page.heading(page::WARN, "The unoptimised tracker slowed this run:", cure);
    }
    for note in &report.notes {
        page.heading(page::WARN, "Note:", note);
    }
    // The standard library's frames can have line numbers even if the program has no debug info.
    let has_lines = |origin: fn(Origin) -> bool| {
        report.frames.iter().any(|frame| frame.line.is_some() && origin(frame.origin))
    };
    let lines_known = if process.build.debug_info {
        has_lines(|_| true)
    } else {
        has_lines(|origin| origin == Origin::User)
    };
    // If the program's file or its debug info could not be read, a note gives the cause.
    let was_read =
        !report.notes.iter().any(|note| note.starts_with(NO_NAMES) || note.starts_with(NO_LINES));
    if page.shows_frames && !lines_known && was_read {
        let profile = if process.build.profile == "debug" { "dev" } else { "release" };
        let setting = format!("`debug = \"line-tables-only\"` under `[profile.{profile}]`");
        let cure = if process.build.is_unknown() {
            "build with debug info, as by `cc -g` or `cargo memledger run`, or install it.".into()
        } else {
            format!("add {setting} in Cargo.toml.")
        };
        page.heading(page::WARN, "For files and lines,", &cure);
    }
}
