//! Each thread's shares in the heap's sites, so that threads at one site do not fight over its tally.

#![deny(unsafe_code)]

use super::accounts::HEAP;
use super::sites::{self, NO_SITE, Site};
use super::tally::{Figures, Tally};
use crate::own::{self, granules, zeroable};
use crate::sync::Count;
use once_cell::race::OnceBox;
use std::sync::atomic::{Ordering::Release, fence};

const NARROW_SHARES: usize = 1 << 10;
/// A thread that goes round more sites than it has shares for gets this many, while they last.
const WIDE_SHARES: usize = 1 << 14;
const MOST_WIDE_CACHES: i64 = 8;
const EVICTIONS_TO_WIDEN: usize = 8 * NARROW_SHARES;

static WIDE_CACHES: Count = Count::new(0);

zeroable! {
    /// One thread's share of one site's tally.
    #[repr(C)]
    pub struct Share {
        /// The site, and its scope above it.
        key: Count,
        pub tally: Tally,
    }
}

impl Share {
    #[inline(always)]
    fn site(&self) -> u32 {
        self.key.get() as u32
    }

    #[inline(always)]
    pub fn scope(&self) -> u32 {
        (self.key.get() >> 32) as u32
    }

    fn reassign(&self, id: u32) {
        sites::with_tally(self.site(), |shared| {
            let epoch = HEAP.epoch.get();
            shared.absorb(epoch, self.tally.read(epoch));
            self.tally.clear();
        });
        if self.site() == NO_SITE {
            self.tally.clear();
        }
        let scope = sites::get(id).and_then(Site::place).map_or(0, |place| place.scope);
        // A reader must not take the new site's first figures for the old one's.
        self.key.set(i64::from(scope) << 32 | i64::from(id));
        fence(Release);
    }
}

/// A thread's shares in the sites that it has lately used, direct-mapped by site.
pub struct Shares {
    narrow: Box<[Share; NARROW_SHARES]>,
    /// Takes over from `narrow`, whose figures stay where they are.
    wide: OnceBox<[Share; WIDE_SHARES]>,
}

impl Shares {
    pub fn new() -> Option<Self> {
        Some(Self { narrow: own::zeroed()?, wide: OnceBox::new() })
    }

    fn tables(&self) -> impl Iterator<Item = &[Share]> {
        std::iter::once(&self.narrow[..]).chain(self.wide.get().map(|wide| &wide[..]))
    }
}

/// The one thread's way to its [`Shares`].
pub struct OwnShares {
    /// The table in use, whose length is a power of two.
    table: &'static [Share],
    all: &'static Shares,
    evictions: usize,
}

impl OwnShares {
    pub fn new(all: &'static Shares) -> Self {
        Self { table: &all.narrow[..], all, evictions: 0 }
    }

    #[inline(always)]
    pub fn of(&mut self, id: u32) -> &'static Share {
        match self.table.get(id as usize & self.table.len().wrapping_sub(1)) {
            Some(share) if share.site() == id => share,
            _ => self.make_room(id),
        }
    }

    #[inline(never)]
    fn make_room(&mut self, id: u32) -> &'static Share {
        self.evictions = self.evictions.wrapping_add(1);
        if self.evictions == EVICTIONS_TO_WIDEN
            && !granules::is_rationed()
            && WIDE_CACHES.add_shared(1) < MOST_WIDE_CACHES
            && let Ok(wide) = self.all.wide.get_or_try_init(|| own::zeroed().ok_or(()))
        {
            self.table = wide;
        }
        let share = &self.table[id as usize & (self.table.len() - 1)];
        share.reassign(id);
        share
    }
}

/// The figures of each site, at its id, with the shares of `threads` added in.
pub fn read_all(threads: impl Iterator<Item = &'static Shares>) -> Vec<Figures> {
    sites::with_all_tallies(|| {
        let (epoch, count) = (HEAP.epoch.get(), sites::count());
        let mut figures: Vec<_> =
            (0..=count as u32).map(|id| sites::read_shared(id, epoch)).collect();
        for share in threads.flat_map(Shares::tables).flat_map(|table| table.iter().take(count + 1))
        {
            if let Some(sum) =
                figures.get_mut(share.site() as usize).filter(|_| share.site() != NO_SITE)
            {
                sum.add(&share.tally.read(epoch));
            }
        }
        figures
    })
}

/// One site's live bytes, without a lock or an allocation.
pub fn live_bytes(id: u32, threads: impl Iterator<Item = &'static Shares>) -> i64 {
    let places = threads.flat_map(Shares::tables).map(|table| &table[id as usize % table.len()]);
    places
        .filter(|share| share.site() == id)
        .fold(sites::read_shared(id, 0).live.bytes, |sum, share| {
            sum.wrapping_add(share.tally.read(0).live.bytes)
        })
}
