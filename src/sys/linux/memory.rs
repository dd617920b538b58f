//! Pages straight from the kernel.

use super::keeping_errno;
use std::ptr::{self, NonNull};

/// Whether [`map`] returns zeroed memory.
pub const MAPS_ARE_ZEROED: bool = true;

pub fn page_bytes() -> usize {
    // SAFETY: `getauxval` has no preconditions.
    (unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize).max(4096)
}

/// Maps `bytes` at a multiple of `align`. Both are multiples of the page size.
pub fn map(bytes: usize, align: usize) -> Option<NonNull<u8>> {
    keeping_errno(|| {
        let padded = bytes.checked_add(align)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs no other.
        let base = unsafe { libc::mmap(ptr::null_mut(), padded, access, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return None;
        }
        // The highest aligned place, so that successive mappings adjoin and the kernel joins them.
        let head = align - base.addr() % align;
        let start = base.wrapping_byte_add(head);
        // SAFETY: the head is part of the new mapping, and unused.
        unsafe { libc::munmap(base, head) };
        if head < align {
            // SAFETY: so is the tail.
            unsafe { libc::munmap(start.wrapping_byte_add(bytes), align - head) };
        }
        NonNull::new(start.cast())
    })
}

/// # Safety
/// The memory came from [`map`] with this size, and is no longer used.
pub unsafe fn unmap(start: NonNull<u8>, bytes: usize, _align: usize) {
    // SAFETY: the caller's promise.
    keeping_errno(|| unsafe { libc::munmap(start.as_ptr().cast(), bytes) });
}

/// Commits pages that are about to be filled, in one call in place of a fault for each.
pub fn prefault(start: NonNull<u8>, bytes: usize) {
    // SAFETY: this advice changes no contents. Kernels before 5.14 refuse it, which is harmless.
    keeping_errno(|| unsafe {
        libc::madvise(start.as_ptr().cast(), bytes, libc::MADV_POPULATE_WRITE)
    });
}

pub fn prefer_huge_pages(start: NonNull<u8>, bytes: usize) {
    // SAFETY: this advice changes no contents.
    keeping_errno(|| unsafe { libc::madvise(start.as_ptr().cast(), bytes, libc::MADV_HUGEPAGE) });
}

/// Whether the process could map that many more bytes.
pub fn has_room_for(bytes: usize) -> bool {
    let page = page_bytes();
    let bytes = bytes.next_multiple_of(page);
    // SAFETY: the mapping was just made, with this size.
    map(bytes, page).map(|start| unsafe { unmap(start, bytes, page) }).is_some()
}
