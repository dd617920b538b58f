//! The hard limit on the heap. Bytes are reserved before calling the inner allocator, so that
//! concurrent allocations cannot exceed it.

use crate::config;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static CLAIMED_BYTES: AtomicU64 = AtomicU64::new(0);

#[inline]
fn limit() -> Option<u64> {
    config::peek()
        .filter(|config| config.settings.heap_limit > 0 && !config.is_off())
        .map(|config| config.settings.heap_limit)
}

/// Runs `forward`, which takes a block from `old_size` to `new_size`, if the limit allows it.
#[inline]
pub fn admit(old_size: usize, new_size: usize, forward: impl FnOnce() -> *mut u8) -> *mut u8 {
    let Some(limit) = limit() else { return forward() };
    let growth = new_size.saturating_sub(old_size);
    let claim = |claimed: u64| claimed.checked_add(growth as u64).filter(|&total| total <= limit);
    if CLAIMED_BYTES.fetch_update(Relaxed, Relaxed, claim).is_err() {
        return std::ptr::null_mut();
    }
    let block = forward();
    release(if block.is_null() { growth } else { old_size.saturating_sub(new_size) });
    block
}

#[inline]
pub fn release(size: usize) {
    if limit().is_some() {
        let _ = CLAIMED_BYTES
            .fetch_update(Relaxed, Relaxed, |claimed| Some(claimed.saturating_sub(size as u64)));
    }
}
