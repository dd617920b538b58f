//! Configuration fixed when tracking starts, and the few global flags that can change later.

use crate::host::{Host, Launch};
use crate::internal::{self, ArenaKind, allowance};
use crate::report::Mode;
use crate::settings::{Settings, sources::Source};
use crate::sync::Count;
use crate::sys;
use once_cell::race::OnceBox;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

/// The most heap bytes, up or down, that a thread counts privately before it publishes.
const DRIFT_BYTES: i64 = 64 << 10;

/// The allocator that the shim wraps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inner {
    System,
    Other,
}

pub struct Config {
    pub settings: Settings,
    pub host: Host,
    /// What the launcher asks of this process, if anything.
    pub launch: Option<Launch>,
    /// See [`Host::stands_down`]. This copy then has no settings, and says nothing.
    pub stands_down: bool,
    /// See [`Host::is_python`].
    pub is_python: bool,
    /// `None` if the shim is not installed.
    pub shim: Option<Inner>,
    /// One message per invalid environment variable.
    pub warnings: Vec<String>,
    pub drift_bytes: i64,
    /// Whether holders or the exit code are asked for, which takes a scan at exit in `sampled` mode too.
    is_asked_at_exit: bool,
    pub started_unix_ms: Option<u64>,
}

static CONFIG: OnceBox<Config> = OnceBox::new();
static STARTED_NS: Count = Count::new(0);
static PAUSED: AtomicBool = AtomicBool::new(false);
static ABANDONED: AtomicBool = AtomicBool::new(false);
static CAPTURED: AtomicU8 = AtomicU8::new(0);
#[cfg(any(has_fork, leak_scan))]
static HAS_LOST_THREADS: AtomicBool = AtomicBool::new(false);
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Starts tracking if it has not started. Racing threads all get the same `Config`.
pub fn start(mut settings: Settings, shim: Option<Inner>) -> &'static Config {
    let make = || {
        // Whoever runs a setuid program must not choose files for it to read and write.
        let variable = |name: &CStr| if sys::is_privileged() { None } else { sys::variable(name) };
        let (host, launch) =
            (Host::find(), variable(Launch::VARIABLE).and_then(|it| Launch::from_value(&it)));
        let stands_down = host.stands_down(launch.as_ref());
        let launch = launch.filter(|launch| launch.covers_this_process() && !stands_down);
        let mut warnings = Vec::new();
        if stands_down {
            settings =
                Settings { installed: settings.installed, ..Settings::new().mode(Mode::Off) };
        } else {
            warnings = settings.override_from(variable);
        }
        let is_asked_at_exit = settings.holders || settings.exit_code != 0;
        if launch.as_ref().is_some_and(|launch| launch.is_collected) {
            // The launcher reads the same variables, and acts on them once for all processes.
            (settings.summary, settings.exit_code) = (false, 0);
            warnings.clear();
        }
        if host == Host::Preloaded && std::mem::take(&mut settings.heap_limit) > 0 {
            warnings
                .push("MEMLEDGER_HEAP_LIMIT is ignored: it needs `memledger::install!()`".into());
        }
        settings.max_depth = settings.max_depth.clamp(1, 1024);
        settings.sample_period = settings.sample_period.max(1);
        if let Some(limit) = sys::address_space_limit() {
            allowance::set_limit(limit / 8);
        }
        STARTED_NS.set(sys::monotonic_ns() as i64);
        let since_1970 = sys::HAS_CLOCK.then(|| SystemTime::UNIX_EPOCH.elapsed().ok()).flatten();
        Box::new(Config {
            drift_bytes: if settings.exact_peak || settings.heap_limit > 0 {
                0
            } else {
                DRIFT_BYTES
            },
            started_unix_ms: since_1970.map(|time| time.as_millis() as u64),
            is_asked_at_exit,
            settings,
            host,
            launch,
            stands_down,
            is_python: host.is_python(),
            shim,
            warnings,
        })
    };
    CONFIG.get_or_init(|| internal::with_arena(ArenaKind::Unscanned, make))
}

#[inline]
pub fn get() -> &'static Config {
    CONFIG.get().unwrap_or_else(start_without_shim)
}

/// Like [`get`], but returns `None` instead of starting tracking.
#[inline]
pub fn peek() -> Option<&'static Config> {
    CONFIG.get()
}

#[cold]
fn start_without_shim() -> &'static Config {
    // If the shim is installed, this allocation makes it start tracking with its own settings.
    internal::with_arena(ArenaKind::Unscanned, || drop(std::hint::black_box(Box::new(0u8))));
    start(Settings::new(), None)
}

impl Config {
    pub fn is_off(&self) -> bool {
        self.settings.mode == Mode::Off || ABANDONED.load(Relaxed)
    }

    pub fn tracks_heap(&self) -> bool {
        self.shim.is_some() && !self.is_off()
    }

    /// The effective mode: as configured, or `Counters` once the tracker is out of memory.
    #[inline]
    pub fn mode(&self) -> Mode {
        match self.settings.mode {
            _ if self.is_off() => Mode::Off,
            _ if allowance::exhausted() => Mode::Counters,
            mode => mode,
        }
    }

    /// Whether this thread has a seccomp filter that may not allow what a report does.
    pub fn is_barred_by_sandbox(&self) -> bool {
        !self.settings.in_sandbox && sys::is_self_sandboxed()
    }

    /// How long a scan may take. The default is many times what the slowest known heaps need.
    pub fn leak_time_limit(&self) -> Duration {
        self.settings.leak_timeout.unwrap_or_else(|| {
            let resident_mib = sys::resident_bytes().0.unwrap_or(0) >> 20;
            let slowness = if cfg!(debug_assertions) { 4 } else { 1 };
            Duration::from_secs((10 + resident_mib * 60 / 1024) * slowness)
        })
    }

    /// Whether the user has ruled the leak check out. No other cause lets a gate pass without one.
    pub fn is_leak_check_turned_off(&self) -> bool {
        let is_possible = match self.settings.mode {
            Mode::Sampled => self.is_asked_at_exit && self.can_list_blocks(),
            mode => mode == Mode::Full,
        };
        !(self.settings.leak_check && is_possible)
    }

    /// Whether a scan can find every block in the allocator, without a record of each.
    pub fn can_list_blocks(&self) -> bool {
        #[cfg(glibc)]
        return self.shim != Some(Inner::Other) && sys::malloc_is_systems();
        #[cfg(not(glibc))]
        false
    }

    /// Whether every block is recorded for the leak check, and stale pointers are wiped.
    pub fn checks_leaks(&self) -> bool {
        cfg!(leak_scan) && self.settings.leak_check && self.mode() == Mode::Full
    }

    /// Whether a scan is possible here when it is asked for.
    pub fn can_scan(&self) -> bool {
        self.checks_leaks()
            || cfg!(linux_sys) && self.settings.leak_check && self.mode() == Mode::Sampled
    }

    /// Whether the heap is scanned for holders as it rises.
    pub fn watches_for_peak(&self) -> bool {
        self.settings.holders && self.checks_leaks()
    }

    pub fn scans_at_exit(&self) -> bool {
        self.checks_leaks() || self.can_scan() && self.is_asked_at_exit
    }

    /// The time between readings for growth, if the program marks no steps. 0 if there are none.
    pub fn reading_interval(&self) -> Duration {
        const WHILE_LISTENING: Duration = Duration::from_secs(5);
        let Settings { interval, listen, .. } = self.settings;
        if interval.is_zero() && listen { WHILE_LISTENING } else { interval }
    }
}

/// Nanoseconds since tracking started.
#[inline]
pub fn now_ns() -> u64 {
    sys::monotonic_ns().saturating_sub(STARTED_NS.get() as u64)
}

#[inline(always)]
pub fn is_paused() -> bool {
    PAUSED.load(Relaxed)
}

pub fn set_paused(paused: bool) {
    PAUSED.store(paused, Relaxed);
    internal::stamp::advance();
}

/// Fork depth: 0 in the original process, 1 in its children, and so on.
#[inline(always)]
pub fn fork_generation() -> u32 {
    FORKS.load(Relaxed)
}

/// Whether a fork has left other threads behind, which may have been inside the allocator.
#[cfg(leak_scan)]
pub fn has_lost_threads() -> bool {
    HAS_LOST_THREADS.load(Relaxed)
}

#[cfg(has_fork)]
pub fn count_fork(had_other_threads: bool) {
    HAS_LOST_THREADS.fetch_or(had_other_threads, Relaxed);
    FORKS.fetch_add(1, Relaxed);
    internal::stamp::advance();
}

/// Turns tracking off for good.
#[cfg(any(has_fork, windows_sys))]
pub fn abandon() {
    ABANDONED.store(true, Relaxed);
    CAPTURED.store(0, Relaxed);
}

/// Whether the source's calls are being recorded.
#[inline(always)]
pub fn captures(source: Source) -> bool {
    source.is_in(CAPTURED.load(Relaxed))
}

#[cfg(can_capture)]
pub fn set_captured(sources: u8) {
    CAPTURED.store(sources, Relaxed);
}
