//! Reading the ledger into a [`Report`].
//!
//! Counters are read first, using the ledger's site ids. Then `site_list` symbolises the sites that
//! are needed and renumbers them. All of it runs inside the tracker, so a report's memory never
//! counts as the program's.

#![deny(unsafe_code)]

mod blocks;
mod domains;
mod largest_sites;
mod leaks;
#[cfg(linux_sys)]
mod resident;
mod scopes;
mod site_list;
mod symbols;
mod timeline;

pub use site_list::Naming;

use crate::format::text;
use crate::internal::{allowance, arena};
use crate::leak::Verdict;
use crate::ledger::ids::SiteId;
use crate::ledger::{aggregate, growth, logs, sites, threads};
use crate::order::OrderBy;
use crate::report::{Build, FORMAT_VERSION, LeakStatus, Mode, Process, Report, ThreadFigures};
use crate::settings::sources::Source;
use crate::sync::clamp_to_u64;
use crate::{config, sys};
use site_list::SiteList;

/// A report with only the process metadata, and no counters.
pub fn outline() -> Report {
    let config = config::get();
    let build = Build {
        memledger_version: env!("CARGO_PKG_VERSION").into(),
        target: env!("MEMLEDGER_BUILD_TARGET").into(),
        profile: env!("MEMLEDGER_BUILD_PROFILE").into(),
        debug_info: !matches!(env!("MEMLEDGER_BUILD_DEBUG"), "false" | "0" | "none" | ""),
    };
    let process = Process {
        pid: sys::process_id(),
        mode: config.mode(),
        sample_period_bytes: (config.mode() == Mode::Sampled)
            .then_some(config.settings.sample_period),
        shim_installed: config.shim.is_some(),
        started_unix_ms: config.started_unix_ms,
        elapsed_ns: config::now_ns(),
        build,
        ..Process::default()
    };
    Report { format_version: FORMAT_VERSION, process, ..Report::default() }
}

/// The counters of domains, kinds, scopes and threads. Its cost does not depend on blocks or sites.
pub fn counters() -> Report {
    let mut report = outline();
    report.leaks.turned_off = Some(config::get().is_leak_check_turned_off());
    if config::get().is_off() {
        report.leaks.reason = crate::leak::unchecked().doubts.reason();
        return report;
    }
    report.domains = domains::all();
    report.kinds = domains::kinds(&report.domains);
    report.total = Some(aggregate::of_process());
    report.scopes = scopes::all();
    report.steps = growth::steps();
    report.notes = notes();
    report.notes.extend(report.domains.iter().filter_map(domains::beyond_segments));
    report.process.tracker_bytes = report.process.shim_installed.then(arena::live_bytes);
    report.leaks.unjudged_bytes = report.total.map_or(0, |total| total.current_bytes);
    let names = threads::names().into_iter().filter(|_| config::get().tracks_heap());
    let describe = |row: crate::ledger::threads::names::NameTotals| ThreadFigures {
        name: row.name(),
        threads: row.threads,
        total_bytes: clamp_to_u64(row.bytes),
        total_blocks: clamp_to_u64(row.blocks),
        current_bytes: None,
    };
    report.threads = names.map(describe).collect();
    remove_unknown_times(&mut report);
    report
}

/// The complete report. Reading debug info needs a lot of stack, so call it on a side stack.
pub fn full(verdict: Verdict, naming: Naming, suppressions: &[String]) -> Report {
    #[cfg(can_capture)]
    if !config::get().is_off() && !config::get().is_barred_by_sandbox() {
        sys::on_side_stack(crate::ledger::mappings::forget_unmapped);
    }
    let mut report = counters();
    let program = sys::program_path();
    report.process.program = program.and_then(|path| Some(path.rsplit(['/', '\\']).next()?.into()));
    (report.process.resident_bytes, report.process.peak_resident_bytes) = sys::resident_bytes();
    let malloc = sys::malloc_usage();
    if config::get().shim == Some(config::Inner::System) {
        report.process.allocator_reserved_bytes = malloc.map(|it| it.in_arenas + it.mapped_alone);
    }
    if config::get().is_off() {
        return report;
    }
    #[cfg(linux_sys)]
    resident::add(&mut report, malloc);
    #[cfg(can_capture)]
    crate::capture::blind_spots::add_notes(&mut report);
    let list = SiteList::new(threads::site_totals());
    domains::add_details(&mut report.domains, &list);
    blocks::add(&mut report);
    let grown = growth::findings();
    timeline::add(&mut report, grown.readings);
    (report.growth, report.domain_growth) = (grown.sites, grown.domains);
    report.growth_checked = Some(grown.has_enough_readings);
    report.step_interval_ns =
        grown.is_by_interval.then(|| config::get().settings.interval.as_nanos() as u64);
    report.growth.retain(|found| list.is_listed(SiteId(found.site)));
    if let Some(holders) = &verdict.holders {
        (report.roots, report.shared) = (holders.roots.clone(), holders.shared.clone());
        report.roots_moment = Some(holders.moment);
    }
    report.notes.extend(verdict.notes.iter().cloned());
    report.growth.order_by(|growth| (std::cmp::Reverse(growth.bytes_per_step), growth.site));

    let findings = leaks::findings(&verdict, &list);
    let has_leaks = findings.iter().any(|finding| finding.classification.class.may_be_leak());
    let has_findings = || {
        has_leaks || verdict.status() == LeakStatus::Partial || !text::topics(&report).is_empty()
    };
    let naming =
        if naming == Naming::ForFindings && has_findings() { Naming::ForSummary } else { naming };
    // These judge each leak by its own stack or size.
    let keeps_leaks_apart = !suppressions.is_empty() || config::get().settings.leak_threshold > 0;
    let findings = list.add_to(&mut report, findings, naming, keeps_leaks_apart);
    report.leaks = leaks::summarise(&report, &verdict, findings, suppressions);
    remove_unknown_times(&mut report);
    // Reading debug info, and the report itself, have taken memory since these were read.
    let process = &mut report.process;
    process.peak_resident_bytes = process.peak_resident_bytes.max(sys::resident_bytes().1);
    process.tracker_bytes = process.shim_installed.then(arena::live_bytes);
    report
}

/// A report of some sites alone, with the given bytes and blocks as their totals.
pub fn of_sites(totals: impl Iterator<Item = (SiteId, (u64, u64))>) -> Report {
    let mut report = outline();
    SiteList::of_totals(totals).add_to(&mut report, Vec::new(), Naming::All, false);
    report
}

/// Without a clock every time reads 0, so those that can be absent are.
fn remove_unknown_times(report: &mut Report) {
    if sys::HAS_CLOCK {
        return;
    }
    report.timeline = Default::default();
    report.domains.iter_mut().for_each(|domain| domain.peak_at_ns = None);
    report
        .sites
        .iter_mut()
        .for_each(|site| (site.mean_lifetime_ns, site.short_lived_blocks) = (None, 0));
    for scope in &mut report.scopes {
        (scope.least_duration_ns, scope.mean_duration_ns, scope.longest_duration_ns) =
            (None, None, None);
    }
}

fn notes() -> Vec<String> {
    let mut notes = logs::notes();
    if allowance::exhausted() {
        notes.push(
            "the tracker ran out of memory for its own tables, and went on with counters alone"
                .into(),
        );
        if Source::ALL.into_iter().any(config::captures) {
            notes.push("captured memory was not counted after that: its figures are stale".into());
        }
    }
    if sites::count() >= sites::MAX_SITES {
        notes.push(format!("stacks past the first {} count in an overflow site", sites::MAX_SITES));
    }
    notes
}
