//! Pages straight from the system.

use super::keeping_last_error;
use std::ptr::{NonNull, null};
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, MEMORY_BASIC_INFORMATION, PAGE_NOACCESS, PAGE_READWRITE,
    VirtualAlloc, VirtualFree, VirtualQuery,
};

pub fn page_bytes() -> usize {
    4096
}

/// The run of like pages that starts with the page of `address`. `None` past the last address.
pub(super) fn region_at(address: usize) -> Option<MEMORY_BASIC_INFORMATION> {
    let mut region = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: the pointer and the size are of that struct.
    let written = keeping_last_error(|| unsafe {
        VirtualQuery(address as _, &mut region, size_of_val(&region))
    });
    (written != 0).then_some(region)
}

/// A reservation cannot be trimmed, so only its aligned part is committed.
pub fn map(bytes: usize, align: usize, hint: Option<usize>) -> Option<NonNull<u8>> {
    let padded = bytes.checked_add(align)?;
    // SAFETY: the part that is committed lies in the new reservation.
    keeping_last_error(|| unsafe {
        let reserve = |at, bytes| NonNull::new(VirtualAlloc(at, bytes, MEM_RESERVE, PAGE_NOACCESS));
        let hinted = hint.and_then(|at| reserve(at as _, bytes));
        let base = hinted.or_else(|| reserve(null(), padded))?.as_ptr();
        let aligned = base.map_addr(|it| it.next_multiple_of(align));
        let start = VirtualAlloc(aligned, bytes, MEM_COMMIT, PAGE_READWRITE);
        if start.is_null() {
            VirtualFree(base, 0, MEM_RELEASE);
        }
        NonNull::new(start.cast())
    })
}

/// # Safety
/// The memory came from [`map`], and is no longer used.
pub unsafe fn unmap(start: NonNull<u8>, _bytes: usize, _align: usize) {
    if let Some(region) = region_at(start.addr().get()) {
        // SAFETY: the caller's promise.
        keeping_last_error(|| unsafe { VirtualFree(region.AllocationBase, 0, MEM_RELEASE) });
    }
}

pub fn prefault(_start: NonNull<u8>, _bytes: usize) {}

pub fn prefer_huge_pages(_start: NonNull<u8>, _bytes: usize) {}

pub fn has_room_for(bytes: usize) -> bool {
    // SAFETY: the mapping was just made.
    map(bytes, page_bytes(), None)
        .map(|start| unsafe { unmap(start, bytes, page_bytes()) })
        .is_some()
}
