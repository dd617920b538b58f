//! The blocks of a domain that hooks feed. Hook calls are rare, so each is counted exactly, under
//! the domain's lock, into the same accounts, sites and scopes as the heap's.

#![deny(unsafe_code)]

pub mod cookie;
mod failure;
mod fragmentation;
mod given_frames;

pub use given_frames::{GivenFrame, each_lock as each_frame_lock, given_frame, keep_given_frame};

use super::accounts::{self, Account, Standing};
use super::blocks::Maker;
use super::meter::{Change, Slack};
use super::sizes::{Extremes, Histogram};
use super::tally::Weight;
use super::{logs, scopes, sites};
use crate::hash::Map;
use crate::own::{Table, granules};
use crate::report::{DriverFigures, EventKind, Failure, Key, Kind, Misuse};
use crate::sync::{LockVisitor, SpinLock};
use crate::sys;
use once_cell::race::OnceBox;

/// Larger sizes are cut to this, 4 PiB, so that sums do not overflow.
pub const MOST_BYTES: u64 = 1 << 52;

/// What a block is known by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum BlockId {
    Keyed(Key),
    /// The nth block of size zero with this key. Allocators give many of them one address.
    Empty(Key, u64),
    Token(u64),
    /// A segment of the pool with this id.
    Segment(u32, Key),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub estimated: bool,
    pub permanent: bool,
    pub pending: bool,
}

#[derive(Clone, Default)]
pub struct Block {
    pub size: u64,
    pub requested: u64,
    pub address: Option<Key>,
    pub label: Option<Box<str>>,
    pub flags: Flags,
    pub site: u32,
    pub scope: u32,
    pub maker: Maker,
    pub born_ms: u32,
    pub fork_generation: u32,
}

/// Where a segment lies.
#[derive(Clone, Copy)]
pub struct Extent {
    /// Its key, unless an address was given.
    pub address: u64,
    pub size: u64,
}

/// Who makes a hook call.
#[derive(Clone, Copy)]
pub struct Caller {
    pub maker: Maker,
    pub slack: Slack,
}

/// An exact current figure and its peak.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    pub current: u64,
    pub peak: u64,
}

impl Gauge {
    pub fn add(&mut self, delta: i64) {
        self.current = self.current.wrapping_add_signed(delta);
        self.peak = self.peak.max(self.current);
    }
}

#[derive(Clone, Copy, Default)]
pub struct ScopeBook {
    pub live: Gauge,
    pub bytes: u64,
    pub blocks: u64,
    pub freed_bytes: u64,
    pub freed_blocks: u64,
}

/// The figures that a reset sets to zero.
#[derive(Default)]
pub struct Totals {
    pub bytes: u64,
    pub blocks: u64,
    pub frees: u64,
    pub reallocs: u64,
    pub failures: u64,
    pub misuse: Misuse,
    pub sizes: Histogram,
    pub size_range: Extremes,
    /// Its site numbers are the ledger's.
    pub first_failure: Option<Failure>,
}

#[derive(Default)]
pub struct Book {
    pub blocks: Map<BlockId, Block>,
    empties: Map<Key, u64>,
    /// Keys that were live when the whole domain was released. One late free of each is expected.
    released: Map<BlockId, u64>,
    /// A pool's segments by key. Each is also a block in its parent's book.
    pub segments: Map<Key, Extent>,
    pub reserved: Gauge,
    pub requested: Gauge,
    pub estimated_bytes: u64,
    pub ever_estimated: bool,
    pub permanent_bytes: u64,
    pub pending_bytes: u64,
    pub scopes: Map<u32, ScopeBook>,
    pub driver: Option<DriverFigures>,
    pub totals: Totals,
    pub last_token: u64,
}

/// The book of account `id` is row `id`. The heap's holds only its failures.
static BOOKS: Table<OnceBox<SpinLock<Book>>, 64, 64> = Table::new();
static OPENING: SpinLock<()> = SpinLock::new(());

#[inline]
pub fn of(account: &Account) -> Option<&'static SpinLock<Book>> {
    BOOKS.get(account.id)?.get()
}

/// Makes sure that the account has a book.
pub fn ensure(account: &Account) -> Option<&'static SpinLock<Book>> {
    of(account).or_else(|| {
        let _guard = OPENING.lock();
        while BOOKS.len() <= account.id as usize {
            BOOKS.push()?;
        }
        Some(BOOKS.get(account.id)?.get_or_init(Box::default))
    })
}

/// The account of that name, with its book. `None` past the limit on domains.
pub fn open(name: &str, kind: Kind, standing: Standing) -> Option<&'static Account> {
    accounts::find_or_open(name, kind, standing).filter(|account| ensure(account).is_some())
}

pub fn each_registry_lock(visit: LockVisitor<'_>) {
    visit(&OPENING);
}

pub fn each_lock(visit: LockVisitor<'_>) {
    BOOKS.iter().filter_map(|(_, book)| book.get()).for_each(|book| visit(book));
}

impl BlockId {
    pub fn key(self) -> Option<Key> {
        match self {
            Self::Keyed(key) | Self::Empty(key, _) | Self::Segment(_, key) => Some(key),
            Self::Token(_) => None,
        }
    }
}

impl Book {
    /// Enters a block in, or takes it out of, every figure but the account's meter.
    fn post(&mut self, account: &Account, block: &Block, adding: bool) {
        let signed = |bytes: u64| if adding { bytes as i64 } else { -(bytes as i64) };
        self.post_flags(block, signed(block.size));
        self.requested.add(signed(block.requested));
        let (epoch, weight) = (account.epoch.get(), Weight::whole(block.size));
        if adding {
            self.totals.bytes = self.totals.bytes.saturating_add(block.size);
            self.totals.blocks += 1;
            self.totals.sizes.count(block.size);
            self.totals.size_range.include(block.size);
            sites::with_tally(block.site, |tally| tally.allocated(epoch, weight));
        } else {
            let age_ms = sys::coarse_ms().wrapping_sub(block.born_ms);
            sites::with_tally(block.site, |tally| tally.freed(epoch, weight, age_ms));
        }
        for row in scopes::rows_of(block.scope) {
            let scope = self.scopes.entry(row).or_default();
            scope.live.add(signed(block.size));
            let (bytes, blocks) = if adding {
                (&mut scope.bytes, &mut scope.blocks)
            } else {
                (&mut scope.freed_bytes, &mut scope.freed_blocks)
            };
            (*bytes, *blocks) = (bytes.saturating_add(block.size), *blocks + 1);
        }
    }

    fn post_flags(&mut self, block: &Block, delta: i64) {
        let Flags { estimated, permanent, pending } = block.flags;
        self.ever_estimated |= estimated;
        for (set, bytes) in [
            (estimated, &mut self.estimated_bytes),
            (permanent, &mut self.permanent_bytes),
            (pending, &mut self.pending_bytes),
        ] {
            *bytes = bytes.wrapping_add_signed(if set { delta } else { 0 });
        }
    }

    fn settle(
        account: &Account,
        kind: EventKind,
        id: BlockId,
        block: &Block,
        delta: i64,
        caller: Caller,
    ) {
        account.apply(Change { delta, earlier_high: 0, slack: caller.slack });
        logs::event(
            kind,
            account.id,
            id.key().or(block.address),
            block.size,
            block.site,
            caller.maker,
        );
    }

    pub fn add(&mut self, account: &Account, mut id: BlockId, block: Block, caller: Caller) {
        if self.blocks.try_reserve(1).is_err() {
            return granules::set_exhausted();
        }
        if let (BlockId::Keyed(key), 0) = (id, block.size) {
            let count = self.empties.entry(key).or_default();
            *count += 1;
            id = BlockId::Empty(key, *count);
        } else if !matches!(id, BlockId::Token(_)) && self.drop_block(account, id, caller).is_some()
        {
            self.totals.misuse.missed_frees += 1;
        }
        self.post(account, &block, true);
        Self::settle(account, EventKind::Alloc, id, &block, block.size as i64, caller);
        self.blocks.insert(id, block);
    }

    fn drop_block(&mut self, account: &Account, id: BlockId, caller: Caller) -> Option<()> {
        let block = self.take(id)?;
        self.post(account, &block, false);
        Self::settle(account, EventKind::Free, id, &block, -(block.size as i64), caller);
        Some(())
    }

    /// A key stands for its block that has a size or, if there is none, its latest empty one.
    fn resolve(&self, id: BlockId) -> BlockId {
        match id {
            BlockId::Keyed(key) if !self.empties.is_empty() && !self.blocks.contains_key(&id) => {
                self.empties.get(&key).map_or(id, |&count| BlockId::Empty(key, count))
            }
            _ => id,
        }
    }

    fn take(&mut self, id: BlockId) -> Option<Block> {
        match id {
            BlockId::Empty(key, 1) => drop(self.empties.remove(&key)),
            BlockId::Empty(key, count) => drop(self.empties.insert(key, count - 1)),
            _ => {}
        }
        let block = self.blocks.remove(&id);
        if self.blocks.capacity() > 1024 && self.blocks.len() < self.blocks.capacity() / 16 {
            self.blocks.shrink_to(self.blocks.len() * 2);
        }
        block
    }

    /// Counts a call on a block that is not there, unless its domain was released under it.
    fn miss(&mut self, id: BlockId, is_free: bool) {
        match self.released.get_mut(&id) {
            Some(1) if is_free => drop(self.released.remove(&id)),
            Some(count) => *count -= u64::from(is_free),
            None => self.totals.misuse.unknown_frees += u64::from(!matches!(id, BlockId::Token(_))),
        }
    }

    pub fn free(&mut self, account: &Account, id: BlockId, caller: Caller) {
        match self.drop_block(account, self.resolve(id), caller) {
            Some(()) => self.totals.frees += 1,
            None => self.miss(id, true),
        }
    }

    /// Gives a block the size, site and scope of `new`, as one event.
    pub fn resize(&mut self, account: &Account, id: BlockId, new: Block, caller: Caller) {
        let Some(old) = self.take(self.resolve(id)) else { return self.miss(id, false) };
        self.post(account, &old, false);
        let block = Block { address: old.address, flags: old.flags, label: old.label, ..new };
        self.post(account, &block, true);
        self.totals.reallocs += 1;
        Self::settle(
            account,
            EventKind::Realloc,
            id,
            &block,
            block.size as i64 - old.size as i64,
            caller,
        );
        self.blocks.insert(id, block);
    }

    pub fn flag(&mut self, id: BlockId, change: impl FnOnce(&mut Flags)) {
        let found = self.resolve(id);
        let Some(mut block) = self.blocks.remove(&found) else { return self.miss(id, false) };
        self.post_flags(&block, -(block.size as i64));
        change(&mut block.flags);
        self.post_flags(&block, block.size as i64);
        self.blocks.insert(found, block);
    }

    /// Frees the blocks that `chosen` picks, and expects a late free of each.
    pub fn release(&mut self, account: &Account, chosen: impl Fn(BlockId) -> bool, caller: Caller) {
        /// A domain that is released again and again may never see its late frees.
        const MOST_AWAITED: usize = 1 << 16;
        if self.released.len() > MOST_AWAITED {
            self.released = Map::default();
        }
        let ids: Vec<_> = self.blocks.keys().copied().filter(|&id| chosen(id)).collect();
        for id in ids {
            let id = if let BlockId::Empty(key, _) = id { BlockId::Keyed(key) } else { id };
            self.free(account, id, caller);
            if id.key().is_some() {
                *self.released.entry(id).or_default() += 1;
            }
        }
    }

    /// Sets or, with `None`, removes one of a pool's segments.
    pub fn set_segment(&mut self, key: Key, extent: Option<Extent>) {
        let old = match extent {
            Some(extent) => self.segments.insert(key, extent),
            None => self.segments.remove(&key),
        };
        let [new, old] = [extent, old].map(|extent| extent.map_or(0, |extent| extent.size as i64));
        self.reserved.add(new - old);
    }

    pub fn reset_peaks(&mut self) {
        let scopes = self.scopes.values_mut().map(|scope| &mut scope.live);
        scopes
            .chain([&mut self.reserved, &mut self.requested])
            .for_each(|gauge| gauge.peak = gauge.current);
        if let Some(driver) = &mut self.driver {
            driver.peak_in_use_bytes = driver.in_use_bytes;
        }
    }

    pub fn reset_totals(&mut self) {
        self.totals = Totals::default();
        self.scopes
            .values_mut()
            .for_each(|scope| *scope = ScopeBook { live: scope.live, ..ScopeBook::default() });
    }
}
