//! The leak verdict.
//!
//! Nearly every program has live blocks at exit, so being live does not make a leak. `scan` marks
//! what is reachable from the roots, as a conservative collector does, and the rest is lost.

mod doubt;
#[cfg(has_launcher)]
mod foreign_build;
#[cfg(leak_scan)]
mod graph;
#[cfg(leak_scan)]
mod holders;
mod hook_verdict;
#[cfg(leak_scan)]
mod ownership;
mod request;
#[cfg(leak_scan)]
mod scan;
pub mod suppressions;
mod verdict;

pub use request::{Purpose, Request, Start};
pub use verdict::{FieldRow, Finding, Holds, Moments, Verdict};

use crate::report::{LeakStatus, Mode};
use crate::{config, sys};
use doubt::Doubt;

/// Why there can be no scan, if there cannot.
fn obstacle() -> Option<Doubt> {
    let config = config::get();
    Some(match config.mode() {
        Mode::Off => Doubt::TrackingOff,
        _ if config.checks_leaks() && config.is_barred_by_sandbox() => Doubt::Sandboxed,
        _ if sys::are_others_gone() => Doubt::OthersGone,
        _ if config.checks_leaks() => return None,
        _ if !cfg!(leak_scan) => Doubt::Unsupported,
        Mode::Full => Doubt::TurnedOff,
        _ => Doubt::NotFullMode,
    })
}

#[cfg(leak_scan)]
fn scan(mut request: Request) -> Verdict {
    let (was_asked, is_on) = (
        request.purpose == Purpose::Both,
        config::get().settings.holders && request.only.is_none(),
    );
    let is_past_peak = is_on && !holders::is_near_peak();
    // Without types the holders of a second moment are not worth their cost.
    if is_on && (!is_past_peak || scan::has_types()) {
        request.purpose = Purpose::Both;
    }
    let (mut verdict, copy) = scan_and_copy(request);
    let now = copy.and_then(|copy| copy.analyse());
    let wants_peak = is_past_peak && now.as_ref().is_some_and(|it| it.fields.is_ok() || !was_asked);
    verdict.holders = Moments {
        peak: wants_peak.then(holders::near_peak).flatten(),
        now,
        leads_with_now: was_asked,
    };
    verdict
}

#[cfg(leak_scan)]
fn scan_and_copy(request: Request) -> (Verdict, Option<holders::HeapCopy>) {
    let layout = (request.purpose != Purpose::Verdict).then(holders::ProcessLayout::now);
    let (at_ns, (verdict, graph)) = (config::now_ns(), scan::run(request));
    (
        verdict,
        graph.zip(layout).and_then(|(graph, layout)| holders::HeapCopy::new(graph, layout, at_ns)),
    )
}

/// Scans if it can. The thread must be inside the tracker.
pub fn check(request: Request) -> Verdict {
    if config::get().is_off() {
        return Verdict::not_run(Doubt::TrackingOff);
    }
    let mut verdict = match obstacle() {
        #[cfg(leak_scan)]
        None => scan(request),
        why => Verdict::not_run(why.unwrap_or(Doubt::Unsupported)),
    };
    #[cfg(has_launcher)]
    if let Some(doubt) = sys::preloaded::is_this().then(foreign_build::own_allocator).flatten() {
        verdict.doubts.add(doubt);
        verdict.notes.extend((verdict.status() == LeakStatus::NotRun).then(|| doubt.reason()));
    }
    if request.only.is_none() || verdict.status() != LeakStatus::NotRun {
        hook_verdict::add_findings(&mut verdict, request);
    }
    if request.only.is_none() {
        add_kept_holders(&mut verdict, request.purpose == Purpose::Both);
    }
    verdict
}

/// The verdict of a snapshot that looks for no leaks.
pub fn unchecked() -> Verdict {
    if config::get().is_off() {
        return Verdict::not_run(Doubt::TrackingOff);
    }
    let mut verdict = Verdict::not_run(Doubt::NotAsked);
    hook_verdict::add_findings(&mut verdict, Request::default());
    add_kept_holders(&mut verdict, false);
    verdict
}

fn add_kept_holders(verdict: &mut Verdict, was_asked: bool) {
    if verdict.holders.now.is_some() || !(was_asked || config::get().settings.holders) {
        return;
    }
    #[cfg(leak_scan)]
    if let Some(kept) = holders::near_peak() {
        verdict.holders.peak = Some(kept);
        return;
    }
    let other = match verdict.status() {
        LeakStatus::Partial => "the scan did not reach its end",
        _ => {
            "the program called no `step()` near its peak, which was too brief to be seen, or memory ran short"
        }
    };
    let why = obstacle().map_or(other.into(), Doubt::reason);
    verdict.notes.push(format!("there are no holders: {why}"));
}

/// Copies the heap's graph if holders are wanted and the live bytes have risen enough. `start` is
/// called only then. The thread must be inside the tracker, and in no allocator call.
#[cfg_attr(not(leak_scan), expect(unused_variables))]
pub fn watch_for_peak(start: impl FnOnce() -> Start) {
    #[cfg(leak_scan)]
    if config::get().settings.holders && holders::claim_scan() && obstacle().is_none() {
        let request = Request { purpose: Purpose::Holders, start: start(), ..Request::default() };
        scan_and_copy(request).1.into_iter().for_each(holders::keep_copy);
    }
}

/// Analyses the copy of the heap's graph if no other has followed it for a while.
pub fn settle_holders() {
    #[cfg(leak_scan)]
    if holders::has_idle_copy() {
        holders::near_peak();
    }
}

/// For when the peak is reset.
pub fn forget_holders() {
    #[cfg(leak_scan)]
    holders::forget();
}
