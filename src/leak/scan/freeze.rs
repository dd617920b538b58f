//! Bringing the ledger and the other threads to a standstill.

use super::allocators::ArenaLocks;
use super::halt::{Halt, check_time};
use super::index::hook_tokens::{self, LockedDomains};
use super::prepare::{BlockSource, Prepared};
use crate::config;
use crate::internal::{MmapVec, allowance, arena};
use crate::leak::Request;
use crate::ledger::blocks::FrozenBlocks;
use crate::ledger::locks;
use crate::ledger::mappings::{Intervals, MAPPINGS};
use crate::ledger::threads::{self, FrozenThreads, guard};
use crate::modules::Role;
use crate::sync::{Locked, retry_until};
use crate::sys::signal_mask::SignalsHeld;
use crate::sys::stop::{self, Stopped};
use crate::sys::{self, Deadline};
use std::ops::Range;
use std::time::Duration;

/// Stack space that the stop signal's handler needs, with a wide margin.
const HANDLER_STACK_BYTES: usize = 32 << 10;
/// The threads are let go and stopped again up to this often, while one is inside an arena whose chunks have to be
/// listed.
const TRIES_FOR_ARENAS: usize = 40;
const BETWEEN_TRIES: Duration = Duration::from_micros(200);

/// Dropping it lets the threads go on, and then releases the ledger.
pub struct Frozen<'a> {
    pub stopped: Stopped<'a>,
    pub blocks: FrozenBlocks,
    pub hooked: LockedDomains,
    pub captured: Locked<'static, Intervals>,
    _threads: FrozenThreads,
    /// The scanning thread's own stack.
    pub thread_stack: Range<usize>,
}

/// Runs `work` with all signals blocked, and with the time by which the scan has to end. If it `allocates`, no
/// thread stops with a lock that the tracker's own allocations need.
pub fn with_frozen<R>(
    request: Request,
    prepared: &Prepared,
    allocates: bool,
    work: impl FnOnce(Frozen<'_>, Deadline) -> Result<R, Halt>,
) -> Result<R, Halt> {
    let timeout = config::get().leak_time_limit();
    // Time spent waiting for other checks does not count against this one's limit.
    let queue = Deadline::after(timeout.saturating_mul(12));
    let _alone = retry_until(queue, || locks::WORLD.try_lock()).ok_or(Halt::OutOfTime)?;
    let run = || freeze(request, prepared, allocates, Deadline::after(timeout), work);
    #[cfg(linux_sys)]
    if allocates {
        return crate::internal::in_allocator::run(run);
    }
    run()
}

fn freeze<R>(
    request: Request,
    prepared: &Prepared,
    allocates: bool,
    deadline: Deadline,
    work: impl FnOnce(Frozen<'_>, Deadline) -> Result<R, Halt>,
) -> Result<R, Halt> {
    let slots = MmapVec::filled(stop::slots_needed().ok_or(Halt::NoProc)?, stop::Slot::default)
        .ok_or(Halt::NoMemory)?;
    let own = guard::current_thread();
    let thread_stack = own.map_or_else(|| threads::stack_bounds().0, |own| own.stack());
    let is_unobtrusive = !request.at_exit && request.only.is_none();
    #[cfg(linux_sys)]
    if is_unobtrusive {
        stop::prepare_clocks();
    }
    let mut arenas = match prepared.source {
        BlockSource::Chunks => Some(ArenaLocks::find(deadline)?),
        _ => None,
    };

    let _quiet = SignalsHeld::new();
    let _threads = FrozenThreads::new(own, deadline).ok_or(Halt::OutOfTime)?;
    // `MAPPINGS` is taken after the thread list, against the usual order, because a realloc that the
    // list waits for may map memory. That is safe, since none of its holders asks for that list.
    let captured = retry_until(deadline, || MAPPINGS.try_lock()).ok_or(Halt::OutOfTime)?;
    let hooked = hook_tokens::freeze(deadline)?;
    let blocks = FrozenBlocks::new(deadline).ok_or(Halt::OutOfTime)?;

    let has_room = |pointer: usize| {
        #[cfg(linux_sys)]
        if sys::own_stack_tops().any(|top| top.wrapping_sub(pointer) < HANDLER_STACK_BYTES) {
            return true;
        }
        let stack = threads::all().map(|thread| thread.stack()).find(|it| it.contains(&pointer));
        stack.is_some_and(|stack| pointer - stack.start >= HANDLER_STACK_BYTES)
    };
    let is_in_c_library = |address: usize| {
        prepared
            .modules
            .iter()
            .any(|it| it.role == Role::Runtime && it.addresses.contains(&address))
    };
    let options = stop::Options {
        is_last: request.at_exit,
        is_unobtrusive,
        in_sandbox: config::get().settings.in_sandbox,
        has_room: &has_room,
        is_in_c_library: &is_in_c_library,
        deadline,
    };
    let stop = || stop::stop_others(&slots, &options);
    let mut tries = 0;
    let stopped = loop {
        let stopped = if allocates {
            arena::while_locked(deadline, stop).ok_or(Halt::OutOfTime)?
        } else {
            stop()
        };
        check_time(deadline)?;
        tries += 1;
        // A thread that was left asleep could be in the middle of its call at the next try.
        let may_go_better = tries < TRIES_FOR_ARENAS
            && stopped.threads().all(|it| it.is_some())
            && arenas.as_mut().is_some_and(ArenaLocks::is_any_held);
        if !may_go_better {
            break stopped;
        }
        drop(stopped);
        sys::sleep(BETWEEN_TRIES);
    };
    #[cfg(glibc)]
    drop(arenas);
    if allowance::exhausted() {
        return Err(Halt::NoMemory);
    } else if !stopped.listed_all {
        return Err(Halt::NoProc);
    }
    work(Frozen { stopped, blocks, hooked, captured, _threads, thread_stack }, deadline)
}
