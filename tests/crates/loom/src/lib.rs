//! loom's check of `src/ledger/blocks`: buffers, flushes, frees from other threads, and snapshots.
//!
//! That source is compiled here as it is. What it stands on is replaced: the arena by the system
//! allocator, dashmap's shards by plain maps behind loom's locks, and std's atomics by loom's.

#![cfg(test)]
#![allow(dead_code, unused_imports, reason = "the models use a part of the source")]

#[path = "../../../../src/ledger/blocks/mod.rs"]
mod blocks;
#[path = "../../../../src/hash.rs"]
mod hash;
#[path = "../../../../src/ledger/ids.rs"]
pub mod ids;
mod internal;
mod models;

mod ledger {
    pub use crate::ids;
}

mod sys {
    #[derive(Clone, Copy)]
    pub struct Deadline;

    pub mod cpu {
        pub fn prefetch(_address: usize) {}
    }

    pub fn coarse_ms() -> u32 {
        0
    }
}

mod sync {
    pub type LockVisitor<'a> = &'a ();

    pub fn rarely() {}

    pub fn retry_until<T>(
        _: crate::sys::Deadline,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        attempt()
    }
}
