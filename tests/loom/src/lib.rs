//! loom's check of `src/ledger/blocks`: buffers, flushes, frees from other threads, and snapshots.
//!
//! That source is compiled here as it is. What it stands on is replaced: the arena by the system
//! allocator, dashmap's shards by plain maps behind loom's locks, and std's atomics by loom's.

#![cfg(test)]
#![allow(dead_code, unused_imports, reason = "the models use a part of the source")]

#[path = "../../../src/ledger/blocks/mod.rs"]
mod blocks;
#[path = "../../../src/hash.rs"]
mod hash;
mod models;
mod own;
mod sharded;

mod sync {
    pub type LockVisitor<'a> = &'a ();

    pub fn retry_while<T>(
        _: impl Fn() -> bool,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        attempt()
    }
}
