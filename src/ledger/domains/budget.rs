//! Noticing when a domain's use crosses a threshold of its budget. Crossings are only queued here.

use crate::internal;
use crate::ledger::ids::DomainId;
use crate::ledger::stats::peak_meter::PeakMeter;
use crate::report::Level;
use crate::sync::{Count, LockVisitor, SpinLock, clamp_to_u64};

const LEVELS: [Level; 4] = [Level::Low, Level::Medium, Level::High, Level::Critical];
/// Past this many undelivered crossings, a domain's further ones merge into its last.
const MAX_QUEUED: usize = 65_536;

/// A budget in bytes.
#[derive(Clone, Copy)]
pub struct Thresholds {
    pub budget: u64,
    /// Where medium, high and critical begin.
    pub starts: [i64; 3],
    /// How far usage must fall below a threshold to leave its level.
    pub hysteresis: i64,
}

impl Thresholds {
    fn rank(&self, bytes: i64) -> usize {
        self.starts.iter().take_while(|&&start| bytes >= start).count()
    }

    /// The usage below which level `rank` is left. Clamped so that hysteresis cannot prevent that.
    fn leaves_below(&self, rank: usize) -> i64 {
        let start = rank.checked_sub(1).and_then(|below| self.starts.get(below));
        start.map_or(i64::MIN, |start| start.saturating_sub(self.hysteresis).max(1).min(*start))
    }

    pub fn level(&self, bytes: u64) -> Level {
        LEVELS[self.rank(bytes as i64)]
    }
}

#[derive(Clone, Copy)]
pub struct Crossed {
    pub domain: DomainId,
    pub from: Level,
    pub to: Level,
    pub bytes: u64,
    pub budget: u64,
}

struct Queue {
    crossings: Vec<Crossed>,
    listener: Option<std::thread::Thread>,
}

/// Also guards each watch's `state`.
static QUEUE: SpinLock<Queue> = SpinLock::new(Queue { crossings: Vec::new(), listener: None });

/// One domain's budget, and the level that it was last seen at.
pub struct BudgetWatch {
    state: SpinLock<(Option<Thresholds>, usize)>,
    /// While usage is in `quiet_from..quiet_below`, the level cannot change.
    quiet_from: Count,
    quiet_below: Count,
}

impl BudgetWatch {
    pub const fn new() -> Self {
        let (quiet_from, quiet_below) = (Count::new(i64::MIN), Count::new(i64::MAX));
        Self { state: SpinLock::new((None, 0)), quiet_from, quiet_below }
    }

    pub fn thresholds(&self) -> Option<Thresholds> {
        let _queue = QUEUE.lock();
        self.state.lock().0
    }

    pub fn set(&self, thresholds: Option<Thresholds>, domain: DomainId, meter: &PeakMeter) {
        {
            let _queue = QUEUE.lock();
            self.state.lock().0 = thresholds;
        }
        self.cross(domain, meter, meter.published());
    }

    /// Bytes by which usage can rise from `level` without crossing a threshold.
    pub fn room_above(&self, level: i64) -> i64 {
        self.quiet_below.get().saturating_sub(level).saturating_sub(1)
    }

    /// Bytes by which usage can fall from `level` without crossing a threshold.
    pub fn room_below(&self, level: i64) -> i64 {
        level.saturating_sub(self.quiet_from.get())
    }

    #[inline]
    pub fn observe(&self, domain: DomainId, meter: &PeakMeter, after: i64, high: i64) {
        if high >= self.quiet_below.get() || after < self.quiet_from.get() {
            self.cross(domain, meter, high);
        }
    }

    #[cold]
    fn cross(&self, domain: DomainId, meter: &PeakMeter, high: i64) {
        let mut queue = QUEUE.lock();
        let mut state = self.state.lock();
        let (Some(thresholds), rank) = &mut *state else {
            self.quiet_from.set(i64::MIN);
            self.quiet_below.set(i64::MAX);
            return state.1 = 0;
        };
        let now = meter.published();
        let risen = thresholds.rank(high.max(now)).max(*rank);
        let settled = (0..=risen).rfind(|&rank| now >= thresholds.leaves_below(rank)).unwrap_or(0);
        for (to, bytes) in [(risen, high.max(now)), (settled, now)] {
            let from = std::mem::replace(rank, to);
            if from != to {
                let (from, to, budget) = (LEVELS[from], LEVELS[to], thresholds.budget);
                queue.push(Crossed { domain, from, to, bytes: clamp_to_u64(bytes), budget });
            }
        }
        self.quiet_from.set(thresholds.leaves_below(settled));
        self.quiet_below.set(thresholds.starts.get(settled).copied().unwrap_or(i64::MAX));
    }
}

impl Queue {
    fn push(&mut self, crossed: Crossed) {
        let Some(listener) = &self.listener else { return };
        if self.crossings.len() < MAX_QUEUED && internal::reserve(&mut self.crossings, 1) {
            self.crossings.push(crossed);
        } else if let Some(last) =
            self.crossings.iter_mut().rfind(|last| last.domain == crossed.domain)
        {
            *last = Crossed { from: last.from, ..crossed };
        }
        listener.unpark();
    }
}

/// Sets the thread to wake on a crossing, and returns the previous one.
pub fn set_listener(listener: Option<std::thread::Thread>) -> Option<std::thread::Thread> {
    std::mem::replace(&mut QUEUE.lock().listener, listener)
}

pub fn has_crossings() -> bool {
    !QUEUE.lock().crossings.is_empty()
}

pub fn take_crossings() -> Vec<Crossed> {
    std::mem::take(&mut QUEUE.lock().crossings)
}

pub fn each_lock(visit: LockVisitor<'_>) {
    visit(&QUEUE);
}
