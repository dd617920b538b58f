//! Memory straight from `mmap`. It takes no lock, not even `malloc`'s, which the code that a signal
//! handler interrupted may hold.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[cfg(not(can_capture))]
use libc::munmap;

/// The program may define `mmap` in order to capture it, so the tracker goes straight to the kernel.
///
/// # Safety
/// The flags ask for a new anonymous mapping.
unsafe fn mmap(hint: usize, bytes: usize, access: c_int, flags: c_int) -> *mut c_void {
    // SAFETY: the caller's promise.
    #[cfg(can_capture)]
    return unsafe { libc::syscall(libc::SYS_mmap, hint, bytes, access, flags, -1, 0usize) as _ };
    // SAFETY: the caller's promise.
    #[cfg(not(can_capture))]
    return unsafe { libc::mmap(hint as _, bytes, access, flags, -1, 0) };
}

/// # Safety
/// Nothing uses the memory.
#[cfg(can_capture)]
unsafe fn munmap(start: *mut c_void, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_munmap, start, bytes) };
}

/// Where to ask for a mapping, or 0 for anywhere. The tracker's mappings lie far from where the
/// system puts the program's. Otherwise a stale copy of their addresses would keep alive a large
/// block that took their place.
pub fn place_for(bytes: usize) -> usize {
    const STEP_BYTES: usize = 256 << 10;
    const BELOW_STACK_BYTES: u64 = 20 << 40;
    const AREA_BYTES: u64 = 32 << 30;
    static TOP: AtomicUsize = AtomicUsize::new(0);
    static USED_BYTES: AtomicUsize = AtomicUsize::new(0);
    let here = (&raw const bytes).addr() as u64 & !(STEP_BYTES as u64 - 1);
    let top = here.saturating_sub(BELOW_STACK_BYTES) as usize;
    let top = TOP.compare_exchange(0, top, Relaxed, Relaxed).err().unwrap_or(top);
    let bytes = bytes.checked_next_multiple_of(STEP_BYTES).unwrap_or(0);
    let used = USED_BYTES.fetch_add(bytes, Relaxed).wrapping_add(bytes) as u64 % AREA_BYTES;
    if cfg!(leak_scan) { top.saturating_sub(used as usize) } else { 0 }
}

/// Keeps the program's memory off the next few multiples of 4 GiB. A small `u32` that overwrites the low half of a
/// stale pointer aims just past one, and glibc would start one in 64 of its threads' heaps there.
#[cfg(linux_sys)]
pub fn reserve_round_addresses() {
    const BYTES: usize = 64 << 10;
    let reserve = |hint: usize| {
        // SAFETY: a new anonymous mapping disturbs no other.
        let start =
            unsafe { mmap(hint, BYTES, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANON) };
        if start != libc::MAP_FAILED && start.addr() != hint {
            // SAFETY: it is new, and unused.
            unsafe { munmap(start, BYTES) };
        }
        (start != libc::MAP_FAILED).then_some(start.addr())
    };
    // The kernel hands out addresses downwards from the first.
    let next = reserve(0).unwrap_or(0) >> 32;
    (1..=next).rev().take(4).for_each(|multiple| _ = reserve(multiple << 32));
}

pub fn map(bytes: usize, align: usize, hint: Option<usize>) -> Option<NonNull<u8>> {
    let padded = bytes.checked_add(align)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    let place = hint.unwrap_or_else(|| place_for(bytes));
    // SAFETY: a new anonymous mapping disturbs no other.
    let base = unsafe { mmap(place.saturating_sub(align), padded, access, flags) };
    if base == libc::MAP_FAILED {
        return None;
    }
    // Take the highest aligned address, so that successive mappings adjoin and get merged.
    let head = align - base.addr() % align;
    let start = base.wrapping_byte_add(head);
    // SAFETY: the head is part of the new mapping, and unused.
    unsafe { munmap(base, head) };
    if head < align {
        // SAFETY: so is the tail.
        unsafe { munmap(start.wrapping_byte_add(bytes), align - head) };
    }
    NonNull::new(start.cast())
}

/// # Safety
/// The memory came from [`map`] with this size and alignment, and is no longer used.
pub unsafe fn unmap(start: NonNull<u8>, bytes: usize, _align: usize) {
    // SAFETY: the caller's promise.
    unsafe { munmap(start.as_ptr().cast(), bytes) };
}
