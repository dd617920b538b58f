//! The parts of threads' stacks that are dead, and full of stale pointers.

use super::Ranges;
use super::reader::{Reader, WORD};
use crate::ledger::{inside, thread};
use crate::own::DirectVec;
use crate::sys;
use crate::sys::callers::Caller;
use crate::sys::maps::{Backing, Mapping};
use crate::sys::stop::{Context, Stopped};
use std::ops::Range;

/// What is learned before threads are stopped.
pub struct Surroundings {
    /// The stacks of ended threads, each with the address of its tombstone.
    pub graves: Vec<(Range<usize>, usize)>,
    /// The scanning thread's own stack.
    pub thread_stack: Range<usize>,
    pub caller: Option<Caller>,
}

pub fn side_stack_of(context: &Context<'_>) -> Option<Range<usize>> {
    sys::side_stacks().find(|stack| stack.contains(&context.stack_low()))
}

/// What lies below each live thread's stack pointer, and the stacks of ended threads.
pub fn dead_stacks(
    reader: &mut Reader,
    stopped: &Stopped<'_>,
    around: &Surroundings,
    mappings: &[Mapping],
) -> Option<Ranges> {
    let mut stacks = Ranges::default();
    let main = mappings
        .iter()
        .filter(|mapping| mapping.backing == Backing::MainStack)
        .map(|mapping| mapping.range.clone());
    main.chain(thread::all().map(|thread| thread.stack()))
        .chain([around.thread_stack.clone()])
        .try_for_each(|stack| stacks.push(stack))?;
    stacks.sort_unstable_by_key(|stack| stack.end);

    let (mut dead, mut lows) = (Ranges::default(), DirectVec::default());
    sys::side_stacks().try_for_each(|stack| dead.push(stack))?;
    if let Some(caller) = around.caller {
        lows.push(caller.stack_pointer)?;
        // Earlier checks by other threads left this one's registers there.
        sys::signals::idle_signal_stack(caller.stack_pointer)
            .into_iter()
            .try_for_each(|stack| dead.push(stack))?;
    }
    for context in stopped.threads().flatten() {
        let left_at =
            side_stack_of(&context).and_then(|side| reader.word(side.end - WORD, side.end));
        lows.push(left_at.unwrap_or(context.stack_low()))?;
        context.borrowed_signal_stack().into_iter().try_for_each(|stack| dead.push(stack))?;
    }
    lows.sort_unstable();
    for stack in stacks.iter() {
        // The lowest, should a thread run on memory that lies in another's stack.
        let low = lows
            .get(lows.partition_point(|&low| low < stack.start))
            .filter(|low| stack.contains(low));
        low.into_iter().try_for_each(|&low| dead.push(stack.start..low))?;
    }
    for (stack, tombstone) in &around.graves {
        let is_in_use = stack.contains(&around.thread_stack.end.wrapping_sub(1))
            || lows
                .get(lows.partition_point(|&low| low < stack.start))
                .is_some_and(|low| stack.contains(low));
        let mapping =
            mappings.get(mappings.partition_point(|mapping| mapping.range.end <= *tombstone));
        let is_memory = mapping.is_some_and(|mapping| {
            mapping.backing == Backing::Anonymous && mapping.range.start <= stack.start
        });
        if is_memory
            && !is_in_use
            && reader.word(*tombstone, tombstone + WORD) == Some(inside::tombstone_at(*tombstone))
        {
            dead.push(stack.clone())?;
        }
    }
    Some(dead)
}
