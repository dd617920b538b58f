//! The report at exit.

use super::readiness::{has_memory, is_used};
use super::{outputs, service};
use crate::internal::{self, ArenaKind, Route, arena, route};
use crate::leak::{self, Request, Start};
use crate::ledger::locks;
use crate::ledger::threads::guard;
use crate::report::{LeakStatus, Leaks};
use crate::sync::retry_until;
use crate::{config, debuginfo, sys};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// How long to wait for the tracker's locks, in addition to any leak check in progress.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a second exiting thread waits for the report.
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);

const SANDBOX_NOTE: &str = "memledger: no report: the program has installed a seccomp filter. \
    If it allows the tracker's system calls, set MEMLEDGER_IN_SANDBOX=on\n";

static REPORTING: AtomicBool = AtomicBool::new(false);
static HAS_REPORTED: AtomicBool = AtomicBool::new(false);

pub fn has_begun() -> bool {
    REPORTING.load(SeqCst)
}

/// Linked libraries' destructors are still to run, and may free keyed blocks. The report waits for them
/// only if there are such blocks, since a destructor may also end the process, or unload a driver.
#[cfg(linux_sys)]
pub extern "C" fn after_own_destructors() {
    if cfg!(glibc) && crate::ledger::hook_blocks::HAS_KEYED.get() > 0 {
        sys::at_next_exit(report);
    } else {
        report_once();
        std::hint::black_box(());
    }
}

/// Its frame is kept small, since the scan of this thread's stack may have to start there.
pub extern "C" fn report() {
    report_once();
    std::hint::black_box(());
}

#[inline(never)]
fn report_once() {
    report_and_then(Start::at_exit, true, &mut fail_the_gate);
}

/// The report of a program that ends by `_exit`, which runs no handlers. Returns the status to end with.
#[cfg(has_launcher)]
#[inline(never)]
pub fn report_without_handlers<T>(callees_local: &T, mut status: i32) -> i32 {
    // A child that ends so may have been forked while another thread held one of the C library's locks.
    // The last question takes a system call, which a child's sandbox need not allow.
    let config = config::get();
    if !is_gated()
        || config.stands_down
        || sys::is_unannounced_child()
        || !sys::is_announced_process()
    {
        return status;
    }
    let mut replace = |code: u8| status = if status & 0xff == 0 { code.into() } else { status };
    // A signal handler may end so in the middle of `malloc`, which a report calls through the C library.
    if route::InnerCall::is_under_way() && !config.is_off() && !HAS_REPORTED.load(SeqCst) {
        sys::write_stderr_plainly(
            "memledger: no report: a signal handler called `_exit` inside the allocator\n",
        );
        replace(if config.is_leak_check_turned_off() { 0 } else { config.settings.exit_code });
    } else {
        report_and_then(|| Start::here(callees_local), false, &mut replace);
    }
    status
}

/// `fail` is given the status to end with, if the gate fails.
#[inline(always)]
fn report_and_then(start: impl FnOnce() -> Start, runs_handlers: bool, fail: &mut dyn FnMut(u8)) {
    let Some(config) = config::peek() else { return };
    // A child that no fork handler saw may have inherited half-changed tables, and held locks.
    if !is_used() || sys::is_unannounced_child() || HAS_REPORTED.load(SeqCst) {
        return;
    }
    if REPORTING.swap(true, SeqCst) {
        match route::get().is_inside() {
            true => {}
            false if runs_handlers => hold_back_other_exits(),
            false => wait_for_report(),
        }
        return;
    }
    if runs_handlers {
        sys::at_next_exit(hold_back_other_exits);
    }
    // If a signal handler interrupted the tracker and called `exit`, that work never resumes.
    let interrupted = route::get();
    if interrupted == Route::ScannedArena || arena::is_holding() || sys::are_others_gone() {
        debuginfo::skip_names();
    }
    internal::with_arena(ArenaKind::Scanned, || {
        let has_passed = sys::without_cancellation(|| report_if_possible(interrupted, start));
        if config.settings.exit_code != 0 && !has_passed && is_gated() {
            fail(config.settings.exit_code);
        }
    });
    #[cfg(all(leak_scan, unix))]
    sys::stop::release_held_threads_soon();
    HAS_REPORTED.store(true, SeqCst);
    REPORTING.store(false, SeqCst);
}

/// A forked child is checked only if it has a file of its own to write.
fn is_gated() -> bool {
    config::fork_generation() == 0 || outputs::has_paths()
}

/// Returns whether the leak check passed, or is turned off. One that cannot run does not pass.
fn report_if_possible(interrupted: Route, start: impl FnOnce() -> Start) -> bool {
    let (config, is_child) = (config::get(), config::fork_generation() > 0);
    let is_turned_off = config.is_leak_check_turned_off();
    let is_wanted = outputs::has_paths()
        || !is_child
            && (config.settings.summary && !config.is_off() || config.settings.exit_code != 0);
    if is_wanted && config.is_barred_by_sandbox() {
        sys::write_stderr_plainly(SANDBOX_NOTE);
        return is_turned_off;
    }
    if !is_child {
        outputs::show_warnings();
    }
    let _last = service::lock_final_report();
    if !is_wanted || !locks_come_free(interrupted.is_inside()) || !has_memory(sys::write_stderr) {
        return is_turned_off;
    }
    let start = if config.scans_at_exit() && debuginfo::loader_is_usable() {
        start()
    } else {
        Start::default()
    };
    // A panic in the report must not affect the program.
    std::panic::catch_unwind(|| make_report(start, is_child)).unwrap_or(is_turned_off)
}

/// A second thread in `exit` would find no handlers left, and end the process mid-report.
extern "C" fn hold_back_other_exits() {
    if REPORTING.load(SeqCst) {
        sys::at_next_exit(hold_back_other_exits);
        wait_for_report();
    }
}

fn wait_for_report() {
    retry_until(sys::Deadline::after(EXIT_TIMEOUT), || (!REPORTING.load(SeqCst)).then_some(()));
}

/// For a forked child, where the thread that was reporting does not exist.
#[cfg(has_fork)]
pub fn forget_parents_report() {
    REPORTING.store(false, SeqCst);
}

fn locks_come_free(may_hold_one: bool) -> bool {
    let config = config::get();
    let timeout = if sys::are_others_gone() {
        Duration::ZERO
    } else if may_hold_one {
        // The holder may also be another thread, which on a busy machine waits long for a processor.
        LOCK_TIMEOUT
    } else {
        LOCK_TIMEOUT + config.leak_time_limit().min(EXIT_TIMEOUT)
    };
    if config.is_off() {
        return true;
    }
    let free = locks::are_obtainable(timeout);
    if free {
        // An interrupted call may have been about to take a lock of the arena, and now never will.
        arena::set_holding(false);
    } else {
        sys::write_stderr(
            "memledger: no report: a signal handler or a stuck thread interrupted the tracker\n",
        );
    }
    free
}

/// Returns whether the verdict passes the gate.
fn make_report(start: Start, is_child: bool) -> bool {
    let is_off = config::get().is_off();
    if !is_off && let Some(thread) = guard::current_thread() {
        thread.publish();
    }
    let verdict = leak::check(Request { start, at_exit: true, ..Request::default() });
    sys::on_side_stack(|| {
        let mut report = outputs::report_for(verdict);
        report.process.at_exit = true;
        outputs::save_all(&report, || true).iter().for_each(|failure| outputs::warn(failure));
        if !is_off && !is_child {
            outputs::show_summary(&report);
        }
        passes_the_gate(&report.leaks)
    })
}

pub fn passes_the_gate(leaks: &Leaks) -> bool {
    if leaks.status != LeakStatus::NotRun {
        return leaks.is_clean();
    }
    if config::get().settings.exit_code != 0 && leaks.found_bytes().is_none() {
        let reason = leaks.reason.as_deref().unwrap_or_default();
        outputs::warn(&format!(
            "MEMLEDGER_EXIT_CODE is set, but leaks were not looked for: {reason}"
        ));
    }
    leaks.turned_off == Some(true) && leaks.found_bytes().is_none()
}

fn fail_the_gate(status: u8) {
    if !sys::replace_zero_exit_status(status) {
        outputs::warn("MEMLEDGER_EXIT_CODE: the exit status cannot be changed on this platform");
    }
}
