//! The leak verdict.
//!
//! Nearly every program has live blocks at exit, so being live does not make a leak. `scan` marks
//! what is reachable from the roots, as a conservative collector does, and the rest is lost.

mod doubt;
#[cfg(leak_scan)]
mod estimates;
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
fn obstacle(request: Request) -> Option<Doubt> {
    let config = config::get();
    Some(match config.mode() {
        Mode::Off => Doubt::TrackingOff,
        Mode::Sampled if request.only.is_some() => Doubt::NotFullMode,
        Mode::Sampled if config.can_scan() && request.at_exit && !config.scans_at_exit() => {
            Doubt::NotAskedAtExit
        }
        _ if config.can_scan() && config.is_barred_by_sandbox() => Doubt::Sandboxed,
        _ if sys::are_others_gone() => Doubt::OthersGone,
        _ if config.can_scan() => return None,
        _ if !cfg!(leak_scan) => Doubt::Unsupported,
        Mode::Full | Mode::Sampled if !config.settings.leak_check => Doubt::TurnedOff,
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
    let layout = (request.purpose != Purpose::Verdict).then(holders::ProcessLayout::now);
    let at_ns = config::now_ns();
    let analyse = |graph| holders::HeapCopy::new(graph, layout.clone()?, at_ns)?.analyse();
    let (mut verdict, now) = scan::run(request, &analyse);
    let wants_peak =
        is_past_peak && now.as_ref().is_some_and(|it| it.fields.is_some() || !was_asked);
    verdict.holders = Moments {
        peak: wants_peak.then(holders::near_peak).flatten(),
        now: now.map(Into::into),
        leads_with_now: was_asked,
    };
    verdict
}

/// Scans if it can. The thread must be inside the tracker.
pub fn check(request: Request) -> Verdict {
    if config::get().is_off() {
        return Verdict::not_run(Doubt::TrackingOff);
    }
    let mut verdict = match obstacle(request) {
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
        add_kept_holders(&mut verdict, request);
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
    if config::get().mode() != Mode::Sampled {
        add_kept_holders(&mut verdict, Request::default());
    }
    verdict
}

fn add_kept_holders(verdict: &mut Verdict, request: Request) {
    let was_asked = request.purpose == Purpose::Both;
    if verdict.holders.now.is_some() || !(was_asked || config::get().settings.holders) {
        return;
    }
    #[cfg(leak_scan)]
    if let Some(kept) = holders::near_peak() {
        verdict.holders.peak = Some(kept);
        return;
    }
    let other = match verdict.status() {
        _ if verdict.doubts.has(Doubt::NoRoom) => "the scan was declined",
        _ if verdict.doubts.has(Doubt::NoBlockList) => {
            "over this allocator, sampled mode finds them by their types, which need `debug = 2`"
        }
        LeakStatus::Partial => "the scan did not reach its end",
        _ => {
            "the program called no `step()` near its peak, which was too brief to be seen, or memory ran short"
        }
    };
    let why = obstacle(request).map_or(other.into(), Doubt::reason);
    verdict.notes.push(format!("there are no holders: {why}"));
}

/// Copies the heap's graph if holders are wanted and the live bytes have risen enough. `start` is
/// called only then. The thread must be inside the tracker, and in no allocator call.
#[cfg_attr(not(leak_scan), expect(unused_variables))]
pub fn watch_for_peak(start: impl FnOnce() -> Start) {
    #[cfg(leak_scan)]
    if config::get().watches_for_peak()
        && holders::claim_scan()
        && obstacle(Request::default()).is_none()
    {
        let request = Request { purpose: Purpose::Holders, start: start(), ..Request::default() };
        let (layout, at_ns) = (holders::ProcessLayout::now(), config::now_ns());
        let copy =
            scan::copy_graph(request).and_then(|it| holders::HeapCopy::new(it, layout, at_ns));
        copy.into_iter().for_each(holders::keep_copy);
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
