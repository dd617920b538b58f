//! A failed heap allocation.

#![deny(unsafe_code)]

use super::oom_note;
use crate::config;
use crate::internal::{self, ArenaKind};
use crate::ledger::domains::HEAP;
use crate::ledger::hook_blocks::{Block, HookBlocks, Outcome};
use crate::ledger::ids::{HEAP_ID, SiteId};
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
pub fn record_from(guard: &mut TrackerGuard, size: usize, start: &Registers) {
    let site = guard.site(HEAP_ID, SiteRole::Stack, *start);
    record(guard, size, site);
}

#[cold]
pub fn record(guard: &mut TrackerGuard, size: usize, site: SiteId) {
    static NOTED: AtomicBool = AtomicBool::new(false);
    guard.thread.counters.publish_if_changed();
    let wanted =
        Block { size: size as u64, site, thread_tag: guard.thread.tag(), ..Block::default() };
    internal::with_arena(ArenaKind::Unscanned, || HookBlocks::fail(&HEAP, &wanted, Outcome::Final));
    let settings = &config::get().settings;
    if settings.oom_note || settings.heap_limit > 0 {
        let is_first = !NOTED.swap(true, Relaxed);
        if !REPORTER.get().is_some_and(|report| report(is_first)) && is_first {
            oom_note::write(size, site);
        }
    }
}
