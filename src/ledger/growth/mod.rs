//! Finding the sites and domains whose live bytes keep growing from step to step.
//!
//! A stack is followed as a whole, whatever scopes it is in.

mod history;
mod log;

pub use log::StepReading;

use super::domains::{self, DomainState};
use super::ids::{DomainId, SiteId};
use super::sites::{self, SameStack};
use super::{aggregate, hook_blocks, threads};
use crate::config;
use crate::hash::{self, Map};
use crate::report::{DomainGrowth, Growth, Mode};
use crate::sync::{Count, LockVisitor, SpinLock, clamp_to_u64};
use history::History;
use log::Log;

/// A smaller rise of a whole heap may be no more than a few lazy statics.
const MIN_HEAP_RISE_BYTES: u64 = 16 << 10;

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
    count: u64,
    /// Those taken at intervals, before the program marked any step.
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
        Self { count: 0, intervals: 0, same_stack, stacks, domains, log: Log::new() }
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
        let levels = self.levels();
        self.log.offer(levels.iter().map(|(&stack, level)| (level.domain, stack, level.bytes)));
        if number < config::get().settings.warmup_steps.into() {
            return;
        }
        let index = self.count;
        self.count += 1;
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

    /// The mean rise for each step, if the history is of growth.
    fn rate(&self, history: &History) -> Option<u64> {
        let rise = || clamp_to_u64(history.last - history.first).div_ceil(self.count - 1);
        history.is_growing(self.count).then(rise)
    }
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

#[derive(Default)]
pub struct GrowthFindings {
    pub sites: Vec<(SiteId, Growth)>,
    pub domains: Vec<DomainGrowth>,
    pub is_by_interval: bool,
    pub has_enough_readings: bool,
    pub readings: Vec<StepReading>,
}

pub fn findings() -> GrowthFindings {
    let readings = READINGS.lock();
    let (steps, mut found) = (readings.count.saturating_sub(1), GrowthFindings::default());
    let mut explained = Map::<DomainId, u64>::default();
    for (history, level) in readings.stacks.values() {
        let Some(bytes_per_step) = readings.rate(history) else { continue };
        let (current_bytes, spans_scopes) = (clamp_to_u64(history.last), level.scopes > 1);
        let growth =
            Growth { bytes_per_step, current_bytes, steps, spans_scopes, ..Growth::default() };
        found.sites.push((level.largest.1, growth));
        let sum = explained.entry(level.domain).or_default();
        *sum = sum.saturating_add(bytes_per_step);
    }
    // Tracked bytes come first, and their growth then explains a gauge's.
    for (domain, from_gauges) in domains::all().flat_map(|domain| [(domain, false), (domain, true)])
    {
        let Some(history) = readings.domains.get(&(domain.id, from_gauges)) else { continue };
        let explained = explained.entry(domain.id).or_default();
        let is_notable = |&rate: &u64| {
            rate / 2 > *explained
                && (!domain.id.is_heap() || rate.saturating_mul(steps) >= MIN_HEAP_RISE_BYTES)
        };
        if let Some(bytes_per_step) = readings.rate(history).filter(is_notable) {
            let (domain, current_bytes) = (domain.name.to_string(), clamp_to_u64(history.last));
            let growth = DomainGrowth { domain, from_gauges, bytes_per_step, current_bytes, steps };
            found.domains.push(growth);
            *explained = bytes_per_step;
        }
    }
    GrowthFindings {
        is_by_interval: readings.intervals > 0,
        has_enough_readings: readings.count >= history::MIN_READINGS,
        readings: readings.log.readings.clone(),
        ..found
    }
}

pub fn reset() {
    *READINGS.lock() = Readings::new();
}

pub fn each_lock(visit: LockVisitor<'_>) {
    visit(&READINGS);
}
