//! Reports from a running process: at an interval, on a chosen signal, and when it is killed. Also
//! the readings for growth and the scans for holders, in a program that marks no steps.
//!
//! One thread makes them all. It stays inside the tracker for life, so that it counts neither as
//! memory nor as a thread of the program. Nothing here starts unless a setting asks for it.

mod order;
#[cfg_attr(not(target_os = "linux"), path = "no_signals.rs")]
mod signals;

use super::{outputs, readiness};
use crate::internal::{self, ArenaKind};
use crate::leak::{self, Purpose, Request, Start};
use crate::ledger::growth;
use crate::sync::{Locked, SpinLock, retry, retry_until};
use crate::{config, sys};
use order::{OWNER, Order, is_owner};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long the report at exit waits for one that is under way.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How often the live bytes are looked at, if holders are wanted.
const PEAK_POLL: Duration = Duration::from_millis(5);
/// A launcher calls `exec` at once, and a stop signal that is still pending then would kill it.
const FIRST_SCAN_NS: u64 = 50_000_000;

/// Held from the start of a report until its files are written.
static REPORT_LOCK: SpinLock<()> = SpinLock::new(());
/// Set once the process is in `exit`. The thread begins no report from then on.
static EXITING: AtomicBool = AtomicBool::new(false);
/// Set once the report at exit has begun.
static OVERTAKEN: AtomicBool = AtomicBool::new(false);

fn interval() -> Option<Duration> {
    Some(config::get().settings.interval).filter(|interval| !interval.is_zero())
}

pub fn start() {
    let config = config::get();
    if config.is_off() {
        return;
    }
    let plan = signals::Plan::new(&config.settings);
    if interval().is_some() || config.watches_for_peak() || !plan.is_empty() {
        OWNER.store(std::process::id(), SeqCst);
        if !plan.start(|| internal::with_arena(ArenaKind::Scanned, serve)) {
            outputs::warn("there is no report until exit: a thread could not be started");
        }
    }
}

fn serve() {
    let (config, interval) = (config::get(), interval());
    let next_due = || Instant::now().checked_add(interval?);
    let (mut due, mut failures, mut was_short) = (next_due(), Vec::new(), false);
    loop {
        let left = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
        let order =
            signals::wait(if config.watches_for_peak() { left.min(PEAK_POLL) } else { left });
        let turn =
            retry(|| REPORT_LOCK.try_lock().map(Some).or(EXITING.load(SeqCst).then_some(None)));
        // The thread must not end. The check at exit would read its stack, with what `free` leaves there.
        let Some(_turn) = turn else { return sys::sleep(Duration::MAX) };
        if config.watches_for_peak() && config::now_ns() > FIRST_SCAN_NS {
            let _ = catch_unwind(|| (leak::watch_for_peak(Start::default), leak::settle_holders()));
        }
        let is_due = due.is_some_and(|due| Instant::now() >= due);
        if is_due {
            internal::with_arena(ArenaKind::Unscanned, growth::interval);
            due = next_due();
        }
        if order.is_none() && !(is_due && outputs::has_paths()) {
            continue;
        }
        let complain_once = |text: &str| {
            if !std::mem::replace(&mut was_short, true) {
                sys::write_stderr(text);
            }
        };
        if readiness::is_used() && readiness::has_memory(complain_once) {
            // A panic in the report must not affect the program.
            let _ = catch_unwind(AssertUnwindSafe(|| write(order.as_ref(), &mut failures)));
        }
        if let Some(Order::Die(_)) = order {
            signals::die_if_killed();
        }
        // A report that takes longer than the interval must not keep the thread busy for good.
        if is_due {
            due = next_due();
        }
    }
}

/// `failures` holds the last report's errors, so that a full disk is not reported every interval.
fn write(order: Option<&Order>, failures: &mut Vec<String>) {
    let is_last = matches!(order, Some(Order::Die(_)));
    let verdict = if is_last {
        leak::check(Request { at_exit: true, killed: true, ..Request::default() })
    } else if order.is_some() {
        leak::check(Request { purpose: Purpose::Both, ..Request::default() })
    } else {
        leak::unchecked()
    };
    sys::on_side_stack(|| {
        let mut report = outputs::report_for(verdict);
        report.process.at_exit = is_last;
        report.label = order.map(|(Order::Dump(name) | Order::Die(name))| format!("SIG{name}"));
        // The exit report may have timed out waiting for this one, and must not be overwritten by it.
        let known =
            std::mem::replace(failures, outputs::save_all(&report, || !OVERTAKEN.load(SeqCst)));
        for failure in failures.iter().filter(|it| order.is_some() || !known.contains(it)) {
            outputs::warn(failure);
        }
        if order.is_some() {
            outputs::show_summary(&report);
        }
    });
}

/// Held for the final report. Dropping it re-raises a kill signal that arrived meanwhile.
pub struct FinalReportLock(Option<Locked<'static, ()>>);

/// Waits for a report that is under way, and lets no other begin.
pub fn lock_final_report() -> Option<FinalReportLock> {
    is_owner().then(|| {
        EXITING.store(true, SeqCst);
        let deadline =
            sys::Deadline::after(if sys::are_others_gone() { Duration::ZERO } else { TIMEOUT });
        let turn = retry_until(deadline, || REPORT_LOCK.try_lock());
        OVERTAKEN.store(true, SeqCst);
        FinalReportLock(turn)
    })
}

impl Drop for FinalReportLock {
    fn drop(&mut self) {
        std::mem::forget(self.0.take());
        // From here on, a kill signal ends the process at once, as it does in a forked child.
        OWNER.store(0, SeqCst);
        signals::die_if_killed();
    }
}
