//! The shared counters of each domain, each kind and the whole process.

pub mod budget;

use super::ids::{DomainId, HEAP_ID, HEAPS, MALLOC_ID};
use super::stats::peak_meter::{Change, Levels, PeakMeter};
use super::stats::time_series::TimeSeries;
use crate::config;
use crate::hash::{self, Map};
use crate::host::Host;
use crate::internal::Table;
use crate::report::Kind;
use crate::settings::sources::Source;
use crate::sync::{Count, LockVisitor, SpinLock, clamp_to_u64};
use budget::BudgetWatch;
use crossbeam_utils::CachePadded;
use once_cell::race::OnceBox;
use std::borrow::Cow;

/// Keeps every id, including the heap's, within 12 bits.
pub const MAX_DOMAINS: usize = 4000;

pub const KINDS: [Kind; 7] = {
    use Kind::*;
    [Host, Device, Pinned, Unified, Mapped, Shared, Other]
};

/// Which aggregates a domain's bytes count towards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rollup {
    /// Its kind and the process total.
    Whole,
    /// Only its kind: the bytes already belong to another domain.
    InPlace,
    /// Neither: it is a pool inside the given domain.
    PoolOf(DomainId),
}

pub struct DomainState {
    pub id: DomainId,
    pub name: Cow<'static, str>,
    pub kind: Kind,
    pub rollup: Rollup,
    /// Negative if there is none.
    pub device_index: Count,
    /// In a [guest](crate::host::guest), the launcher's number for it.
    pub launchers_id: Count,
    /// Incremented at each new peak, which tells sites to save their live counts.
    pub epoch: Count,
    pub epoch_at_ns: Count,
    /// The live bytes at which the next epoch starts.
    pub next_epoch_bytes: Count,
    /// Live bytes at the last step mark. Negative before the first.
    pub last_step_bytes: Count,
    pub budget: BudgetWatch,
    pub meter: CachePadded<PeakMeter>,
    pub series: SpinLock<TimeSeries>,
    /// The highest usage not yet recorded in `series`, because its lock could not be taken.
    pub unseen_high: Count,
}

pub static HEAP: DomainState =
    DomainState::new(HEAP_ID, Cow::Borrowed(crate::report::HEAP), Kind::Host, Rollup::Whole, 0);
pub static MALLOC: DomainState =
    DomainState::new(MALLOC_ID, Cow::Borrowed(crate::report::MALLOC), Kind::Host, Rollup::Whole, 0);
pub static TOTAL: CachePadded<PeakMeter> = CachePadded::new(PeakMeter::new());
static BY_KIND: [CachePadded<PeakMeter>; KINDS.len()] =
    [const { CachePadded::new(PeakMeter::new()) }; KINDS.len()];
/// Domain `id` is row `id - HEAPS`.
static OTHERS: Table<OnceBox<DomainState>, 64, 63> = Table::new();
static IDS: SpinLock<Map<String, DomainId>> = SpinLock::new(hash::new_map());

pub fn kind_meter(kind: Kind) -> &'static PeakMeter {
    &BY_KIND[kind as usize]
}

#[inline]
pub fn get(id: DomainId) -> Option<&'static DomainState> {
    match id {
        HEAP_ID => Some(&HEAP),
        MALLOC_ID => Some(&MALLOC),
        _ => OTHERS.get(id.0 - HEAPS as u32)?.get(),
    }
}

/// Every domain except the two heaps.
pub fn hooked() -> impl Iterator<Item = &'static DomainState> {
    OTHERS.iter().filter_map(|(_, domain)| domain.get())
}

/// The heaps that are tracked.
pub fn heaps() -> impl Iterator<Item = &'static DomainState> {
    let heap = config::get().tracks_heap().then_some(&HEAP);
    heap.into_iter().chain(config::captures(Source::Malloc).then_some(&MALLOC))
}

/// See [`DomainState::launchers_id`]. The launcher has all heap blocks in `malloc`.
pub fn launchers_id(id: DomainId) -> u32 {
    if id.is_heap() { id.0 } else { get(id).map_or(u32::MAX, |it| it.launchers_id.get() as u32) }
}

pub fn all() -> impl Iterator<Item = &'static DomainState> {
    heaps().chain(hooked())
}

/// The domain of that name, created if it is new. `None` past [`MAX_DOMAINS`].
pub fn find_or_open(name: &str, kind: Kind, rollup: Rollup) -> Option<&'static DomainState> {
    let mut ids = IDS.lock();
    if let Some(&id) = ids.get(name) {
        return get(id);
    }
    let (index, row) = (ids.len() < MAX_DOMAINS).then(|| OTHERS.push())??;
    let id = DomainId(index + HEAPS as u32);
    ids.insert(name.to_owned(), id);
    Some(row.get_or_init(|| {
        Box::new(DomainState::new(id, name.to_owned().into(), kind, rollup, config::now_ns()))
    }))
}

impl DomainState {
    const fn new(
        id: DomainId,
        name: Cow<'static, str>,
        kind: Kind,
        rollup: Rollup,
        now_ns: u64,
    ) -> Self {
        Self {
            id,
            name,
            kind,
            rollup,
            device_index: Count::new(-1),
            launchers_id: Count::new(-1),
            // It differs from a new site's, so that the site's first change is marked.
            epoch: Count::new(super::stats::site_stats::STEP),
            epoch_at_ns: Count::new(0),
            next_epoch_bytes: Count::new(1),
            last_step_bytes: Count::new(-1),
            budget: BudgetWatch::new(),
            meter: CachePadded::new(PeakMeter::new()),
            series: SpinLock::new(TimeSeries::new(now_ns, 0)),
            unseen_high: Count::new(0),
        }
    }

    pub fn parent(&self) -> Option<&'static Self> {
        if let Rollup::PoolOf(parent) = self.rollup { get(parent) } else { None }
    }

    /// Updates this domain's meter and those that it rolls up into. Takes no lock.
    ///
    /// The error bound comes from unpublished heap counts, so it applies only to meters that
    /// include the heap.
    #[inline]
    pub fn apply_to_meters(&self, change: Change) -> Levels {
        let exact_unless = |is_counted_by_threads: bool, change: Change| {
            if is_counted_by_threads { change } else { Change::exact(change.delta) }
        };
        let over_heaps = over_all_heaps(change);
        if !matches!(self.rollup, Rollup::PoolOf(_)) {
            kind_meter(self.kind).apply(exact_unless(self.kind == Kind::Host, over_heaps));
        }
        if self.rollup == Rollup::Whole {
            TOTAL.apply(over_heaps);
        }
        self.meter.apply(exact_unless(self.id.is_heap(), change))
    }

    /// Updates the meters, the epoch, the timeline and the budget. Returns the new live bytes.
    pub fn apply(&self, change: Change) -> i64 {
        let Levels { after, high } = self.apply_to_meters(change);
        let now_ns = config::now_ns();
        if after >= self.next_epoch_bytes.get() {
            self.start_epoch(after, now_ns);
        }
        if let Some(mut series) = self.series.try_lock() {
            let unseen = if self.unseen_high.get() > 0 { self.unseen_high.swap(0) } else { 0 };
            let level = self.meter.published();
            series.record(now_ns, clamp_to_u64(level), clamp_to_u64(high.max(unseen).max(level)));
        } else {
            self.unseen_high.raise(high);
        }
        self.budget.observe(self.id, &self.meter, after, high);
        after
    }

    pub fn start_epoch(&self, level: i64, now_ns: u64) {
        // Every thread reads the heap's epoch, so it changes only when the peak has risen by 0.1%.
        let margin = if self.id.is_heap() { level / 1024 } else { 0 };
        self.next_epoch_bytes.set(level.saturating_add(margin).saturating_add(1));
        self.epoch_at_ns.set(now_ns as i64);
        self.epoch.add_shared(1);
    }
}

/// Widens the error bound of a change to one heap, for a meter that includes both.
#[inline]
pub fn over_all_heaps(mut change: Change) -> Change {
    if config::captures(Source::Malloc) && config::get().host != Host::Preloaded {
        // Even a lone thread has an unpublished count in the other heap.
        let (drift, bound) = (config::get().drift_bytes, &mut change.error_bound);
        (bound.now, bound.earlier) = (2 * bound.now + drift, 2 * bound.earlier + drift);
    }
    change
}

pub fn each_registry_lock(visit: LockVisitor<'_>) {
    visit(&IDS);
}

pub fn each_series_lock(visit: LockVisitor<'_>) {
    [&HEAP, &MALLOC].into_iter().chain(hooked()).for_each(|domain| visit(&domain.series));
}
