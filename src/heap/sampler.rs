//! `sampled` mode: a record and a stack for a random sample of the bytes.
//!
//! Gaps between samples are exponential, so every byte is as likely to be sampled as any other,
//! whatever the pattern of allocation.

use crate::hash::{SPREAD, mix};
use crate::ledger::blocks::{self, Record};
use crate::ledger::ids::{DomainId, HEAPS};
use crate::ledger::threads::ThreadLocalState;
use crate::sync::rarely;
use crate::{config, sys};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// Counting filters of sampled addresses: a zero in either means that a block was not sampled. The
/// first is indexed by page, so that it stays in cache, and the second by block.
static FILTERS: [[AtomicU16; 1 << 16]; 2] = [const { [const { AtomicU16::new(0) }; 1 << 16] }; 2];

#[inline(always)]
fn counts_of(address: usize) -> [&'static AtomicU16; 2] {
    let [by_page, by_block] = [address >> 12, address >> 4 ^ address >> 20];
    [&FILTERS[0][usize::from(by_page as u16)], &FILTERS[1][usize::from(by_block as u16)]]
}

#[inline(always)]
pub fn may_hold(address: usize) -> bool {
    let [by_page, by_block] = counts_of(address);
    by_page.load(Relaxed) != 0 && {
        rarely();
        by_block.load(Relaxed) != 0
    }
}

pub fn insert(address: usize, record: Record) {
    counts_of(address).iter().for_each(|count| _ = count.fetch_add(1, Relaxed));
    blocks::insert_in_map(address, record);
}

pub fn take(address: usize) -> Option<Record> {
    let record = may_hold(address).then(|| blocks::take(address))??;
    counts_of(address).iter().for_each(|count| _ = count.fetch_sub(1, Relaxed));
    Some(record)
}

/// Whether the block that takes the thread's total bytes from `before` to `after` is sampled.
pub fn is_due(state: &mut ThreadLocalState, heap: DomainId, before: i64, after: i64) -> bool {
    let due_at = state.sample_at[heap.0 as usize % HEAPS].unwrap_or_else(|| {
        let seed = config::get().settings.sample_seed;
        state.random ^= mix(if seed == 0 { sys::monotonic_ns() } else { seed });
        before.saturating_add(next_gap(state))
    });
    let due = after >= due_at;
    state.sample_at[heap.0 as usize % HEAPS] =
        Some(if due { after.saturating_add(next_gap(state)) } else { due_at });
    due
}

fn next_gap(state: &mut ThreadLocalState) -> i64 {
    state.random = state.random.wrapping_add(SPREAD);
    let uniform = ((mix(mix(state.random)) >> 11) + 1) as f64 / (1u64 << 53) as f64;
    ((-uniform.ln() * config::get().settings.sample_period as f64).ceil() as i64).max(1)
}
