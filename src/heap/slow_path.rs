//! The general path, correct for any call in any mode. The fast paths are special cases of it.

use super::realloc::Realloc;
use super::{failure, limit, record, reentrant, wipe};
use crate::config::{self, Inner};
use crate::internal::{self, ArenaKind, Route, arena, regions, route};
use crate::ledger::threads::guard;
use crate::settings::Settings;
use crate::stack::Registers;
use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

type Forward<'a> = &'a dyn Fn() -> *mut u8;

#[inline(never)]
pub fn allocate(
    settings: &Settings,
    inner: Inner,
    layout: Layout,
    zeroed: bool,
    start: &Registers,
    forward: Forward<'_>,
) -> *mut u8 {
    if config::peek().is_none() {
        begin(settings, inner);
    }
    let kind = match route::get() {
        Route::UnscannedArena => Some(ArenaKind::Unscanned),
        Route::ScannedArena => Some(ArenaKind::Scanned),
        Route::Probe => return internal::with_arena(ArenaKind::Scanned, forward),
        #[cfg(linux_sys)]
        Route::Errand => {
            internal::in_allocator::run_errand();
            Some(ArenaKind::Unscanned)
        }
        _ => None,
    };
    // If the arena is out of memory, fall back to the inner allocator.
    if let Some(block) = kind.and_then(|kind| arena::allocate(layout, kind, zeroed)) {
        return block.as_ptr();
    }
    finish(limit::admit(0, layout.size(), forward), None, layout.size(), start)
}

/// Starts tracking, on the first call that the shim gets.
#[cold]
fn begin(settings: &Settings, inner: Inner) {
    // Reading the settings allocates, which leads back here.
    if !crate::sys::local::get().is_starting.replace(true) {
        // The compiler assumes that an allocation does not read the flag.
        compiler_fence(SeqCst);
        wipe::configure(config::start(*settings, Some(inner)));
    }
}

/// Records the result of the inner allocator's call, and returns it.
#[cold]
#[inline(never)]
pub fn finish(block: *mut u8, old_size: Option<usize>, size: usize, start: &Registers) -> *mut u8 {
    match guard::enter() {
        Some(mut guard) if block.is_null() => {
            failure::record_from::<false>(&mut guard, size, start)
        }
        Some(mut guard) => {
            record::allocated::<false>(&mut guard, block.addr(), old_size, size, start)
        }
        None => reentrant::allocated(block, old_size, size),
    }
    block
}

/// Returns whether the caller must still pass the block to the inner allocator.
///
/// # Safety
/// As for `GlobalAlloc::dealloc`.
#[inline(never)]
pub unsafe fn freeing(block: *mut u8, layout: Layout, inner: Inner) -> bool {
    if let Some(own_block) = NonNull::new(block)
        && regions::owns(block.addr())
    {
        // SAFETY: the caller's promise, and the block is the arena's.
        unsafe { arena::free(own_block, layout) };
        return false;
    }
    if let Some(mut guard) = guard::enter() {
        let record = record::take(&mut guard, block.addr(), layout.size());
        record::freed::<false>(&mut guard, block.addr(), record, layout.size());
    } else {
        reentrant::freeing(layout.size());
    }
    limit::release(layout.size());
    // SAFETY: the caller's promise.
    unsafe { wipe::before_free(block, layout, inner) };
    true
}

/// # Safety
/// As for `GlobalAlloc::realloc`, which is what `forward` does.
#[inline(never)]
pub unsafe fn reallocate(
    block: *mut u8,
    layout: Layout,
    new_size: usize,
    inner: Inner,
    start: &Registers,
    forward: Forward<'_>,
) -> *mut u8 {
    if let Some(purpose) = regions::use_of(block.addr()) {
        // SAFETY: the caller's promise.
        return unsafe { reallocate_own(block, layout, new_size, purpose.kind) };
    }
    let old = Realloc::begin(guard::enter().as_mut(), block.addr(), layout.size(), record::take);
    // SAFETY: the caller's promise.
    let moved = limit::admit(layout.size(), new_size, || unsafe {
        wipe::around_realloc(block, layout, new_size, inner, forward)
    });
    old.end::<false>(guard::enter().as_mut(), moved, new_size, |guard| {
        if moved.is_null() {
            return failure::record_from::<false>(guard, new_size, start);
        }
        let was_rusts = record::subtract_resized::<false>(guard, old.record, old.size);
        let old_size = was_rusts.then_some(old.size);
        record::allocated::<false>(guard, moved.addr(), old_size, new_size, start);
    });
    moved
}

/// # Safety
/// As for `GlobalAlloc::realloc`, and the block is the arena's.
unsafe fn reallocate_own(
    block: *mut u8,
    layout: Layout,
    new_size: usize,
    kind: ArenaKind,
) -> *mut u8 {
    let Ok(new_layout) = Layout::from_size_align(new_size, layout.align()) else {
        return ptr::null_mut();
    };
    // SAFETY: the new size is not zero.
    let moved = internal::with_arena(kind, || unsafe { std::alloc::alloc(new_layout) });
    if !moved.is_null() {
        // SAFETY: both blocks are live, disjoint and large enough. The old one is not null.
        unsafe {
            block.copy_to_nonoverlapping(moved, layout.size().min(new_size));
            arena::free(NonNull::new_unchecked(block), layout);
        }
    }
    moved
}
