//! std's table of threads, which its stack overflow message uses. A removed entry stays behind, with
//! addresses in a stack that has been unmapped, where a large block may lie by now.

use crate::leak::scan::halt::Halt;
use crate::leak::scan::memory::reader::{Extent, Reader};

/// The size of the table's B-tree node in Rust 1.94 and 1.95. A test fails if it changes.
const NODE_BYTES: usize = 544;
const PAGE_BYTES: usize = 4096;
const MAX_GUARD_BYTES: usize = 128 << 10;

/// Whether the block has that size, and the bounds of what can be a stack's guard.
#[inline(always)]
pub fn is_node(reader: &mut Reader, block: Extent) -> Result<bool, Halt> {
    let (mut has_guard, mut start) = (false, 0);
    if cfg!(unix) && block.end - block.start == NODE_BYTES {
        reader.each_word_of(block, |end| {
            has_guard |= start > MAX_GUARD_BYTES
                && (start | end).is_multiple_of(PAGE_BYTES)
                && (1..=MAX_GUARD_BYTES).contains(&end.wrapping_sub(start));
            start = end;
        })?;
    }
    Ok(has_guard)
}
