//! The stacks of exited threads. glibc keeps them mapped for reuse, full of stale pointers.

#![deny(unsafe_code)]

use crate::hash::{self, Map};
use std::ops::Range;

/// glibc keeps far fewer mapped.
const MAX_STACKS: usize = 4096;

#[cfg_attr(not(leak_scan), expect(dead_code))]
pub struct ExitedStack {
    pub addresses: Range<usize>,
    /// The address of a TLS word that holds [`tombstone_at`] until the stack is reused.
    pub tombstone: usize,
    /// glibc's `struct pthread`, which holds the thread's result until it is joined.
    pub descriptor: Range<usize>,
    /// The address of the descriptor's pointer to the freed start argument, or 0.
    pub stale_word: usize,
}

/// The marker that an exited thread writes at `address` in its TLS.
pub fn tombstone_at(address: usize) -> usize {
    hash::mix(address as u64) as usize | 1 << (usize::BITS - 1)
}

/// Keyed by the address of each stack's top.
pub struct ExitedStacks {
    /// With each is the count of exits before it.
    stacks: Map<usize, (ExitedStack, usize)>,
    exits: usize,
}

impl ExitedStacks {
    pub const fn new() -> Self {
        Self { stacks: hash::new_map(), exits: 0 }
    }

    pub fn add(&mut self, stack: ExitedStack) {
        // glibc unmaps the oldest first.
        if self.stacks.len() == MAX_STACKS {
            self.stacks.retain(|_, (_, number)| self.exits - *number <= MAX_STACKS / 2);
        }
        if stack.addresses.contains(&stack.tombstone) && self.stacks.try_reserve(1).is_ok() {
            self.stacks.insert(stack.addresses.end, (stack, self.exits));
            self.exits += 1;
        }
    }

    #[cfg(leak_scan)]
    pub fn iter(&self) -> impl Iterator<Item = &ExitedStack> {
        self.stacks.values().map(|(stack, _)| stack)
    }
}
