//! Per-thread stats for heap sites, so that threads allocating at one site do not contend.

use crate::internal::{self, allowance, zeroable};
use crate::ledger::ids::{MALLOC_ID, NO_SCOPE, NO_SITE, ScopeId, SiteId};
use crate::ledger::sites::{self, StoredSite};
use crate::ledger::stats::changed_sites;
use crate::ledger::stats::site_stats::{SiteStats, SiteTotals};
use crate::sync::Count;
use once_cell::race::OnceBox;

const SMALL_CACHE_ENTRIES: usize = 1 << 10;
/// The size of the larger table for threads that evict often. At most `MAX_WIDE_CACHES` exist.
const LARGE_CACHE_ENTRIES: usize = 1 << 14;
const MAX_WIDE_CACHES: i64 = 8;
const EVICTIONS_TO_WIDEN: usize = 8 * SMALL_CACHE_ENTRIES;

/// Set in the key of a site of C's heap, so that the test for the usual free fails on its blocks.
const OF_C: i64 = i64::MIN;

static WIDE_CACHES: Count = Count::new(0);

zeroable! {
    /// One thread's counts for one site, merged into the shared stats on eviction.
    #[repr(C)]
    pub struct LocalSiteStats {
        /// Its key has the site id in bits 0-31, the scope id in bits 32-62, and [`OF_C`].
        pub stats: SiteStats,
    }
}

impl LocalSiteStats {
    #[inline(always)]
    fn site(&self) -> SiteId {
        SiteId::from_index(self.stats.key.get() as u32 as usize)
    }

    #[inline(always)]
    pub fn scope(&self) -> ScopeId {
        ScopeId(((self.stats.key.get() & !OF_C) >> 32) as u32)
    }

    pub fn is_of_c(&self) -> bool {
        self.stats.key.get() & OF_C != 0
    }

    fn reassign(&self, id: SiteId) {
        let place = sites::get(id).and_then(StoredSite::place);
        let scope = place.map_or(NO_SCOPE, |place| place.scope);
        let heap = if place.is_some_and(|place| place.domain == MALLOC_ID) { OF_C } else { 0 };
        let switch = || {
            self.stats.clear();
            changed_sites::mark(id.index());
            self.stats.key.set(heap | i64::from(scope.0) << 32 | id.index() as i64);
        };
        if self.site() == NO_SITE {
            return switch();
        }
        // A reader of all sites holds this lock, so it never sees the new counts under the old key.
        sites::with_stats(self.site(), |shared| {
            let epoch = sites::epoch_of(self.site());
            shared.absorb(epoch, self.stats.read(epoch));
            switch();
        });
    }
}

/// A thread's stats for recently used sites, direct-mapped by site id.
pub struct LocalSites {
    narrow: Box<[LocalSiteStats; SMALL_CACHE_ENTRIES]>,
    /// Replaces `narrow` for new counts. Those already in `narrow` stay there and are still read.
    wide: OnceBox<[LocalSiteStats; LARGE_CACHE_ENTRIES]>,
}

impl LocalSites {
    pub fn new() -> Option<Self> {
        Some(Self { narrow: internal::zeroed()?, wide: OnceBox::new() })
    }

    fn tables(&self) -> impl Iterator<Item = &[LocalSiteStats]> {
        std::iter::once(&self.narrow[..]).chain(self.wide.get().map(|wide| &wide[..]))
    }
}

/// The owning thread's write handle to its [`LocalSites`].
pub struct LocalSitesWriter {
    /// The table in use, whose length is a power of two.
    table: &'static [LocalSiteStats],
    /// That length, less one.
    mask: u32,
    all: &'static LocalSites,
    evictions: usize,
}

impl LocalSitesWriter {
    pub fn new(all: &'static LocalSites) -> Self {
        Self { table: &all.narrow[..], mask: SMALL_CACHE_ENTRIES as u32 - 1, all, evictions: 0 }
    }

    #[inline(always)]
    #[expect(unsafe_code, reason = "the bounds check would be paid twice for each block")]
    fn entry(&self, id: SiteId) -> &'static LocalSiteStats {
        // SAFETY: the mask is less than the length.
        unsafe { self.table.get_unchecked(id.index() & self.mask as usize) }
    }

    /// The site's stats, if they are here, and the site is Rust's and in no scope.
    #[inline(always)]
    pub fn unscoped(&self, id: SiteId) -> Option<&'static SiteStats> {
        let share = self.entry(id);
        (share.stats.key.get() == i64::from(NO_SCOPE.0) << 32 | id.index() as i64)
            .then_some(&share.stats)
    }

    #[inline(always)]
    pub fn of(&mut self, id: SiteId) -> &'static LocalSiteStats {
        let share = self.entry(id);
        if share.site() == id { share } else { self.make_room(id) }
    }

    #[inline(never)]
    fn make_room(&mut self, id: SiteId) -> &'static LocalSiteStats {
        self.evictions = self.evictions.wrapping_add(1);
        if self.evictions == EVICTIONS_TO_WIDEN
            && !allowance::is_limited()
            && WIDE_CACHES.add_shared(1) < MAX_WIDE_CACHES
            && let Ok(wide) = self.all.wide.get_or_try_init(|| internal::zeroed().ok_or(()))
        {
            (self.table, self.mask) = (wide, LARGE_CACHE_ENTRIES as u32 - 1);
        }
        let share = self.entry(id);
        share.reassign(id);
        share
    }
}

/// Every site's totals, indexed by site id: the shared stats plus those of `threads`.
pub fn read_all(threads: impl Iterator<Item = &'static LocalSites>) -> Vec<SiteTotals> {
    // Nothing is allocated under the locks, since the program's allocator may have a lock of its own.
    let count = sites::count();
    let (mut epochs, mut figures) = (Vec::with_capacity(count + 1), Vec::with_capacity(count + 1));
    sites::with_all_stats(|| {
        for id in (0..=count).map(SiteId::from_index) {
            epochs.push(sites::epoch_of(id));
            figures.push(sites::read_shared(id, epochs[id.index()]));
        }
        for share in
            threads.flat_map(LocalSites::tables).flat_map(|table| table.iter().take(count + 1))
        {
            let index = share.site().index();
            if (1..=count).contains(&index) {
                figures[index].add(&share.stats.read(epochs[index]));
            }
        }
        figures
    })
}

/// One site's live bytes, without a lock or an allocation.
pub fn live_bytes(id: SiteId, threads: impl Iterator<Item = &'static LocalSites>) -> i64 {
    let places = threads.flat_map(LocalSites::tables).map(|table| &table[id.index() % table.len()]);
    places
        .filter(|share| share.site() == id)
        .fold(sites::read_shared(id, 0).live.bytes, |sum, share| {
            sum.wrapping_add(share.stats.read(0).live.bytes)
        })
}
