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
    /// The address of a thread-local that holds [`tombstone_at`] until the stack is reused.
    pub tombstone: usize,
    /// glibc's `struct pthread`, which holds the thread's result until it is joined.
    pub descriptor: Range<usize>,
    /// The address of the descriptor's pointer to the freed start argument, or 0.
    pub stale_word: usize,
    /// How many threads had exited before.
    number: usize,
}

/// The marker that an exited thread writes at `address`.
fn tombstone_at(address: usize) -> u32 {
    hash::mix(address as u64) as u32 | 1 << 31
}

impl ExitedStack {
    /// Whether no thread has had the stack since. `read` gives the word at an aligned address.
    pub fn has_tombstone(&self, read: impl FnOnce(usize) -> Option<usize>) -> bool {
        let offset = self.tombstone % size_of::<usize>();
        let mark = tombstone_at(self.tombstone).to_ne_bytes();
        read(self.tombstone - offset)
            .is_some_and(|it| it.to_ne_bytes()[offset..].starts_with(&mark))
    }
}

/// The stacks by the address of each one's top, and the count of exits. The lock is only ever taken under
/// that of the list of threads, so a fork or a scan that holds that one finds this free.
pub static EXITED: SpinLock<(Map<usize, ExitedStack>, usize)> = SpinLock::new((hash::new_map(), 0));

/// Notes that the calling thread, whose stack has these addresses, is exiting.
pub fn add(addresses: Range<usize>, stale_word: usize) {
    let Some(tombstone) = sys::leave_mark(&addresses, tombstone_at) else { return };
    let (descriptor, (stacks, exits)) = (sys::thread_descriptor(), &mut *EXITED.lock());
    // glibc unmaps the oldest first.
    if stacks.len() == MAX_STACKS {
        stacks.retain(|_, stack| *exits - stack.number <= MAX_STACKS / 2);
    }
    if stacks.try_reserve(1).is_ok() {
        let stack = ExitedStack { addresses, tombstone, descriptor, stale_word, number: *exits };
        stacks.insert(stack.addresses.end, stack);
        *exits += 1;
    }
}
