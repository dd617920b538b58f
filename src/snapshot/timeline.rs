//! The timeline and the event log.

use crate::ledger::accounts::{self, Account, HEAP_ID};
use crate::ledger::{config, logs, scopes, thread, totals};
use crate::report::{Event, EventLog, Report, Series, Span, Timeline};
use crate::sync::figure;

pub fn add(report: &mut Report) {
    let (logs, names) = (logs::lock().clone(), thread::names());
    let describe = |span: &logs::Span| Span {
        path: scopes::path_of(span.scope).unwrap_or_default().into(),
        thread_number: span.maker.number(),
        thread: names.get(span.maker.name()).map(|row| row.name()),
        start_ns: span.start_ns,
        duration_ns: span.duration_ns,
    };
    let mut spans: Vec<_> = logs.spans.iter().map(describe).collect();
    spans.sort_by_key(|span| (span.start_ns, std::cmp::Reverse(span.duration_ns)));
    let calls: u64 = scopes::rows()
        .map(|(row, scope, _)| figure(totals::scope_sums(row, scope).calls.get()))
        .sum();
    report.timeline = Timeline {
        series: accounts::all().map(series).collect(),
        dropped_spans: calls.saturating_sub(spans.len() as u64),
        spans,
        marks: logs.marks,
        dropped_marks: logs.dropped_marks,
        failures: logs.failures.iter().map(event).collect(),
    };
    report.process.elapsed_ns = config::now_ns();
    if config::get().settings.event_log > 0 {
        let oldest = logs.events_ever.checked_rem(logs.events.len() as u64).unwrap_or(0);
        let (newer, older) = logs.events.split_at(oldest as usize);
        let events = older.iter().chain(newer).map(event).collect();
        report.events =
            Some(EventLog { events, dropped: logs.events_ever - logs.events.len() as u64 });
    }
}

fn series(account: &Account) -> Series {
    // Each thread's count reaches the heap's series only when it is published.
    let threads = if account.id == HEAP_ID { thread::all().count() as u64 } else { 0 };
    let unpublished = totals::unpublished_if(account.id == HEAP_ID);
    let mut series = account.series.lock();
    let level = account.meter.published();
    let high = account
        .unseen_high
        .swap(0)
        .max(level + unpublished.earlier_high.max(unpublished.delta).max(0));
    series.record(config::now_ns(), figure(level + unpublished.delta), figure(high));
    Series {
        domain: account.name.to_string(),
        error_bytes: threads * figure(config::get().drift_bytes),
        ..series.to_report(config::now_ns())
    }
}

fn event(event: &logs::Event) -> Event {
    Event {
        at_ns: event.at_ns,
        kind: event.kind,
        domain: accounts::get(event.account)
            .map(|account| account.name.to_string())
            .unwrap_or_default(),
        key: event.key,
        size_bytes: event.size,
        site: Some(event.site),
        thread_number: event.maker.number(),
    }
}
