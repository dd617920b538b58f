//! Finding the sites and domains whose live bytes keep growing from step to step.
//!
//! A stack is followed as a whole, whatever scopes it is in.

mod history;
mod levels;
mod log;
mod pace;

pub use history::{History, MIN_NOISY_READINGS, MIN_READINGS, Trend};
pub use log::StepReading;
pub use pace::Pace;

use super::domains::{self, DomainState};
use super::ids::{DomainId, SiteId};
use super::{aggregate, hook_blocks};
use crate::config;
use crate::hash::{self, Map};
use crate::sync::{Count, LockVisitor, SpinLock, clamp_to_u64};
use levels::{Levels, Moved};
use log::Log;

struct Readings {
    pace: Pace,
    /// The readings taken at intervals, with the warm-up, before the program marked any step.
    intervals: u64,
    levels: Levels,
    /// A history gets a reading only when its stack changes, and catches up then.
    stacks: Map<SiteId, History>,
    /// By domain, and whether the bytes are its driver's gauge.
    domains: Map<(DomainId, bool), History>,
    log: Log,
}

impl Readings {
    const fn new() -> Self {
        Self {
            pace: Pace::new(),
            intervals: 0,
            levels: Levels::new(),
            stacks: hash::new_map(),
            domains: hash::new_map(),
            log: Log::new(),
        }
    }

    /// `number` counts from 1, with the warm-up.
    fn take(&mut self, number: u64) {
        let (mut moved, now_ns) = (self.levels.update(), config::now_ns());
        self.log.offer(now_ns, &self.levels, &moved);
        if number < config::get().settings.warmup_steps.into() {
            return;
        }
        let index = self.pace.last.count;
        self.pace.is_by_interval = self.intervals > 0;
        let allocations = if self.pace.is_by_interval { allocations() } else { 0 };
        if self.pace.advance(now_ns, allocations) {
            self.stacks
                .values_mut()
                .chain(self.domains.values_mut())
                .for_each(|history| history.begin_idle(index));
        }
        if index == 0 {
            let all = self.levels.stacks.iter();
            moved = all
                .map(|(&stack, &(domain, now))| Moved { stack, domain, before: 0, now })
                .collect();
        }
        self.follow_moved_blocks(&moved);
        for &Moved { stack, now, .. } in &moved {
            self.stacks.entry(stack).or_default().add(index, now);
        }
        for domain in domains::all() {
            let tracked = aggregate::of_domain(domain).current_bytes;
            for (is_gauge, bytes) in [(false, Some(tracked)), (true, gauge_of(domain))] {
                let Some(bytes) = bytes.map(|bytes| bytes.min(i64::MAX as u64) as i64) else {
                    continue;
                };
                self.domains.entry((domain.id, is_gauge)).or_default().add(index, bytes);
            }
        }
    }

    /// A collection's block takes the stack of whichever caller made it grow. So if a stack that has
    /// never fallen is now empty, and an empty one has gained a few times as much, its history goes there.
    fn follow_moved_blocks(&mut self, moved: &[Moved]) {
        const MAX_FACTOR: i64 = 8;
        let never_fell = |it: &&Moved| self.stacks.get(&it.stack).is_some_and(|it| !it.fell);
        let emptied = moved.iter().filter(|it| it.now == 0).filter(never_fell);
        let mut emptied: Vec<_> = emptied.map(|it| (it.domain.0, it.before, it.stack)).collect();
        if emptied.is_empty() {
            return;
        }
        let filled = moved.iter().filter(|it| it.before == 0);
        let mut filled: Vec<_> = filled.map(|it| (it.domain.0, it.now, it.stack)).collect();
        emptied.sort_unstable();
        filled.sort_unstable();
        for (domain, bytes, from) in emptied.into_iter().rev() {
            let end = filled
                .partition_point(|it| (it.0, it.1) <= (domain, bytes.saturating_mul(MAX_FACTOR)));
            let fitting =
                (0..end).rev().take_while(|&at| (filled[at].0, filled[at].1) >= (domain, bytes));
            // Collections double.
            let best = fitting.take(64).min_by_key(|&at| (filled[at].1 / 2).abs_diff(bytes));
            if let Some((at, moved)) = best.and_then(|at| Some((at, self.stacks.remove(&from)?))) {
                self.stacks.insert(filled.remove(at).2, moved);
            }
        }
    }
}

/// All blocks that were ever allocated, in any domain.
fn allocations() -> u64 {
    let on_heaps = domains::heaps().map(|heap| clamp_to_u64(aggregate::heap_sums(heap.id).blocks));
    let hooked = domains::hooked().filter_map(|it| Some(hook_blocks::of(it)?.lock().totals.blocks));
    crate::order::sum(on_heaps.chain(hooked))
}

fn gauge_of(domain: &DomainState) -> Option<u64> {
    hook_blocks::of(domain)?.lock().driver.as_ref()?.in_use_bytes
}

static STEPS: Count = Count::new(0);
static READINGS: SpinLock<Readings> = SpinLock::new(Readings::new());

pub fn steps() -> u64 {
    clamp_to_u64(STEPS.get())
}

/// Marks the end of a step.
pub fn step() {
    let mut readings = READINGS.lock();
    if readings.intervals > 0 {
        let Readings { log, levels, .. } = std::mem::replace(&mut *readings, Readings::new());
        *readings = Readings { log, levels, ..Readings::new() };
    }
    for domain in domains::all() {
        let gauge = hook_blocks::of(domain).and_then(|hooked| hooked.lock().only_gauge());
        domain
            .last_step_bytes
            .set(gauge.unwrap_or(aggregate::of_domain(domain).current_bytes) as i64);
    }
    readings.take(STEPS.add(1) as u64);
}

/// Takes a reading in a step's place, unless the program marks steps.
pub fn interval() {
    let mut readings = READINGS.lock();
    if steps() == 0 {
        readings.intervals += 1;
        let number = readings.intervals;
        readings.take(number);
    }
}

/// How the live bytes of a stack or a domain have changed since the warm-up.
#[derive(Clone, Copy)]
pub struct Change {
    gained_bytes: i64,
    /// What it had gained when the program went idle, and still has.
    kept_bytes: i64,
    pub last_bytes: u64,
    pub trend: Option<Trend>,
}

impl Change {
    /// The gain in the time that growth of this kind took.
    pub fn gained_bytes(&self, trend: Trend) -> i64 {
        if trend == Trend::GrewAndStayed { self.kept_bytes } else { self.gained_bytes }
    }
}

pub struct StackChange {
    /// The largest of the stack's sites.
    pub site: SiteId,
    pub spans_scopes: bool,
    pub change: Change,
}

pub struct Changes {
    pub pace: Pace,
    /// Whether any reading was taken at an interval, if only in the warm-up.
    pub is_by_interval: bool,
    /// Those that had live bytes at the first reading or the last.
    pub stacks: Vec<StackChange>,
    /// Each with whether its bytes are the driver's gauge. Those come after the tracked ones.
    pub domains: Vec<(DomainId, bool, Change)>,
    pub readings: Vec<StepReading>,
}

pub fn changes() -> Changes {
    let readings = READINGS.lock();
    let pace = readings.pace;
    let change_of = |history: &History| {
        let mut history = history.clone();
        history.catch_up(pace.last.count);
        Change {
            gained_bytes: history.last - history.first,
            kept_bytes: history.last.min(history.before_idle) - history.first,
            last_bytes: clamp_to_u64(history.last),
            trend: history.trend(pace.last.count, pace.idle_since.is_some()),
        }
    };
    let largest = readings.levels.largest_sites();
    let stacks = readings.stacks.iter().filter(|(_, it)| it.first > 0 || it.last > 0);
    let stacks = stacks.map(|(stack, history)| {
        let (site, scopes) = largest.get(stack).copied().unwrap_or((*stack, 1));
        StackChange { site, spans_scopes: scopes > 1, change: change_of(history) }
    });
    let keys = domains::all().flat_map(|domain| [(domain.id, false), (domain.id, true)]);
    let domains =
        keys.filter_map(|key| Some((key.0, key.1, change_of(readings.domains.get(&key)?))));
    Changes {
        pace,
        is_by_interval: readings.intervals > 0,
        stacks: stacks.collect(),
        domains: domains.collect(),
        readings: readings.log.readings.clone(),
    }
}

pub fn reset() {
    *READINGS.lock() = Readings::new();
}

pub fn each_lock(visit: LockVisitor<'_>) {
    visit(&READINGS);
}
