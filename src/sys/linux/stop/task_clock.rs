//! Since when a thread has been asleep. Nothing here allocates.
//!
//! The scheduler shows when each thread last ran, by the clock of the processor that it ran on. That clock
//! leaves out interrupts and the time that a hypervisor took, so each processor's is behind by its own amount.
//!
//! The scheduler clears that time when it moves a thread, and from Linux 6.12 a busy one may move a thread that
//! has just gone to sleep. It then still shows when it last updated the thread's load. The clock for loads falls
//! further behind while a processor is slowed or a cgroup is throttled, so it serves only where neither happens.

use crate::sys::linux::proc_file::{each_line_at, number, open, words};
use crate::sys::linux::tasks;
use crate::sys::linux::{copy, sandbox};
use crate::sys::monotonic_ns;
use std::fmt::Arguments;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const PROCESSORS: usize = 1024;
type Affinity = [u64; PROCESSORS / 64];
/// A running thread's load is updated at least this often.
const LONGEST_TICK_NS: i64 = 10_000_000;

/// Each processor's clock, once it has been compared with the monotonic one.
pub struct TaskClocks([Option<Clock>; PROCESSORS]);

#[derive(Clone, Copy)]
struct Clock {
    behind_ns: i64,
    /// Whether the clock for loads is within a tick of it.
    serves_loads: bool,
}

/// When a thread last ran, and when its load was last updated. Each is 0 if it is not shown.
#[derive(Clone, Copy, Default)]
struct Stamps {
    ran_ns: i64,
    load_ns: i64,
}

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

impl Stamps {
    fn read(path: Arguments<'_>) -> Self {
        let mut stamps = Self::default();
        each_line_at(path, |line| _ = stamps.take(line));
        stamps
    }

    /// Reads a line such as `se.exec_start : 11906069.753429`, which has milliseconds and then nanoseconds.
    fn take(&mut self, line: &[u8]) -> Option<()> {
        let (name, value) = (words(line).next()?, words(line).nth(2)?);
        let mut parts = value.split(|&it| it == b'.').map(|it| Some(number(it, 10)? as i64));
        match name {
            b"se.exec_start" => self.ran_ns = parts.next()?? * 1_000_000 + parts.next()??,
            b"se.avg.last_update_time" => self.load_ns = parts.next()??,
            _ => {}
        }
        Some(())
    }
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

impl Clock {
    /// From the stamps of a thread that is running at `now_ns`.
    fn new(own: Stamps, now_ns: u64) -> Option<Self> {
        let serves_loads = (0..LONGEST_TICK_NS).contains(&(own.ran_ns - own.load_ns));
        (own.ran_ns > 0).then_some(Self { behind_ns: now_ns as i64 - own.ran_ns, serves_loads })
    }

    fn of(processor: usize) -> Option<Self> {
        let own = || Stamps::read(format_args!("/proc/thread-self/sched"));
        if !MAY_MOVE.load(SeqCst) {
            return None;
        }
        on_processor(processor, || Self::new(own(), monotonic_ns()))?
    }

    /// The monotonic time at which a thread with these stamps last ran, at the latest.
    fn last_ran_ns(self, stamps: Stamps, shares_loads: impl FnOnce() -> bool) -> Option<u64> {
        let ran_ns = match stamps {
            Stamps { ran_ns: 1.., .. } => stamps.ran_ns,
            Stamps { load_ns: 1.., .. } if self.serves_loads && shares_loads() => {
                stamps.load_ns + LONGEST_TICK_NS
            }
            _ => return None,
        };
        u64::try_from(ran_ns + self.behind_ns).ok()
    }
}

/// Whether the thread's clock for loads has run as this thread's has. One that a lower frequency has
/// slowed catches up when its processor is idle, so a comparison may not show it.
fn shares_load_clock(thread: i32) -> bool {
    let cgroups = |path: Arguments<'_>| {
        let mut hash = 0;
        each_line_at(path, |line| hash = crate::hash::of_bytes(hash, line)).then_some(hash)
    };
    open(c"/sys/devices/system/cpu/cpu0").is_some()
        && open(c"/sys/devices/system/cpu/cpu0/cpufreq").is_none()
        && cgroups(format_args!("/proc/self/task/{thread}/cgroup"))
            == cgroups(format_args!("/proc/thread-self/cgroup"))
}

impl TaskClocks {
    pub fn new() -> Self {
        Self([None; _])
    }

    /// The monotonic time at which a thread last ran. It errs on the late side.
    pub fn asleep_since_ns(&mut self, thread: i32) -> Option<u64> {
        // The stamps are by the clock of the thread's processor, which may change meanwhile.
        let (clock, stamps) = (0..3).find_map(|_| {
            let processor = tasks::last_processor(thread)?;
            let known = self.0.get_mut(processor)?;
            *known = known.or_else(|| Clock::of(processor));
            let stamps = Stamps::read(format_args!("/proc/self/task/{thread}/sched"));
            (tasks::last_processor(thread)? == processor).then_some((*known, stamps))
        })?;
        Some(clock?.last_ran_ns(stamps, || shares_load_clock(thread))?.min(monotonic_ns()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamps(ran: &str, load: &str) -> Stamps {
        let mut stamps = Stamps::default();
        stamps.take(format!("se.exec_start   :   {ran}").as_bytes());
        stamps.take(format!("se.avg.last_update_time  :  {load}").as_bytes());
        stamps
    }

    #[test]
    fn a_moved_threads_load_tells_the_time_only_by_a_clock_that_has_kept_up() {
        let clock = |load| Clock::new(stamps("9000.000000", load), 10_000_000_000).unwrap();
        let (even, slowed) = (clock("8999000000"), clock("8000000000"));
        assert_eq!(slowed.last_ran_ns(stamps("5000.000007", "1"), || false), Some(6_000_000_007));
        let moved = stamps("0.000000", "5000000000");
        assert_eq!(even.last_ran_ns(moved, || true), Some(6_010_000_000));
        assert_eq!(even.last_ran_ns(moved, || false), None);
        assert_eq!(slowed.last_ran_ns(moved, || true), None);
        assert_eq!(even.last_ran_ns(stamps("0.000000", "0"), || true), None);
    }
}
