//! The tables of std's `HashMap` and `HashSet`. A removed entry stays in its bucket, where its
//! stale pointers would keep alive whichever blocks reuse those addresses.
//!
//! Layout: the buckets in reverse order, a control byte for each, then a copy of the first group of
//! control bytes. The map points to the control bytes.

use crate::internal::MmapVec;
use crate::leak::scan::halt::Halt;
use crate::leak::scan::memory::reader::{Extent, Reader, WORD};
use std::ops::Range;

/// How many control bytes are copied: the width of the vector instructions that search them.
pub const GROUP_BYTES: usize = if cfg!(target_arch = "x86_64") { 16 } else { 8 };
const MIN_BUCKETS: usize = 4;
const FULL: u8 = 0;
const DELETED: u8 = 0x80;
const EMPTY: u8 = 0xff;

/// The number of buckets and the size of each, if the block has the size of a table whose buckets
/// are whole words.
#[inline(always)]
fn shape_of(size: usize) -> Option<(usize, usize)> {
    let bytes = size.checked_sub(GROUP_BYTES).filter(|&bytes| bytes > 0)?;
    let (buckets, bucket_bytes) =
        (1 << bytes.trailing_zeros(), (bytes >> bytes.trailing_zeros()) - 1);
    (buckets >= MIN_BUCKETS && bucket_bytes > 0 && bucket_bytes.is_multiple_of(WORD))
        .then_some((buckets, bucket_bytes))
}

/// Whether `address` is where the block's control bytes would be.
#[inline(always)]
pub fn is_control_address(block: Range<usize>, address: usize) -> bool {
    address != block.start
        && shape_of(block.len())
            .is_some_and(|(buckets, bytes)| address == block.start + buckets * bytes)
}

/// The same, for a block whose size may have been rounded up.
#[inline(always)]
pub fn may_be_control_address(block: Range<usize>, address: usize) -> bool {
    let fits = |buckets: usize| {
        let below = address - block.start;
        below.is_multiple_of(buckets * WORD)
            && super::sizes::fits(&block, below + buckets + GROUP_BYTES)
    };
    is_control_address(block.clone(), address)
        || crate::leak::estimates::is_sampled()
            && (block.start + 1..block.end).contains(&address)
            && (MIN_BUCKETS.ilog2()..=(block.end - address).ilog2()).any(|bits| fits(1 << bits))
}

/// Reads tables without their removed entries.
#[derive(Default)]
pub struct Tables {
    /// The addresses in tables that threads have in their registers or innermost frames, in order.
    /// With each is whether its thread was running.
    in_hand: MmapVec<(usize, bool)>,
    /// One table's control bytes.
    control: MmapVec<u8>,
}

impl Tables {
    /// Notes that a thread has `address`, which lies in `block`.
    ///
    /// A bucket is marked as empty before its entry is moved out or dropped. A thread that waits in
    /// such a drop has the entry's address. One that was running may be at any point of a change.
    pub fn add_in_hand(&mut self, block: Range<usize>, address: usize, runs: bool) -> Option<()> {
        if shape_of(block.len()).is_some() { self.in_hand.push((address, runs)) } else { Some(()) }
    }

    /// Call it after the last [`Self::add_in_hand`].
    pub fn finish(&mut self) {
        self.in_hand.sort_unstable();
    }

    /// Calls `visit` on each word of the block, but for those of a table's empty buckets.
    pub fn each_word(
        &mut self,
        reader: &mut Reader,
        block: Extent,
        mut visit: impl FnMut(usize),
    ) -> Result<(), Halt> {
        let in_hand = &self.in_hand[self.in_hand.partition_point(|it| it.0 < block.start)..];
        let in_hand = &in_hand[..in_hand.partition_point(|it| it.0 <= block.end)];
        let shape = shape_of(block.end - block.start);
        let (Some((buckets, bucket_bytes)), false) = (shape, in_hand.iter().any(|it| it.1)) else {
            return reader.each_word_of(block, visit);
        };
        let (control_at, control) = (block.start + buckets * bucket_bytes, &mut self.control);
        control.truncate(0);
        let end = block.end.next_multiple_of(WORD);
        reader.each_word_of(
            Extent { start: control_at, end, spare_bytes: 0, ..block },
            |word| {
                word.to_ne_bytes().into_iter().for_each(|byte| _ = control.push(byte));
            },
        )?;
        control.truncate(buckets + GROUP_BYTES);
        if !are_control_bytes(control, buckets) {
            return reader.each_word_of(block, visit);
        }
        let bucket_at = |address: usize| (control_at - 1 - address) / bucket_bytes;
        // The table's own code keeps the end of an entry.
        for address in in_hand.iter().flat_map(|it| [it.0, it.0 - 1]) {
            if (block.start..control_at - 1).contains(&address) {
                control[bucket_at(address)] = FULL;
            }
        }
        let entries = Extent { end: control_at, spare_bytes: 0, ..block };
        reader.each_word_at(entries, |address, word| {
            if control[bucket_at(address)] < DELETED {
                visit(word);
            }
        })
    }
}

fn are_control_bytes(bytes: &[u8], buckets: usize) -> bool {
    // A table that is smaller than a group has empty places up to the copy.
    let (copied, copy_at) = (buckets.min(GROUP_BYTES), buckets.max(GROUP_BYTES));
    bytes.len() == buckets + GROUP_BYTES
        && bytes[..copied] == bytes[copy_at..]
        && bytes[buckets..copy_at].iter().all(|&byte| byte == EMPTY)
        && bytes.iter().all(|&byte| byte <= DELETED || byte == EMPTY)
}
