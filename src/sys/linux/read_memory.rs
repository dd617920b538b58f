//! Reading memory that may be unmapped, uninitialised or another thread's.

use super::errno::{errno, keeping_errno};
use super::{memory::page_bytes, proc_file, sandbox, thread::thread_id};
use crate::sys::mapping::Pages;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Whether the aligned word at `address` can be read just now.
pub fn is_readable(address: usize) -> bool {
    // `rt_sigprocmask` reads the set before it checks `how`: `EFAULT` if unreadable, else `EINVAL`.
    keeping_errno(|| {
        // SAFETY: an invalid request changes nothing.
        let result =
            unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, address, 0usize, 8usize) };
        address != 0 && result == -1 && errno() == libc::EINVAL
    })
}

/// Whether a `userfaultfd` is open, so that a page fault may wait on one of the process's threads.
pub fn has_userfaultfd() -> bool {
    let mut found = false;
    proc_file::each_descriptor(|_, target| found |= target == b"anon_inode:[userfaultfd]");
    found
}

/// Copies this process's memory by way of the kernel, which answers a bad address with an error.
pub struct Copier {
    thread: i32,
    /// `/proc/thread-self/mem`, for when `process_vm_readv` is refused or could block.
    file: Option<File>,
}

impl Copier {
    /// `None` if neither `process_vm_readv` nor the `mem` file works.
    pub fn new() -> Option<Self> {
        let direct = || Some(Self { thread: thread_id(), file: None }).filter(Self::works);
        // Seccomp filters often treat `process_vm_readv` as a debugger's call, and may kill for it.
        if sandbox::has_inherited_sandbox() || sandbox::is_self_sandboxed() {
            Self::without_waiting().or_else(direct)
        } else {
            direct().or_else(Self::without_waiting)
        }
    }

    /// A slower copier that fails instead of blocking on a page that awaits `userfaultfd`. It can
    /// also read pages that the program has made inaccessible.
    pub fn without_waiting() -> Option<Self> {
        let file = proc_file::open(c"/proc/thread-self/mem")?;
        Some(Self { thread: 0, file: Some(file) }).filter(Self::works)
    }

    fn works(&self) -> bool {
        let sample = [1usize];
        self.copy(sample.as_ptr().expose_provenance(), &mut [0]) == 1
    }

    /// Fills `words` from `address` as far as it can, and returns how many it filled.
    pub fn copy(&self, address: usize, words: &mut [usize]) -> usize {
        let length = size_of_val(words);
        let bytes = if let Some(file) = &self.file {
            // SAFETY: any bytes are valid words, and words are valid bytes.
            let buffer =
                unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), length) };
            file.read_at(buffer, address as u64).unwrap_or(0)
        } else {
            let to = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: length };
            let from = libc::iovec { iov_base: address as *mut _, iov_len: length };
            // SAFETY: the kernel writes only to `words`, and checks the other address.
            unsafe { libc::process_vm_readv(self.thread, &to, 1, &from, 1, 0) }.max(0) as usize
        };
        bytes / size_of::<usize>()
    }
}

/// Tells which pages the process has written to, so that a scan leaves the others untouched.
pub struct PageMap {
    file: Option<File>,
    page: usize,
    /// Whether a private page that is not resident is sure to be unused.
    has_no_swapped_pages: bool,
}

impl PageMap {
    pub fn new() -> Self {
        let file = proc_file::open(c"/proc/thread-self/pagemap");
        let mut map = Self { file, page: page_bytes(), has_no_swapped_pages: false };
        // Some sandboxes fake `pagemap`. Test it on this stack page, which is surely in use.
        let (here, mut seen) = ((&raw const map).addr(), false);
        map.each_used(here..here + 1, Pages::Written, &mut |part| {
            seen |= !part.is_empty();
            true
        });
        if !seen || map.file.is_none() {
            map.file = None;
            proc_file::each_line(c"/proc/thread-self/status", |line| {
                map.has_no_swapped_pages |= proc_file::field(line, "VmSwap:", 10) == Some(0);
            });
        }
        map
    }

    /// Whether it can tell the pages that the process wrote from those that match a file.
    pub fn is_exact(&self) -> bool {
        self.file.is_some()
    }

    /// Whether the page is in memory. Unlike [`Self::each_used`], this does not take a guard region
    /// for a page that is swapped out.
    pub fn is_present(&self, address: usize) -> bool {
        let (page, mut entry) = (address / self.page, [0; 8]);
        let read = self.file.as_ref().map(|file| file.read_exact_at(&mut entry, page as u64 * 8));
        let is_known = matches!(read, Some(Ok(()))) || self.fill_by_residence(page, &mut entry);
        is_known && u64::from_ne_bytes(entry) >> 63 == 1
    }

    /// Synthesises `pagemap` entries from page `first` on with `mincore`, since a process that has
    /// dropped privileges may be unable to open the file. Misses swapped-out pages.
    fn fill_by_residence(&self, first: usize, entries: &mut [u8]) -> bool {
        let count = entries.len() / 8;
        // SAFETY: the kernel writes one byte for each page.
        let known = unsafe {
            libc::mincore((first * self.page) as *mut _, count * self.page, entries.as_mut_ptr())
        } == 0;
        for index in (0..count).rev() {
            let entry = u64::from(entries[index] & 1) << 63;
            entries[index * 8..][..8].copy_from_slice(&entry.to_ne_bytes());
        }
        known
    }

    /// Calls `visit` on the parts of `range` that may hold data, until it returns false. Each
    /// unused run yields an empty range, so that `visit` can give up in a huge unused mapping.
    pub fn each_used(
        &self,
        range: Range<usize>,
        pages: Pages,
        visit: &mut dyn FnMut(Range<usize>) -> bool,
    ) {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        const OF_A_FILE: u64 = 1 << 61;
        let mut entries = [0u8; 16 << 10];
        let (mut at, shared) = (range.start, pages != Pages::Written);
        let file = if pages == Pages::Cached { None } else { self.file.as_ref() };
        while at < range.end {
            let first = at / self.page;
            let wanted = (range.end.div_ceil(self.page) - first).min(entries.len() / 8);
            let buffer = &mut entries[..wanted * 8];
            let read = file.map(|file| file.read_exact_at(buffer, first as u64 * 8));
            let is_known = matches!(read, Some(Ok(())))
                || (shared || self.has_no_swapped_pages) && self.fill_by_residence(first, buffer);
            if !is_known {
                visit(at..range.end);
                return;
            }
            let is_used = |entry: &[u8; 8]| {
                let entry = u64::from_ne_bytes(*entry);
                entry & PRESENT_OR_SWAPPED != 0 && (shared || entry & OF_A_FILE == 0)
            };
            for run in buffer.as_chunks::<8>().0.chunk_by(|a, b| is_used(a) == is_used(b)) {
                let end = ((at / self.page + run.len()) * self.page).min(range.end);
                if !visit(if is_used(&run[0]) { at..end } else { end..end }) {
                    return;
                }
                at = end;
            }
        }
    }
}
