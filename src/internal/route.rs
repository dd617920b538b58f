//! What the shim does with this thread's next call.

use super::jobs;
use crate::sys::local;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

/// The order matters: the shim tells groups of routes apart by one comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Route {
    /// The slow path: a thread's first or last calls, a heap limit, the event log or a measurement.
    Slow,
    /// This and the next three are the fast path of each mode.
    Off,
    Counters,
    Sampled,
    Full,
    /// The tracker is at work and allocates nothing, so the call is from a signal handler or a
    /// fork handler. It must take no lock.
    Busy,
    /// The tracker is allocating for itself.
    UnscannedArena,
    ScannedArena,
    /// The leak check is probing the inner allocator: calls are forwarded and not recorded.
    Probe,
    /// The tracker allocates in order to run some work inside the call.
    #[cfg(linux_sys)]
    Errand,
}

impl Route {
    /// Whether the thread is inside the tracker, and may hold its locks.
    #[inline(always)]
    pub fn is_inside(self) -> bool {
        self as u8 >= Self::Busy as u8
    }
}

/// Marks this thread as being in the inner allocator, which must not be entered again from there.
pub struct InnerCall(());

impl InnerCall {
    #[inline(always)]
    pub fn begin() -> Self {
        local::get().inner_calls.set(local::get().inner_calls.get().wrapping_add(1));
        Self(())
    }

    #[cfg(leak_scan)]
    #[inline(always)]
    pub fn is_under_way() -> bool {
        local::get().inner_calls.get() != 0
    }
}

impl Drop for InnerCall {
    #[inline(always)]
    fn drop(&mut self) {
        local::get().inner_calls.set(local::get().inner_calls.get().wrapping_sub(1));
    }
}

#[inline(always)]
pub fn get() -> Route {
    // SAFETY: the byte starts as `Route::Slow`, and only `set` writes it.
    unsafe { std::mem::transmute::<u8, Route>(local::get().route.get()) }
}

/// The fences stop the compiler from moving work across the change, which a signal handler could
/// see.
#[inline(always)]
pub fn set(route: Route) {
    compiler_fence(SeqCst);
    local::get().route.set(route as u8);
    compiler_fence(SeqCst);
}

/// Runs `work` on `route`. If the thread then leaves the tracker, it runs the jobs that were deferred.
#[inline]
pub fn on_route<R>(route: Route, work: impl FnOnce() -> R) -> R {
    struct Restore(Route);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            set(self.0);
            if !self.0.is_inside() {
                jobs::run();
            }
        }
    }
    let _restore = Restore(get());
    set(route);
    work()
}
