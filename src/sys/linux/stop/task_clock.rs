//! Since when a thread has been asleep. Nothing here allocates.
//!
//! The scheduler shows when each thread last ran, by the clock of the processor that it ran on. That clock
//! leaves out interrupts and the time that a hypervisor took, so each processor's is behind by its own amount.

use crate::sys::linux::proc_file::{each_line, each_line_at, number, words};
use crate::sys::linux::tasks;
use crate::sys::linux::{copy, sandbox};
use crate::sys::monotonic_ns;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const PROCESSORS: usize = 1024;
type Affinity = [u64; PROCESSORS / 64];

/// How far each processor's clock is behind the monotonic one, once it has been compared.
pub struct TaskClocks([Option<i64>; PROCESSORS]);

/// Whether a seccomp filter is known to let a thread choose its processor.
static MAY_MOVE: AtomicBool = AtomicBool::new(false);

/// Call it before a stop that is to be hidden. A hardened service's filter may kill for `sched_setaffinity`, and
/// a container's allows it. So under a filter, a copy of the process tries the call once.
pub fn prepare_clocks() {
    static WAS_TRIED: AtomicBool = AtomicBool::new(false);
    if sandbox::is_self_sandboxed() {
        MAY_MOVE.store(false, SeqCst);
    } else if !sandbox::has_inherited_sandbox() {
        MAY_MOVE.store(true, SeqCst);
    } else if !WAS_TRIED.swap(true, SeqCst) {
        MAY_MOVE.store(copy::survives(|| _ = on_processor(0, || ())), SeqCst);
    }
}

/// Reads a line such as `se.exec_start : 11906069.753429`, which has milliseconds and then nanoseconds.
fn last_ran_ns(line: &[u8]) -> Option<i64> {
    let mut parts = words(line.strip_prefix(b"se.exec_start")?).nth(1)?.split(|&it| it == b'.');
    Some((number(parts.next()?, 10)? * 1_000_000 + number(parts.next()?, 10)?) as i64)
}

fn set_affinity(mask: &Affinity) -> bool {
    // SAFETY: the kernel reads a mask of that size.
    unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(mask), mask) == 0 }
}

/// Runs `work` on that processor, whose figures are then up to date.
fn on_processor<R>(processor: usize, work: impl FnOnce() -> R) -> Option<R> {
    let (mut before, mut only) = (Affinity::default(), Affinity::default());
    only[processor / 64] = 1 << (processor % 64);
    // SAFETY: the kernel writes a mask of at most that size.
    let length =
        unsafe { libc::syscall(libc::SYS_sched_getaffinity, 0, size_of_val(&before), &mut before) };
    (length > 0 && set_affinity(&only)).then_some(())?;
    // Reading a thread's CPU time makes the scheduler bring its figures up to date.
    // SAFETY: the kernel writes one `timespec`.
    unsafe {
        libc::syscall(libc::SYS_clock_gettime, libc::CLOCK_THREAD_CPUTIME_ID, &mut [0_i64; 2])
    };
    let result = work();
    set_affinity(&before);
    Some(result)
}

/// How far that processor's clock is behind the monotonic one.
fn lag_of(processor: usize) -> Option<i64> {
    on_processor(processor, || {
        let mut ran_ns = None;
        each_line(c"/proc/thread-self/sched", |line| ran_ns = ran_ns.or(last_ran_ns(line)));
        Some(monotonic_ns() as i64 - ran_ns?)
    })?
}

impl TaskClocks {
    pub fn new() -> Self {
        Self([None; _])
    }

    /// The monotonic time at which a thread last ran. It errs on the late side.
    pub fn asleep_since_ns(&mut self, thread: i32) -> Option<u64> {
        let processor = tasks::last_processor(thread)?;
        let known = self.0.get_mut(processor)?;
        *known = known.or_else(|| MAY_MOVE.load(SeqCst).then(|| lag_of(processor))?);
        let mut ran_ns = None;
        each_line_at(format_args!("/proc/self/task/{thread}/sched"), |line| {
            ran_ns = ran_ns.or(last_ran_ns(line));
        });
        // Older kernels clear the time when they move a thread.
        let since_ns = ran_ns.filter(|&it| it > 0)? + (*known)?;
        Some(u64::try_from(since_ns).ok()?.min(monotonic_ns()))
    }
}
