//! The `malloc` family.
//!
//! A new block's stack starts in the function that the program called, so each takes its own registers.

#![expect(
    missing_docs,
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function of its name"
)]

use super::next::{self, Pointer};
use crate::capture::gpu;
use crate::capture::room::with_room;
use crate::capture::switch::is_on;
use crate::config::Inner;
use crate::heap::{c_blocks, wipe};
use crate::internal::route::{self, InnerCall};
use crate::internal::{Waiting, deferred};
use crate::settings::sources::Source;
use crate::stack::Registers;
use crate::sys::{self, symbols};
use std::alloc::Layout;
use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The stack in which the recording of a call can leave the addresses of blocks.
const WIPED_BYTES: usize = if cfg!(optimised) { 512 } else { 6 << 10 };

/// Whether libraries that call `malloc` get the one below.
pub fn is_first_definition() -> bool {
    // SAFETY: it is a `malloc`, and its block is freed once.
    unsafe {
        let first = symbols::lookup(libc::RTLD_DEFAULT, c"malloc");
        let first = std::mem::transmute::<Pointer, Option<extern "C" fn(usize) -> Pointer>>(first);
        if let Some(malloc) = first {
            libc::free(malloc(1));
        }
    }
    !sys::MALLOC_BEHIND_CAPTURE.load(Relaxed).is_null()
}

/// Runs a call of the real allocator, whose own calls are not the program's.
#[inline(always)]
fn forward<R>(call: impl FnOnce() -> R) -> R {
    let _call = InnerCall::begin();
    call()
}

/// Any block of C's may hold pointers.
#[inline(always)]
fn layout_of(size: usize) -> Option<Layout> {
    Layout::from_size_align(size, align_of::<usize>()).ok()
}

/// Makes a block by `allocate` and records it. Null is a failure if `errno` says so.
#[inline(always)]
pub(super) fn new_block(
    size: usize,
    is_zeroed: bool,
    allocate: impl FnOnce() -> Option<Pointer>,
) -> Pointer {
    new_block_or_failure(size, is_zeroed, allocate, is_out_of_memory)
}

#[inline(always)]
fn new_block_or_failure(
    size: usize,
    is_zeroed: bool,
    allocate: impl FnOnce() -> Option<Pointer>,
    is_out_of_memory: impl FnOnce() -> bool,
) -> Pointer {
    let start = Registers::here();
    let is_captured = is_on(Source::Malloc) && !gpu::is_backing_store(size);
    let block = Waiting::new(forward(allocate).unwrap_or(null_mut()));
    if is_captured && (!block.get().is_null() || size > 0 && is_out_of_memory()) {
        with_room::<WIPED_BYTES, _>(|| {
            let block = block.get();
            if !is_zeroed && let Some(layout) = layout_of(size) {
                // SAFETY: the block is null or new, and that large.
                unsafe { wipe::after_alloc(block.cast(), layout, 0, Inner::System) };
            }
            c_blocks::allocated(block.addr(), size, &start);
        });
    }
    block.take()
}

#[cold]
fn is_out_of_memory() -> bool {
    std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM)
}

pub unsafe extern "C" fn malloc(size: usize) -> Pointer {
    if sys::MALLOC_BEHIND_CAPTURE.load(Relaxed).is_null() {
        next::announce_malloc();
    }
    if let Some(malloc) = next::MALLOC.for_inner_call() {
        // SAFETY: this has no preconditions.
        return unsafe { malloc(size) };
    }
    // SAFETY: this has no preconditions.
    new_block(size, false, || Some(unsafe { next::MALLOC.get()?(size) }))
}

pub unsafe extern "C" fn calloc(count: usize, size: usize) -> Pointer {
    if let Some(calloc) = next::CALLOC.for_inner_call() {
        // SAFETY: this has no preconditions.
        return unsafe { calloc(count, size) };
    }
    new_block(count.saturating_mul(size), true, || {
        // SAFETY: this has no preconditions.
        Some(unsafe { next::CALLOC.get()?(count, size) })
    })
}

pub unsafe extern "C" fn aligned_alloc(align: usize, size: usize) -> Pointer {
    // SAFETY: the caller's promise.
    new_block(size, false, || Some(unsafe { next::ALIGNED_ALLOC.get()?(align, size) }))
}

pub unsafe extern "C" fn memalign(align: usize, size: usize) -> Pointer {
    // SAFETY: the caller's promise.
    new_block(size, false, || Some(unsafe { next::MEMALIGN.get()?(align, size) }))
}

pub unsafe extern "C" fn valloc(size: usize) -> Pointer {
    // SAFETY: this has no preconditions.
    new_block(size, false, || Some(unsafe { next::VALLOC.get()?(size) }))
}

pub unsafe extern "C" fn pvalloc(size: usize) -> Pointer {
    let pages = size.checked_next_multiple_of(sys::page_bytes()).unwrap_or(size);
    // SAFETY: this has no preconditions.
    new_block(pages, false, || Some(unsafe { next::PVALLOC.get()?(size) }))
}

pub unsafe extern "C" fn posix_memalign(result: *mut Pointer, align: usize, size: usize) -> c_int {
    let error = Cell::new(libc::ENOMEM);
    // SAFETY: the caller's promise. `result` is set on success.
    let allocate = || unsafe {
        error.set(next::POSIX_MEMALIGN.get()?(result, align, size));
        (error.get() == 0).then(|| *result)
    };
    // This function returns its error, so `errno` may be an earlier call's.
    new_block_or_failure(size, false, allocate, || error.get() == libc::ENOMEM);
    error.get()
}

pub unsafe extern "C" fn free(block: Pointer) {
    let free = next::FREE.for_inner_call().unwrap_or(record_and_free);
    // SAFETY: the caller's promise.
    unsafe { free(block) }
}

/// Apart from `free`, so that Rust's blocks do not pay for its large frame.
#[inline(never)]
unsafe extern "C" fn record_and_free(block: Pointer) {
    if block.is_null() {
        return;
    }
    let block = Waiting::new(block);
    if is_on(Source::Malloc) {
        // The record cannot be taken now, and until it is, no other thread may get the address.
        if route::get().is_inside() {
            // SAFETY: the caller's promise holds until the block is freed.
            return deferred::push(
                |[block, ..]| unsafe { free(block as Pointer) },
                [block.take() as u64, 0, 0],
            );
        }
        with_room::<WIPED_BYTES, _>(|| {
            let block = block.get();
            // The record may be that of an earlier block here, which a library freed unseen.
            // SAFETY: the caller's promise.
            let within_block =
                |size: usize| unsafe { next::usable_size(block) }.map(|it| it.min(size));
            let size = c_blocks::freeing(block.addr()).and_then(within_block);
            if let Some(layout) = size.and_then(layout_of) {
                // SAFETY: the block is live and that large.
                unsafe { wipe::before_free(block.cast(), layout, Inner::System) };
            }
        });
    }
    // SAFETY: the caller's promise.
    next::FREE.get().inspect(|free| forward(|| unsafe { free(block.take()) }));
}

pub unsafe extern "C" fn free_sized(block: Pointer, _size: usize) {
    // SAFETY: the caller's promise. It goes by the symbol, which the program may define itself.
    unsafe { libc::free(block) }
}

pub unsafe extern "C" fn free_aligned_sized(block: Pointer, _align: usize, _size: usize) {
    // SAFETY: as above.
    unsafe { libc::free(block) }
}

pub unsafe extern "C" fn reallocarray(block: Pointer, count: usize, size: usize) -> Pointer {
    // SAFETY: as above. A size that overflows is refused as too large.
    unsafe { libc::realloc(block, count.saturating_mul(size)) }
}

pub unsafe extern "C" fn realloc(block: Pointer, size: usize) -> Pointer {
    let Some(realloc) = next::REALLOC.get() else { return null_mut() };
    let block = Waiting::new(block);
    // SAFETY: the caller's promise.
    let resize = |block| forward(|| unsafe { realloc(block, size) });
    if block.get().is_null() {
        return new_block(size, false, || Some(resize(null_mut())));
    } else if !is_on(Source::Malloc) {
        return resize(block.take());
    }
    // The program may have used all of this, and not only what it asked for.
    // SAFETY: the caller's promise.
    let usable = unsafe { next::usable_size(block.get()) };
    if route::get().is_inside() {
        let Some(usable) = usable else { return resize(block.take()) };
        // SAFETY: the caller's promise.
        return unsafe { copy_and_free(block.take(), usable, size) };
    }
    let start = Registers::here();
    with_room::<{ 2 * WIPED_BYTES }, _>(|| {
        let old = block.get();
        // The new address is put in this frame at once, since no scan reads a spare stack.
        let resize = || {
            block.set(resize(old));
            block.get().cast()
        };
        let resize_and_wipe = || {
            match usable.and_then(layout_of) {
                // SAFETY: the block is live, and has that many usable bytes.
                Some(layout) if layout_of(size).is_some() => unsafe {
                    wipe::around_realloc(old.cast(), layout, size, Inner::System, resize)
                },
                _ => resize(),
            }
        };
        c_blocks::reallocate(old.addr(), size, &start, &resize_and_wipe);
    });
    block.take()
}

/// A `realloc` as a `malloc` and a `free`, so that the `free` can wait.
///
/// # Safety
/// The block is live, and has `usable` bytes.
#[cold]
unsafe fn copy_and_free(block: Pointer, usable: usize, size: usize) -> Pointer {
    // SAFETY: the caller's promise. The new block is apart from the old one.
    unsafe {
        let moved = malloc(size);
        if !moved.is_null() {
            block.copy_to_nonoverlapping(moved, usable.min(size));
            free(block);
        }
        moved
    }
}

pub unsafe extern "C" fn malloc_usable_size(block: Pointer) -> usize {
    let Some(usable_size) = next::USABLE_SIZE.get() else { return 0 };
    if is_on(Source::Malloc) {
        USES_SPARE_BYTES.store(true, Relaxed);
    }
    // SAFETY: the caller's promise.
    forward(|| unsafe { usable_size(block) })
}

/// Set once C code asks for a block's usable size, and so may keep pointers past the size it allocated.
static USES_SPARE_BYTES: AtomicBool = AtomicBool::new(false);

/// How much of a block C code may have used, or 0 if it has kept to what it asked for. Only the leak scan
/// calls this, for a live block of C's that no thread can free meanwhile.
pub(crate) fn usable_bytes(address: usize) -> usize {
    // SAFETY: the block is live.
    let usable = || unsafe { next::usable_size(address as Pointer) };
    USES_SPARE_BYTES.load(Relaxed).then(usable).flatten().unwrap_or(0)
}
