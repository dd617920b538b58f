//! The walk by types. It comes before the marking, and tells that which words are no pointers.
//!
//! Unlike the rest of a scan it allocates from the tracker's arena while threads are stopped. They are
//! stopped with the arena's locks held, so none of them can have one.

mod batches;
mod containers;
mod discovery;
#[cfg(test)]
mod fuzz;
mod live;
mod plans;
mod pointers;
mod variables;
mod walk;

use super::index::BlockIndex;
use super::memory::{mappings::Mappings, reader::Reader};
use super::roots::stacks::ThreadInfo;
use crate::debuginfo::typed::{Catalog, TypeFiles, TypeReader};
use crate::debuginfo::types::{Type, TypeId, Types};
use crate::hash::Map;
use crate::internal::{self, ArenaKind, MmapVec, allowance};
use crate::leak::ownership::{Ownership, ShortCount};
use crate::ledger::ids::SiteId;
use crate::modules::{KnownModule, Role};
use crate::sync::SpinLock;
use crate::sys::{Deadline, stop::Stopped};
use crate::{config, debuginfo};
use live::Live;
use plans::Plans;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use variables::Start;
use walk::Walk;

/// What one scan leaves for the next.
#[derive(Default)]
struct Learned {
    catalog: Catalog,
    plans: Plans,
    boxes: Map<SiteId, Option<TypeId>>,
}

/// A scan takes it out. One that finds it gone, or locked, starts afresh.
static LEARNED: SpinLock<Option<Box<Learned>>> = SpinLock::new(None);

/// The open debug info of the modules that have types.
pub struct Session<'a> {
    reader: RefCell<TypeReader<'a>>,
    plans: &'a mut Plans,
    boxes: &'a mut Map<SiteId, Option<TypeId>>,
}

/// Runs `work` with a session, if the program has types. Call it before any lock is taken.
pub fn with_session<R>(modules: &[KnownModule], work: impl FnOnce(Option<&mut Session>) -> R) -> R {
    // Without the shim, the walk would allocate from an allocator whose lock a stopped thread may have.
    if config::get().shim.is_none() || allowance::is_limited() || !debuginfo::can_read_names() {
        return work(None);
    }
    let learned = LEARNED.try_lock().and_then(|mut it| it.take());
    let mut learned =
        learned.unwrap_or_else(|| internal::with_arena(ArenaKind::Unscanned, Box::default));
    let (Learned { catalog, plans, boxes }, files) = (&mut *learned, TypeFiles::default());
    // The system's libraries are not Rust, or not the user's to change.
    let may_have_types = |it: &&KnownModule| {
        it.role == Role::Users
            || it.role == Role::Library
                && !it.path.starts_with("/usr/")
                && !it.path.starts_with("/lib")
    };
    let reader = internal::with_arena(ArenaKind::Unscanned, || {
        TypeReader::open(&files, catalog, modules.iter().filter(may_have_types))
    });
    let result =
        work(reader.map(|reader| Session { reader: reader.into(), plans, boxes }).as_mut());
    let _freed_after_unlocking = LEARNED.try_lock().map(|mut it| it.replace(learned));
    result
}

impl Types for &RefCell<TypeReader<'_>> {
    fn get(&mut self, id: TypeId) -> Arc<Type> {
        self.borrow_mut().get(id)
    }

    fn of_vtable(&mut self, address: usize) -> Option<TypeId> {
        self.borrow_mut().of_vtable(address)
    }
}

impl Session<'_> {
    /// `None` if time or memory ran out. It leaves half of the scan's time for the marking.
    pub fn walk(
        &mut self,
        (blocks, reader, mappings): (&BlockIndex, &mut Reader, &Mappings),
        threads: (&Stopped<'_>, &ThreadInfo<'_>),
    ) -> Option<Ownership> {
        let mut ownership =
            self.run((blocks, reader, mappings), threads, false, |walk| walk.finish())?;
        count_numbers(&mut ownership, blocks, reader)?;
        Some(ownership)
    }

    /// The blocks that types lead to and that have no record, in order. `None` if time or memory ran out.
    pub fn discover(
        &mut self,
        memory: (&BlockIndex, &mut Reader, &Mappings),
        threads: (&Stopped<'_>, &ThreadInfo<'_>),
    ) -> Option<MmapVec<Range<usize>>> {
        self.run(memory, threads, true, |mut walk| {
            walk.catch_up(false);
            discovery::sorted(walk.memory.discovered.filter(|_| walk.is_whole)?.into_values())
        })
    }

    fn run<R>(
        &mut self,
        (blocks, reader, mappings): (&BlockIndex, &mut Reader, &Mappings),
        (stopped, around): (&Stopped<'_>, &ThreadInfo<'_>),
        discovers: bool,
        finish: fn(Walk<'_, Live<'_>>) -> Option<R>,
    ) -> Option<R> {
        let [deadline, for_sites] =
            [2, 4].map(|part| Deadline::after(config::get().leak_time_limit() / part));
        let nodes = Some(blocks.nodes.len() + blocks.tokens.len())
            .filter(|&it| it < u32::MAX as usize / 2)?;
        internal::with_arena(ArenaKind::Unscanned, || {
            let (mut types, mut live) =
                (&self.reader, Live::new(blocks, reader, mappings, deadline)?);
            live.discovered = discovers.then(Map::default);
            let walk = Walk::new(live, &mut types, self.plans, nodes)?;
            let mut start = Start { walk, reader: &self.reader };
            start.statics(around.modules)?;
            start.thread_locals(around.modules)?;
            start.locals(stopped, around)?;
            start.boxes(self.boxes, for_sites);
            finish(start.walk)
        })
    }
}

/// A program may keep what `into_raw` gave it in an integer, and that is an owner too.
fn count_numbers(
    ownership: &mut Ownership,
    blocks: &BlockIndex,
    reader: &mut Reader,
) -> Option<()> {
    let mut counts = std::mem::take(&mut ownership.short_counts);
    let range = |count: &ShortCount| blocks.nodes.range(count.node as usize);
    let Some((first, last)) = counts.first().zip(counts.last()) else { return Some(()) };
    let bounds = range(first).start..=range(last).end;
    let mut visit = |word: usize| {
        if bounds.contains(&word)
            && let Some(index) = counts.partition_point(|it| range(it).start < word).checked_sub(1)
            && word <= range(&counts[index]).end
        {
            counts[index].numbers = counts[index].numbers.saturating_add(1);
        }
    };
    for &address in ownership.stale_words.iter() {
        reader.word(address, address + size_of::<usize>()).into_iter().for_each(&mut visit);
    }
    for index in (0..blocks.nodes.len()).filter(|&index| ownership.is_exact(index)) {
        reader.each_word_of(blocks.nodes.extent(index), &mut visit).ok()?;
    }
    ownership.short_counts = counts;
    Some(())
}
