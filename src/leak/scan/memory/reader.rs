//! Reading memory for a scan, without faulting and without touching pages that were never used.

use super::mappings::Mappings;
use crate::internal::MmapVec;
use crate::leak::scan::halt::{Halt, check_time};
use crate::sys::maps::Backing;
use crate::sys::{self, Deadline, Pages, cpu, read_memory};
use std::ops::Range;

pub const WORD: usize = size_of::<usize>();
/// From this size on, the kernel is first asked which pages are in use.
pub const LARGE_BYTES: usize = 64 << 10;
const WINDOW_WORDS: usize = LARGE_BYTES / WORD;
/// Read-ahead size, for when the next reads will be nearby.
const AHEAD_BYTES: usize = 16 << 10;
/// A larger file is a database, whose cached pages would take long to read, and swell the resident size.
const MAX_CACHED_BYTES: usize = 1 << 30;

pub struct Reader {
    pages: read_memory::PageMap,
    window: Window,
    deadline: Deadline,
    words_until_check: usize,
    /// Whether direct loads are allowed. False if one could block on a `userfaultfd` handler.
    may_load: bool,
}

/// A copy of some memory, made by the kernel.
struct Window {
    copier: read_memory::Copier,
    /// For the pages that `copier` fails on, such as those that the program has locked.
    second_copier: Option<read_memory::Copier>,
    /// Whether a page that is in memory could not be read.
    has_missed_pages: bool,
    words: MmapVec<usize>,
    addresses: Range<usize>,
}

impl Window {
    /// The buffered words from `address` on. On a miss, refills the buffer up to `limit`.
    fn from(&mut self, address: usize, limit: usize) -> &[usize] {
        if !self.addresses.contains(&address) {
            let wanted = (limit.saturating_sub(address) / WORD).min(WINDOW_WORDS);
            self.addresses =
                address..address + WORD * self.copier.copy(address, &mut self.words[..wanted]);
        }
        &self.words[(address - self.addresses.start) / WORD..self.addresses.len() / WORD]
    }

    /// Fills the buffer from `address` to the end of its page, if that is in memory.
    #[cold]
    fn read_locked_page(&mut self, address: usize, pages: &read_memory::PageMap) {
        if !pages.is_present(address) {
            return;
        }
        if self.second_copier.is_none() {
            self.second_copier = read_memory::Copier::without_waiting();
        }
        let rest = &mut self.words[..((address + 1).next_multiple_of(4096) - address) / WORD];
        let count = self.second_copier.as_ref().map_or(0, |copier| copier.copy(address, rest));
        self.addresses = address..address + WORD * count;
        self.has_missed_pages |= count == 0;
    }

    fn each_word(
        &mut self,
        range: Range<usize>,
        limit: usize,
        pages: &read_memory::PageMap,
        visit: &mut impl FnMut(usize, usize),
    ) {
        let mut at = range.start;
        while at < range.end {
            if self.from(at, limit).is_empty() {
                self.read_locked_page(at, pages);
            }
            let words =
                &self.words[(at - self.addresses.start) / WORD..self.addresses.len() / WORD];
            let words = &words[..words.len().min((range.end - at) / WORD)];
            words.iter().enumerate().for_each(|(index, &word)| visit(at + index * WORD, word));
            // A page that cannot be read is passed over.
            at = if words.is_empty() {
                (at + 1).next_multiple_of(sys::page_bytes())
            } else {
                at + size_of_val(words)
            };
        }
    }
}

fn whole_words(range: Range<usize>) -> Range<usize> {
    range.start.next_multiple_of(WORD)..range.end & !(WORD - 1)
}

/// The memory to read for one block.
#[derive(Clone, Copy)]
pub struct Extent {
    pub start: usize,
    pub end: usize,
    /// Usable bytes past `end`, if C code may keep pointers there.
    pub spare_bytes: usize,
    pub stays_mapped: bool,
}

impl Reader {
    pub fn new(deadline: Deadline) -> Result<Self, Halt> {
        let words = MmapVec::filled(WINDOW_WORDS, || 0).ok_or(Halt::NoMemory)?;
        let copier = read_memory::Copier::new().ok_or(Halt::NoProc)?;
        let window =
            Window { copier, second_copier: None, has_missed_pages: false, words, addresses: 0..0 };
        let pages = read_memory::PageMap::new();
        Ok(Self { pages, window, deadline, words_until_check: 0, may_load: true })
    }

    /// Call it once threads are stopped, so that no read blocks on a stopped `userfaultfd` handler.
    pub fn avoid_waiting_for_pages(&mut self) -> Result<(), Halt> {
        if read_memory::has_userfaultfd() {
            self.window.copier = read_memory::Copier::without_waiting().ok_or(Halt::NoProc)?;
            self.may_load = false;
        }
        Ok(())
    }

    /// Drops what it has read ahead, for when the threads have run since.
    #[cfg(glibc)]
    pub fn forget(&mut self) {
        self.window.addresses = 0..0;
    }

    /// Whether it can tell which pages of a file the process has written to.
    pub fn knows_written_pages(&self) -> bool {
        self.pages.is_exact()
    }

    /// Counts `words` as read, and checks the deadline about every 65,536 words.
    #[inline]
    pub fn spend(&mut self, words: usize) -> Result<(), Halt> {
        self.words_until_check = self.words_until_check.saturating_sub(words + 16);
        if self.words_until_check == 0 {
            self.words_until_check = 1 << 16;
            check_time(self.deadline)?;
        }
        Ok(())
    }

    /// One aligned word. Reads ahead, but not past `limit`.
    #[inline]
    pub fn word(&mut self, address: usize, limit: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) {
            return None;
        }
        self.window.from(address, limit.min(address.saturating_add(AHEAD_BYTES))).first().copied()
    }

    /// Calls `visit` with the address and value of each word in `range`. Reads ahead up to `limit`.
    pub fn each_word(
        &mut self,
        range: Range<usize>,
        limit: usize,
        mut visit: impl FnMut(usize, usize),
    ) -> Result<(), Halt> {
        let range = whole_words(range);
        if range.len() >= LARGE_BYTES {
            return self.each_used_word(range, Pages::Written, visit);
        }
        let limit = limit.clamp(range.end, range.end + AHEAD_BYTES);
        self.window.each_word(range.clone(), limit, &self.pages, &mut visit);
        self.spend(range.len() / WORD)
    }

    /// Like `each_word`, but only for `which` pages. Reading an unused page of a shared mapping would
    /// commit it.
    pub fn each_used_word(
        &mut self,
        range: Range<usize>,
        which: Pages,
        mut visit: impl FnMut(usize, usize),
    ) -> Result<(), Halt> {
        const STEP_BYTES: usize = 4 << 20;
        let Self { pages, window, deadline, .. } = self;
        pages.each_used(whole_words(range), which, &mut |used| {
            used.clone().step_by(STEP_BYTES).all(|start| {
                let end = used.end.min(start + STEP_BYTES);
                window.each_word(start..end, end, pages, &mut visit);
                deadline.is_ahead()
            }) && deadline.is_ahead()
        });
        check_time(*deadline)
    }

    /// Like `each_word`, for memory of any kind but a device's. It commits no page.
    pub fn each_word_in(
        &mut self,
        mappings: &Mappings,
        range: Range<usize>,
        mut visit: impl FnMut(usize, usize),
    ) -> Result<(), Halt> {
        for (mapping, part) in mappings.overlapping(range) {
            match mapping.backing {
                Backing::Foreign => {}
                Backing::SharedMemory | Backing::SharedFile | Backing::Ring => {
                    // The kernel may have unmapped a page that the program wrote, and still cache it.
                    // Of a file that cannot be written, it calls every page cached.
                    let is_modest = mapping.writable && mapping.range.len() <= MAX_CACHED_BYTES;
                    let is_file = mapping.backing == Backing::SharedFile;
                    let which = if is_file && is_modest { Pages::Cached } else { Pages::Mapped };
                    self.each_used_word(part, which, &mut visit)?;
                }
                Backing::Anonymous | Backing::MainStack if mapping.readable => {
                    self.each_word(part, mapping.range.end, &mut visit)?;
                }
                _ => self.each_used_word(part, Pages::Written, &mut visit)?,
            }
        }
        Ok(())
    }

    /// Whether, since the last call, a page that is in memory could not be read.
    pub fn take_missed_pages(&mut self) -> bool {
        std::mem::take(&mut self.window.has_missed_pages)
    }

    /// Whether a file's page is in memory, so that reading it will not wait for the file system.
    pub fn has_page_at(&self, address: usize) -> bool {
        let mut is_used = false;
        self.pages.each_used(address..address + WORD, Pages::Mapped, &mut |used| {
            is_used |= !used.is_empty();
            true
        });
        is_used
    }

    /// Calls `visit` with each multiple of `step` in `range` that `is_wanted` and whose page is in use, and the
    /// words there.
    pub fn each_header<const WORDS: usize>(
        &mut self,
        range: Range<usize>,
        step: usize,
        is_wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(usize, [usize; WORDS]),
    ) -> Result<(), Halt> {
        let Self { pages, window, deadline, .. } = self;
        pages.each_used(range, Pages::Written, &mut |used| {
            (used.start.next_multiple_of(step)..used.end)
                .step_by(step)
                .filter(|&it| is_wanted(it))
                .all(|start| {
                    if let Some(&words) = window.from(start, start + WORDS * WORD).first_chunk() {
                        visit(start, words);
                    }
                    deadline.is_ahead()
                })
                && deadline.is_ahead()
        });
        check_time(*deadline)
    }

    #[inline(always)]
    fn may_load_from(&self, block: Extent) -> bool {
        // Any whole page may be a guard region, which faults but does not show in the mappings.
        let has_whole_page = block.start.next_multiple_of(4096) + 4096 <= block.end;
        block.stays_mapped && self.may_load && !has_whole_page
    }

    /// The aligned word at `address`, if it lies in the block and needs no system call.
    #[cfg(linux_sys)]
    #[inline(always)]
    pub fn load(&self, block: Extent, address: usize) -> Option<usize> {
        let is_inside = address.is_multiple_of(WORD) && (block.start..block.end).contains(&address);
        // SAFETY: the block stays mapped and readable, and an aligned word lies in one page.
        (is_inside && self.may_load_from(block)).then(|| unsafe { cpu::load_word(address) })
    }

    /// Fills `words` from `address`. False if some could not be read.
    #[cfg(linux_sys)]
    pub fn copy(&self, address: usize, words: &mut [usize]) -> bool {
        self.window.copier.copy(address, words) == words.len()
    }

    #[inline]
    pub fn each_word_of(
        &mut self,
        block: Extent,
        mut visit: impl FnMut(usize),
    ) -> Result<(), Halt> {
        self.each_word_at(block, |_, word| visit(word))
    }

    /// Calls `visit` with the address and value of each word of a block.
    #[inline]
    pub fn each_word_at(
        &mut self,
        block: Extent,
        mut visit: impl FnMut(usize, usize),
    ) -> Result<(), Halt> {
        let range = whole_words(block.start..block.end + block.spare_bytes);
        if !self.may_load_from(block) {
            return self.each_word(range, 0, visit);
        }
        for address in range.clone().step_by(WORD) {
            // SAFETY: the block stays mapped and readable.
            visit(address, unsafe { cpu::load_word(address) });
        }
        self.spend(range.len() / WORD)
    }
}
