//! Stopping every other thread, so that memory does not change during a scan.
//!
//! Threads are sent a signal that the C library reserves, so even one that "blocks all signals"
//! stops and exposes its registers. The library's own uses of the signal are forwarded to it.
//!
//! The handler needs a few KiB of stack. It runs on the thread's current stack if that is known to
//! have room. Any other thread may be on a tiny fiber stack, so its signal stack is used. If that
//! is too small or unmapped, the kernel raises `SIGSEGV`, which is caught on the current stack.

mod context;
mod handler;
mod interrupted;
mod pending;
mod task_clock;
mod waits;

pub use context::Context;
pub use handler::Slot;
pub use interrupted::failed_calls;
pub use task_clock::prepare_clocks;

use super::tasks::{self, Syscall};
use super::thread::thread_id;
use crate::sys::c_library::STOP_SIGNAL;
use crate::sys::{Deadline, monotonic_ns};
use handler::{HELD_UNTIL_NS, InfoHandler, StopRequest};
use interrupted::{Began, IsInCLibrary, Repair};
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use task_clock::TaskClocks;
use waits::Wait;

const STOP_BIT: u64 = 1 << (STOP_SIGNAL - 1);

/// How long a thread gets to answer: normally, and if it is asleep with the signal blocked. The C
/// library blocks it briefly while a thread starts or exits.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const BLOCKING_TIMEOUT: Duration = Duration::from_millis(100);
const ANSWER_POLL: Duration = Duration::from_micros(50);
/// A timeout up to this may start anew, since the stop itself takes about as long.
const BRIEF_TIMEOUT: Duration = Duration::from_millis(10);
/// A held thread may have a lock that the report needs, or be joined by a library's destructor.
/// So it resumes at the first timeout or, once the report is done, at the second.
const HOLD_TIMEOUT_NS: u64 = 30_000_000_000;
const HOLD_AFTER_REPORT_NS: u64 = 1_000_000_000;

/// A generous estimate of the slots that [`stop_others`] needs. `None` without `/proc`.
pub fn slots_needed() -> Option<usize> {
    let mut count = 0;
    tasks::each_thread(|_| count += 1).then_some(2 * count + 1024)
}

pub struct Options<'a> {
    /// Whether the process is ending. If so, interrupted system calls are hidden from their
    /// threads. That restarts timeouts and may hold threads, so it suits only the final stop.
    pub is_last: bool,
    /// Whether no thread may notice the stop. A thread that waits in a call which cannot be started again
    /// exactly is then left asleep.
    pub is_unobtrusive: bool,
    /// Whether to signal threads that have a seccomp filter of the program's own.
    pub in_sandbox: bool,
    /// Whether a thread with this stack pointer has room for a handler.
    pub has_room: &'a dyn Fn(usize) -> bool,
    pub is_in_c_library: IsInCLibrary<'a>,
    pub deadline: Deadline,
}

/// Other threads stay stopped until this is dropped.
pub struct Stopped<'a> {
    slots: &'a [Slot],
    used: usize,
    is_last: bool,
    is_unobtrusive: bool,
    is_in_c_library: IsInCLibrary<'a>,
    /// The process that stopped them, which a copy is not.
    process: u32,
    libc_action: Option<Action>,
    /// The program's action for `SIGSEGV`, while it is replaced.
    fault_action: Option<Action>,
    /// Whether every thread was at least listed.
    pub listed_all: bool,
}

/// A thread's id in the process's own PID namespace, and in that of `/proc`.
#[derive(Clone, Copy)]
struct Thread {
    id: i32,
    listed_as: i32,
}

/// Stops every other thread that answers the signal in time. Only one stop may be in progress.
pub fn stop_others<'a>(slots: &'a [Slot], options: &Options<'a>) -> Stopped<'a> {
    slots.iter().for_each(Slot::clear);
    handler::open_slots(slots);
    let mut stopped = Stopped {
        slots,
        used: 0,
        is_last: options.is_last,
        is_unobtrusive: options.is_unobtrusive,
        is_in_c_library: options.is_in_c_library,
        process: std::process::id(),
        libc_action: libc_action(STOP_SIGNAL),
        fault_action: None,
        listed_all: true,
    };
    let (own_id, main_id) = (thread_id(), std::process::id() as i32);
    stopped.install(STOP_SIGNAL, handler::on_stop, 0);
    let (is_proc_outer, mut clocks) = (tasks::is_proc_outer(), TaskClocks::new());
    let thread_listed_as = |listed_as| {
        let id = if is_proc_outer { tasks::status(listed_as).own_id? } else { listed_as };
        (id != own_id).then_some(Thread { id, listed_as })
    };
    tasks::each_thread(|listed_as| {
        let Some(thread) = thread_listed_as(listed_as) else { return };
        let asleep_in = tasks::current_syscall(listed_as);
        let has_room =
            asleep_in.is_some_and(|call| (options.has_room)(call.stack_pointer as usize));
        // When another thread calls `process::exit`, std unmaps the main thread's signal stack.
        if has_room || thread.id == main_id {
            stopped.ask(thread, asleep_in, options, &mut clocks);
        }
    });
    stopped.await_answers(0, options.deadline);
    // A thread can start another before it stops, so list them until there are no new ones.
    loop {
        let known = stopped.used;
        let mut next_known = 0;
        stopped.listed_all &= tasks::each_thread(|listed_as| {
            // The listing order is stable, so a known thread is usually found on the first try.
            let is_it = |index: &usize| slots[*index].listed_as.get() == listed_as;
            if let Some(index) = (next_known..known).chain(0..next_known).find(is_it) {
                next_known = index + 1;
            } else if let Some(thread) = thread_listed_as(listed_as) {
                stopped.use_signal_stacks();
                stopped.ask(thread, tasks::current_syscall(listed_as), options, &mut clocks);
            }
        });
        if stopped.used == known {
            return stopped;
        }
        stopped.await_answers(known, options.deadline);
        if !options.deadline.is_ahead() {
            stopped.listed_all = false;
            return stopped;
        }
    }
}

/// How often a thread that has answered has gone to sleep, with the time in its handler.
fn sleeps_once_asleep(listed_as: i32, deadline: Deadline) -> u64 {
    loop {
        let status = tasks::status(listed_as);
        if !status.is_running || !deadline.is_ahead() {
            return status.sleeps;
        }
        crate::sys::sleep(ANSWER_POLL);
    }
}

/// Call it after the exit report. The process will most likely end before held threads resume.
pub fn release_held_threads_soon() {
    if HELD_UNTIL_NS.load(SeqCst) != 0 {
        HELD_UNTIL_NS.store(monotonic_ns() + HOLD_AFTER_REPORT_NS, SeqCst);
    }
}

impl Stopped<'_> {
    /// Returns the action that it replaces.
    fn install(&self, signal: c_int, handler: InfoHandler, stack_flag: c_int) -> Option<Action> {
        let original = self.libc_action?;
        let flags = original.flags & !(libc::SA_ONSTACK as u64)
            | (libc::SA_SIGINFO | libc::SA_RESTART | stack_flag) as u64;
        let action = Action { handler: handler as usize, flags, mask: u64::MAX, ..original };
        swap_action(signal, Some(&action))
    }

    fn use_signal_stacks(&mut self) {
        if self.fault_action.is_none() {
            self.fault_action = self.install(libc::SIGSEGV, handler::on_fault, 0);
            if is_handled_by(STOP_SIGNAL, handler::on_stop) {
                self.install(STOP_SIGNAL, handler::on_stop, libc::SA_ONSTACK);
            }
        }
    }

    fn ask(
        &mut self,
        thread: Thread,
        asleep_in: Option<Syscall>,
        options: &Options<'_>,
        clocks: &mut TaskClocks,
    ) {
        let Some(slot) = self.slots.get(self.used) else { return self.listed_all = false };
        slot.thread.store(thread.id, SeqCst);
        slot.listed_as.set(thread.listed_as);
        slot.asleep_in.set(asleep_in);
        let status = tasks::status(thread.listed_as);
        let (mut since_ns, mut would_notice) = (None, false);
        if let (Some(call), true) = (asleep_in, options.is_unobtrusive) {
            would_notice = match waits::of(&call) {
                Wait::Timed(timeout) if timeout.length > BRIEF_TIMEOUT => {
                    if interrupted::may_change_arguments(&call, options.is_in_c_library) {
                        since_ns = clocks.asleep_since_ns(thread.listed_as);
                    }
                    since_ns.is_none()
                }
                // A wait for the disk ends by itself.
                wait => wait == Wait::Fragile && status.is_interruptible,
            };
        } else if options.is_unobtrusive && status.is_interruptible && !tasks::can_read_syscalls() {
            let mut is_fragile = false;
            tasks::sleeps_in(thread.listed_as, |function| {
                if waits::is_repeatable_in(function) {
                    since_ns = clocks.asleep_since_ns(thread.listed_as);
                } else {
                    is_fragile = !matches!(function, b"" | b"0");
                }
            });
            // A thread whose wait has just ended has no function to show, and runs like any other.
            would_notice = is_fragile
                || since_ns.is_none() && tasks::status(thread.listed_as).is_interruptible;
        }
        slot.is_left_asleep.set(would_notice);
        slot.sleeps.set(since_ns.map(|_| status.sleeps));
        slot.asleep_since_ns.set(since_ns);
        // A kernel worker blocks every signal, which spares the other threads this question.
        if status.blocked_signals & STOP_BIT != 0 && tasks::is_kernel_worker(thread.listed_as) {
            slot.ended.store(true, SeqCst);
        }
        // A thread's own filter may forbid the calls that the handler makes.
        let is_allowed = options.in_sandbox || !status.confinement.has_own_filter();
        let is_spared = slot.is_left_asleep.get() || slot.ended.load(SeqCst);
        if self.libc_action.is_some() && is_allowed && !is_spared {
            slot.was_signalled.set(true);
            let request = StopRequest {
                signal: STOP_SIGNAL,
                code: libc::SI_QUEUE,
                slot: self.used,
                ..StopRequest::default()
            };
            let (process, thread) = (std::process::id(), thread.id);
            // SAFETY: the request has the layout and size of a `siginfo_t`.
            unsafe {
                libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, STOP_SIGNAL, &request)
            };
        }
        self.used += 1;
    }

    fn await_answers(&self, from: usize, deadline: Deadline) {
        let [answer_by, unblock_by] = [ANSWER_TIMEOUT, BLOCKING_TIMEOUT]
            .map(|timeout| Deadline::after(timeout).min(deadline));
        for slot in &self.slots[from..self.used] {
            while slot.answer.load(SeqCst).is_null() && !slot.ended.load(SeqCst) {
                let status = tasks::status(slot.listed_as.get());
                let has_ended = status.has_ended
                    || !status.is_readable && !tasks::exists(slot.thread.load(SeqCst));
                slot.ended.store(has_ended, SeqCst);
                let is_blocking = status.blocked_signals & STOP_BIT != 0 && !status.is_running;
                let deadline = if is_blocking { unblock_by } else { answer_by };
                if has_ended || slot.is_left_asleep.get() {
                    break;
                } else if !slot.was_signalled.get() || !deadline.is_ahead() {
                    // An emulator's own thread, as qemu has, runs code that the program cannot see.
                    let code =
                        tasks::current_syscall(slot.listed_as.get()).map(|it| it.return_address);
                    slot.ended.store(
                        code.is_some_and(|at| !super::read_memory::is_readable(at as usize & !7)),
                        SeqCst,
                    );
                    break;
                }
                crate::sys::sleep(ANSWER_POLL);
            }
            // The handler sleeps once. A thread that has slept more often has begun the same wait anew, and
            // one that has not answered yet may have.
            if let Some(before) = slot.sleeps.get()
                && (slot.answer.load(SeqCst).is_null()
                    || sleeps_once_asleep(slot.listed_as.get(), answer_by) > before + 1)
            {
                slot.asleep_since_ns.set(None);
            }
        }
    }

    /// The innermost frame of each thread that was left asleep, as [`Context::frame`] gives it. The
    /// frame pointer is not known.
    pub fn sleepers(&self) -> impl Iterator<Item = [usize; 3]> {
        let live = self.slots[..self.used].iter().filter(|slot| !slot.ended.load(SeqCst));
        let left = live.filter(|slot| slot.is_left_asleep.get());
        let calls = left.filter_map(|slot| slot.asleep_in.get());
        calls.map(|call| [call.return_address as usize, call.stack_pointer as usize, 0])
    }

    /// Whether a thread has been signalled and has not answered.
    pub fn may_stop_late(&self) -> bool {
        self.slots[..self.used].iter().any(|slot| {
            slot.was_signalled.get()
                && !slot.ended.load(SeqCst)
                && slot.answer.load(SeqCst).is_null()
        })
    }

    /// Each other live thread: its state, or `None` if it did not stop.
    pub fn threads(&self) -> impl Iterator<Item = Option<Context<'_>>> {
        self.slots[..self.used].iter().filter(|slot| !slot.ended.load(SeqCst)).map(|slot| {
            // SAFETY: a handler that has answered waits, with its context, until `self` is dropped.
            let saved = unsafe { &*slot.answer.load(SeqCst).as_ref()?.context };
            Some(Context { saved, is_in_c_library: self.is_in_c_library })
        })
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return;
        }
        handler::close_slots();
        let all_answered = !self.may_stop_late();
        let restarted = if self.is_last || self.is_unobtrusive { self.used } else { 0 };
        for slot in &self.slots[..restarted] {
            // SAFETY: the answer's thread waits until `resume_all`.
            let Some(answer) = (unsafe { slot.answer.load(SeqCst).as_ref() }) else { continue };
            // SAFETY: as above, and no `Context` is left.
            let context = unsafe { &mut *answer.context };
            let seen_ns = slot.asleep_since_ns.get().unwrap_or(answer.at_ns);
            let began = self.is_unobtrusive.then_some(Began { seen_ns, other_ns: answer.at_ns });
            let repair =
                interrupted::repair(context, slot.asleep_in.get(), began, self.is_in_c_library);
            answer.was_restarted.store(repair == Repair::Restarted, SeqCst);
            answer.awaits_signals.store(self.is_unobtrusive, SeqCst);
            if repair == Repair::Visible && self.is_last {
                HELD_UNTIL_NS.store(monotonic_ns() + HOLD_TIMEOUT_NS, SeqCst);
                answer.is_held.store(true, SeqCst);
            }
        }
        // The C library's handler ignores a late request, provided it has a stack to run on.
        // musl may have put a handler there meanwhile, for a `setuid` that is still under way.
        if let Some(mut action) = self.libc_action
            && is_handled_by(STOP_SIGNAL, handler::on_stop)
        {
            if !all_answered {
                action.flags &= !(libc::SA_ONSTACK as u64);
            }
            swap_action(STOP_SIGNAL, Some(&action));
        }
        // A thread may have set an action of its own before it stopped.
        if self.fault_action.is_some() && is_handled_by(libc::SIGSEGV, handler::on_fault) {
            swap_action(libc::SIGSEGV, self.fault_action.as_ref());
        }
        handler::resume_all();
    }
}

/// The kernel's `struct sigaction`. The C library's wrapper refuses the stop signal.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// Sets the signal's action, if one is given, and returns the one before.
fn swap_action(signal: c_int, new: Option<&Action>) -> Option<Action> {
    let (new, mut old) = (new.map_or(ptr::null(), ptr::from_ref), Action::default());
    // SAFETY: each pointer is null or valid, and the kernel checks them too.
    let result =
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, 8usize) };
    (result == 0).then_some(old)
}

fn is_handled_by(signal: c_int, handler: InfoHandler) -> bool {
    swap_action(signal, None).is_some_and(|action| action.handler == handler as usize)
}

/// The C library's action. `None` if it has none, as in glibc before any thread is started.
#[cfg(target_env = "gnu")]
fn libc_action(signal: c_int) -> Option<Action> {
    let action = swap_action(signal, None).filter(|action| action.handler > libc::SIG_IGN)?;
    handler::LIBC_HANDLER.store(action.handler, SeqCst);
    Some(action)
}

/// musl has a handler only during a call such as `setuid`, and ignores the signal afterwards.
#[cfg(target_env = "musl")]
fn libc_action(signal: c_int) -> Option<Action> {
    const SA_RESTORER: u64 = 0x0400_0000;
    #[unsafe(naked)]
    unsafe extern "C" fn return_from_signal() {
        std::arch::naked_asm!("mov eax, {}", "syscall", const libc::SYS_rt_sigreturn)
    }
    let restorer = return_from_signal as *const () as usize;
    let ignoring = Action { handler: libc::SIG_IGN, flags: SA_RESTORER, restorer, mask: 0 };
    let action = Some(swap_action(signal, None)?)
        .filter(|it| it.handler > libc::SIG_IGN)
        .unwrap_or(ignoring);
    handler::LIBC_HANDLER.store(action.handler, SeqCst);
    Some(action)
}
