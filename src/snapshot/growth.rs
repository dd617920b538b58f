//! The rows for growth, and the readings behind the timeline's bands. Both go by line.
//!
//! In a recursive program one line has thousands of stacks. Few of them grow steadily, and some do so by
//! chance. So once the stacks have names, each line is judged as a whole.

use super::mentions::domain_name;
use crate::config;
use crate::hash::Map;
use crate::ledger::growth::{
    Change, Changes, History, MIN_NOISY_READINGS, MIN_READINGS, StackChange, StepReading, Trend,
};
use crate::ledger::ids::SiteId;
use crate::order::{OrderBy, grouped, sum};
use crate::report::lines::Lines;
use crate::report::{DomainGrowth, Growth, Reading, Report, SiteBytes, SiteRole};
use crate::sync::clamp_to_u64;
use std::cmp::Reverse;

/// A smaller rise of a whole heap may be no more than a few lazy statics.
const MIN_HEAP_RISE_BYTES: u64 = 16 << 10;
/// A line with more stacks than this grows only if their sum does.
const FEW_STACKS: usize = 8;
/// The readings list this many lines of a domain for their size, and as many for their rise.
const LINES_OF_A_DOMAIN: usize = 8;

/// A line's live bytes at each reading.
struct Line {
    /// The index of its site that had the most at any reading, and those bytes.
    largest: (u64, u32),
    bytes: Vec<u64>,
}

/// Whether anything grows that a summary would show.
pub fn is_any(changes: &Changes) -> bool {
    changes.stacks.iter().any(|it| it.change.trend.is_some())
        || !of_domains(changes, &Report::default()).is_empty()
}

/// `index_of` has the index in `report.sites` of each site that is listed.
pub fn add(report: &mut Report, changes: &Changes, index_of: &Map<SiteId, u32>) {
    let pace = changes.pace;
    report.growth_checked = Some(pace.last.count >= MIN_READINGS);
    report.step_interval_ns =
        changes.is_by_interval.then(|| config::get().reading_interval().as_nanos() as u64);
    if changes.readings.is_empty() {
        return;
    }
    let numbers = Lines::new(report);
    let line_of = |id: SiteId| {
        let index = *index_of.get(&id)?;
        let site = &report.sites[index as usize];
        // Stacks that have no names are no line.
        let is_named = !site.stack.is_empty() || site.role != SiteRole::Stack;
        Some((if is_named { numbers.number(site) } else { None }, index))
    };
    let mut lines = Map::<u32, Line>::default();
    for (at, reading) in changes.readings.iter().enumerate() {
        for (id, bytes) in reading.stacks() {
            let Some((Some(number), index)) = line_of(id) else { continue };
            let new = || Line { largest: (0, index), bytes: vec![0; changes.readings.len()] };
            let line = lines.entry(number).or_insert_with(new);
            (line.largest, line.bytes[at]) =
                (line.largest.max((bytes, index)), sum([line.bytes[at], bytes]));
        }
    }
    let stacks = changes
        .stacks
        .iter()
        .filter_map(|it| line_of(it.site).map(|(line, index)| (line, (index, it))));
    let mut growth = Vec::new();
    for (number, stacks) in grouped(stacks.collect()) {
        let line = number.and_then(|number| lines.get(&number));
        growth.extend(of_line(changes, line, stacks));
    }
    growth.order_by(|it| (Reverse(it.bytes_per_step), it.site));
    let readings = readings(report, changes, lines.into_values().collect());
    (report.growth, report.timeline.readings) = (growth, readings);
    report.domain_growth = of_domains(changes, report);
}

/// The trend of a line as a whole, which now has `last_bytes`.
fn trend_of(changes: &Changes, line: &Line, last_bytes: u64) -> Option<Trend> {
    let pace = changes.pace;
    let logged = changes.readings.iter().map(|it| it.at_ns).zip(line.bytes.iter().copied());
    let logged = logged.filter(|&(at_ns, _)| (pace.first_ns..pace.last.at_ns).contains(&at_ns));
    let (mut history, mut count, mut idle_ns) =
        (History::default(), 0, pace.idle_since.map(|it| it.at_ns));
    for (at_ns, bytes) in logged.chain([(pace.last.at_ns, last_bytes)]) {
        if idle_ns.take_if(|idle_ns| at_ns > *idle_ns).is_some() {
            history.begin_idle(count);
        }
        history.add(count, bytes.min(i64::MAX as u64) as i64);
        count += 1;
    }
    history.trend(count, pace.idle_since.is_some())
}

/// Whether the log has enough of the readings in which the program was at work to deny that a line grows.
/// It is thinned out as the run goes on.
fn can_deny_growth(changes: &Changes) -> bool {
    let (pace, readings) = (changes.pace, changes.readings.iter());
    let busy = pace.idle_since.unwrap_or(pace.last);
    let logged = readings.filter(|it| (pace.first_ns..busy.at_ns).contains(&it.at_ns)).count();
    logged as u64 + 1 >= busy.count.min(MIN_NOISY_READINGS)
}

/// The rows for one line's stacks, each of which comes with its index in the report.
fn of_line(
    changes: &Changes,
    line: Option<&Line>,
    mut stacks: Vec<(u32, &StackChange)>,
) -> Vec<Growth> {
    let (mut whole, mut left) = (None, u64::MAX);
    if let (Some(line), 2..) = (line, stacks.len()) {
        whole = trend_of(changes, line, sum(stacks.iter().map(|it| it.1.change.last_bytes)));
        match whole {
            Some(trend) => {
                let gains = stacks.iter().map(|it| it.1.change.gained_bytes(trend));
                left = clamp_to_u64(gains.fold(0, i64::saturating_add));
            }
            None if stacks.len() > FEW_STACKS && can_deny_growth(changes) => return Vec::new(),
            None => {}
        }
    }
    let gain = |it: &Change| whole.or(it.trend).map_or(0, |trend| it.gained_bytes(trend));
    // What some stacks have lost is taken from those that gained without growing steadily.
    stacks
        .sort_by_key(|(index, it)| (it.change.trend.is_none(), Reverse(gain(&it.change)), *index));
    let (mut rows, mut exact_rate) = (Vec::new(), 0.0_f64);
    for (site, &StackChange { change, spans_scopes, .. }) in stacks {
        let gained = clamp_to_u64(gain(&change)).min(left);
        let (Some(trend), 1..) = (whole.or(change.trend), gained) else { continue };
        // The running sum is rounded, so that the rows' rates add up to the line's.
        let (steps, before) = (changes.pace.steps(trend), exact_rate.ceil());
        (left, exact_rate) = (left - gained, exact_rate + gained as f64 / steps);
        rows.push(Growth {
            site,
            bytes_per_step: (exact_rate.ceil() - before) as u64,
            current_bytes: change.last_bytes,
            steps: steps.round() as u64,
            spans_scopes,
            until_ns: changes.pace.until_ns(trend),
            ..Growth::default()
        });
    }
    rows
}

/// The domains that grow by much more than the report's growing sites explain.
fn of_domains(changes: &Changes, report: &Report) -> Vec<DomainGrowth> {
    let mut rows = Vec::<DomainGrowth>::new();
    for &(id, from_gauges, change) in &changes.domains {
        let Some(trend) = change.trend else { continue };
        let (domain, gained, steps) =
            (domain_name(id), clamp_to_u64(change.gained_bytes(trend)), changes.pace.steps(trend));
        let sites =
            report.growth.iter().filter(|it| report.sites[it.site as usize].domain == domain);
        // The growth of the tracked bytes explains a gauge's.
        let tracked = rows.last().filter(|it| it.domain == domain).map(|it| it.bytes_per_step);
        let explained = tracked.unwrap_or_else(|| sum(sites.map(|it| it.bytes_per_step)));
        let bytes_per_step = (gained as f64 / steps).ceil() as u64;
        if bytes_per_step / 2 > explained && (!id.is_heap() || gained >= MIN_HEAP_RISE_BYTES) {
            rows.push(DomainGrowth {
                domain,
                from_gauges,
                bytes_per_step,
                current_bytes: change.last_bytes,
                steps: steps.round() as u64,
                until_ns: changes.pace.until_ns(trend),
                ..DomainGrowth::default()
            });
        }
    }
    rows
}

fn readings(report: &Report, changes: &Changes, lines: Vec<Line>) -> Vec<Reading> {
    let lines =
        lines.into_iter().map(|line| (&*report.sites[line.largest.1 as usize].domain, line));
    let mut listed = Map::<&str, Vec<Line>>::default();
    for (domain, mut lines) in grouped(lines.collect()) {
        let highest = |line: &Line| line.bytes.iter().copied().max().unwrap_or(0);
        lines.order_by(|line| (Reverse(highest(line)), line.largest.1));
        if let Some(others) = lines.get_mut(LINES_OF_A_DOMAIN..) {
            others.order_by(|line| Reverse(highest(line) - line.bytes[0]));
        }
        lines.truncate(2 * LINES_OF_A_DOMAIN);
        listed.insert(domain, lines);
    }
    let describe = |(at, reading): (usize, &StepReading)| {
        let mut sites = Vec::new();
        for &(id, mut rest) in &reading.domains {
            let domain = domain_name(id);
            for line in listed.get(&*domain).into_iter().flatten().filter(|it| it.bytes[at] > 0) {
                rest = rest.saturating_sub(line.bytes[at]);
                sites.push(SiteBytes {
                    domain: domain.clone(),
                    site: Some(line.largest.1),
                    bytes: line.bytes[at],
                });
            }
            sites.push(SiteBytes { domain, site: None, bytes: rest });
        }
        Reading { at_ns: reading.at_ns, resident_bytes: reading.resident_bytes, sites }
    };
    changes.readings.iter().enumerate().map(describe).collect()
}
