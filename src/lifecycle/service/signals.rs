//! Signal handlers. They only notify the service thread: no locks, no allocation, no I/O.

use super::order::{Order, is_owner};
use crate::config;
use crate::internal::{deferred, route};
use crate::lifecycle::outputs;
use crate::settings::Settings;
use crate::sys::signals::{self, DUMPS, KILLS};
use crate::sys::{self, Wakeup};
use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// A kill is delayed by at most this plus the leak check's time limit.
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// A repeat kill within this time is ignored: `timeout` signals both the process and its group.
const DUPLICATE_KILL_NS: u64 = 1_000_000_000;
/// How long the interrupted thread pauses. Bounded, as it may hold a libc lock the report needs.
const HOLD: Duration = Duration::from_secs(2);

/// The pending dump and kill signal numbers, or 0.
static DUMP: AtomicI32 = AtomicI32::new(0);
static KILL: AtomicI32 = AtomicI32::new(0);
static KILLED_AT_NS: AtomicU64 = AtomicU64::new(u64::MAX);
static SERVICE: Wakeup = Wakeup::new();
static WATCHDOG: Wakeup = Wakeup::new();

/// The signals to catch. One that the program already handles or ignores is left to it.
pub struct Plan {
    dump: Option<c_int>,
    kills: Vec<c_int>,
}

impl Plan {
    pub fn new(settings: &Settings) -> Self {
        let dump = Some(settings.dump_signal).filter(|name| !name.is_empty()).and_then(|name| {
            let warn = |why| format!("MEMLEDGER_DUMP_SIGNAL={name:?} is ignored: {why}");
            dump_signal(name).map_err(|why| outputs::warn(&warn(why))).ok()
        });
        let kills = KILLS.into_iter().map(|kill| kill.1);
        let kills = kills.filter(|&kill| settings.report_on_kill && signals::is_unclaimed(kill));
        Self { dump, kills: kills.collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.dump.is_none() && self.kills.is_empty()
    }

    /// Starts the threads, and only then catches the signals.
    pub fn start(self, serve: fn()) -> bool {
        let started = signals::spawn_with_signals_blocked(serve)
            && (self.kills.is_empty() || signals::spawn_with_signals_blocked(watch));
        if started {
            self.dump.into_iter().for_each(|dump| signals::catch(dump, on_dump));
            self.kills.into_iter().for_each(|kill| signals::catch_nested(kill, on_kill));
        }
        started
    }
}

fn dump_signal(name: &str) -> Result<c_int, &'static str> {
    let name = name.to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    match DUMPS.into_iter().find(|dump| dump.0 == name) {
        None => Err("expected USR1, USR2, HUP or QUIT"),
        Some((_, number)) if signals::is_unclaimed(number) => Ok(number),
        Some(_) => Err("the signal is already handled or ignored"),
    }
}

extern "C" fn on_dump(number: c_int) {
    sys::keeping_errno(|| {
        DUMP.store(number, SeqCst);
        SERVICE.set();
    });
}

extern "C" fn on_kill(number: c_int) {
    sys::keeping_errno(|| {
        // tokio and signal-hook call the handler that they replaced. The signal is theirs now.
        if !signals::is_caught_by(number, on_kill) {
            return;
        }
        if !is_owner() {
            return signals::die_by(number);
        }
        // The kernel does not let these signals kill a container's first process.
        if std::process::id() == 1 {
            return on_dump(number);
        }
        let now_ns = sys::monotonic_ns();
        let first_ns = KILLED_AT_NS.fetch_min(now_ns, SeqCst).min(now_ns);
        let is_first = KILL.compare_exchange(0, number, SeqCst, SeqCst).is_ok();
        // Check again: the exit report may have finished meanwhile without seeing this kill.
        if !is_owner() || now_ns - first_ns > DUPLICATE_KILL_NS {
            signals::die_by(number);
        } else if is_first {
            SERVICE.set();
            WATCHDOG.set();
            hold();
        }
    });
}

/// Keeps the interrupted thread from going on with work that the signal was meant to end.
fn hold() {
    if route::get().is_inside() {
        deferred::push_last(|_| sys::sleep(HOLD));
    } else {
        sys::sleep(HOLD);
    }
}

/// A report that hangs, as on a dead file server, must not keep the process alive.
fn watch() {
    signals::name_thread(c"memledger-kill");
    while KILL.load(SeqCst) == 0 {
        WATCHDOG.wait(Duration::MAX);
    }
    sys::sleep(REPORT_TIMEOUT.saturating_add(config::get().leak_time_limit()));
    die_if_killed();
}

/// Waits for a signal, but no longer than `most`. It may return early with none.
pub(super) fn wait(most: Duration) -> Option<Order> {
    signals::name_thread(c"memledger");
    let name = |number| DUMPS.into_iter().chain(KILLS).find(|it| it.1 == number).map(|it| it.0);
    let take = || {
        let kill = name(KILL.load(SeqCst)).map(Order::Die);
        kill.or_else(|| name(DUMP.swap(0, SeqCst)).map(Order::Dump))
    };
    take().or_else(|| {
        SERVICE.wait(most);
        take()
    })
}

/// Re-raises the deferred kill signal, if there is one.
pub fn die_if_killed() {
    if let number @ 1.. = KILL.load(SeqCst) {
        signals::die_by(number);
    }
}
