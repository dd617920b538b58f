//! Finding the sites and domains whose live bytes keep growing from step to step.
//!
//! A stack is followed as a whole, whatever scopes it is in.

mod history;
mod log;
mod pace;

pub use history::{History, MIN_NOISY_READINGS, MIN_READINGS, Trend};
pub use log::StepReading;
pub use pace::Pace;

use super::domains::{self, DomainState};
use super::ids::{DomainId, SiteId};
use super::sites::{self, SameStack};
use super::{aggregate, hook_blocks, threads};
use crate::config;
use crate::hash::{self, Map};
use crate::report::Mode;
use crate::sync::{Count, LockVisitor, SpinLock, clamp_to_u64};
use log::Log;

/// One stack's live bytes at a reading.
#[derive(Clone, Copy, Default)]
struct StackLevel {
    domain: DomainId,
    bytes: i64,
    /// The bytes of its largest site, and that site.
    largest: (i64, SiteId),
    scopes: u32,
}

struct Readings {
    pace: Pace,
    /// The readings taken at intervals, with the warm-up, before the program marked any step.
    intervals: u64,
    same_stack: SameStack,
    stacks: Map<SiteId, (History, StackLevel)>,
    /// By domain, and whether the bytes are its driver's gauge.
    domains: Map<(DomainId, bool), History>,
    log: Log,
}

impl Readings {
    const fn new() -> Self {
        let stacks = hash::new_map();
        let domains = hash::new_map();
        let same_stack = SameStack::new();
        Self { pace: Pace::new(), intervals: 0, same_stack, stacks, domains, log: Log::new() }
    }

    fn levels(&mut self) -> Map<SiteId, StackLevel> {
        let (mut levels, has_heap_sites) =
            (Map::<_, StackLevel>::default(), config::get().mode() != Mode::Counters);
        for (id, figures) in (0..)
            .map(SiteId::from_index)
            .zip(threads::site_totals())
            .filter(|it| it.1.live.bytes > 0)
        {
            let place = sites::get(id).and_then(|site| site.place());
            let Some(place) = place.filter(|it| has_heap_sites || !it.domain.is_heap()) else {
                continue;
            };
            let (level, bytes) =
                (levels.entry(self.same_stack.first(id)).or_default(), figures.live.bytes);
            (level.domain, level.bytes) = (place.domain, level.bytes.saturating_add(bytes));
            (level.largest, level.scopes) = (level.largest.max((bytes, id)), level.scopes + 1);
        }
        levels
    }

    /// `number` counts from 1, with the warm-up.
    fn take(&mut self, number: u64) {
        let (levels, now_ns) = (self.levels(), config::now_ns());
        self.log
            .offer(now_ns, levels.iter().map(|(&stack, level)| (level.domain, stack, level.bytes)));
        if number < config::get().settings.warmup_steps.into() {
            return;
        }
        let index = self.pace.last.count;
        self.pace.is_by_interval = self.intervals > 0;
        let allocations = if self.pace.is_by_interval { allocations() } else { 0 };
        if self.pace.advance(now_ns, allocations) {
            let stacks = self.stacks.values_mut().map(|(history, _)| history);
            stacks.chain(self.domains.values_mut()).for_each(|history| history.begin_idle(index));
        }
        self.follow_moved_blocks(&levels);
        levels.keys().for_each(|&stack| _ = self.stacks.entry(stack).or_default());
        for (stack, (history, last)) in &mut self.stacks {
            *last = levels.get(stack).copied().unwrap_or(StackLevel { bytes: 0, ..*last });
            history.add(index, last.bytes);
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
    fn follow_moved_blocks(&mut self, levels: &Map<SiteId, StackLevel>) {
        const MAX_FACTOR: i64 = 8;
        let has_emptied = |(stack, (history, _)): &(&SiteId, &(History, StackLevel))| {
            history.last > 0 && !history.fell && !levels.contains_key(stack)
        };
        let emptied = self.stacks.iter().filter(has_emptied);
        let mut emptied: Vec<_> =
            emptied.map(|(&stack, (_, it))| (it.domain.0, it.bytes, stack)).collect();
        if emptied.is_empty() {
            return;
        }
        let filled = levels
            .iter()
            .filter(|(stack, _)| self.stacks.get(stack).is_none_or(|it| it.0.last == 0));
        let mut filled: Vec<_> =
            filled.map(|(&stack, it)| (it.domain.0, it.bytes, stack)).collect();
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
        let log = std::mem::replace(&mut readings.log, Log::new());
        *readings = Readings { log, ..Readings::new() };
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
    let change_of = |history: &History| Change {
        gained_bytes: history.last - history.first,
        kept_bytes: history.last.min(history.before_idle) - history.first,
        last_bytes: clamp_to_u64(history.last),
        trend: history.trend(pace.last.count, pace.idle_since.is_some()),
    };
    let stacks =
        readings.stacks.values().filter(|(history, _)| history.first > 0 || history.last > 0);
    let stacks = stacks.map(|(history, level)| StackChange {
        site: level.largest.1,
        spans_scopes: level.scopes > 1,
        change: change_of(history),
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
