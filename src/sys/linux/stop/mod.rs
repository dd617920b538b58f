//! Stopping every other thread, so that memory holds still for a scan.
//!
//! Threads are sent the signal that glibc keeps for making `setuid` reach all threads. No program
//! can have a handler of its own for it, and glibc leaves it out of every signal mask, so even a
//! thread that "blocks all signals" stops and shows its registers. glibc's own uses are passed on.

mod context;

pub use context::Context;

use super::tasks::{self, Receptiveness, Syscall};
use super::{keeping_errno, monotonic_ns, thread::thread_id};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicUsize};
use std::time::Duration;

const SIGNAL: c_int = 33;
/// How long a thread gets to answer, and how long if it has the signal blocked: glibc blocks it
/// for a moment while a thread starts or ends.
const PATIENCE_NS: u64 = 1_000_000_000;
const PATIENCE_IF_BLOCKING_NS: u64 = 100_000_000;

/// Room for one thread's answer.
#[derive(Default)]
pub struct Slot {
    thread: AtomicI32,
    context: AtomicPtr<libc::ucontext_t>,
    ended: AtomicBool,
    asleep_in: std::cell::Cell<Option<Syscall>>,
}

/// The slots of the stop in progress. Null when there is none.
static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());
static SLOT_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Changes when threads may go on.
static ROUND: AtomicU32 = AtomicU32::new(0);
/// Handlers that may be looking at the slots.
static VISITORS: AtomicUsize = AtomicUsize::new(0);
static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// An upper guess at the slots that [`stop_others`] needs. `None` without `/proc`.
pub fn slots_needed() -> Option<usize> {
    let mut count = 0;
    tasks::each_thread(|_| count += 1).then_some(2 * count + 1024)
}

/// Other threads stay stopped until this is dropped.
pub struct Stopped<'a> {
    slots: &'a [Slot],
    used: usize,
    glibc_action: Option<Action>,
    /// Whether every thread was at least listed.
    pub listed_all: bool,
}

/// Stops every thread that will stop. Only one stop may be in progress.
///
/// With `resume_sleeps`, a call such as `poll` that the signal interrupts is started again, in
/// place of failing with `EINTR`. Its time-out starts again too, so this suits a single stop.
pub fn stop_others(slots: &[Slot], resume_sleeps: bool, deadline_ns: u64) -> Stopped<'_> {
    SLOT_COUNT.store(slots.len(), SeqCst);
    SLOTS.store(slots.as_ptr().cast_mut(), SeqCst);
    let mut stopped = Stopped { slots, used: 0, glibc_action: glibc_action(), listed_all: true };
    let (own_id, main_id) = (thread_id(), std::process::id() as i32);
    // When another thread calls `process::exit`, std unmaps the main thread's signal stack and
    // leaves it registered. So the main thread is stopped first, on its ordinary stack. The others
    // use their signal stacks, since they may be running on very small ones.
    if own_id != main_id {
        stopped.install_handler(0);
        stopped.ask(main_id, resume_sleeps);
        stopped.await_answers(0, deadline_ns);
    }
    if stopped.all_answered() {
        stopped.install_handler(libc::SA_ONSTACK);
    }
    // A thread can start another before it stops, so list them until there are no new ones.
    loop {
        let known = stopped.used;
        let mut next_known = 0;
        stopped.listed_all &= tasks::each_thread(|thread| {
            // The order of the listing does not change, so a known thread is found at once.
            let is_it = |index: &usize| slots[*index].thread.load(SeqCst) == thread;
            if let Some(index) = (next_known..known).chain(0..next_known).find(is_it) {
                next_known = index + 1;
            } else if thread != own_id {
                stopped.ask(thread, resume_sleeps);
            }
        });
        if stopped.used == known {
            return stopped;
        }
        stopped.await_answers(known, deadline_ns);
        if monotonic_ns() > deadline_ns {
            stopped.listed_all = false;
            return stopped;
        }
    }
}

impl Stopped<'_> {
    fn install_handler(&self, stack_flag: c_int) {
        if let Some(glibc) = self.glibc_action {
            let flags = glibc.flags & !(libc::SA_ONSTACK as u64)
                | (libc::SA_SIGINFO | libc::SA_RESTART | stack_flag) as u64;
            let action =
                Action { handler: on_signal as Handler as usize, flags, mask: u64::MAX, ..glibc };
            sigaction(&action, ptr::null_mut());
        }
    }

    fn all_answered(&self) -> bool {
        self.threads().all(|context| context.is_some())
    }

    fn ask(&mut self, thread: i32, resume_sleeps: bool) {
        let Some(slot) = self.slots.get(self.used) else { return self.listed_all = false };
        slot.thread.store(thread, SeqCst);
        slot.asleep_in.set(resume_sleeps.then(|| tasks::current_syscall(thread)).flatten());
        if self.glibc_action.is_some() {
            let request = Request {
                signal: SIGNAL,
                code: libc::SI_QUEUE,
                slot: self.used,
                ..Request::default()
            };
            // SAFETY: the request has the layout and size of a `siginfo_t`.
            unsafe {
                libc::syscall(
                    libc::SYS_rt_tgsigqueueinfo,
                    std::process::id(),
                    thread,
                    SIGNAL,
                    &request,
                )
            };
        }
        self.used += 1;
    }

    fn await_answers(&self, from: usize, deadline_ns: u64) {
        let start = monotonic_ns();
        for slot in &self.slots[from..self.used] {
            while slot.context.load(SeqCst).is_null() {
                let patience = match tasks::receptiveness(slot.thread.load(SeqCst), SIGNAL) {
                    Receptiveness::Ended => {
                        slot.ended.store(true, SeqCst);
                        0
                    }
                    _ if self.glibc_action.is_none() => 0,
                    Receptiveness::Blocking => PATIENCE_IF_BLOCKING_NS,
                    Receptiveness::Open => PATIENCE_NS,
                };
                if monotonic_ns() >= (start + patience).min(deadline_ns) {
                    break;
                }
                std::thread::sleep(Duration::from_micros(50));
            }
        }
    }

    /// Each other live thread: its state, or `None` if it did not stop.
    pub fn threads(&self) -> impl Iterator<Item = Option<Context<'_>>> {
        self.slots[..self.used].iter().filter(|slot| !slot.ended.load(SeqCst)).map(|slot| {
            // SAFETY: a handler that has published its context waits until `self` is dropped.
            unsafe { slot.context.load(SeqCst).as_ref() }.map(Context)
        })
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        SLOTS.store(ptr::null_mut(), SeqCst);
        let all_answered = self.all_answered();
        for slot in &self.slots[..self.used] {
            // SAFETY: the context's thread waits until `ROUND` changes, and no `Context` is left.
            let context = unsafe { slot.context.load(SeqCst).as_mut() };
            if let (Some(context), Some(call)) = (context, slot.asleep_in.get()) {
                context::restart_if_interrupted(context, call);
            }
        }
        ROUND.fetch_add(1, SeqCst);
        futex(libc::FUTEX_WAKE, i32::MAX as u32);
        // A visitor only stores a pointer, with all signals blocked, so this wait is short.
        crate::sync::retry(|| (VISITORS.load(SeqCst) == 0).then_some(()));
        // glibc's handler ignores a request that arrives late, if it has a stack to run on.
        if let Some(mut action) = self.glibc_action {
            if !all_answered {
                action.flags &= !(libc::SA_ONSTACK as u64);
            }
            sigaction(&action, ptr::null_mut());
        }
    }
}

/// A `siginfo_t` as `sigqueue` fills it.
#[derive(Default)]
#[repr(C)]
struct Request {
    signal: c_int,
    errno: c_int,
    code: c_int,
    sender: [u32; 3],
    slot: usize,
    padding: [usize; 12],
}

/// The kernel's `struct sigaction`. glibc's wrapper refuses this signal.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

type Handler = unsafe extern "C" fn(c_int, *mut Request, *mut c_void);

fn sigaction(new: *const Action, old: *mut Action) -> bool {
    // SAFETY: each pointer is null or valid, and the kernel checks them too.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGNAL, new, old, 8usize) == 0 }
}

/// Returns glibc's action. `None` if it has none, because it never started a thread.
fn glibc_action() -> Option<Action> {
    let mut action = Action::default();
    if !sigaction(ptr::null(), &mut action) || action.handler <= libc::SIG_IGN {
        return None;
    }
    GLIBC_HANDLER.store(action.handler, SeqCst);
    Some(action)
}

fn futex(operation: c_int, value: u32) {
    // SAFETY: the address is a static's.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            ROUND.as_ptr(),
            operation | libc::FUTEX_PRIVATE_FLAG,
            value,
            0usize,
        )
    };
}

unsafe extern "C" fn on_signal(signal: c_int, request: *mut Request, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let (code, index) = unsafe { ((*request).code, (*request).slot) };
    if code != libc::SI_QUEUE {
        // SAFETY: it is glibc's handler for this signal, which takes these arguments.
        return unsafe {
            std::mem::transmute::<usize, Handler>(GLIBC_HANDLER.load(SeqCst))(
                signal, request, context,
            )
        };
    }
    keeping_errno(|| {
        VISITORS.fetch_add(1, SeqCst);
        let (round, slots) = (ROUND.load(SeqCst), SLOTS.load(SeqCst));
        // SAFETY: the slots stay until there are no visitors. Only their atomics are used here.
        let slot = (!slots.is_null() && index < SLOT_COUNT.load(SeqCst))
            .then(|| unsafe { &*slots.add(index) });
        let answer = slot.filter(|slot| slot.thread.load(SeqCst) == thread_id());
        let asked = answer.map(|slot| slot.context.store(context.cast(), SeqCst)).is_some();
        VISITORS.fetch_sub(1, SeqCst);
        while asked && ROUND.load(SeqCst) == round {
            futex(libc::FUTEX_WAIT, round);
        }
    });
}
