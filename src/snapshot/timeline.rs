//! The timeline and the event log.

use super::mentions::Mentions;
use crate::config;
use crate::ledger::domains::{self, DomainState};
use crate::ledger::{aggregate, hook_blocks, logs, reset, scopes, threads};
use crate::order::OrderBy;
use crate::report::{EventLog, Report, Series, Span, Timeline};
use crate::sync::clamp_to_u64;

pub fn add(report: &mut Report, mentions: &mut Mentions) {
    let (logs, names) = (logs::lock().clone(), threads::names());
    let describe = |span: &logs::LoggedSpan| Span {
        path: scopes::path_of(span.scope).unwrap_or_default().into(),
        thread_number: span.thread_tag.number(),
        thread: names.get(span.thread_tag.name()).map(|row| row.name()),
        start_ns: span.start_ns,
        duration_ns: span.duration_ns,
    };
    let mut spans: Vec<_> = logs.spans.iter().map(describe).collect();
    spans.order_by(|span| (span.start_ns, std::cmp::Reverse(span.duration_ns)));
    let calls: u64 = scopes::rows()
        .map(|(row, scope, _)| clamp_to_u64(aggregate::scope_sums(row, scope).calls.get()))
        .sum();
    let (mut all_series, mut gauges) = (Vec::new(), Vec::new());
    for domain in domains::all() {
        match gauge_series(domain) {
            Some((gauge, true)) => all_series.push(gauge),
            gauge => {
                all_series.push(series(domain));
                gauges.extend(gauge.map(|(gauge, _)| gauge));
            }
        }
    }
    report.timeline = Timeline {
        since_ns: clamp_to_u64(reset::AT_NS.get()),
        series: all_series,
        gauges,
        dropped_spans: calls.saturating_sub(spans.len() as u64),
        spans,
        marks: logs.marks,
        dropped_marks: logs.dropped_marks,
        ..Timeline::default()
    };
    mentions.failures = logs.failures;
    report.process.elapsed_ns = config::now_ns();
    if config::get().settings.event_log > 0 {
        let oldest = logs.events_ever.checked_rem(logs.events.len() as u64).unwrap_or(0);
        let (newer, older) = logs.events.split_at(oldest as usize);
        mentions.events = [older, newer].concat();
        report.events = Some(EventLog {
            events: Vec::new(),
            dropped: logs.events_ever - logs.events.len() as u64,
        });
    }
}

/// The driver's bytes in use, and whether they are all that is known of the domain.
fn gauge_series(domain: &DomainState) -> Option<(Series, bool)> {
    let hooked = hook_blocks::of(domain)?.lock();
    let series = hooked.gauge_series.as_ref()?.to_report(config::now_ns());
    Some((Series { domain: domain.name.to_string(), ..series }, hooked.only_gauge().is_some()))
}

fn series(domain: &DomainState) -> Series {
    // Each thread's count reaches the heap's series only when it is published.
    let threads = if domain.id.is_heap() { threads::all().count() as u64 } else { 0 };
    let unpublished = aggregate::unpublished(domain.id);
    let mut series = domain.series.lock();
    let level = domain.meter.published();
    let high = domain
        .unseen_high
        .swap(0)
        .max(level + unpublished.earlier_high.max(unpublished.delta).max(0));
    series.record(config::now_ns(), clamp_to_u64(level + unpublished.delta), clamp_to_u64(high));
    Series {
        domain: domain.name.to_string(),
        error_bytes: threads * clamp_to_u64(config::get().drift_bytes),
        ..series.to_report(config::now_ns())
    }
}
