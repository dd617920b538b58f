//! Making the records of hook blocks, for the hooks and for captured calls alike.

use crate::internal::{self, ArenaKind};
use crate::ledger::domains::DomainState;
use crate::ledger::hook_blocks::{CallingThread, HookBlock, MAX_BYTES};
use crate::ledger::ids::{NO_SCOPE, ScopeId, SiteId};
use crate::ledger::sites::{self, Place};
use crate::ledger::threads::guard::{self, TrackerGuard};
use crate::report::SiteRole;
use crate::stack::Registers;
use crate::{config, sys};

/// One call's access to the ledger.
pub struct Recorder<'a> {
    /// `None` if the call makes no block, or there is no memory for the thread's state.
    pub guard: Option<&'a mut TrackerGuard>,
    stack_hash: u64,
    pub caller: CallingThread,
}

/// Runs `work` inside the tracker, once the thread's heap counts are published, so that totals are exact.
#[inline(always)]
pub fn enter<R>(mut guard: Option<TrackerGuard>, work: impl FnOnce(&mut Recorder<'_>) -> R) -> R {
    internal::with_arena(ArenaKind::Unscanned, || {
        let caller = guard::current_thread().map_or_else(CallingThread::of_no_thread, |thread| {
            let error_bound = thread.counters.error_bound();
            thread.heaps().iter().for_each(|heap| heap.publish_if_changed());
            CallingThread { thread_tag: thread.tag(), error_bound }
        });
        work(&mut Recorder { guard: guard.as_mut(), stack_hash: 0, caller })
    })
}

impl Recorder<'_> {
    pub fn scope(&self) -> ScopeId {
        self.guard.as_ref().map_or(NO_SCOPE, |guard| guard.counting_scope())
    }

    /// Walks the stack for [`Self::site`]. No lock may be held, since that may take the loader's.
    #[inline(always)]
    pub fn walk(&mut self, start: Registers) {
        if let Some(guard) = &mut self.guard {
            self.stack_hash = guard.walker.walk(start);
        }
    }

    pub fn site(&mut self, domain: &DomainState, role: SiteRole) -> SiteId {
        let place = |scope, role| Place { domain: domain.id, scope, role };
        match &mut self.guard {
            Some(guard) if guard.is_paused() => {
                sites::without_stack(place(NO_SCOPE, SiteRole::Paused))
            }
            Some(guard) => {
                sites::find_or_add(place(guard.scope, role), self.stack_hash, &mut guard.walker)
            }
            None => sites::without_stack(place(NO_SCOPE, SiteRole::Overflow)),
        }
    }

    pub fn new_block(&self, site: SiteId, bytes: u64, label: Option<&str>) -> HookBlock {
        let size = bytes.min(MAX_BYTES);
        HookBlock {
            size,
            requested: size,
            label: label.map(Box::from),
            site,
            scope: self.scope(),
            thread_tag: self.caller.thread_tag,
            born_ms: sys::coarse_ms(),
            fork_generation: config::fork_generation(),
            ..HookBlock::default()
        }
    }
}
