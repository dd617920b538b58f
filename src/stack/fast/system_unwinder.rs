//! Going on with `backtrace` where the fast walker has no rule. The system's unwinder also knows the frames
//! that a JIT has registered, and every kind of DWARF expression.

use super::Registers;
use crate::internal::route::InnerCall;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// How many walks are in the unwinder, and how many threads are forking.
static WALKS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Before GCC 13 the unwinder takes a lock. A child that inherited it held would hang at its first panic.
#[cfg(has_fork)]
pub fn begin_fork() {
    FORKS.fetch_add(1, SeqCst);
    // In a child, the count may include threads that are gone. No walk of a child's enters the unwinder.
    let is_over = || WALKS.load(SeqCst) == 0 || !crate::modules::may_lock_loader();
    let deadline = crate::sys::Deadline::after(std::time::Duration::from_secs(1));
    crate::sync::retry_until(deadline, || is_over().then_some(()));
}

#[cfg(has_fork)]
pub fn end_fork() {
    FORKS.fetch_sub(1, SeqCst);
}

/// Runs `call` unless a thread is forking. What the unwinder allocates meanwhile is not captured.
fn enter(call: impl FnOnce() -> bool) -> bool {
    let _uncaptured = InnerCall::begin();
    WALKS.fetch_add(1, SeqCst);
    let result = FORKS.load(SeqCst) == 0 && call();
    WALKS.fetch_sub(1, SeqCst);
    result
}

/// Whether the system's unwinder has a rule for the frame that `pc` returns into, and can safely be
/// asked. `callees` are the return addresses of the frames inside that one.
#[cfg(glibc)]
pub fn knows(pc: usize, mut callees: impl Iterator<Item = usize>) -> bool {
    unsafe extern "C" {
        fn _Unwind_Find_FDE(address: usize, bases: &mut [usize; 3]) -> usize;
    }
    // The unwinder calls `malloc` under the lock of its registered frames, so neither may be on this stack.
    // In a forked child, a thread that is gone may hold that lock.
    let unwinder = crate::modules::permanent_at(_Unwind_Find_FDE as *const () as usize);
    let is_safe = crate::modules::may_lock_loader()
        && !InnerCall::is_under_way()
        && unwinder.is_some_and(|it| !callees.any(|pc| it.addresses.contains(&pc)));
    // SAFETY: it takes any address, and fills in the three bases.
    is_safe && enter(|| unsafe { _Unwind_Find_FDE(pc.wrapping_sub(1), &mut [0; 3]) } != 0)
}

#[cfg(not(glibc))]
pub fn knows(_pc: usize, _callees: impl Iterator<Item = usize>) -> bool {
    false
}

/// Calls `visit` with the return address of each frame outside `frame`, for as long as it returns true.
/// Returns whether there was any.
pub fn each_caller(frame: Registers, mut visit: impl FnMut(usize) -> bool) -> bool {
    enter(|| {
        let (mut is_outside, mut has_any) = (false, false);
        let each = |next: &backtrace::Frame| {
            let pc = Registers::plain(next.ip().addr());
            if !is_outside {
                is_outside = pc == frame.pc && next.sp().addr() == frame.sp;
                return true;
            }
            has_any |= pc != 0;
            pc != 0 && visit(pc)
        };
        // SAFETY: libgcc's unwinder is safe to call from many threads.
        unsafe { backtrace::trace_unsynchronized(each) };
        has_any
    })
}
