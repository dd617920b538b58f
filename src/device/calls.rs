//! How each hook call updates the ledger.

use super::allocation::{Allocation, CallerFrame, Flag};
use super::recorder::{self, Recorder};
use crate::config;
use crate::hash::{self, mix};
use crate::heap::wipe;
use crate::host::guest::{Call, KnownBlock, hand_over};
use crate::internal::{deferred, route};
use crate::ledger::domains::{self, DomainState};
use crate::ledger::hook_blocks::{
    self, BlockId, CallingThread, HookBlock, HookBlocks, Outcome, SegmentPlace, token_value,
};
use crate::ledger::ids::{DomainId, HEAP_ID, SiteId};
use crate::ledger::logs;
use crate::ledger::sites::{self, Place};
use crate::ledger::threads::guard;
use crate::report::{Key, SiteRole};
use crate::stack::caller_frames::{self, StoredFrame};
use crate::stack::{Registers, StackSource, Trace};
use crate::sync::SpinLock;
use std::num::NonZeroU64;

/// One hook call in progress.
struct HookCall<'a, 'b> {
    domain: &'static DomainState,
    hooked: &'static SpinLock<HookBlocks>,
    caller: CallingThread,
    recorder: &'a mut Recorder<'b>,
}

/// Runs `work` as a hook call. `None` if reentrant, tracking is off or the domain has no hooks.
#[inline(always)]
fn call<R>(domain: DomainId, work: impl FnOnce(&mut HookCall<'_, '_>) -> R) -> Option<R> {
    /// The stack in which a call can leave a token or a key.
    const WIPED_BYTES: usize = if cfg!(optimised) { 768 } else { 3 << 10 };
    if route::get().is_inside() || config::get().is_off() {
        return None;
    }
    let result = enter(domain, work);
    wipe::dead_frames::<WIPED_BYTES>();
    result
}

#[inline(never)]
fn enter<R>(domain: DomainId, work: impl FnOnce(&mut HookCall<'_, '_>) -> R) -> Option<R> {
    let domain = domains::get(domain)?;
    recorder::enter(guard::enter(), |recorder| {
        if domain.id == HEAP_ID {
            logs::note(format_args!(
                "hook calls on the heap's domain are ignored: the shim alone feeds it"
            ));
            return None;
        }
        let (hooked, caller) = (hook_blocks::of(domain)?, recorder.caller);
        Some(work(&mut HookCall { domain, hooked, caller, recorder }))
    })
}

impl HookCall<'_, '_> {
    fn describe(&mut self, what: &Allocation<'_>, role: SiteRole, start: Registers) -> HookBlock {
        let recorder = &mut *self.recorder;
        let site = if recorder.guard.as_ref().is_none_or(|it| it.is_paused()) {
            recorder.site(self.domain, role)
        } else if what.stack.is_empty() {
            recorder.walk(start);
            recorder.site(self.domain, role)
        } else {
            given_site(Place { domain: self.domain.id, scope: recorder.scope(), role }, what.stack)
        };
        if what.bytes > hook_blocks::MAX_BYTES {
            logs::note(format_args!(
                "{:?} was given a size of over 4 PiB, which counts as 4 PiB",
                self.domain.name
            ));
        }
        HookBlock {
            requested: what.requested.unwrap_or(what.bytes).min(hook_blocks::MAX_BYTES),
            address: what.address.map(Key::new),
            flags: what.flags,
            ..recorder.new_block(site, what.bytes, what.label)
        }
    }
}

/// Frames that the caller has given, innermost first.
struct GivenFrames<'a> {
    kept: &'a [CallerFrame<'a>],
    cut: bool,
    trace: Trace,
}

fn hash_of(frame: &CallerFrame<'_>) -> u64 {
    hash::of_bytes(hash::of_bytes(frame.line.into(), frame.function), frame.file)
}

impl StackSource for GivenFrames<'_> {
    fn trace(&mut self) -> Option<&mut Trace> {
        let keep = |frame: &CallerFrame<'_>| {
            let make = || StoredFrame {
                function: frame.function.into(),
                file: frame.file.into(),
                line: frame.line,
            };
            Some((caller_frames::keep(hash_of(frame), make)?, 0))
        };
        let calls = self.kept.iter().rev().map(keep).collect::<Option<Vec<_>>>()?;
        Some(self.trace.fill(calls.into_iter(), self.cut))
    }
}

fn given_site(place: Place, frames: &[CallerFrame<'_>]) -> SiteId {
    let kept = &frames[..frames.len().min(config::get().settings.max_depth.into())];
    let cut = kept.len() < frames.len();
    let hash = kept.iter().fold(cut.into(), |hash, frame| mix(hash ^ hash_of(frame)));
    sites::find_or_add(place, hash, &mut GivenFrames { kept, cut, trace: Trace::default() })
}

/// If this call is reentrant, defers `again` until the thread leaves the tracker and returns true.
fn postponed(again: fn(deferred::Arguments), arguments: deferred::Arguments) -> bool {
    let interrupted = route::get().is_inside();
    if interrupted {
        deferred::push(again, arguments);
    }
    interrupted
}

/// Packs a block's domain, flags and size for a deferred call. Its other details are dropped.
fn pack(what: &Allocation<'_>, more: u64) -> deferred::Arguments {
    let flags = Flag::ALL.into_iter().filter(|flag| flag.is_in(what.flags));
    [flags.fold(what.domain.0.into(), |head, flag| head | bit_of(flag)), what.bytes, more]
}

fn unpack([head, bytes, _]: deferred::Arguments) -> Allocation<'static> {
    let flags = Flag::ALL.into_iter().filter(|&flag| head & bit_of(flag) != 0);
    flags.fold(Allocation::new(DomainId(head as u32), bytes), Allocation::flag)
}

/// The domain id is in bits 0-31, and the flags start at bit 32.
fn bit_of(flag: Flag) -> u64 {
    1 << (32 + flag as u32)
}

#[inline(never)]
pub fn track(what: &Allocation<'_>) -> Option<NonZeroU64> {
    fn note([domain, ..]: deferred::Arguments) {
        call(DomainId(domain as u32), |call| {
            logs::note(format_args!(
                "a token of {:?} is not counted: it was made while the tracker was at work, as in a signal handler",
                call.domain.name
            ));
        });
    }
    if let Some(token) = hand_over(|| Call::Track(what.for_launcher())) {
        return NonZeroU64::new(token);
    }
    if postponed(note, [what.domain.0.into(), 0, 0]) {
        return None;
    }
    let start = Registers::here();
    call(what.domain, |call| {
        let block = call.describe(what, SiteRole::Stack, start);
        let mut hooked = call.hooked.lock();
        hooked.last_token = (hooked.last_token + 1) & token_value::MAX_SERIAL;
        let serial = hooked.last_token;
        hooked.add(call.domain, BlockId::Token(serial), block, call.caller);
        // Compute the token before unlocking, or a leak scan could see the block but no token.
        std::hint::black_box(token_value::make(what.domain, serial))
    })?
}

#[inline(never)]
pub fn alloc(what: &Allocation<'_>, key: u64) {
    hand_over(|| Call::Alloc(what.for_launcher(), key));
    if !postponed(|arguments| alloc(&unpack(arguments), !arguments[2]), pack(what, !key)) {
        let start = Registers::here();
        call(what.domain, |call| {
            let block = call.describe(what, SiteRole::Stack, start);
            call.hooked.lock().add(call.domain, BlockId::Keyed(Key::new(key)), block, call.caller);
        });
    }
}

/// Identifies the block that a hook call refers to. Packs into two arguments of a deferred job.
#[derive(Clone, Copy)]
pub struct BlockName {
    domain: DomainId,
    is_token: bool,
    /// A token's serial number, or a key, inverted so that the leak scan does not see a pointer.
    value: u64,
}

impl BlockName {
    pub fn keyed(domain: DomainId, key: u64) -> Self {
        Self { domain, is_token: false, value: !key }
    }

    pub fn token(value: NonZeroU64) -> Option<Self> {
        token_value::read(value.get()).map(|(domain, value)| Self { domain, is_token: true, value })
    }

    /// A guest's tokens are the launcher's own, and so have its number for the domain already.
    fn for_launcher(self) -> KnownBlock {
        let domain = if self.is_token { self.domain.0 } else { domains::launchers_id(self.domain) };
        KnownBlock { domain, is_token: self.is_token, value: self.value }
    }

    #[cfg(has_launcher)]
    pub fn from_guest(KnownBlock { domain, is_token, value }: KnownBlock) -> Self {
        Self { domain: DomainId(domain), is_token, value }
    }

    fn id(self) -> BlockId {
        if self.is_token {
            BlockId::Token(self.value)
        } else {
            BlockId::Keyed(Key::new(!self.value))
        }
    }

    fn pack(self, more: u64) -> deferred::Arguments {
        [u64::from(self.domain.0) << 1 | u64::from(self.is_token), self.value, more]
    }

    fn unpack([head, value, _]: deferred::Arguments) -> Self {
        Self { domain: DomainId((head >> 1) as u32), is_token: head & 1 == 1, value }
    }
}

pub fn free(target: BlockName) {
    hand_over(|| Call::Free(target.for_launcher()));
    if !postponed(|arguments| free(BlockName::unpack(arguments)), target.pack(0)) {
        call(target.domain, |call| call.hooked.lock().free(call.domain, target.id(), call.caller));
    }
}

#[inline(never)]
pub fn resize(target: BlockName, bytes: u64) {
    hand_over(|| Call::Resize(target.for_launcher(), bytes));
    if !postponed(
        |arguments| resize(BlockName::unpack(arguments), arguments[2]),
        target.pack(bytes),
    ) {
        let start = Registers::here();
        call(target.domain, |call| {
            let block =
                call.describe(&Allocation::new(target.domain, bytes), SiteRole::Stack, start);
            call.hooked.lock().resize(call.domain, target.id(), block, call.caller);
        });
    }
}

pub fn flag(target: BlockName, which: Flag) {
    hand_over(|| Call::Flag(target.for_launcher(), which as u32));
    let again = |arguments: deferred::Arguments| {
        flag(BlockName::unpack(arguments), Flag::ALL[arguments[2] as usize % Flag::ALL.len()])
    };
    if !postponed(again, target.pack(which as u64)) {
        call(target.domain, |call| {
            call.hooked.lock().flag(target.id(), |flags| which.set_in(flags))
        });
    }
}

/// Runs `work` on a pool's parent, unless that is the heap: the shim already counts those segments.
#[inline(always)]
fn in_parent(parent: DomainId, work: impl FnOnce(&mut HookCall<'_, '_>)) {
    if parent != HEAP_ID {
        call(parent, work);
    }
}

/// The parent of `pool`. If it is not a pool, adds a note to the report and returns `None`.
fn parent_of(pool: DomainId) -> Option<DomainId> {
    let parent = domains::get(pool)?.parent().map(|parent| parent.id);
    if parent.is_none() {
        call(pool, |call| {
            logs::note(format_args!(
                "`reserve` and `unreserve` on {:?} are ignored: it is not a pool",
                call.domain.name
            ))
        });
    }
    parent
}

#[inline(never)]
pub fn reserve(what: &Allocation<'_>, key: u64) {
    hand_over(|| Call::Reserve(what.for_launcher(), key));
    if postponed(|arguments| reserve(&unpack(arguments), !arguments[2]), pack(what, !key)) {
        return;
    }
    let (Some(parent), key, start) = (parent_of(what.domain), Key::new(key), Registers::here())
    else {
        return;
    };
    in_parent(parent, |call| {
        let block = call.describe(what, SiteRole::Segments, start);
        call.hooked.lock().add(call.domain, BlockId::Segment(what.domain, key), block, call.caller);
    });
    let extent = SegmentPlace {
        address: what.address.unwrap_or(key.get()),
        size: what.bytes.min(hook_blocks::MAX_BYTES),
    };
    call(what.domain, |call| call.hooked.lock().set_segment(key, Some(extent)));
}

pub fn unreserve(pool: DomainId, key: u64) {
    hand_over(|| Call::Unreserve(domains::launchers_id(pool), key));
    if postponed(|[pool, key, _]| unreserve(DomainId(pool as u32), !key), [pool.0.into(), !key, 0])
    {
        return;
    }
    let (Some(parent), key) = (parent_of(pool), Key::new(key)) else { return };
    call(pool, |call| call.hooked.lock().set_segment(key, None));
    in_parent(parent, |call| {
        call.hooked.lock().free(call.domain, BlockId::Segment(pool, key), call.caller)
    });
}

#[inline(never)]
pub fn fail(what: &Allocation<'_>, is_final: bool) {
    hand_over(|| Call::Fail(what.for_launcher(), is_final));
    let again = |arguments| fail(&unpack(arguments), arguments[2] == 1);
    if !postponed(again, pack(what, is_final.into())) {
        let start = Registers::here();
        call(what.domain, |call| {
            let wanted = call.describe(&Allocation { bytes: 0, ..*what }, SiteRole::Stack, start);
            let outcome = if is_final { Outcome::Final } else { Outcome::WillRetry };
            HookBlocks::fail(call.domain, &HookBlock { size: what.bytes, ..wanted }, outcome);
        });
    }
}

/// Frees everything in a domain and in its pools. A pool's segments go back to its parent.
pub fn release_all(domain: DomainId) {
    hand_over(|| Call::ReleaseAll(domains::launchers_id(domain)));
    if postponed(|[domain, ..]| release_all(DomainId(domain as u32)), [domain.0.into(), 0, 0]) {
        return;
    }
    let is_inside = |pool: &&DomainState| pool.parent().is_some_and(|parent| parent.id == domain);
    domains::hooked().filter(is_inside).for_each(|pool| release_all(pool.id));
    call(domain, |call| {
        let mut hooked = call.hooked.lock();
        hooked.release(call.domain, |_| true, call.caller);
        hooked.segments.clear();
        hooked.reserved.current = 0;
    });
    if let Some(parent) = domains::get(domain).and_then(DomainState::parent) {
        let is_its_segment = |id| matches!(id, BlockId::Segment(pool, _) if pool == domain);
        in_parent(parent.id, |call| {
            call.hooked.lock().release(call.domain, is_its_segment, call.caller)
        });
    }
}

pub fn set_gauges(domain: DomainId, figures: [Option<u64>; 3]) {
    hand_over(|| Call::SetGauges(domains::launchers_id(domain), figures.map(Into::into)));
    call(domain, |call| {
        let hooked = &mut *call.hooked.lock();
        let driver = hooked.note_gauges(call.domain, figures);
        let (Some(in_use), now_ns) = (driver.in_use_bytes, driver.at_ns) else { return };
        let new = || Box::new(crate::ledger::stats::time_series::TimeSeries::new(now_ns, in_use));
        hooked.gauge_series.get_or_insert_with(new).record(now_ns, in_use, in_use);
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::internal::{self, ArenaKind};
    use crate::{Domain, Kind, counters};

    #[test]
    fn a_call_that_interrupts_the_tracker_is_made_later_with_its_flags() {
        let gpu = Domain::new("postponed", Kind::Device);
        internal::with_arena(ArenaKind::Unscanned, || {
            gpu.block(1).flag(Flag::Permanent).alloc(1);
            gpu.block(20).flag(Flag::Pending).flag(Flag::Estimated).alloc(2);
            gpu.alloc(3, 300);
            assert_eq!(gpu.domain().unwrap().meter.published(), 0);
        });
        let row = counters().domain("postponed").unwrap().clone();
        gpu.release_all();
        let flagged = [row.permanent_bytes, row.pending_bytes, row.estimated_bytes];
        assert_eq!((row.current_bytes, flagged), (321, [1, 20, 20]));
    }
}
