//! A failed heap allocation.

use super::oom_note;
use super::record::heap_of;
use crate::config;
use crate::internal::{self, ArenaKind};
use crate::ledger::hook_blocks::{HookBlock, HookBlocks, Outcome};
use crate::ledger::ids::SiteId;
use crate::ledger::threads::guard::TrackerGuard;
use crate::report::SiteRole;
use crate::stack::Registers;
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static REPORTER: OnceBox<fn(bool) -> bool> = OnceBox::new();

/// If a note on failures is asked for, `report` is called at each, with whether it is the first. If
/// it returns false, a plain note is written in its place.
pub fn on_failure(report: fn(bool) -> bool) {
    REPORTER.get_or_init(|| Box::new(report));
}

#[cold]
pub fn record_from<const IS_C: bool>(guard: &mut TrackerGuard, size: usize, start: &Registers) {
    let site = guard.site(heap_of(IS_C).id, SiteRole::Stack, *start);
    record::<IS_C>(guard, size, site);
}

/// Rust nearly always aborts after a failure. C may go on.
#[cold]
pub fn record<const IS_C: bool>(guard: &mut TrackerGuard, size: usize, site: SiteId) {
    static NOTED: AtomicBool = AtomicBool::new(false);
    guard.thread.publish();
    let wanted = HookBlock {
        size: size as u64,
        site,
        thread_tag: guard.thread.tag(),
        ..HookBlock::default()
    };
    let outcome = if IS_C { Outcome::Unknown } else { Outcome::Final };
    internal::with_arena(ArenaKind::Unscanned, || {
        HookBlocks::fail(heap_of(IS_C), &wanted, outcome)
    });
    let settings = &config::get().settings;
    if !IS_C && (settings.oom_note || settings.heap_limit > 0) {
        let is_first = !NOTED.swap(true, Relaxed);
        if !REPORTER.get().is_some_and(|report| report(is_first)) && is_first {
            oom_note::write(size, site);
        }
    }
}
