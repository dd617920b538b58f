//! Domains, and the hook calls on them.

use super::allocation::{Allocation, Flag};
use super::calls::{self, BlockName};
use super::token::Token;
use crate::config;
use crate::host::guest::{Call, Text, hand_over};
use crate::internal::ArenaKind;
use crate::ledger::domains::{self, DomainState, MAX_DOMAINS, Rollup};
use crate::ledger::ids::{DomainId, HEAP_ID};
use crate::ledger::threads::guard;
use crate::ledger::{aggregate, hook_blocks, logs, scopes};
use crate::report::{HEAP, Kind, Usage};
use std::fmt;

/// The id of a domain that could not be opened. Calls on it do nothing.
const NO_DOMAIN: DomainId = DomainId(u32::MAX);

/// A place that memory is in, such as the heap or one device, with its own counters.
///
/// Record a block after allocating it, and its free before freeing it: another thread may be
/// given the same address at once.
///
/// ```
/// use memledger::{Domain, Kind};
///
/// let gpu = Domain::new("cuda:0", Kind::Device).with_device_index(0);
/// let token = gpu.track(1 << 20); // dropping it records the free
///
/// // Or by key, where there is no value to hold a token.
/// gpu.alloc(0x7f00_0000, 4096);
/// gpu.free(0x7f00_0000);
///
/// // A caching allocator: segments from the device, blocks from the segments.
/// let pool = gpu.pool("cache");
/// pool.reserve(0x1000_0000, 2 << 20);
/// pool.alloc(0x1000_0000, 512);
/// assert_eq!(gpu.usage().unwrap().current_bytes, 3 << 20);
/// assert_eq!(pool.usage().unwrap().current_bytes, 512);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Domain {
    pub(crate) id: DomainId,
}

impl Domain {
    /// The domain of that name. The first kind given for a name wins.
    ///
    /// `heap` is reserved for the shim, and becomes `heap (hooks)`. A `/` is written `%2F`.
    pub fn new(name: impl AsRef<str>, kind: Kind) -> Self {
        Self::open(None, name.as_ref(), kind, Rollup::Whole)
    }

    /// Like [`Domain::new`], for memory that is already counted elsewhere, such as heap blocks that
    /// are pinned in place. It counts in its kind, but not in the total or in the leak verdict.
    ///
    /// ```
    /// use memledger::{Domain, Kind};
    ///
    /// let batch = vec![0u8; 4096];
    /// let _pinned = Domain::in_place("registered", Kind::Pinned).track(batch.len() as u64);
    /// assert!(!memledger::counters().domain("registered").unwrap().counts_in_total);
    /// ```
    pub fn in_place(name: impl AsRef<str>, kind: Kind) -> Self {
        Self::open(None, name.as_ref(), kind, Rollup::InPlace)
    }

    /// The heap's domain, for reading its usage or setting its budget. Hook calls on it are
    /// ignored.
    pub const fn heap() -> Self {
        Self { id: HEAP_ID }
    }

    /// A pool inside this domain, named `domain/name`, for an allocator that caches.
    ///
    /// Its [segments](Domain::reserve) are live in this domain. Its blocks are live in the pool
    /// alone, so that no byte counts twice. A pool can have pools. One inside [`Domain::heap`]
    /// describes an arena, whose segments the shim already counts and checks for leaks.
    pub fn pool(self, name: impl AsRef<str>) -> Self {
        let open = |parent: &DomainState| {
            Self::open(Some(parent), name.as_ref(), parent.kind, Rollup::PoolOf(self.id))
        };
        self.domain().map_or(self, open)
    }

    fn open(parent: Option<&DomainState>, name: &str, kind: Kind, rollup: Rollup) -> Self {
        let launchers_id = hand_over(|| Call::OpenDomain {
            name: Text::new(name),
            kind: kind as u32,
            is_in_place: rollup == Rollup::InPlace,
            pool_of: parent.map(|parent| domains::launchers_id(parent.id)).into(),
        });
        let opened = guard::visit(ArenaKind::Unscanned, || {
            let name = match parent {
                Some(parent) => format!("{}/{}", parent.name, scopes::escape(name)),
                None if domains::heaps().any(|heap| heap.name == name) || name == HEAP => {
                    format!("{name} (hooks)")
                }
                None => scopes::escape(name),
            };
            let domain = hook_blocks::open(&name, kind, rollup);
            match domain {
                Some(domain) if domain.kind != kind => {
                    logs::note(format_args!(
                        "{name:?} was named as {kind} too, but keeps its first kind, {}",
                        domain.kind
                    ));
                }
                Some(domain) if domain.rollup != rollup => logs::note(format_args!(
                    "{name:?} was named by both `new` and `in_place`, and keeps the first meaning"
                )),
                Some(_) => {}
                None => {
                    logs::note(format_args!("domains past the first {MAX_DOMAINS} are not tracked"))
                }
            }
            domain
                .inspect(|domain| domain.launchers_id.set(launchers_id.map_or(-1, |id| id as i64)))
        });
        Self { id: opened.flatten().map_or(NO_DOMAIN, |domain| domain.id) }
    }

    pub(crate) fn domain(self) -> Option<&'static DomainState> {
        domains::get(self.id)
    }

    /// Says which device the domain is on.
    pub fn with_device_index(self, index: u32) -> Self {
        if let Some(domain) = self.domain() {
            domain.device_index.set(index.into());
        }
        self
    }

    /// Its name, as reports give it.
    pub fn name(self) -> &'static str {
        self.domain().map_or("", |domain| &domain.name)
    }

    /// Its live bytes and peak, without allocating. `None` if it is not being tracked.
    pub fn usage(self) -> Option<Usage> {
        let config = config::get();
        if config.is_off() || self.id == HEAP_ID && !config.tracks_heap() {
            return None;
        }
        let domain = self.domain()?;
        guard::visit(ArenaKind::Unscanned, || aggregate::of_domain(domain))
    }

    /// Starts to describe a block: its label, flags and so on.
    pub fn block<'a>(self, bytes: u64) -> Allocation<'a> {
        Allocation::new(self.id, bytes)
    }

    /// Records a block that is live until the token is dropped.
    #[inline]
    pub fn track(self, bytes: u64) -> Token {
        self.block(bytes).track()
    }

    /// Records a block under `key`, which is usually its address.
    ///
    /// If the key is already live, the old block is removed and a missed free is counted.
    /// Blocks of size 0 may share a key.
    #[inline]
    pub fn alloc(self, key: u64, bytes: u64) {
        self.block(bytes).alloc(key);
    }

    /// Records the free of a keyed block. An unknown key is only counted as an unknown free.
    pub fn free(self, key: u64) {
        calls::free(BlockName::keyed(self.id, key));
    }

    /// Gives a keyed block a new size. Like a realloc, it takes the caller's site and scope.
    pub fn resize(self, key: u64, bytes: u64) {
        calls::resize(BlockName::keyed(self.id, key), bytes);
    }

    /// Sets a flag on a keyed block.
    pub fn flag(self, key: u64, flag: Flag) {
        calls::flag(BlockName::keyed(self.id, key), flag);
    }

    /// Records a segment that this pool has taken from its domain. A block may have the same key.
    #[inline]
    pub fn reserve(self, key: u64, bytes: u64) {
        self.block(bytes).reserve(key);
    }

    /// Records that this pool has given a segment back.
    pub fn unreserve(self, key: u64) {
        calls::unreserve(self.id, key);
    }

    /// Records that everything in this domain and its pools is gone, as when a context is
    /// destroyed. Late frees of those blocks are harmless.
    pub fn release_all(self) {
        calls::release_all(self.id);
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.name()).finish()
    }
}

impl Allocation<'_> {
    /// Records the block as live until the token is dropped. See [`Domain::track`].
    #[inline]
    pub fn track(self) -> Token {
        Token(calls::track(&self))
    }

    /// Records the block under `key`. See [`Domain::alloc`].
    #[inline]
    pub fn alloc(self, key: u64) {
        calls::alloc(&self, key);
    }

    /// Records it as a segment of the pool. See [`Domain::reserve`].
    #[inline]
    pub fn reserve(self, key: u64) {
        calls::reserve(&self, key);
    }

    /// Records that allocating it failed for good. At a domain's first such failure, its state is
    /// kept for the report.
    #[inline]
    pub fn failed(self) {
        calls::fail(&self, true);
    }

    /// Records that allocating it failed, and will be tried again: after emptying a cache, say.
    #[inline]
    pub fn failed_will_retry(self) {
        calls::fail(&self, false);
    }
}
