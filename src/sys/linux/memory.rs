//! Pages straight from the kernel.

use super::errno::keeping_errno;
use crate::sys::unix::pages;
use std::ptr::NonNull;

pub fn page_bytes() -> usize {
    // SAFETY: `getauxval` has no preconditions.
    (unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize).max(4096)
}

pub fn map(bytes: usize, align: usize, hint: Option<usize>) -> Option<NonNull<u8>> {
    keeping_errno(|| pages::map(bytes, align, hint))
}

/// # Safety
/// As for [`pages::unmap`].
pub unsafe fn unmap(start: NonNull<u8>, bytes: usize, align: usize) {
    // SAFETY: the caller's promise.
    keeping_errno(|| unsafe { pages::unmap(start, bytes, align) });
}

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

pub fn has_room_for(bytes: usize) -> bool {
    let page = page_bytes();
    let bytes = bytes.next_multiple_of(page);
    // SAFETY: the mapping was just made, with this size.
    map(bytes, page, None).map(|start| unsafe { unmap(start, bytes, page) }).is_some()
}

/// The resident bytes of anonymous memory, in whole pages. Unmapped stretches count as none.
pub fn resident_in(range: std::ops::Range<usize>) -> u64 {
    if range.is_empty() {
        return 0;
    }
    let (page, mut flags) = (page_bytes(), [0u8; 2048]);
    let steps = (range.start / page * page..range.end).step_by(flags.len() * page);
    let pages = steps.map(|start| {
        let count = (range.end - start).div_ceil(page).min(flags.len());
        // SAFETY: the kernel writes one byte for each page.
        let is_known =
            unsafe { libc::mincore(start as *mut _, count * page, flags.as_mut_ptr()) } == 0;
        flags[..count].iter().filter(|&&flag| is_known && flag & 1 == 1).count()
    });
    (pages.sum::<usize>() * page) as u64
}

/// False only if the kernel says that nothing is mapped at this page.
#[cfg(can_capture)]
pub fn is_mapped(page: usize) -> bool {
    use super::errno::errno;
    // SAFETY: it only asks about one page.
    keeping_errno(|| unsafe { libc::mincore(page as _, 1, &mut 0) } == 0 || errno() != libc::ENOMEM)
}
