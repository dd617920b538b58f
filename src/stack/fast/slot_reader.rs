//! Reading a stack that the fast walk cannot: one that is not the thread's own, as a fiber's or a signal's.

use crate::stack::Registers;
use crate::sys::{cpu, read_memory};
use std::ops::Range;

/// Reads stack slots, asking the kernel first about any page that is not the thread's own stack.
pub struct SlotReader {
    own_stack: Range<usize>,
    readable_page: usize,
}

/// The smallest page size of any supported target.
const PAGE_BYTES: usize = 4096;

impl SlotReader {
    pub fn new(own_stack: Range<usize>, start: Registers) -> Self {
        // Of the main thread's stack, only the part above the stack pointer is surely mapped.
        let own_stack = if own_stack.contains(&start.sp) { start.sp..own_stack.end } else { 0..0 };
        Self { own_stack, readable_page: start.sp / PAGE_BYTES }
    }

    pub fn read(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(8) {
            return None;
        }
        if !self.own_stack.contains(&address) && address / PAGE_BYTES != self.readable_page {
            self.readable_page =
                read_memory::is_readable(address).then_some(address / PAGE_BYTES)?;
        }
        // SAFETY: the word is aligned, and its page was found readable.
        Some(unsafe { cpu::load_word(address) })
    }
}
