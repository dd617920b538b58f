//! The parts of threads' stacks that are dead, and full of stale pointers.

use crate::internal::MmapVec;
use crate::leak::scan::memory::mappings::Mappings;
use crate::leak::scan::memory::reader::{Reader, WORD};
use crate::ledger::threads;
use crate::modules::KnownModule;
use crate::stack::exited::EXITED;
use crate::sys;
use crate::sys::caller_frame::Caller;
use crate::sys::maps::Backing;
use crate::sys::stop::{Context, Stopped};
use std::ops::Range;

/// A leaf function may use this much below the stack pointer.
const RED_ZONE_BYTES: usize = 128;

/// Information gathered before threads are stopped.
pub struct ThreadInfo<'a> {
    /// Whether an allocator other than glibc's is in use.
    pub has_other_allocator: bool,
    /// The scanning thread's own stack.
    pub thread_stack: Range<usize>,
    pub caller: Option<Caller>,
    /// The modules that were loaded as the scan began.
    pub modules: &'a [KnownModule],
}

pub fn side_stack_of(context: &Context<'_>) -> Option<Range<usize>> {
    side_stack_at(context.stack_low())
}

fn side_stack_at(address: usize) -> Option<Range<usize>> {
    sys::side_stacks().find(|stack| stack.contains(&address))
}

/// The lowest address in use on the thread's own stack.
pub fn low_of(context: &Context<'_>, reader: &mut Reader) -> usize {
    // Work on one side stack may go on to another, as a snapshot does to split the resident size.
    const MAX_SIDE_STACKS: usize = 8;
    let left_at = |&low: &usize| {
        let side = side_stack_at(low)?;
        reader.word(side.end - WORD, side.end)
    };
    let lows = std::iter::successors(Some(context.stack_low()), left_at);
    lows.take(1 + MAX_SIDE_STACKS).last().unwrap_or_default()
}

/// Where the unwinding of one thread starts.
pub struct Innermost<'a> {
    /// `None` for the thread that scans, and for one that sleeps without having stopped.
    #[cfg_attr(not(linux_sys), expect(dead_code))]
    pub context: Option<Context<'a>>,
    /// The lowest address in use on its own stack.
    pub low: usize,
    /// The return address, stack pointer and frame pointer of the frame there.
    pub frame: [usize; 3],
}

/// `None` if there is no memory.
pub fn innermost_frames<'a>(
    stopped: &'a Stopped<'_>,
    around: &ThreadInfo<'_>,
    reader: &mut Reader,
) -> Option<MmapVec<Innermost<'a>>> {
    let mut all = MmapVec::default();
    for context in stopped.threads().flatten() {
        let low = low_of(&context, reader);
        let frame = match side_stack_of(&context) {
            None => Some(context.frame()),
            Some(_) => sys::frame_left_at(low, |address| reader.word(address, address + WORD)),
        };
        if let Some(frame) = frame {
            all.push(Innermost { context: Some(context), low, frame })?;
        }
    }
    let mut known = stopped.sleepers().chain(around.caller.map(|it| it.frame()));
    known.try_for_each(|frame| all.push(Innermost { context: None, low: frame[1], frame }))?;
    Some(all)
}

/// What lies below each live thread's stack pointer, and the stacks of ended threads.
pub fn dead_stacks(
    reader: &mut Reader,
    stopped: &Stopped<'_>,
    around: &ThreadInfo<'_>,
    mappings: &Mappings,
) -> Option<MmapVec<Range<usize>>> {
    let mut stacks = MmapVec::default();
    let main = mappings
        .iter()
        .filter(|mapping| mapping.backing == Backing::MainStack)
        .map(|mapping| mapping.range.clone());
    main.chain(threads::all().map(|thread| thread.stack()))
        .chain([around.thread_stack.clone()])
        .try_for_each(|stack| stacks.push(stack))?;

    let (mut dead, mut lows) = (MmapVec::default(), MmapVec::default());
    sys::side_stacks().try_for_each(|stack| dead.push(stack))?;
    // The tracker's own threads hold none of the program's blocks. But in `sampled` mode, what the C library has
    // allocated for them is a block too.
    #[cfg(linux_sys)]
    for top in sys::own_stack_tops() {
        let stack = mappings.at(top).map_or(top, |it| it.range.start)..top;
        let is_idle = !crate::leak::estimates::is_sampled() || around.thread_stack.contains(&top);
        if is_idle { dead.push(stack)? } else { stacks.push(stack)? }
    }
    // A signal stack may be a local array. The frames that the signal interrupted then lie below it.
    let mut add_low = |low: usize, signal_stack: Range<usize>| {
        if signal_stack.contains(&low) {
            dead.push(signal_stack.start..low)
        } else {
            lows.push(low)
        }
    };
    let mut idle_signal_stacks = MmapVec::default();
    if let Some(caller) = around.caller {
        let signal_stack = sys::signal_mask::signal_stack();
        add_low(caller.stack_pointer, signal_stack.clone())?;
        // Earlier scans by other threads left this thread's registers on its signal stack.
        if !signal_stack.contains(&caller.stack_pointer) {
            idle_signal_stacks.push(signal_stack)?;
        }
    }
    for context in stopped.threads().flatten() {
        let low = low_of(&context, reader);
        add_low(low, context.signal_stack())?;
        // std unmaps the main thread's signal stack when any thread exits the process.
        let is_main = mappings.at(low).is_none_or(|it| it.backing == Backing::MainStack);
        if let Some(idle) = context.idle_signal_stack(is_main).filter(|it| !it.contains(&low)) {
            idle_signal_stacks.push(idle)?;
        }
    }
    stopped.sleepers().try_for_each(|[_, stack_pointer, _]| {
        add_low(stack_pointer.saturating_sub(RED_ZONE_BYTES), 0..0)
    })?;
    idle_signal_stacks.iter().try_for_each(|stack| dead.push(stack.clone()))?;
    lows.sort_unstable();
    // Take the lowest stack pointer, in case one thread runs on memory inside another's stack.
    let low_in = |stack: &Range<usize>| {
        let low = lows.get(lows.partition_point(|&low| low < stack.start));
        low.copied().filter(|low| stack.contains(low))
    };
    for stack in stacks.iter() {
        low_in(stack).into_iter().try_for_each(|low| dead.push(stack.start..low))?;
    }
    threads::all().try_for_each(|thread| dead.push(word_at(thread.stale_word())))?;
    for exited in EXITED.try_lock()?.0.values() {
        let (stack, tombstone) = (&exited.addresses, exited.tombstone);
        let is_memory = mappings.at(tombstone).is_some_and(|mapping| {
            mapping.backing == Backing::Anonymous && mapping.range.start <= stack.start
        });
        if !is_memory || !exited.has_tombstone(|address| reader.word(address, address + WORD)) {
            continue;
        }
        dead.push(word_at(exited.stale_word))?;
        if let Some(low) = low_in(stack) {
            // The thread is exiting, but still running on this stack.
            dead.push(stack.start..low)?;
        } else if !stack.contains(&around.thread_stack.end.wrapping_sub(1)) {
            dead.push(stack.start..exited.descriptor.start)?;
            dead.push(exited.descriptor.end..stack.end)?;
        }
    }
    Some(dead)
}

fn word_at(address: usize) -> Range<usize> {
    address..address + WORD
}
