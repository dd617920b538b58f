//! Which 64-byte lines of free memory may still have pointers in them.
//!
//! Pages that are 2 GiB apart share an entry, and updates can race. At worst, a clean line is
//! treated as dirty or a dirty one is missed.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const LINE_BYTES: usize = 64;
pub const PAGE_BYTES: usize = 64 * LINE_BYTES;

/// A bit for each line of a page.
static PAGES: [AtomicU64; 1 << 19] = [const { AtomicU64::new(0) }; 1 << 19];

/// The table's own addresses. Its bits can look like pointers, so a scan leaves it out.
#[cfg(leak_scan)]
pub fn table() -> Range<usize> {
    PAGES.as_ptr_range().start.addr()..PAGES.as_ptr_range().end.addr()
}

/// Calls `visit` with each page's address, its entry and a mask of the lines that `range` touches.
#[inline(always)]
fn each_page(range: Range<usize>, mut visit: impl FnMut(usize, &AtomicU64, u64)) {
    let (last, mut page) = (range.end - 1, range.start / PAGE_BYTES);
    let mut lines = u64::MAX << (range.start / LINE_BYTES % 64);
    while page < last / PAGE_BYTES {
        visit(page * PAGE_BYTES, &PAGES[page % PAGES.len()], lines);
        (page, lines) = (page + 1, u64::MAX);
    }
    lines &= u64::MAX >> (63 - last / LINE_BYTES % 64);
    visit(page * PAGE_BYTES, &PAGES[page % PAGES.len()], lines);
}

/// `range` must not be empty.
#[inline(always)]
pub fn mark(range: Range<usize>) {
    each_page(range, |_, entry, lines| {
        let dirty = entry.load(Relaxed);
        if dirty | lines != dirty {
            entry.store(dirty | lines, Relaxed);
        }
    });
}

pub const SHORT_BYTES: usize = 2 * LINE_BYTES;

/// Marks the three lines that [`SHORT_BYTES`] from `start` can touch.
#[inline(always)]
pub fn mark_short(start: usize) {
    #[cold]
    #[inline(never)]
    fn mark_across_pages(start: usize) {
        mark(start..start + SHORT_BYTES);
    }
    let lines = 0b111u64.rotate_left((start / LINE_BYTES) as u32);
    let entry = &PAGES[start / PAGE_BYTES % PAGES.len()];
    let dirty = entry.load(Relaxed);
    // The top bit is the last line of the page, so there may be more in the next.
    if lines.cast_signed() < 0 {
        mark_across_pages(start);
    } else if dirty | lines != dirty {
        entry.store(dirty | lines, Relaxed);
    }
}

/// Calls `clean` on each dirty run in `range`, split at page boundaries, and marks it as clean.
/// `range` must not be empty.
#[inline(always)]
pub fn take(range: Range<usize>, mut clean: impl FnMut(Range<usize>)) {
    each_page(range.clone(), |page, entry, lines| {
        let dirty = entry.load(Relaxed);
        let (mut rest, mut cleaned) = (dirty & lines, 0);
        while rest != 0 {
            let first = rest.trailing_zeros() as usize;
            let count = (rest >> first).trailing_ones() as usize;
            let run = u64::MAX >> (64 - count) << first;
            let part = page + first * LINE_BYTES..page + (first + count) * LINE_BYTES;
            // A line only partly in the range stays dirty, for the neighbouring block.
            let shared = u64::from(part.start < range.start) << first
                | u64::from(part.end > range.end) << (first + count - 1);
            clean(part.start.max(range.start)..part.end.min(range.end));
            (rest, cleaned) = (rest & !run, cleaned | run & !shared);
        }
        if cleaned != 0 {
            entry.store(dirty & !cleaned, Relaxed);
        }
    });
}

/// Like [`take`] with fewer branches: calls `clean` with the address of each dirty line.
#[inline(always)]
pub fn take_lines(range: Range<usize>, mut clean: impl FnMut(usize)) {
    each_page(range.clone(), |page, entry, lines| {
        let dirty = entry.load(Relaxed);
        let (mut rest, mut cleaned) = (dirty & lines, 0);
        while rest != 0 {
            let index = rest.trailing_zeros() as usize;
            let line = page + index * LINE_BYTES;
            clean(line);
            cleaned |= u64::from((line >= range.start) & (line + LINE_BYTES <= range.end)) << index;
            rest &= rest - 1;
        }
        entry.store(dirty & !cleaned, Relaxed);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dirty_lines_are_taken_once_unless_shared() {
        let taken = |range| {
            let mut parts = Vec::new();
            take(range, |part| parts.push((part.start, part.end)));
            parts
        };
        mark(100..130);
        mark(4090..8200);
        assert_eq!(taken(80..8210), [(80, 192), (4032, 4096), (4096, 8192), (8192, 8210)]);
        assert_eq!(taken(0..9000), [(64, 128), (8192, 8256)]);
        assert_eq!(taken(0..9000), []);

        let lines = |range| {
            let mut lines = Vec::new();
            take_lines(range, |line| lines.push(line));
            lines
        };
        mark(4000..4200);
        assert_eq!(lines(4010..4200), [3968, 4032, 4096, 4160]);
        assert_eq!(lines(0..9000), [3968, 4160]);
    }
}
