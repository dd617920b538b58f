//! Facts about musl's `malloc`, which is called mallocng.

use crate::sys::linux::read_memory::is_readable;
use crate::sys::{MallocUsage, cpu};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// 0 until `malloc` has been tried, then [`NO_AREA`] or a page of its records of groups.
static AREA: AtomicUsize = AtomicUsize::new(0);
const NO_AREA: usize = 1;

/// The record of the group that a block is in, if the block has mallocng's header.
pub fn record_of(block: usize, mut read: impl FnMut(usize) -> Option<usize>) -> Option<usize> {
    // The header gives the distance from the group's start in units of 16 bytes, in 16 bits or 32.
    let header = read(block.checked_sub(8)?)?;
    let units = if header >> 32 & 0xff == 0 { header >> 48 } else { header & 0xffff_ffff };
    let group = block.checked_sub(16 * (units + 1))?;
    let record = read(group)?;
    (read(record.checked_add(16)?)? == group).then_some(record)
}

/// A page of records that is among the first. The first call must not be from a signal handler.
pub fn early_area() -> Option<usize> {
    if AREA.load(Relaxed) == 0 {
        let read = |at: usize| {
            // SAFETY: the word was found readable.
            (at.is_multiple_of(8) && is_readable(at)).then(|| unsafe { cpu::load_word(at) })
        };
        // SAFETY: the block is null or `malloc`'s, and is freed once.
        unsafe {
            let block = std::hint::black_box(libc::malloc(1));
            AREA.store(
                record_of(block.addr(), read).map_or(NO_AREA, |record| record & !4095),
                Relaxed,
            );
            libc::free(block);
        }
    }
    Some(AREA.load(Relaxed)).filter(|&area| area != NO_AREA)
}

/// Whether `malloc` is musl's own, and not one that the program links.
pub fn malloc_is_systems() -> bool {
    early_area().is_some()
}

/// It never does, but this is the call at the start in which `malloc` may be tried.
pub fn malloc_gives_chunks() -> bool {
    early_area();
    false
}

pub fn malloc_usage() -> Option<MallocUsage> {
    None
}
