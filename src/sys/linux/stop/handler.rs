//! The stopped thread's side: the signal handlers, and what they share with the stopping thread.

use crate::sys::linux::tasks::Syscall;
use crate::sys::linux::thread::thread_id;
use crate::sys::{linux::futex, monotonic_ns};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

/// One thread's entry in a stop: its id, and its answer to the signal.
#[derive(Default)]
pub struct Slot {
    pub(super) thread: AtomicI32,
    pub(super) answer: AtomicPtr<Answer>,
    pub(super) ended: AtomicBool,
    /// Only the stopping thread uses these. The first is the thread's id in `/proc`.
    pub(super) listed_as: Cell<i32>,
    pub(super) is_left_asleep: Cell<bool>,
    pub(super) was_signalled: Cell<bool>,
    pub(super) asleep_in: Cell<Option<Syscall>>,
    pub(super) asleep_since_ns: Cell<Option<u64>>,
    /// For a wait with a timeout, how often the thread had gone to sleep.
    pub(super) sleeps: Cell<Option<u64>>,
}

impl Slot {
    pub(super) fn clear(&self) {
        self.thread.store(0, SeqCst);
        self.answer.store(ptr::null_mut(), SeqCst);
        self.ended.store(false, SeqCst);
        self.was_signalled.set(false);
    }
}

/// A stopped thread's reply. It lives in the handler's frame, and is valid until [`resume_all`].
pub(super) struct Answer {
    pub context: *mut libc::ucontext_t,
    pub at_ns: u64,
    /// Keeps the thread in the handler after the others resume.
    pub is_held: AtomicBool,
    /// Whether a signal of the program's that came during the stop is to end the thread's wait.
    pub awaits_signals: AtomicBool,
    /// Whether that wait had failed, and the stopping thread has started it again.
    pub was_restarted: AtomicBool,
}

/// The slots of the stop in progress. Null when there is none.
static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());
static SLOT_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Incremented to resume the stopped threads, which wait on it as a futex.
static ROUND: AtomicU32 = AtomicU32::new(0);
/// Number of handlers that may be accessing the slots.
static ACTIVE_HANDLERS: AtomicUsize = AtomicUsize::new(0);
/// Monotonic time at which held threads resume, if the process has not ended by then.
pub(super) static HELD_UNTIL_NS: AtomicU64 = AtomicU64::new(0);
pub(super) static LIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// `slots` must stay valid until [`close_slots`] has returned.
pub(super) fn open_slots(slots: &[Slot]) {
    SLOT_COUNT.store(slots.len(), SeqCst);
    SLOTS.store(slots.as_ptr().cast_mut(), SeqCst);
}

/// No thread answers after this.
pub(super) fn close_slots() {
    SLOTS.store(ptr::null_mut(), SeqCst);
    // A handler only stores a pointer, with all signals blocked, so this wait is short.
    while ACTIVE_HANDLERS.load(SeqCst) != 0 {
        futex::sleep(Duration::from_micros(50));
    }
}

pub(super) fn resume_all() {
    ROUND.fetch_add(1, SeqCst);
    futex::wake_all(&ROUND);
}

/// A `siginfo_t` as `sigqueue` fills it.
#[derive(Default)]
#[repr(C)]
pub(super) struct StopRequest {
    pub signal: c_int,
    pub errno: c_int,
    pub code: c_int,
    pub sender: [u32; 3],
    pub slot: usize,
    pub padding: [usize; 12],
}

pub(super) type InfoHandler = unsafe extern "C" fn(c_int, *mut StopRequest, *mut c_void);

pub(super) unsafe extern "C" fn on_stop(
    signal: c_int,
    request: *mut StopRequest,
    context: *mut c_void,
) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let (code, index) = unsafe { ((*request).code, (*request).slot) };
    if code == libc::SI_QUEUE {
        return answer_and_wait(index, context);
    }
    let handler = LIBC_HANDLER.load(SeqCst);
    if handler > libc::SIG_IGN {
        // SAFETY: it is the C library's handler for this signal, which takes these arguments.
        unsafe { std::mem::transmute::<usize, InfoHandler>(handler)(signal, request, context) }
    }
}

/// The kernel sends `SIGSEGV` in place of a signal that does not fit on the thread's signal stack.
/// A real fault needs no handling: it recurs until the program's own action is restored.
pub(super) unsafe extern "C" fn on_fault(
    _: c_int,
    request: *mut StopRequest,
    context: *mut c_void,
) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let code = unsafe { (*request).code };
    let was_sent = code <= 0;
    if was_sent {
        // SAFETY: this has no preconditions. The signal stays blocked until this handler returns.
        unsafe { libc::raise(libc::SIGSEGV) };
    }
    if was_sent || code == libc::SI_KERNEL {
        answer_and_wait(0, context);
    }
}

/// Answers in this thread's slot, if there is one from `first_slot` on, and waits to be resumed.
fn answer_and_wait(first_slot: usize, context: *mut c_void) {
    const HOLD_POLL: Duration = Duration::from_millis(50);
    let answer = Answer {
        context: context.cast(),
        at_ns: monotonic_ns(),
        is_held: AtomicBool::new(false),
        awaits_signals: AtomicBool::new(false),
        was_restarted: AtomicBool::new(false),
    };
    ACTIVE_HANDLERS.fetch_add(1, SeqCst);
    // Load `SLOTS` first: if they are open, `ROUND` cannot change until `ACTIVE_HANDLERS` drops to 0.
    let (slots, round, own_id) = (SLOTS.load(SeqCst), ROUND.load(SeqCst), thread_id());
    let count = if slots.is_null() { 0 } else { SLOT_COUNT.load(SeqCst) };
    // A plain loop keeps an unoptimised build's frames small. The stack may have little room.
    let (mut index, mut is_asked) = (first_slot, false);
    while index < count && !is_asked {
        // SAFETY: the slots stay valid until `ACTIVE_HANDLERS` is 0. Only their atomics are used here.
        let slot = unsafe { &*slots.add(index) };
        is_asked = slot.thread.load(SeqCst) == own_id;
        if is_asked {
            slot.answer.store((&raw const answer).cast_mut(), SeqCst);
        }
        index += 1;
    }
    ACTIVE_HANDLERS.fetch_sub(1, SeqCst);
    while is_asked && ROUND.load(SeqCst) == round {
        futex::wait(&ROUND, round, Duration::MAX);
    }
    if answer.awaits_signals.load(SeqCst) {
        // SAFETY: the context is this handler's, and the stopping thread is done with it.
        super::pending::end_wait(
            unsafe { &mut *answer.context },
            answer.was_restarted.load(SeqCst),
        );
    }
    while answer.is_held.load(SeqCst) && monotonic_ns() < HELD_UNTIL_NS.load(SeqCst) {
        crate::sys::sleep(HOLD_POLL);
    }
}
