//! Entering captured mappings and device blocks in the ledger, as hook blocks.

#![deny(unsafe_code)]

use super::room;
pub use crate::device::recorder::Recorder;
use crate::internal::{allowance, route};
use crate::ledger::device_objects::BlockRef;
use crate::ledger::domains::{DomainState, Rollup};
use crate::ledger::hook_blocks::{self, BlockId, Captured, HookBlock, HookBlocks, Outcome};
use crate::ledger::ids::SiteId;
use crate::ledger::threads::guard;
use crate::report::{Kind, SiteRole};
use crate::stack::{Registers, StackSource};
use crate::{device, sys};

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
        device::recorder::enter(start.and_then(|_| guard::enter()), |recorder| {
            if let Some(&start) = start {
                // A mapping may be an allocator's, which holds its own lock meanwhile.
                let _may_be_in_allocator = route::InnerCall::begin();
                recorder.walk(start);
            }
            // The frames' modules are found before `work` takes a lock, since that may take the loader's.
            if let Some(guard) = &mut recorder.guard {
                guard.walker.trace();
            }
            work(recorder)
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
    if let Some(index) = device {
        domain.device_index.set(index.into());
    }
    Some(domain)
}

/// Runs `work` on a domain's blocks, under their lock.
pub fn with_blocks(domain: &DomainState, work: impl FnOnce(&mut HookBlocks)) {
    if let Some(blocks) = hook_blocks::of(domain) {
        work(&mut blocks.lock());
    }
}

impl Recorder<'_> {
    /// A block that the program holds if it has what `captured` describes.
    pub fn describe(
        &mut self,
        site: SiteId,
        bytes: u64,
        label: Option<&str>,
        captured: Captured,
    ) -> HookBlock {
        let captured = Some(Captured { serial: hook_blocks::next_captured_serial(), ..captured });
        HookBlock { captured, ..self.new_block(site, bytes, label) }
    }

    pub fn add(&mut self, domain: &'static DomainState, block: HookBlock) -> BlockRef {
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
    pub fn update(&mut self, (domain, serial): BlockRef, change: impl FnOnce(&mut HookBlock)) {
        with_blocks(domain, |blocks| blocks.update(BlockId::Token(serial), change));
    }

    pub fn fail(
        &mut self,
        domain: &DomainState,
        bytes: u64,
        label: Option<&str>,
        will_retry: bool,
    ) {
        let site = self.site(domain, SiteRole::Stack);
        let wanted =
            HookBlock { size: bytes, ..self.describe(site, 0, label, Captured::default()) };
        let outcome = if will_retry { Outcome::WillRetry } else { Outcome::Unknown };
        HookBlocks::fail(domain, &wanted, outcome);
    }
}
