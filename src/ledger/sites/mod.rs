//! Call sites: a stack, in one domain and one scope. Blocks refer to a site by its id.

mod cache;
mod stacks;

pub use cache::get_or as cached_or;
pub use stacks::SameStack;

use super::domains;
use super::ids::{DomainId, HEAP_ID, NO_SITE, ScopeId, SiteId};
use super::stats::site_stats::{SiteStats, SiteTotals};
use crate::config;
use crate::hash::mix;
use crate::internal::sharded_map::{Shard, ShardedMap};
use crate::internal::{Table, allowance};
use crate::report::SiteRole;
use crate::stack::{Folding, Stack, StackSource, Trace};
use crate::sync::{Count, LockVisitor, Locked, SpinLock};
use crossbeam_utils::CachePadded;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Past this many, new stacks share an overflow site with others that have the same ends.
pub const MAX_SITES: usize = 500_000;
/// From that many sites on, how many of the outermost frames and of the innermost tell overflow sites apart. The
/// user's line is nearly always among those.
const OVERFLOW_FRAMES: [(usize, [usize; 2]); 3] =
    [(1_000_000, [0, 0]), (750_000, [0, 8]), (MAX_SITES, [20, 12])];
/// The first recursive stacks keep each of their calls. A program that has more has them by its input.
const SITES_WITH_EVERY_CALL: i64 = 2048;

static FOLDED_SITES: Count = Count::new(0);

/// By their numbers, padded to a power of two.
const ROLES: [SiteRole; 8] = {
    use SiteRole::*;
    [Paused, Overflow, Segments, Unsampled, Stack, Stack, Stack, Stack]
};
const STRIPES: usize = 64;

/// A site's identity, apart from its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub domain: DomainId,
    pub scope: ScopeId,
    pub role: SiteRole,
}

impl Place {
    pub fn on_heap(scope: ScopeId) -> Self {
        Self { domain: HEAP_ID, scope, role: SiteRole::Stack }
    }

    /// For the site that stands for the blocks that were given no stack. It has no stats.
    pub fn unsampled(domain: DomainId, scope: ScopeId) -> Self {
        Self { domain, scope, role: SiteRole::Unsampled }
    }

    pub fn is_unsampled(self) -> bool {
        self.role == SiteRole::Unsampled
    }

    /// Sites are compared by this hash alone. Even with [`MAX_SITES`] sites, the chance of any
    /// collision is under one in ten million.
    #[inline(always)]
    pub fn key(self, stack_hash: u64) -> u64 {
        stack_hash ^ mix(self.to_bits())
    }

    #[inline(always)]
    fn to_bits(self) -> u64 {
        u64::from(self.scope.0)
            | u64::from(self.domain.0) << 32
            | (self.role as u64) << 60
            | 1 << 63
    }
}

#[derive(Default)]
#[repr(C)]
pub struct StoredSite {
    /// 0 until the site is filled in.
    place: AtomicU64,
    /// Guarded by the site's lock in `STATS_LOCKS`. Heap sites also have per-thread stats.
    stats: SiteStats,
    stack: AtomicU64,
}

impl StoredSite {
    #[inline]
    pub fn place(&self) -> Option<Place> {
        let bits = self.place.load(Acquire);
        let role = ROLES[(bits >> 60) as usize % ROLES.len()];
        let domain = DomainId((bits >> 32) as u32 & 0xffff);
        (bits != 0).then_some(Place { domain, scope: ScopeId(bits as u32), role })
    }

    pub fn stack(&self) -> Stack {
        Stack::from_bits(self.stack.load(Relaxed))
    }
}

/// Site `id` is row `id - 1`. Ids fit in 20 bits.
static SITES: Table<StoredSite, 256, 4095> = Table::new();
static IDS: ShardedMap<SiteId, 64> = ShardedMap::new();
static STATS_LOCKS: [CachePadded<SpinLock<()>>; STRIPES] =
    [const { CachePadded::new(SpinLock::new(())) }; STRIPES];

#[inline]
pub fn get(id: SiteId) -> Option<&'static StoredSite> {
    SITES.get(id.index().checked_sub(1)? as u32)
}

pub fn count() -> usize {
    SITES.len()
}

/// The site with that place and stack. `source` is asked only if that very stack was not seen lately.
#[inline(always)]
pub fn find_or_add(place: Place, stack_hash: u64, source: &mut dyn StackSource) -> SiteId {
    let key = place.key(stack_hash);
    cache::get_or(key, || cache::put(key, look_up(place, source)))
}

#[inline(never)]
fn look_up(place: Place, source: &mut dyn StackSource) -> SiteId {
    // No lock is held for this. Before glibc 2.35 it takes the loader's, whose holder may be allocating.
    let Some(trace) = source.trace() else {
        return without_stack(Place { role: SiteRole::Overflow, ..place });
    };
    // A suppression may name any call.
    let keeps_every_call = FOLDED_SITES.get() < SITES_WITH_EVERY_CALL
        || !config::get().settings.suppressions.is_empty();
    if !keeps_every_call {
        trace.fold(Folding::Loops);
    } else if !trace.repeats_in_passing() {
        trace.fold(Folding::Repeats);
    }
    let mut key = place.key(trace.hash());
    let count = SITES.len();
    let Some(&(_, [outer, inner])) = OVERFLOW_FRAMES.iter().find(|it| count >= it.0) else {
        return find_or_store(place, key, Some(trace));
    };
    if let Some(&mut id) = lock_shard(key).get(key) {
        return id;
    }
    let place = Place { role: SiteRole::Overflow, ..place };
    trace.shorten(outer, inner);
    key = place.key(trace.hash());
    find_or_store(place, key, Some(trace))
}

fn lock_shard(key: u64) -> Shard<'static, SiteId> {
    IDS.lock((mix(key) >> 40) as usize)
}

fn find_or_store(place: Place, key: u64, trace: Option<&mut Trace>) -> SiteId {
    let mut shard = lock_shard(key);
    if let Some(&mut id) = shard.get(key) {
        return id;
    }
    FOLDED_SITES.add_shared(trace.as_ref().is_some_and(|it| it.is_folded()).into());
    let added = trace.map_or(Some(Stack::default()), Trace::store).and_then(|stack| {
        let (index, site) = SITES.push()?;
        Some((*shard.insert(key, SiteId::from_index(index as usize + 1))?, site, stack))
    });
    let Some((id, site, stack)) = added else {
        allowance::set_exhausted();
        return NO_SITE;
    };
    site.stack.store(stack.to_bits(), Relaxed);
    site.stats.key.set(id.index() as i64);
    site.place.store(place.to_bits(), Release);
    id
}

#[cold]
pub fn without_stack(place: Place) -> SiteId {
    let key = place.key(0);
    cache::get_or(key, || cache::put(key, find_or_store(place, key, None)))
}

fn lock_stats(id: SiteId) -> Locked<'static, ()> {
    STATS_LOCKS[id.index() % STRIPES].lock()
}

/// Updates a site's shared stats under its lock.
#[inline]
pub fn with_stats(id: SiteId, change: impl FnOnce(&SiteStats)) {
    if let Some(site) = get(id) {
        let _guard = lock_stats(id);
        change(&site.stats);
    }
}

/// Runs `work` with every site's shared stats locked.
pub(super) fn with_all_stats<R>(work: impl FnOnce() -> R) -> R {
    let _guards: [_; STRIPES] = std::array::from_fn(|stripe| STATS_LOCKS[stripe].lock());
    work()
}

/// The current epoch of a site's domain.
#[inline]
pub(super) fn epoch_of(id: SiteId) -> i64 {
    let domain = get(id).and_then(StoredSite::place).and_then(|place| domains::get(place.domain));
    domain.map_or(0, |domain| domain.epoch.get())
}

/// A site's shared stats, without the threads' cached counts.
pub(super) fn read_shared(id: SiteId, epoch: i64) -> SiteTotals {
    get(id).map(|site| site.stats.read(epoch)).unwrap_or_default()
}

pub fn each_lock(visit: LockVisitor<'_>) {
    IDS.each_lock(visit);
    STATS_LOCKS.iter().for_each(|lock| visit(&**lock));
}
