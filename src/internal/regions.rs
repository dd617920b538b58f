//! The address ranges that the tracker owns, and a fast ownership test.
//!
//! Memory is mapped in aligned regions. A direct-mapped table holds each region's tag, so one
//! load tells whether an address is the tracker's. Nothing here takes a lock.

use crate::sync::rarely;
use crate::sys;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const SHIFT: u32 = 18;
pub const REGION_BYTES: usize = 1 << SHIFT;
/// Two regions share an entry only if they are a multiple of 64 GiB apart.
const ENTRIES: usize = 1 << 18;

/// Whether the leak scan reads an arena block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArenaKind {
    /// The tracker's tables. The scan skips them, so the addresses in them keep nothing alive.
    Unscanned,
    /// Reports and the symbol cache. The program can store pointers to its own blocks in these, so
    /// the scan reads them.
    Scanned,
}

#[derive(Clone, Copy)]
pub struct Use {
    pub kind: ArenaKind,
    /// Divided into small blocks, as opposed to part of one large one.
    pub slab: bool,
}

/// An entry is `tag << 2` plus these flags, or 0 if unused.
const IS_SCANNED: u32 = 1;
const IS_SLAB: u32 = 2;

static TABLE: [AtomicU32; ENTRIES] = [const { AtomicU32::new(0) }; ENTRIES];

#[inline(always)]
fn entry(address: usize) -> &'static AtomicU32 {
    &TABLE[(address >> SHIFT) % ENTRIES]
}

/// The address bits above the table index, plus 1 so that a tag is never 0.
#[inline(always)]
fn tag(address: usize) -> u32 {
    (address as u64 >> (SHIFT + ENTRIES.ilog2())) as u32 + 1
}

/// Whether a live block is the tracker's. Relaxed is enough: its allocation happened before.
#[inline(always)]
pub fn owns(address: usize) -> bool {
    let entry = entry(address).load(Relaxed);
    entry != 0 && {
        rarely();
        entry >> 2 == tag(address)
    }
}

pub fn use_of(address: usize) -> Option<Use> {
    let bits = entry(address).load(Relaxed);
    let kind = if bits & IS_SCANNED == 0 { ArenaKind::Unscanned } else { ArenaKind::Scanned };
    (bits >> 2 == tag(address)).then_some(Use { kind, slab: bits & IS_SLAB != 0 })
}

/// Takes `bytes`, a multiple of [`REGION_BYTES`], from the system.
pub fn take(bytes: usize, purpose: Use) -> Option<NonNull<u8>> {
    let bits = u32::from(purpose.kind == ArenaKind::Scanned) * IS_SCANNED
        + u32::from(purpose.slab) * IS_SLAB;
    let start = map_and_enter(bytes, bits, None, 1)?;
    if purpose.kind == ArenaKind::Unscanned {
        super::allowance::count_mapped(bytes as i64);
    }
    Some(start)
}

fn map_and_enter(
    bytes: usize,
    bits: u32,
    hint: Option<usize>,
    attempt: u64,
) -> Option<NonNull<u8>> {
    let start = sys::map(bytes, REGION_BYTES, hint)?;
    let first = start.addr().get();
    let claim =
        |&at: &usize| entry(at).compare_exchange(0, tag(at) << 2 | bits, Relaxed, Relaxed).is_ok();
    let claimed =
        (first..first + bytes).step_by(REGION_BYTES).take_while(claim).count() * REGION_BYTES;
    if claimed == bytes {
        return Some(start);
    }
    // Table collision. Retry before unmapping, so that the next mapping gets another address.
    // The system's next choice would likely collide too, since taken entries come in long runs.
    erase(first, claimed);
    let retry = || map_and_enter(bytes, bits, free_place(first, bytes, attempt), attempt + 1);
    let other = (attempt <= 16).then(retry).flatten();
    // SAFETY: it was mapped above, and never used.
    unsafe { sys::unmap(start, bytes, REGION_BYTES) };
    other
}

/// An address for `bytes` whose entries are free. It lies about `laps` times the table's span from
/// `near`, where nothing is likely to be mapped.
fn free_place(near: usize, bytes: usize, laps: u64) -> Option<usize> {
    const SPAN_BYTES: u64 = (ENTRIES as u64) << SHIFT;
    let (near, distance) = (near as u64, laps * SPAN_BYTES);
    let top = if near > distance + 2 * SPAN_BYTES { near - distance } else { near + distance };
    let (top, mut free_bytes) = (usize::try_from(top).ok()?, 0);
    // Threads that all aimed at the first free entry could beat one of them to it every time. So a later
    // attempt leaves more room for the others.
    let spared_bytes = 4 * (laps as usize - 1).pow(2) * REGION_BYTES;
    (1..ENTRIES).map(|below| top - below * REGION_BYTES).find(|&at| {
        free_bytes = if entry(at).load(Relaxed) == 0 { free_bytes + REGION_BYTES } else { 0 };
        free_bytes >= bytes.saturating_add(spared_bytes)
    })
}

fn erase(first: usize, bytes: usize) {
    (first..first + bytes).step_by(REGION_BYTES).for_each(|at| entry(at).store(0, Relaxed));
}

/// # Safety
/// The memory came from [`take`] with this size, and is no longer used.
pub unsafe fn give_back(start: NonNull<u8>, bytes: usize) {
    if use_of(start.addr().get()).is_some_and(|purpose| purpose.kind == ArenaKind::Unscanned) {
        super::allowance::count_mapped(-(bytes as i64));
    }
    erase(start.addr().get(), bytes);
    // SAFETY: the caller's promise.
    unsafe { sys::unmap(start, bytes, REGION_BYTES) };
}

#[cfg(all(test, unix, target_pointer_width = "64"))]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_of_taken_entries_is_passed_over() {
        const RUN_BYTES: usize = 128 << 20;
        let purpose = Use { kind: ArenaKind::Scanned, slab: false };
        let first = take(REGION_BYTES, purpose).unwrap();
        // As if the tracker had regions 64 GiB away from all of the addresses that come next.
        let far = first.addr().get() + ENTRIES * REGION_BYTES;
        let claim =
            |&at: &usize| entry(at).compare_exchange(0, tag(at) << 2, Relaxed, Relaxed).is_ok();
        let run: Vec<_> =
            (far - RUN_BYTES..far + RUN_BYTES).step_by(REGION_BYTES).filter(claim).collect();

        let sizes = [1, 2, 7].repeat(700).into_iter().map(|regions| regions * REGION_BYTES);
        // Two threads want the same free entries.
        let take_all = || Vec::from_iter(sizes.clone().map(|bytes| take(bytes, purpose)));
        let take_and_give_back = || {
            for (start, bytes) in take_all().into_iter().zip(sizes.clone()) {
                let start = start.expect("the system has memory");
                assert!(owns(start.addr().get()) && owns(start.addr().get() + bytes - 1));
                // SAFETY: it was taken above, with this size.
                unsafe { give_back(start, bytes) };
            }
        };
        std::thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(take_and_give_back))));
        let is_run_intact = run.iter().all(|&at| owns(at));
        run.iter().for_each(|&at| erase(at, REGION_BYTES));
        assert!(is_run_intact);
        // SAFETY: it was taken above, with this size.
        unsafe { give_back(first, REGION_BYTES) };
    }
}
