//! Making sure that the tracker's part of a captured call has enough stack. C code calls `malloc` and
//! `mprotect` on the smallest of stacks: those of tiny threads, of fibers and of signal handlers.

use crate::internal::regions::REGION_BYTES;
use crate::internal::{ArenaKind, arena};
use crate::ledger::threads::guard;
use crate::sys;
use crate::sys::signal_mask::{SignalsHeld, signal_stack, without_signal_stack};
use std::alloc::Layout;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Several times what the deepest call takes, which is one that works out a rule for unwinding.
const NEEDED_BYTES: usize = if cfg!(optimised) { 24 << 10 } else { 96 << 10 };

const SPARE_STACK: Layout = Layout::new::<[u8; REGION_BYTES]>();
/// The spare stacks that are not in use, or null.
static IDLE: [AtomicPtr<u8>; 16] = [const { AtomicPtr::new(null_mut()) }; _];

#[inline(always)]
pub fn is_roomy() -> bool {
    guard::has_stack_room(NEEDED_BYTES)
}

/// Runs `work` here if there is room, and then wipes `WIPED_BYTES` of the stack. Otherwise it runs on a
/// spare stack. It must not unwind.
#[inline(always)]
pub fn with_room<const WIPED_BYTES: usize, R>(work: impl FnOnce() -> R) -> R {
    let (mut work, mut result) = (Some(work), None);
    let mut once = || result = work.take().map(|work| work());
    if is_roomy() {
        run_apart(&mut once);
        crate::heap::wipe::dead_frames::<WIPED_BYTES>();
    } else {
        on_a_spare_stack(&mut once);
    }
    // SAFETY: both ways call `once`.
    unsafe { result.unwrap_unchecked() }
}

/// Keeps the locals of `work` out of the caller's frame, which neither moves nor is wiped.
#[inline(never)]
fn run_apart(work: &mut impl FnMut()) {
    work();
}

#[cold]
#[inline(never)]
fn on_a_spare_stack(work: &mut dyn FnMut()) {
    let here = (&raw const work).addr();
    let is_on_signal_stack = !guard::has_stack_room(0) && signal_stack().contains(&here);
    // A program's handler may expect its thread's own stack, as those of garbage collectors do.
    let _held = if is_on_signal_stack { SignalsHeld::new() } else { SignalsHeld::of_program() };
    let Some(stack) = take_idle().or_else(make) else { return work() };
    let mut work = || if is_on_signal_stack { without_signal_stack(work) } else { work() };
    let start = stack.addr().get();
    // SAFETY: the stack is whole pages, and was taken from the pool or is new.
    unsafe { sys::on_spare_stack(start..start + SPARE_STACK.size(), &mut work) };
    for place in &IDLE {
        if place.compare_exchange(null_mut(), stack.as_ptr(), Release, Relaxed).is_ok() {
            return;
        }
    }
    // SAFETY: `make` allocated it with this layout, and nothing runs on it.
    sys::keeping_errno(|| unsafe { arena::free(stack, SPARE_STACK) });
}

fn take_idle() -> Option<NonNull<u8>> {
    IDLE.iter().find_map(|place| NonNull::new(place.swap(null_mut(), Acquire)))
}

/// The scan reads no stack of this kind, so what calls leave on it hides no leak.
fn make() -> Option<NonNull<u8>> {
    sys::keeping_errno(|| arena::allocate_large(SPARE_STACK, ArenaKind::Unscanned))
}

/// Makes one spare stack ahead of time, since making it takes some stack too.
pub fn prepare() {
    on_a_spare_stack(&mut || {});
}
