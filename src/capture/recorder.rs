//! Entering captured mappings and device blocks in the ledger, as hook blocks.

#![deny(unsafe_code)]

use super::room;
use crate::internal::{self, ArenaKind, allowance, route};
use crate::ledger::device_objects::BlockRef;
use crate::ledger::domains::{DomainState, Rollup};
use crate::ledger::hook_blocks::{
    self, Block, BlockId, Caller, Captured, HookBlocks, MAX_BYTES, Outcome,
};
use crate::ledger::ids::{NO_SCOPE, SiteId};
use crate::ledger::sites::{self, Place};
use crate::ledger::threads::guard::{self, TrackerGuard};
use crate::ledger::threads::local_heap;
use crate::report::{Kind, SiteRole};
use crate::stack::{Registers, Stack};
use crate::{config, sys};

/// One captured call's access to the ledger.
pub struct Recorder<'a> {
    /// The thread's state, and its stack with the hash of that, if the call can make blocks.
    stack: Option<(&'a mut TrackerGuard, (u64, Option<Stack>))>,
    pub caller: Caller,
}

/// Runs `work` inside the tracker. With `start`, its blocks get the stack from there. `None` if the
/// thread is inside already, and so the call is the tracker's own or a signal handler's.
pub fn record<R>(
    start: Option<&Registers>,
    work: impl FnOnce(&mut Recorder<'_>) -> R,
) -> Option<R> {
    /// The stack in which a call can leave the addresses of mappings and device blocks.
    const WIPED_BYTES: usize = if cfg!(optimised) { 3 << 10 } else { 12 << 10 };
    // Another thread may have held a lock when a child was made without the fork handlers.
    if route::get().is_inside() || allowance::exhausted() || sys::is_unannounced_child() {
        return None;
    }
    Some(room::with_room::<WIPED_BYTES, _>(|| enter(start, work)))
}

fn enter<R>(start: Option<&Registers>, work: impl FnOnce(&mut Recorder<'_>) -> R) -> R {
    sys::keeping_errno(|| {
        let mut guard = start.and_then(|_| guard::enter());
        // The stack is walked and stored before `work` takes a lock, since both may take the loader's.
        let walked = guard.as_mut().zip(start).map(|(guard, start)| {
            let hash = guard.walker.walk(*start);
            (hash, (sites::count() < sites::MAX_SITES).then(|| guard.walker.keep()).flatten())
        });
        internal::with_arena(ArenaKind::Unscanned, || {
            let thread = guard::current_thread();
            let error_bound = thread.map_or_else(
                || local_heap::error_bound(false, false),
                |it| it.counters.error_bound(),
            );
            thread.inspect(|thread| thread.heaps().iter().for_each(|it| it.publish_if_changed()));
            let caller =
                Caller { thread_tag: thread.map(|it| it.tag()).unwrap_or_default(), error_bound };
            work(&mut Recorder { stack: guard.as_mut().zip(walked), caller })
        })
    })
}

pub fn open(
    name: &str,
    kind: Kind,
    rollup: Rollup,
    device: Option<u32>,
) -> Option<&'static DomainState> {
    let domain = hook_blocks::open(name, kind, rollup)?;
    device.inspect(|&index| domain.device_index.set(index.into()));
    Some(domain)
}

/// Runs `work` on a domain's blocks, under their lock.
pub fn with_blocks(domain: &DomainState, work: impl FnOnce(&mut HookBlocks)) {
    hook_blocks::of(domain).inspect(|blocks| work(&mut blocks.lock()));
}

impl Recorder<'_> {
    pub fn site(&mut self, domain: &DomainState, role: SiteRole) -> SiteId {
        let place = |scope, role| Place { domain: domain.id, scope, role };
        match &mut self.stack {
            Some((guard, _)) if guard.is_paused() => {
                sites::without_stack(place(NO_SCOPE, SiteRole::Paused))
            }
            Some((guard, (hash, stack))) => {
                sites::find_or_add(place(guard.scope, role), *hash, || *stack)
            }
            None => sites::without_stack(place(NO_SCOPE, SiteRole::Overflow)),
        }
    }

    /// A block that the program holds if it has what `captured` describes.
    pub fn describe(
        &mut self,
        site: SiteId,
        bytes: u64,
        label: Option<&str>,
        captured: Captured,
    ) -> Block {
        let size = bytes.min(MAX_BYTES);
        Block {
            size,
            requested: size,
            label: label.map(Box::from),
            site,
            scope: self.stack.as_ref().map_or(NO_SCOPE, |(guard, _)| guard.counting_scope()),
            thread_tag: self.caller.thread_tag,
            born_ms: sys::coarse_ms(),
            fork_generation: config::fork_generation(),
            captured: Some(Captured { serial: hook_blocks::next_captured_serial(), ..captured }),
            ..Block::default()
        }
    }

    pub fn add(&mut self, domain: &'static DomainState, block: Block) -> BlockRef {
        let serial = block.captured.as_ref().map_or(0, |captured| captured.serial);
        with_blocks(domain, |blocks| {
            blocks.add(domain, BlockId::Token(serial), block, self.caller)
        });
        (domain, serial)
    }

    pub fn free(&mut self, (domain, serial): BlockRef) {
        with_blocks(domain, |blocks| blocks.free(domain, BlockId::Token(serial), self.caller));
    }

    /// Changes something of a live block other than its size.
    pub fn update(&mut self, (domain, serial): BlockRef, change: impl FnOnce(&mut Block)) {
        with_blocks(domain, |blocks| {
            let Some(block) = blocks.blocks.get_mut(&BlockId::Token(serial)) else { return };
            change(block);
            if let (site, size, Some(label)) = (block.site, block.size, block.label.clone()) {
                blocks.note_label(site, size, &label);
            }
        });
    }

    pub fn fail(
        &mut self,
        domain: &DomainState,
        bytes: u64,
        label: Option<&str>,
        will_retry: bool,
    ) {
        let site = self.site(domain, SiteRole::Stack);
        let wanted = Block { size: bytes, ..self.describe(site, 0, label, Captured::default()) };
        let outcome = if will_retry { Outcome::WillRetry } else { Outcome::Unknown };
        HookBlocks::fail(domain, &wanted, outcome);
    }
}
