//! Locks and counters that are safe inside an allocator: they never park and never allocate.

use crate::sys::{self, Deadline};
use crossbeam_utils::Backoff;
use once_cell::race::OnceRef;
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

/// About 50 ms.
const NAPS_BEFORE_STALL: u64 = 512;

static STALL_HANDLER: OnceRef<'static, fn()> = OnceRef::new();

/// Sets a handler that a thread calls periodically while it is stalled in [`retry`].
#[cfg(has_fork)]
pub fn set_stall_handler(handler: &'static fn()) {
    _ = STALL_HANDLER.set(handler);
}

/// Calls `attempt` until it succeeds: spinning, then yielding, then sleeping.
///
/// Sleeping lets a lower-priority lock holder run, which yielding alone does not.
#[cold]
pub fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let backoff = Backoff::new();
    let mut tries = 0u64;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        tries += 1;
        if tries.is_multiple_of(NAPS_BEFORE_STALL)
            && let Some(handler) = STALL_HANDLER.get()
        {
            handler();
        }
        if tries < 64 { backoff.snooze() } else { sys::sleep(Duration::from_micros(50)) }
    }
}

/// Like [`retry`], but gives up at the deadline.
pub fn retry_until<T>(deadline: Deadline, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    retry(|| attempt().map(Some).or_else(|| (!deadline.is_ahead()).then_some(None)))
}

/// A lock as the fork handlers need it: taken in one call and released in another.
pub trait RawLock {
    /// Takes the lock if it is free.
    fn try_hold(&self) -> bool;

    /// Releases the lock.
    ///
    /// # Safety
    /// The caller took it by [`RawLock::try_hold`].
    unsafe fn release(&self);
}

/// A callback that is given each of the tracker's locks, in lock order.
pub type LockVisitor<'a> = &'a mut dyn FnMut(&'static dyn RawLock);

/// A mutex that waits by [`retry`].
#[derive(Default)]
pub struct SpinLock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `held` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Locked<'_, T>> {
        self.try_hold().then(|| Locked { lock: self, _value: std::marker::PhantomData })
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        self.try_lock().unwrap_or_else(|| {
            retry(|| if self.held.load(Relaxed) { None } else { self.try_lock() })
        })
    }
}

impl<T> RawLock for SpinLock<T> {
    #[inline]
    fn try_hold(&self) -> bool {
        !self.held.swap(true, Acquire)
    }

    unsafe fn release(&self) {
        self.held.store(false, Release);
    }
}

/// Holds a [`SpinLock`] until dropped.
pub struct Locked<'a, T> {
    lock: &'a SpinLock<T>,
    _value: std::marker::PhantomData<&'a mut T>,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Locked<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held, and this guard is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Locked<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.held.store(false, Release);
    }
}

/// A wrapping counter with relaxed ordering, readable from any thread.
#[derive(Default)]
#[repr(transparent)]
pub struct Count(AtomicI64);

impl Count {
    pub const fn new(value: i64) -> Self {
        Self(AtomicI64::new(value))
    }

    #[inline(always)]
    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    /// Adds and returns the new value. Single writer only: this is not an atomic read-modify-write.
    #[inline(always)]
    pub fn add(&self, amount: i64) -> i64 {
        let sum = self.get().wrapping_add(amount);
        self.set(sum);
        sum
    }

    /// Returns the value and resets it to zero. Single writer only.
    #[inline]
    pub fn take(&self) -> i64 {
        let value = self.get();
        self.set(0);
        value
    }

    /// Atomically adds and returns the previous value. Safe with concurrent writers.
    #[inline]
    pub fn add_shared(&self, amount: i64) -> i64 {
        self.0.fetch_add(amount, Relaxed)
    }

    /// Atomic maximum. Returns whether the value changed.
    #[inline]
    pub fn raise(&self, value: i64) -> bool {
        value > self.get() && self.0.fetch_max(value, Relaxed) < value
    }

    /// Atomic minimum.
    #[inline]
    pub fn lower(&self, value: i64) {
        if value < self.get() {
            self.0.fetch_min(value, Relaxed);
        }
    }

    /// Atomically sets and returns the previous value. Safe with concurrent writers.
    pub fn swap(&self, value: i64) -> i64 {
        self.0.swap(value, Relaxed)
    }
}

/// Tells the compiler that the branch which calls this is seldom taken.
#[cold]
#[inline(always)]
pub fn rarely() {}

/// Clamps at zero: a count read while other threads update it can be briefly negative.
pub fn clamp_to_u64(count: i64) -> u64 {
    count.max(0) as u64
}
