//! The tree of scopes. A scope is a name under a parent; other modules store only its id.

use super::ids::{NO_SCOPE, ScopeId};
use super::stats::histogram::Extremes;
use super::stats::peak_meter::PeakMeter;
use crate::hash::{self, Map};
use crate::internal::{self, ArenaKind, Table, zeroable};
use crate::sync::{Count, LockVisitor, SpinLock};
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Past this many paths, or this depth, new ones count in the overflow row.
pub const MAX_SCOPES: usize = 10_000;
pub const MAX_DEPTH: u32 = 64;
pub const OVERFLOW_NAME: &str = "(other scopes)";

zeroable! {
    /// A scope's cumulative counters.
    #[derive(Default)]
    pub struct ScopeSums {
        pub bytes: Count,
        pub blocks: Count,
        pub freed_bytes: Count,
        pub freed_blocks: Count,
        pub calls: Count,
        pub duration_ns: Count,
    }
}

impl ScopeSums {
    pub fn fields(&self) -> [&Count; 6] {
        let Self { bytes, blocks, freed_bytes, freed_blocks, calls, duration_ns } = self;
        [bytes, blocks, freed_bytes, freed_blocks, calls, duration_ns]
    }

    /// Adds `other`, or subtracts it if `sign` is -1.
    pub fn add(&self, other: &Self, sign: i64) {
        for (sum, other) in self.fields().into_iter().zip(other.fields()) {
            sum.add_shared(other.get().wrapping_mul(sign));
        }
    }
}

#[derive(Default)]
pub struct Scope {
    parent: AtomicU32,
    /// The scope that its blocks are reported under: itself, or the overflow row. There is one
    /// overflow scope per parent, so that the parent's totals still include those blocks.
    row: AtomicU32,
    depth: AtomicU32,
    path: OnceBox<String>,
    /// Its live heap bytes and peak, excluding unpublished counts.
    pub meter: PeakMeter,
    pub sums: ScopeSums,
    pub durations: Extremes,
    /// 0 if unused, the address of the `LocalScopes` of the only thread to use it, or -1 if shared.
    pub user: Count,
}

impl Scope {
    /// `None` for a scope that has no row of its own.
    pub fn path(&self) -> Option<&str> {
        self.path.get().map(String::as_str)
    }
}

struct ScopeRegistry {
    ids: Map<u64, ScopeId>,
    named: usize,
    overflow_row: ScopeId,
}

/// Scope `id` is row `id - 1`.
static SCOPES: Table<Scope, 64, 320> = Table::new();
static REGISTRY: SpinLock<ScopeRegistry> =
    SpinLock::new(ScopeRegistry { ids: hash::new_map(), named: 0, overflow_row: NO_SCOPE });

#[inline(always)]
pub fn get(id: ScopeId) -> Option<&'static Scope> {
    SCOPES.get(id.0.checked_sub(1)?)
}

/// The scopes that have rows of their own, parents first.
pub fn rows() -> impl Iterator<Item = (ScopeId, &'static Scope, &'static str)> {
    SCOPES.iter().filter_map(|(index, scope)| Some((ScopeId(index + 1), scope, scope.path()?)))
}

/// The rows that a scope's blocks count in: its own, then its ancestors'.
#[inline(always)]
pub fn rows_of(id: ScopeId) -> impl Iterator<Item = ScopeId> {
    std::iter::successors(get(id), |scope| get(ScopeId(scope.parent.load(Relaxed))))
        .map(|scope| ScopeId(scope.row.load(Relaxed)))
}

pub fn path_of(id: ScopeId) -> Option<&'static str> {
    get(rows_of(id).next()?)?.path()
}

#[inline(always)]
pub fn key(parent: ScopeId, name: &str) -> u64 {
    hash::of_bytes(parent.0.into(), name)
}

/// The scope `name` inside `parent`, created if it is new. Returns `parent` if out of memory.
#[cold]
pub fn find_or_add(parent: ScopeId, name: &str) -> ScopeId {
    internal::with_arena(ArenaKind::Unscanned, || REGISTRY.lock().find_or_add(parent, name))
        .unwrap_or(parent)
}

impl ScopeRegistry {
    fn find_or_add(&mut self, parent: ScopeId, name: &str) -> Option<ScopeId> {
        if let Some(&id) = self.ids.get(&key(parent, name)) {
            return Some(id);
        }
        let outer = get(parent);
        if outer.is_some_and(|outer| ScopeId(outer.row.load(Relaxed)) == self.overflow_row) {
            return Some(parent);
        }
        if self.named < MAX_SCOPES
            && outer.is_none_or(|outer| outer.depth.load(Relaxed) < MAX_DEPTH)
        {
            self.named += 1;
            let part = if name == OVERFLOW_NAME { name.replace('(', "%28") } else { escape(name) };
            let path =
                outer.and_then(Scope::path).map_or(part.clone(), |outer| format!("{outer}/{part}"));
            return self.add(key(parent, name), parent, Ok(path));
        }
        if self.overflow_row == NO_SCOPE {
            self.overflow_row =
                self.add(overflow_key(NO_SCOPE), NO_SCOPE, Ok(OVERFLOW_NAME.into()))?;
        }
        let known = self.ids.get(&overflow_key(parent)).copied();
        known.or_else(|| self.add(overflow_key(parent), parent, Err(self.overflow_row)))
    }

    /// Adds a scope with its own path (`Ok`), or one that counts in another's row (`Err`).
    fn add(
        &mut self,
        key: u64,
        parent: ScopeId,
        path_or_row: Result<String, ScopeId>,
    ) -> Option<ScopeId> {
        self.ids.try_reserve(1).ok()?;
        let (index, scope) = SCOPES.push()?;
        scope.parent.store(parent.0, Relaxed);
        scope.depth.store(get(parent).map_or(0, |outer| outer.depth.load(Relaxed)) + 1, Relaxed);
        scope
            .row
            .store(path_or_row.as_ref().err().copied().unwrap_or(ScopeId(index + 1)).0, Relaxed);
        if let Ok(path) = path_or_row {
            scope.path.get_or_init(|| Box::new(path));
        }
        self.ids.insert(key, ScopeId(index + 1));
        Some(ScopeId(index + 1))
    }
}

fn overflow_key(parent: ScopeId) -> u64 {
    hash::mix(!u64::from(parent.0))
}

/// A name as one part of a path. A `/` is written `%2F`, so that it cannot pose as nesting.
pub fn escape(name: &str) -> String {
    name.replace("%25", "%2525").replace("%2F", "%252F").replace('/', "%2F")
}

pub fn each_lock(visit: LockVisitor<'_>) {
    visit(&REGISTRY);
}
