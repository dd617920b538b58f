//! Combining per-thread counts with the shared ones.

use super::domains::{self, DomainState, TOTAL};
use super::ids::{DomainId, HEAP_ID, MALLOC_ID, ScopeId};
use super::scopes::{Scope, ScopeSums};
use super::stats::histogram::Histogram;
use super::stats::peak_meter::Change;
use super::threads::local_heap::{self, Counters, Sums};
use super::threads::local_scopes::error_bound_of;
use super::threads::{self, guard};
use crate::config;
use crate::report::{Kind, Usage};
use crate::sync::Count;

/// What is counted of one heap outside the threads' own counters.
pub struct SharedCounts {
    /// Calls that could not use thread-local state, such as reentrant ones.
    pub stateless: Sums,
    /// The sums and sizes at the last reset.
    at_reset: Sums,
    sizes_at_reset: Histogram,
}

impl SharedCounts {
    const fn new() -> Self {
        Self { stateless: Sums::new(), at_reset: Sums::new(), sizes_at_reset: Histogram::new() }
    }

    /// The bytes that were allocated before the last reset.
    pub fn bytes_at_reset(&self) -> u64 {
        crate::sync::clamp_to_u64(self.at_reset.bytes.get())
    }

    pub fn of(heap: DomainId) -> &'static Self {
        if heap == HEAP_ID { &RUST } else { &C }
    }
}

pub static RUST: SharedCounts = SharedCounts::new();
pub static C: SharedCounts = SharedCounts::new();
/// The live bytes of reentrant calls' Rust blocks, which have no records.
pub static UNRECORDED_BYTES: Count = Count::new(0);
#[cfg(leak_scan)]
pub static HAS_UNRECORDED_C_BLOCKS: std::sync::atomic::AtomicBool =
    std::sync::atomic::AtomicBool::new(false);

/// The live bytes that a scan cannot find. In `sampled` mode it needs no records.
pub fn unrecorded_bytes() -> u64 {
    let is_sampled = config::get().mode() == crate::report::Mode::Sampled;
    if is_sampled { 0 } else { crate::sync::clamp_to_u64(UNRECORDED_BYTES.get()) }
}

/// Whether every block of C's that can hold the program's pointers has a record.
#[cfg(leak_scan)]
pub fn knows_c_blocks() -> bool {
    config::captures(crate::settings::sources::Source::Malloc)
        && !HAS_UNRECORDED_C_BLOCKS.load(std::sync::atomic::Ordering::Relaxed)
}

fn counters_of(heap: DomainId) -> impl Iterator<Item = &'static Counters> {
    threads::all().filter_map(move |thread| thread.heaps().get(heap.0 as usize).copied())
}

fn gather(shares: impl Iterator<Item = (i64, i64)>) -> Change {
    // Skip counts past the drift limit: they are being published, and could be counted twice.
    let drift = config::peek().map_or(0, |config| config.drift_bytes.unsigned_abs());
    let settled = shares.filter(|(delta, _)| delta.unsigned_abs() <= drift);
    settled.fold(Change::default(), |sum, (delta, high)| Change {
        delta: sum.delta.wrapping_add(delta),
        earlier_high: sum.earlier_high.max(high),
        ..sum
    })
}

/// The sum of all threads' unpublished bytes in a domain. The caller must have published its own.
pub fn unpublished(domain: DomainId) -> Change {
    if !domain.is_heap() {
        return Change::default();
    }
    let error_bound = local_heap::error_bound(guard::current_thread().is_some(), false);
    Change { error_bound, ..gather(counters_of(domain).map(Counters::unpublished)) }
}

/// The same for all domains of a kind.
pub fn unpublished_of_kind(kind: Kind) -> Change {
    if kind != Kind::Host {
        return Change::default();
    }
    let [rust, c] = [HEAP_ID, MALLOC_ID].map(unpublished);
    let (delta, earlier_high) = (rust.delta + c.delta, rust.earlier_high.max(c.earlier_high));
    domains::over_all_heaps(Change { delta, earlier_high, ..rust })
}

pub fn of_domain(domain: &DomainState) -> Usage {
    domain.meter.read(unpublished(domain.id))
}

pub fn of_kind(kind: Kind) -> Usage {
    domains::kind_meter(kind).read(unpublished_of_kind(kind))
}

pub fn of_process() -> Usage {
    TOTAL.read(unpublished_of_kind(Kind::Host))
}

/// The heap's counts since the last reset.
pub struct HeapSums {
    pub bytes: i64,
    pub blocks: i64,
    pub frees: i64,
    pub reallocs: i64,
    pub live_blocks: i64,
}

fn sums_ever(heap: DomainId) -> [i64; 4] {
    let all =
        counters_of(heap).map(|counters| &counters.sums).chain([&SharedCounts::of(heap).stateless]);
    all.fold([0; 4], |total, sums| {
        std::array::from_fn(|field| total[field].wrapping_add(sums.fields()[field].get()))
    })
}

pub fn heap_sums(heap: DomainId) -> HeapSums {
    let ever = sums_ever(heap);
    let [bytes, blocks, frees, reallocs] = std::array::from_fn(|field| {
        ever[field].wrapping_sub(SharedCounts::of(heap).at_reset.fields()[field].get())
    });
    HeapSums { bytes, blocks, frees, reallocs, live_blocks: ever[1] - ever[2] - ever[3] }
}

pub fn heap_sizes(heap: DomainId) -> Histogram {
    let sizes = Histogram::new();
    counters_of(heap).for_each(|counters| sizes.add(&counters.sizes, 1));
    sizes.add(&SharedCounts::of(heap).sizes_at_reset, -1);
    sizes
}

/// Only a thread may write its own counters, so a reset saves a baseline to subtract.
pub fn reset_heap(heap: DomainId) {
    let baselines = SharedCounts::of(heap).at_reset.fields();
    baselines.into_iter().zip(sums_ever(heap)).for_each(|(count, sum)| count.set(sum));
    SharedCounts::of(heap).sizes_at_reset.add(&heap_sizes(heap), 1);
    local_heap::SIZE_RANGES[heap.0 as usize].clear();
    crate::internal::stamp::advance();
}

/// The sum of all threads' unpublished heap bytes in one scope.
pub fn unpublished_scope(row: ScopeId, scope: &Scope) -> Change {
    let shares = threads::all().filter_map(|thread| thread.scopes.stats_of(row));
    let change = gather(shares.map(|share| share.unpublished()));
    let mut error_bound = error_bound_of(scope);
    if change.earlier_high == 0 {
        error_bound.earlier = error_bound.now;
    }
    Change { error_bound, ..change }
}

pub fn scope_sums(row: ScopeId, scope: &Scope) -> ScopeSums {
    let sums = ScopeSums::default();
    sums.add(&scope.sums, 1);
    threads::all()
        .filter_map(|thread| thread.scopes.stats_of(row))
        .for_each(|share| sums.add(&share.sums, 1));
    sums
}
