//! What a block's size says of the size that was asked for.

use crate::leak::estimates;
use std::ops::Range;

/// glibc rounds a size up to 16 bytes, and does not split off a rest that is too small for a chunk.
const MAX_SPARE_BYTES: usize = 56;

/// Whether a block could have been asked for with that size. In `sampled` mode it has its chunk's size.
#[inline(always)]
pub fn fits(block: &Range<usize>, size: usize) -> bool {
    block.len() == size || block.len() > size && is_rounding(block, block.len() - size)
}

fn is_rounding(block: &Range<usize>, spare_bytes: usize) -> bool {
    estimates::is_sampled() && {
        // A chunk with a mapping of its own has whole pages.
        let page = crate::sys::page_bytes();
        spare_bytes <= MAX_SPARE_BYTES + if block.end.is_multiple_of(page) { page } else { 0 }
    }
}
