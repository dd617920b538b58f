//! Reading the ledger into a [`Report`].
//!
//! Counters are read first. Then `site_list` names and numbers the sites that are needed, and the rows
//! that mention them are written. All of it runs inside the tracker, so a report's memory never
//! counts as the program's.

mod blocks;
mod domains;
mod growth;
#[cfg(has_launcher)]
mod launched;
mod leaks;
mod mentions;
#[cfg(linux_sys)]
mod resident;
mod scopes;
mod site_list;
mod symbols;
mod tests;
mod timeline;

pub use site_list::Naming;

use crate::internal::{allowance, arena};
use crate::leak::Verdict;
use crate::ledger::ids::SiteId;
use crate::ledger::{self, aggregate, logs, sites, threads};
use crate::report::{FORMAT_VERSION, LeakStatus, Mode, Process, Report, ThreadFigures};
use crate::settings::sources::Source;
use crate::sync::clamp_to_u64;
use crate::{config, modules, sys};
use mentions::Mentions;
use site_list::SiteList;

/// A report with only the process metadata, and no counters.
pub fn outline() -> Report {
    let config = config::get();
    let process = Process {
        pid: sys::process_id(),
        mode: config.mode(),
        sample_period_bytes: (config.mode() == Mode::Sampled)
            .then_some(config.settings.sample_period),
        shim_installed: config.shim.is_some(),
        started_unix_ms: config.started_unix_ms,
        elapsed_ns: config::now_ns(),
        build: config.host.build(),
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
    report.total = Some(domains::covering(aggregate::of_process(), report.domains.iter()));
    report.scopes = scopes::all();
    report.steps = ledger::growth::steps();
    report.notes = notes();
    report.notes.extend(report.domains.iter().filter_map(domains::beyond_segments));
    report.process.tracker_bytes = report.process.shim_installed.then(arena::live_bytes);
    report.leaks.unjudged_bytes = report.total.map_or(0, |total| total.current_bytes);
    let describe = |row: crate::ledger::threads::names::NameTotals| ThreadFigures {
        name: row.name(),
        threads: row.threads,
        total_bytes: clamp_to_u64(row.bytes),
        total_blocks: clamp_to_u64(row.blocks),
        current_bytes: None,
    };
    if config::get().tracks_heap() {
        report.threads = threads::names().into_iter().map(describe).collect();
    }
    remove_unknown_times(&mut report);
    report
}

/// The complete report. Reading debug info needs a lot of stack, so call it on a side stack.
pub fn full(verdict: Verdict, naming: Naming, suppressions: &[String]) -> Report {
    let _work = crate::internal::footprint::OwnWork::begin();
    #[cfg(can_capture)]
    if !config::get().is_off() && !config::get().is_barred_by_sandbox() {
        sys::on_side_stack(crate::ledger::mappings::forget_unmapped);
    }
    let mut report = counters();
    report.process.program = sys::program_path().map(|path| modules::file_name(&path).into());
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
    let mut changes = ledger::growth::changes();
    changes.stacks.retain(|it| list.is_listed(it.site));
    let growing = changes.stacks.iter().filter(|it| it.change.trend.is_some());
    report.notes.extend(verdict.notes.iter().cloned());
    let mut mentions = Mentions {
        growing: growing.map(|it| it.site).collect(),
        holders: verdict.holders.clone(),
        blocks: blocks::add(&mut report),
        ..Mentions::default()
    };
    domains::add_details(&mut report.domains, &list, &mut mentions);
    timeline::add(&mut report, &mut mentions);

    let findings = leaks::findings(&verdict, &list);
    let has_findings = || {
        findings.iter().any(|finding| finding.classification.class.may_be_leak())
            || verdict.status() == LeakStatus::Partial
            || growth::is_any(&changes)
            || mentions.domains.iter().any(|(.., failure)| failure.is_some())
            || report.process.largest_other_part().is_some()
    };
    let naming =
        if naming == Naming::ForFindings && has_findings() { Naming::ForSummary } else { naming };
    // These judge each leak by its own stack or size.
    let keeps_leaks_apart = !suppressions.is_empty() || config::get().settings.leak_threshold > 0;
    let index_of = list.add_to(&mut report, &mentions, &findings, naming, keeps_leaks_apart);
    report.leaks = leaks::summarise(&report, &verdict, findings, &index_of, suppressions);
    tests::add(&mut report);
    growth::add(&mut report, &changes, &index_of);
    #[cfg(has_launcher)]
    if sys::preloaded::is_this() {
        launched::keep_one_heap(&mut report);
    }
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
    let list = SiteList::of_totals(totals);
    list.add_to(&mut report, &Mentions::default(), &[], Naming::All, false);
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
        notes.push(format!(
            "stacks past the first {} are added up by the frames at their two ends",
            sites::MAX_SITES
        ));
    }
    notes
}
