//! Reading memory that may be unmapped or another thread's.

use super::{maps::can_read, memory::region_at};
use crate::sys::cpu;
use std::cell::Cell;
use std::ops::Range;

pub fn is_readable(address: usize) -> bool {
    region_at(address).is_some_and(|region| can_read(&region))
}

pub fn has_userfaultfd() -> bool {
    false
}

/// Copies this process's memory while its other threads are stopped.
pub struct Copier {
    /// The last region that was found readable.
    readable: Cell<(usize, usize)>,
}

impl Copier {
    pub fn new() -> Option<Self> {
        Some(Self { readable: Cell::default() })
    }

    pub fn without_waiting() -> Option<Self> {
        Self::new()
    }

    /// Fills `words` from `address` as far as its region goes, and returns how many it filled.
    pub fn copy(&self, address: usize, words: &mut [usize]) -> usize {
        if !(self.readable.get().0..self.readable.get().1).contains(&address) {
            let Some(region) = region_at(address).filter(can_read) else { return 0 };
            self.readable
                .set((region.BaseAddress.addr(), region.BaseAddress.addr() + region.RegionSize));
        }
        let count = words.len().min((self.readable.get().1 - address) / size_of::<usize>());
        for (word, address) in
            words[..count].iter_mut().zip((address..).step_by(size_of::<usize>()))
        {
            // SAFETY: the region is readable, and no thread runs that could change that.
            *word = unsafe { cpu::load_word(address) };
        }
        count
    }
}

/// Windows does not tell a page that was never used from one that is paged out, so all are read.
pub struct PageMap;

impl PageMap {
    pub fn new() -> Self {
        Self
    }

    /// A page that cannot be read is taken for a guard.
    pub fn is_present(&self, _address: usize) -> bool {
        false
    }

    pub fn is_exact(&self) -> bool {
        true
    }

    pub fn each_used(
        &self,
        range: Range<usize>,
        _: crate::sys::mapping::Pages,
        visit: &mut dyn FnMut(Range<usize>) -> bool,
    ) {
        visit(range);
    }
}
