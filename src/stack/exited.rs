//! The stacks of exited threads. glibc keeps them mapped for reuse, full of stale pointers.

#![deny(unsafe_code)]

use crate::hash::{self, Map};
use crate::sync::SpinLock;
use crate::sys;
use std::ops::Range;

/// A thread that is never joined keeps its stack. The kernel's usual limit on mappings allows half this many.
const MAX_STACKS: usize = 1 << 16;

pub struct ExitedStack {
    pub addresses: Range<usize>,
    /// The address of a thread-local word that holds [`tombstone_at`] until the stack is reused.
    pub tombstone: usize,
    /// glibc's `struct pthread`, which holds the thread's result until it is joined.
    pub descriptor: Range<usize>,
    /// The address of the descriptor's pointer to the freed start argument, or 0.
    pub stale_word: usize,
    /// How many threads had exited before.
    number: usize,
}

/// The marker that an exited thread writes at `address`.
pub fn tombstone_at(address: usize) -> usize {
    hash::mix(address as u64) as usize | 1 << (usize::BITS - 1)
}

/// The stacks by the address of each one's top, and the count of exits. The lock is only ever taken under
/// that of the list of threads, so a fork or a scan that holds that one finds this free.
pub static EXITED: SpinLock<(Map<usize, ExitedStack>, usize)> = SpinLock::new((hash::new_map(), 0));

/// Notes that the calling thread, whose stack has these addresses, is exiting.
pub fn add(addresses: Range<usize>, stale_word: usize) {
    let (word, (stacks, exits)) = (&sys::local::get().tombstone, &mut *EXITED.lock());
    let (tombstone, descriptor) = (word.as_ptr().addr(), sys::thread_descriptor());
    // glibc unmaps the oldest first.
    if stacks.len() == MAX_STACKS {
        stacks.retain(|_, stack| *exits - stack.number <= MAX_STACKS / 2);
    }
    if addresses.contains(&tombstone) && stacks.try_reserve(1).is_ok() {
        word.set(tombstone_at(tombstone));
        let stack = ExitedStack { addresses, tombstone, descriptor, stale_word, number: *exits };
        stacks.insert(stack.addresses.end, stack);
        *exits += 1;
    }
}
