//! Starting the walk: from statics, thread-locals and locals, and then from boxes whose site has their type.

use super::live::Live;
use super::plans::{PlanId, WORD};
use super::walk::{Contents, Holder, Memory, Trust, Walk};
use crate::debuginfo::typed::{Machine, Piece, TypeReader, Variable};
use crate::debuginfo::types::TypeId;
use crate::hash::Map;
use crate::internal::MmapVec;
use crate::leak::ownership::{Fact, STRONG, VARIABLE};
use crate::leak::scan::roots::stacks::{self, ThreadInfo};
use crate::ledger::ids::SiteId;
use crate::ledger::{sites, threads};
use crate::modules::{self, KnownModule};
use crate::report::Origin;
use crate::stack::other_thread;
use crate::sys::caller_frame::{PRESERVED, STACK_POINTER};
use crate::sys::stop::Stopped;
use crate::sys::{self, Deadline};
use std::cell::RefCell;
use std::cmp::Reverse;
use std::ops::Range;

/// A variable that the compiler has split is put together up to this size.
const MAX_GATHERED_BYTES: usize = 64 << 10;

pub struct Start<'a, 'b> {
    pub walk: Walk<'a, Live<'a>>,
    /// The walk has it too, and neither keeps it while the other runs.
    pub reader: &'a RefCell<TypeReader<'b>>,
}

/// What is known of one frame. A static has none.
#[derive(Default)]
struct Frame {
    return_address: usize,
    addresses: Range<usize>,
    /// Each with its DWARF number.
    registers: Vec<(u16, usize)>,
    thread_locals: Option<usize>,
}

struct InFrame<'a, 'b>(&'a Frame, &'a mut Live<'b>);

impl Machine for InFrame<'_, '_> {
    fn register(&self, number: u16) -> Option<usize> {
        let saved = self.0.registers.iter().find(|it| it.0 == number).map(|it| it.1);
        if number == STACK_POINTER { Some(self.0.addresses.start) } else { saved }
    }

    fn word(&mut self, address: usize) -> Option<usize> {
        self.1.word(address, VARIABLE)
    }

    fn frame_end(&self) -> Option<usize> {
        Some(self.0.addresses.end)
    }

    fn thread_locals(&self) -> Option<usize> {
        self.0.thread_locals
    }
}

impl Start<'_, '_> {
    /// The plan of a variable, the address to read it at, and the memory that it takes.
    fn locate(
        &mut self,
        variable: &Variable,
        frame: &Frame,
    ) -> Option<(PlanId, usize, Vec<Range<usize>>)> {
        let walk = &mut self.walk;
        let pieces = variable.location.pieces(&mut InFrame(frame, &mut walk.memory))?;
        let (plan, size) =
            (walk.plans.of_variable(&variable.name, variable.id), walk.types.get(variable.id).size);
        let extent = |&(piece, bytes): &(Piece, Option<usize>)| match piece {
            Piece::At(address) => Some(address..address.saturating_add(bytes.unwrap_or(size))),
            _ => None,
        };
        let extents = pieces.iter().filter_map(extent).collect();
        if let [(Piece::At(address), None)] = pieces[..] {
            return Some((plan, address, extents));
        }
        (size <= MAX_GATHERED_BYTES).then_some(())?;
        let mut bytes = Vec::new();
        for (piece, length) in pieces {
            for index in 0..length.unwrap_or(size).min(size - bytes.len()) {
                bytes.push(match piece {
                    Piece::At(address) => {
                        walk.read(address.wrapping_add(index), 1, VARIABLE).map(|it| it as u8)
                    }
                    Piece::Is(value) => value.to_le_bytes().get(index).copied(),
                    Piece::Gone => None,
                });
            }
        }
        bytes.resize(size, None);
        Some((plan, walk.gather(bytes.into_iter()), extents))
    }

    /// The addresses of the words in `range` that point to something, each with its node. That is `VARIABLE`
    /// for a block that may yet be discovered.
    fn hits_in(&mut self, range: Range<usize>) -> Option<MmapVec<(usize, u32)>> {
        let (live, mut words, mut hits) =
            (&mut self.walk.memory, MmapVec::default(), MmapVec::default());
        let (blocks, mappings, mut fits) = (live.blocks, live.mappings, true);
        let is_discovering = live.is_discovering();
        let note = |address, word| {
            let may_be_new = is_discovering && mappings.is_readable_at(word);
            if may_be_new || blocks.handles.may_match(word) || blocks.target(word, 0).is_some() {
                fits &= words.push((address, word)).is_some();
            }
        };
        live.reader.each_word_in(live.mappings, range, note).ok()?;
        for &(address, word) in words.iter() {
            let node =
                live.block_at(word).map(|it| it.node).or_else(|| Some(live.token_of(word)?.0));
            let node =
                node.or((is_discovering && live.may_be_heap(word..word)).then_some(VARIABLE));
            node.into_iter().try_for_each(|node| hits.push((address, node)))?;
        }
        fits.then_some(hits)
    }

    /// Reads the variables that `find` gives for the words of `range`. The user's come first.
    fn globals(
        &mut self,
        range: Range<usize>,
        frame: &Frame,
        find: &dyn Fn(&mut TypeReader, usize) -> Option<TypeId>,
    ) -> Option<()> {
        let (hits, mut variables, mut indices) = (self.hits_in(range)?, Vec::new(), Map::default());
        let mut last = 0..0;
        for &(address, _) in hits.iter() {
            if last.contains(&address) {
                continue;
            }
            let Some(entry) = find(&mut self.reader.borrow_mut(), address) else { continue };
            let index = *indices.entry(entry).or_insert_with(|| {
                let variable = self.reader.borrow_mut().variable(entry)?;
                variables
                    .push((variable.name.origin != Origin::User, self.locate(&variable, frame)?));
                Some(variables.len() - 1)
            });
            let mut extents = index.iter().flat_map(|&index| &variables[index].1.2);
            last = extents.find(|it| it.contains(&address)).cloned().unwrap_or_default();
            self.walk.memory.has_time().then_some(())?;
        }
        variables.sort_by_cached_key(|it| it.0);
        for (_, (plan, address, extents)) in variables {
            let within = |extent: &Range<usize>| {
                &hits[hits.partition_point(|it| it.0 < extent.start)
                    ..hits.partition_point(|it| it.0 < extent.end)]
            };
            let Some(&(first, _)) = extents.iter().flat_map(within).next() else { continue };
            let holder = Holder {
                node: VARIABLE,
                address: first,
                trust: Trust::Firm,
                is_local: false,
                is_rooted: true,
            };
            let Some(mut targets) = self.walk.variable(holder, plan, address) else { continue };
            targets.iter_mut().for_each(|target| *target &= !STRONG);
            targets.sort_unstable();
            let mut stale =
                extents.iter().flat_map(within).filter(|it| targets.binary_search(&it.1).is_err());
            stale.try_for_each(|it| self.walk.found.stale_words.push(it.0))?;
        }
        Some(())
    }

    pub fn statics(&mut self, modules: &[KnownModule]) -> Option<()> {
        let (mappings, reader) = (self.walk.memory.mappings, self.reader);
        for module in modules.iter().filter(|it| reader.borrow().has_types_of(it)) {
            for (_, data) in
                mappings.overlapping(module.addresses.clone()).filter(|it| it.0.writable)
            {
                self.globals(data, &Frame::default(), &|reader, address| {
                    reader.static_at(address)
                })?;
            }
        }
        Some(())
    }

    /// In every thread, the user's thread-locals lie at the same distance from the tracker's.
    pub fn thread_locals(&mut self, modules: &[KnownModule]) -> Option<()> {
        let Some(users) =
            modules::users(modules).filter(|it| self.reader.borrow().has_types_of(it))
        else {
            return Some(());
        };
        let distance = users.thread_locals.start.wrapping_sub(sys::local::get().address());
        for thread in threads::all().filter(|thread| !thread.stack().is_empty()) {
            let start = (thread.local_address.get() as usize).wrapping_add(distance);
            let frame = Frame { thread_locals: Some(start), ..Frame::default() };
            let range = start..start.saturating_add(users.thread_locals.len());
            self.globals(range, &frame, &|reader, address| {
                reader.thread_local_at(users.number as usize, address - start)
            })?;
        }
        Some(())
    }

    /// Finds each thread's frames from the innermost, and notes the blocks that the thread has in hand.
    fn frames(&mut self, stopped: &Stopped<'_>, around: &ThreadInfo<'_>) -> Option<Vec<Frame>> {
        let (mut frames, mut in_hand) = (Vec::new(), Vec::new());
        for start in stacks::innermost_frames(stopped, around, self.walk.memory.reader)?.iter() {
            let live = &mut self.walk.memory;
            let preserved = match (&start.context, around.caller) {
                (Some(context), _) if stacks::side_stack_of(context).is_none() => {
                    context.preserved().to_vec()
                }
                (None, Some(caller)) if caller.frame() == start.frame => caller.registers.to_vec(),
                _ => Vec::new(),
            };
            for saved in start.context.iter().flat_map(|it| it.registers()) {
                live.reader.each_word(saved, 0, |_, word| in_hand.push(word)).ok()?;
            }
            in_hand.extend(&preserved);
            let mut registers: Vec<_> =
                PRESERVED.iter().map(|&it| it as u16).zip(preserved).collect();
            let first = frames.len();
            other_thread::each_frame(
                start.frame,
                |address| live.word(address, VARIABLE),
                |return_address, addresses| {
                    frames.push(Frame { return_address, addresses, ..Frame::default() });
                },
            );
            for frame in &mut frames[first..] {
                frame.registers = registers.clone();
                other_thread::restore_registers(
                    frame.return_address,
                    frame.addresses.end,
                    &mut registers,
                    |at| live.word(at, VARIABLE),
                );
            }
            let stack = threads::all().map(|it| it.stack()).find(|it| it.contains(&start.low));
            let end = stack.map(|it| it.end).or(frames[first..].last().map(|it| it.addresses.end));
            live.stacks.push(start.low..end.unwrap_or(start.low));
        }
        let mut held = Vec::from_iter(
            in_hand.iter().copied().filter_map(|word| Some(self.walk.memory.block_at(word)?.node)),
        );
        for stack in self.walk.memory.stacks.clone() {
            held.extend(self.hits_in(stack)?.iter().map(|it| it.1).filter(|&it| it != VARIABLE));
        }
        // `extract_if` and `retain` empty a vector while they work, and keep only a reference to it.
        let (mut empty, live) =
            (std::mem::take(&mut self.walk.empty_buffers), &mut self.walk.memory);
        empty.sort_unstable();
        let mut visit = |word| {
            held.extend(empty.binary_search_by_key(&word, |it| it.0).map(|index| empty[index].1))
        };
        in_hand.into_iter().for_each(&mut visit);
        for stack in live.stacks.clone() {
            live.reader.each_word_in(live.mappings, stack, |_, word| visit(word)).ok()?;
        }
        held.into_iter()
            .for_each(|node| self.walk.found.nodes[node as usize].set(Fact::InDoubt, true));
        Some(frames)
    }

    /// A value moves into the functions that are called, and into later variables, so those come first.
    pub fn locals(&mut self, stopped: &Stopped<'_>, around: &ThreadInfo<'_>) -> Option<()> {
        let frames = self.frames(stopped, around)?;
        for origin in [Origin::User, Origin::Library] {
            for frame in &frames {
                let locals =
                    self.reader.borrow_mut().locals_at(frame.return_address.wrapping_sub(1));
                for variable in locals.iter().filter(|it| it.name.origin == origin) {
                    let Some((plan, address, _)) = self.locate(variable, frame) else { continue };
                    let holder = Holder {
                        node: VARIABLE,
                        address: frame.addresses.start,
                        trust: Trust::Likely,
                        is_local: true,
                        is_rooted: true,
                    };
                    self.walk.variable(holder, plan, address);
                }
                self.walk.memory.has_time().then_some(())?;
            }
            self.walk.catch_up(false);
        }
        Some(())
    }

    /// Types run out at a runtime's tasks and at C's blocks. The `Box::new` that made a block has its type.
    /// Sites are looked up from the largest, until `deadline`.
    pub fn boxes(&mut self, known: &mut Map<SiteId, Option<TypeId>>, deadline: Deadline) {
        let nodes = &self.walk.memory.blocks.nodes;
        let is_untyped = |walk: &Walk<Live>, index: usize| {
            !walk.found.nodes[index].has(Fact::Typed) && nodes.range(index).len() >= 2 * WORD
        };
        let mut bytes = Map::<SiteId, usize>::default();
        for index in (0..nodes.len()).filter(|&index| is_untyped(&self.walk, index)) {
            *bytes.entry(nodes[index].site()).or_default() += nodes.range(index).len();
        }
        let mut new: Vec<_> = bytes.into_iter().filter(|it| !known.contains_key(&it.0)).collect();
        new.sort_by_cached_key(|it| Reverse(it.1));
        for (site, _) in new.into_iter().take_while(|_| deadline.is_ahead()) {
            let calls = sites::get(site).into_iter().flat_map(|it| it.stack().frames());
            let id =
                self.reader.borrow_mut().boxed_by(calls.map(|it| (it.0 as usize).wrapping_sub(1)));
            // The `bytes` crate keeps a vector whose length means nothing.
            known.insert(
                site,
                id.filter(|&id| !self.walk.types.get(id).name.starts_with("bytes::")),
            );
        }
        for index in 0..nodes.len() {
            if is_untyped(&self.walk, index)
                && let Some(&Some(id)) = known.get(&nodes[index].site())
            {
                let (plan, block) = (self.walk.plans.at(id, 0), nodes.range(index));
                let size = self.walk.plans.get(plan, self.walk.types).size;
                if self.walk.memory.fits(&block, size) {
                    self.walk.loose_block(index as u32, Contents::one(plan, block.start));
                }
            }
        }
    }
}
