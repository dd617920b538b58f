//! Splitting the resident size into its parts.
//!
//! The kernel tells how much of each mapping is resident, and `malloc` how much of its own memory is
//! in use. Neither tells which blocks those pages belong to, so the allocators' parts are estimates.

use crate::config::{self, Inner};
use crate::hash::Map;
use crate::heap::dirty_lines;
use crate::internal::regions::{self, REGION_BYTES};
use crate::internal::{self, ArenaKind};
use crate::ledger::threads;
use crate::report::{HEAP, MALLOC, MMAP, Part, Report, Resident};
use crate::sys::maps::{self, Backing, Mapping};
use crate::sys::{self, MallocUsage};
use std::ops::Range;

/// glibc aligns the heaps of its further arenas to this, and maps them without reserving swap.
const GLIBC_HEAP_BYTES: usize = 64 << 20;

/// Resident bytes by the kind of mapping that they are in.
#[derive(Default)]
struct Census {
    files: u64,
    shared: u64,
    stacks: u64,
    /// The part of `stacks` that is of threads which have ended.
    ended_stacks: u64,
    tracker: u64,
    glibc_arenas: u64,
    /// Mapped without reserving swap, as jemalloc and mimalloc map their arenas.
    unreserved: u64,
    anonymous: u64,
}

impl Census {
    fn take() -> Option<Self> {
        let (mut census, mut mappings) = (Self::default(), Vec::<Mapping>::new());
        let keep = |mapping: Mapping| {
            // The kernel lists a mapping again if it has grown, or merged, since the last read.
            while mappings.pop_if(|earlier| earlier.range.start >= mapping.range.start).is_some() {}
            mappings.extend((mapping.resident_bytes > 0).then_some(mapping));
        };
        maps::each_mapping(true, keep).then_some(())?;
        let stacks: Vec<_> = threads::all().map(|thread| thread.stack()).collect();
        let mut ended: Map<_, _> =
            threads::ended_stacks().into_iter().map(|it| (it.start, it.end)).collect();
        stacks.iter().for_each(|live| _ = ended.remove(&live.start));
        let has_glibc = cfg!(target_env = "gnu") && sys::malloc_is_systems();
        mappings.iter().for_each(|mapping| census.add(mapping, &stacks, &ended, has_glibc));
        Some(census)
    }

    /// `ended` has the end of each ended thread's stack, by its start.
    fn add(
        &mut self,
        mapping: &Mapping,
        stacks: &[Range<usize>],
        ended: &Map<usize, usize>,
        has_glibc: bool,
    ) {
        let (mut left, all) = (mapping.resident_bytes, &mapping.range);
        // The kernel merges neighbours, so one mapping can hold several kinds of memory.
        let mut take = |range: &Range<usize>| {
            let bytes =
                sys::resident_in(range.start.max(all.start)..range.end.min(all.end)).min(left);
            left -= bytes;
            bytes
        };
        if mapping.backing == Backing::Anonymous && !mapping.unreserved {
            let starts = (all.start.next_multiple_of(REGION_BYTES)..all.end).step_by(REGION_BYTES);
            let own = starts
                .filter(|&start| regions::owns(start))
                .map(|start| start..start + REGION_BYTES);
            self.tracker +=
                own.chain([dirty_lines::table()]).map(|range| take(&range)).sum::<u64>();
            self.stacks += stacks.iter().map(&mut take).sum::<u64>();
            // A stack that is still there starts a mapping, since its guard lies below it.
            let left_behind = ended.get(&all.start).filter(|&&end| end <= all.end);
            let bytes = left_behind.map_or(0, |&end| take(&(all.start..end)));
            (self.stacks, self.ended_stacks) = (self.stacks + bytes, self.ended_stacks + bytes);
        }
        let is_aligned = all.start.is_multiple_of(GLIBC_HEAP_BYTES);
        *match mapping.backing {
            Backing::PrivateFile | Backing::SharedFile | Backing::Ring | Backing::Foreign => {
                &mut self.files
            }
            Backing::SharedMemory => &mut self.shared,
            Backing::MainStack => &mut self.stacks,
            _ if has_glibc && mapping.is_program_break => &mut self.glibc_arenas,
            _ if has_glibc && mapping.unreserved && is_aligned && is_glibc_heap(all) => {
                &mut self.glibc_arenas
            }
            _ if mapping.unreserved => &mut self.unreserved,
            _ => &mut self.anonymous,
        } += left;
    }
}

/// With another inner allocator, a larger mapping is that one's arena. Without, it is full heaps in a row.
fn is_glibc_heap(range: &Range<usize>) -> bool {
    range.len() <= GLIBC_HEAP_BYTES || config::get().shim != Some(Inner::Other)
}

/// A domain's live bytes with the allocator's headers and rounding, and how far that can be off.
fn with_overhead(report: &Report, name: &str) -> Option<(u64, u64)> {
    let (bytes, blocks) = report.domain(name).map(|it| (it.current_bytes, it.current_blocks))?;
    Some((
        bytes.saturating_add(blocks.saturating_mul(16)).max(blocks.saturating_mul(32)),
        blocks.saturating_mul(8),
    ))
}

/// Moves up to `most` out of `pool`.
fn draw(pool: &mut u64, most: u64) -> u64 {
    let bytes = most.min(*pool);
    *pool -= bytes;
    bytes
}

pub fn add(report: &mut Report, usage: Option<MallocUsage>) {
    // Mappings end where later blocks may lie, so a leak scan must not find their addresses.
    // They would also get into the padding of whatever is made on this stack afterwards.
    let take = || internal::with_arena(ArenaKind::Unscanned, Census::take);
    let Some(mut census) = sys::on_side_stack(take) else { return };
    let (live, error) = with_overhead(report, HEAP).unwrap_or_default();
    let (c_live, is_in_malloc) =
        (with_overhead(report, MALLOC), config::get().shim != Some(Inner::Other));
    let (mut heap, mut malloc, mut free, mut other) = (0, 0, 0, 0);
    if let Some(usage) = usage {
        let used = draw(&mut census.glibc_arenas, usage.used_in_arenas)
            + draw(&mut census.anonymous, usage.mapped_alone);
        let (rusts, in_use) =
            (if is_in_malloc { live } else { 0 }, usage.used_in_arenas + usage.mapped_alone);
        let rest = Some(in_use.saturating_sub(rusts)).filter(|&rest| rest > error).unwrap_or(0);
        let cs = c_live.map_or(rest, |(bytes, _)| bytes);
        // Pages that were never touched are shared out in proportion.
        malloc = (u128::from(used) * u128::from(cs) / (u128::from(rusts) + u128::from(cs)).max(1))
            as u64;
        malloc = malloc.min(cs);
        heap = (used - malloc).min(rusts + error);
        free = used - malloc - heap + std::mem::take(&mut census.glibc_arenas);
    }
    if usage.is_none() || !is_in_malloc {
        let mut take = |bytes: u64| {
            let pools = [&mut census.glibc_arenas, &mut census.unreserved, &mut census.anonymous];
            pools.into_iter().fold(0, |taken, pool| taken + draw(pool, bytes - taken))
        };
        heap += take(live);
        if let (None, Some((bytes, _))) = (usage, c_live) {
            malloc += take(bytes);
        }
        // What is left in the arenas is free, unless C's blocks may be there.
        let mut spare =
            std::mem::take(&mut census.glibc_arenas) + std::mem::take(&mut census.unreserved);
        if cfg!(target_env = "musl") && is_in_malloc {
            // musl's heap is plain mappings.
            spare += std::mem::take(&mut census.anonymous);
        }
        if let Some(mapped) = report.domain(MMAP) {
            census.anonymous += spare;
            spare = census.anonymous.saturating_sub(mapped.current_bytes);
            census.anonymous -= spare;
        }
        *if usage.is_some() || c_live.is_some() { &mut free } else { &mut other } += spare;
    }
    if config::get().shim.is_none() {
        // Rust's blocks cannot be told from C's.
        other += std::mem::take(&mut malloc);
    }
    let parts = [
        (Part::Heap, heap, true),
        (Part::Malloc, malloc, true),
        (Part::AllocatorFree, free, true),
        (Part::Mappings, census.shared + census.unreserved + census.anonymous, true),
        (Part::Files, census.files, false),
        (Part::Stacks, census.stacks, true),
        (Part::Tracker, census.tracker, false),
        (Part::Other, other, true),
    ];
    let process = &mut report.process;
    process.resident =
        parts.map(|(part, bytes, estimated)| Resident { part, bytes, estimated }).into();
    // The tables that have shrunk since the peak may have kept their pages.
    let (live, now) = (internal::arena::live_bytes(), parts.iter().map(|it| it.1).sum::<u64>());
    let tables = census.tracker.max(live.min(census.tracker) + internal::arena::shrunk_bytes());
    let peak = internal::footprint::highest_resident_bytes().saturating_sub(tables);
    process.program_peak_resident_bytes = Some(peak.max(now - census.tracker));
    process.ended_stack_bytes = Some(census.ended_stacks);
    process.resident_bytes = Some(now);
    process.peak_resident_bytes = process.peak_resident_bytes.max(process.resident_bytes);
}
