//! The global allocator. It is generic, so it is compiled with the user's crate, and kept thin.

use super::fast_counters::{self, Freeing};
use super::{fast_full, reentrant, slow_path, wipe};
use crate::config::Inner;
use crate::internal::{self, ArenaKind, Route, Waiting, deferred, regions, route};
use crate::settings::{Settings, sources::Installed};
use crate::stack::Registers;
use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

/// The stack that a usual realloc takes, with the inner allocator's part.
const REALLOC_FRAME_BYTES: usize = 768;

/// The allocator shim, for use with `#[global_allocator]`. [`install!`](crate::install) is short
/// for this.
///
/// The inner allocator gets the program's own layouts, and the program gets its pointers.
///
/// ```
/// use memledger::{Mode, Settings, Tracker};
///
/// #[global_allocator]
/// static ALLOCATOR: Tracker = Tracker::new().with_settings(Settings::new().mode(Mode::Counters));
///
/// fn main() {
///     let before = memledger::Domain::heap().usage().unwrap().current_bytes;
///     let block = vec![0u8; 1000];
///     assert_eq!(memledger::Domain::heap().usage().unwrap().current_bytes, before + 1000);
/// }
/// ```
#[derive(Debug)]
pub struct Tracker<A = System> {
    inner: A,
    settings: Settings,
}

impl Tracker {
    /// A shim over the system allocator.
    pub const fn new() -> Self {
        Self::wrap(System)
    }
}

impl Default for Tracker {
    fn default() -> Self {
        Self::new()
    }
}

impl<A> Tracker<A> {
    /// A shim over `inner`.
    pub const fn wrap(inner: A) -> Self {
        Self { inner, settings: Settings::new() }
    }

    /// Uses these settings, where no `MEMLEDGER_*` variable says otherwise.
    #[must_use]
    pub const fn with_settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// For [`install!`](crate::install), which has defined these sources' symbols.
    #[doc(hidden)]
    #[must_use]
    pub const fn capturing(mut self, sources: u8, start: fn()) -> Self {
        self.settings.installed = Installed { sources, start };
        self
    }

    /// The allocator that it wraps.
    pub const fn inner(&self) -> &A {
        &self.inner
    }
}

/// Not inlined in debug builds, so that the code is compiled in this crate and
/// `[profile.dev.package.memledger]` applies to it.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
fn current_route() -> Route {
    route::get()
}

/// Whether the block is the arena's. Those always take the slow path.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(debug_assertions, inline(never))]
fn is_own(block: *mut u8) -> bool {
    regions::owns(block.addr())
}

impl<A: GlobalAlloc> Tracker<A> {
    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[inline(always)]
    unsafe fn forward<const ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { if ZEROED { self.inner.alloc_zeroed(layout) } else { self.inner.alloc(layout) } }
    }

    /// Has the inner allocator make `block`, then wipes stale pointers from that for the leak check.
    /// Returns where a walk of the stack can start, and whether the inner allocator failed.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[inline(always)]
    unsafe fn forward_for_check<const ZEROED: bool>(
        &self,
        layout: Layout,
        block: &Waiting<u8>,
    ) -> (Registers, bool) {
        let inner = self.kind();
        let _call = (inner == Inner::Other).then(route::InnerCall::begin);
        // SAFETY: the caller's promise. The block is null or new.
        unsafe {
            let new = self.forward::<ZEROED>(layout);
            block.set(new);
            // A walk is quickest if it starts at the same instruction as the last. If the registers were
            // taken after the wipe, the compiler would copy that instruction into each of its branches.
            let start = Registers::here();
            if new.is_null() {
                return (start, true);
            } else if !ZEROED {
                wipe::after_alloc(new, layout, 0, inner);
            }
            (start, false)
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[inline(always)]
    unsafe fn allocate<const ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            match current_route() {
                Route::Off => self.forward::<ZEROED>(layout),
                Route::Counters | Route::Sampled => self.allocate_counted::<ZEROED>(layout),
                Route::Full => self.allocate_traced::<ZEROED>(layout),
                _ => self.allocate_slowly::<ZEROED>(layout),
            }
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[inline(never)]
    unsafe fn allocate_counted<const ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        fast_counters::allocated(unsafe { self.forward::<ZEROED>(layout) }, layout.size())
    }

    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[inline(never)]
    unsafe fn allocate_traced<const ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        let block = Waiting::new(null_mut());
        // SAFETY: the caller's promise.
        let (start, has_failed) = unsafe { self.forward_for_check::<ZEROED>(layout, &block) };
        fast_full::allocated(&block, has_failed, layout.size(), start);
        // In a debug build that is a real call, and this frame must outlive the walk that starts from it.
        #[cfg(debug_assertions)]
        std::hint::black_box(&start);
        block.take()
    }

    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[cold]
    #[inline(never)]
    unsafe fn allocate_slowly<const ZEROED: bool>(&self, layout: Layout) -> *mut u8 {
        // This function is generic, and so is compiled only into a module that has a `Tracker`.
        #[cfg(can_capture)]
        crate::sys::preloaded::note_shim();
        let block = Waiting::new(null_mut());
        let forward = || {
            // SAFETY: the caller's promise.
            unsafe { self.forward_for_check::<ZEROED>(layout, &block) };
            block.get()
        };
        let start = Registers::here();
        let (settings, inner) = (&self.settings, self.kind());
        block.set(slow_path::allocate(settings, inner, layout, ZEROED, &start, &forward));
        wipe::dead_frames_of_slow_path();
        // This frame must outlive the walk that starts from it.
        std::hint::black_box(&start);
        block.take()
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline(always)]
    unsafe fn free_counted(&self, block: *mut u8, layout: Layout, route: Route) {
        // SAFETY: the caller's promise.
        unsafe {
            match fast_counters::try_free(route, block.addr(), layout.size()) {
                Freeing::Counted => self.inner.dealloc(block, layout),
                Freeing::CountedWithWorkWaiting => self.free_after_waiting_work(block, layout),
                Freeing::Declined => self.free_slowly(block, layout),
            }
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[cold]
    #[inline(never)]
    unsafe fn free_after_waiting_work(&self, block: *mut u8, layout: Layout) {
        deferred::run();
        // SAFETY: the caller's promise.
        unsafe { self.inner.dealloc(block, layout) };
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline(never)]
    unsafe fn free_traced(&self, block: *mut u8, layout: Layout) {
        let block = Waiting::new(block);
        // SAFETY: the caller's promise.
        unsafe {
            if !fast_full::try_free(&block, layout.size()) {
                return self.free_slowly(block.take(), layout);
            }
            wipe::before_free(block.get(), layout, self.kind());
            self.inner.dealloc(block.take(), layout);
        }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[cold]
    #[inline(never)]
    unsafe fn free_slowly(&self, block: *mut u8, layout: Layout) {
        let block = Waiting::new(block);
        // SAFETY: the caller's promise.
        unsafe {
            if route::get() == Route::Probe && !regions::owns(block.get().addr()) {
                internal::with_arena(ArenaKind::Scanned, || {
                    self.inner.dealloc(block.take(), layout)
                });
            } else if reentrant::must_defer_free(block.get()) {
                self.free_later(block.take(), layout);
            } else if slow_path::freeing(block.get(), layout, self.kind()) {
                wipe::dead_frames_of_slow_path();
                self.inner.dealloc(block.take(), layout);
            }
        }
    }

    /// Frees the block when this thread leaves the tracker.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[cold]
    unsafe fn free_later(&self, block: *mut u8, layout: Layout) {
        let free_now = |[tracker, block, shape]: deferred::Arguments| {
            // SAFETY: these are the arguments pushed below. Only a signal or fork handler gets
            // here, through the global allocator, so `tracker` points to a static.
            unsafe {
                let layout =
                    Layout::from_size_align_unchecked((shape >> 6) as usize, 1 << (shape & 63));
                (*(tracker as *const Self)).dealloc(block as *mut u8, layout);
            }
        };
        let shape = (layout.size() as u64) << 6 | u64::from(layout.align().trailing_zeros());
        deferred::push(free_now, [std::ptr::from_ref(self) as u64, block as u64, shape]);
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[inline(never)]
    unsafe fn resize_counted(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        let moved = unsafe { self.inner.realloc(block, layout, new_size) };
        fast_counters::reallocated(moved, layout.size(), new_size)
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[inline(never)]
    unsafe fn resize_traced(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let (old, site) = fast_full::begin_realloc(block.addr(), layout.size(), Registers::here());
        // SAFETY: the caller's promise.
        let forward = || unsafe { self.inner.realloc(block, layout, new_size) };
        // SAFETY: the caller's promise.
        let moved = unsafe { wipe::around_realloc(block, layout, new_size, self.kind(), forward) };
        fast_full::end_realloc(old, site, moved, new_size)
    }

    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[inline(never)]
    unsafe fn resize_slowly(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        if reentrant::must_defer_free(block) {
            // SAFETY: the caller's promise.
            return unsafe { self.copy_and_free(block, layout, new_size) };
        }
        // SAFETY: the caller's promise.
        let forward = || unsafe { self.inner.realloc(block, layout, new_size) };
        let start = Registers::here();
        // SAFETY: the caller's promise.
        let moved = unsafe {
            slow_path::reallocate(block, layout, new_size, self.kind(), &start, &forward)
        };
        std::hint::black_box(&start);
        moved
    }

    /// A realloc as an alloc and a free, so that the free can be deferred.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[cold]
    unsafe fn copy_and_free(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. The new block does not overlap the old one.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
            if !moved.is_null() {
                block.copy_to_nonoverlapping(moved, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    #[inline(always)]
    fn kind(&self) -> Inner {
        use std::any::type_name;
        if type_name::<A>() == type_name::<System>()
            || type_name::<A>() == type_name::<super::Uncaptured<System>>()
        {
            Inner::System
        } else {
            Inner::Other
        }
    }
}

// SAFETY: each of the program's calls is passed to the inner allocator as it is, or refused with
// null. The tracker's own blocks come from its arena and are told apart by address.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Tracker<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { self.allocate::<false>(layout) };
        wipe::dead_frames_of_debug_build();
        block
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { self.allocate::<true>(layout) };
        wipe::dead_frames_of_debug_build();
        block
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            match current_route() {
                Route::Full => self.free_traced(block, layout),
                _ if is_own(block) => self.free_slowly(block, layout),
                Route::Off => self.inner.dealloc(block, layout),
                route @ (Route::Counters | Route::Sampled) => {
                    self.free_counted(block, layout, route)
                }
                _ => self.free_slowly(block, layout),
            }
        }
        wipe::dead_frames_of_debug_build();
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        let moved = unsafe {
            match current_route() {
                _ if is_own(block) => self.resize_slowly(block, layout, new_size),
                Route::Off => self.inner.realloc(block, layout, new_size),
                Route::Counters | Route::Sampled
                    if !fast_counters::may_be_sampled(block.addr()) =>
                {
                    self.resize_counted(block, layout, new_size)
                }
                Route::Full => {
                    let moved = self.resize_traced(block, layout, new_size);
                    wipe::dead_frames::<REALLOC_FRAME_BYTES>();
                    moved
                }
                _ => {
                    let moved = self.resize_slowly(block, layout, new_size);
                    wipe::dead_frames_of_slow_path();
                    moved
                }
            }
        };
        wipe::dead_frames_of_debug_build();
        moved
    }
}
