//! The timeline and the event log.

use crate::support::program;
use crate::{MIB, block, gpu, heap, in_every_mode};
use memledger::report::{EventKind, Key, Series};
use memledger::{Report, scope, snapshot};
use std::time::Duration;

fn series<'a>(report: &'a Report, domain: &str) -> &'a Series {
    report.timeline.series.iter().find(|series| series.domain == domain).unwrap()
}

pub fn the_timeline_is_weighted_by_time() {
    drop(snapshot());
    let _floor = gpu().track(1000);
    memledger::reset();
    std::thread::sleep(Duration::from_millis(100));
    let token = gpu().track(4000);
    std::thread::sleep(Duration::from_millis(300));
    drop(token);
    let report = snapshot();

    let series = series(&report, "gpu");
    let levels: Vec<_> = series.points.iter().map(|point| point.last_bytes).collect();
    assert_eq!(levels[..3], [1000, 5000, 1000]);
    assert_eq!((series.least_bytes, series.greatest_bytes, series.error_bytes), (1000, 5000, 0));
    // A sleep may run over, so the share of time at 5,000 is only bounded: about three quarters.
    let share = (series.mean_bytes - 1000.0) / 4000.0;
    let [up, down] = [1, 2].map(|index| series.points[index].start_ns as f64);
    let end = report.process.elapsed_ns as f64;
    assert!(((down - up) / end..=(down - up) / (down - up + 1e8)).contains(&share), "{series:?}");
    let variance = 4000.0 * 4000.0 * share * (1.0 - share);
    assert!((series.variance_bytes_squared - variance).abs() < 1.0, "{series:?}");
}

pub fn the_timeline_is_bounded_and_loses_no_spike() {
    let gpu = gpu();
    for round in 0..20_000 {
        drop(gpu.track(if round == 7000 { 1 << 30 } else { 100 }));
    }
    let report = snapshot();
    let points = &series(&report, "gpu").points;
    let spikes: Vec<_> = points.iter().map(|it| it.greatest_bytes).filter(|&it| it > 100).collect();
    assert!((2..=512).contains(&points.len()) && spikes == [1 << 30], "{points:?}");
    assert!(points.windows(2).all(|pair| pair[0].end_ns <= pair[1].start_ns));
}

pub fn spikes_the_heap() {
    let base = heap(&memledger::counters()).current_bytes;
    drop(block(100 * MIB));
    (0..5000).for_each(|_| drop(block(100_000)));
    let report = snapshot();
    let series = series(&report, "heap");
    let highest = series.points.iter().map(|point| point.greatest_bytes).max();
    assert_eq!((series.greatest_bytes, highest), (base + 100 * MIB, Some(base + 100 * MIB)));
    assert_eq!(series.points.last().unwrap().last_bytes, base);
}

pub fn the_timeline_keeps_a_heap_spike_in_every_mode() {
    in_every_mode("spikes_the_heap");
}

pub fn spans_and_marks_are_listed_and_bounded() {
    {
        let (_outer, _inner) = (scope("outer"), scope("inner"));
        memledger::mark("half way");
        std::thread::sleep(Duration::from_millis(200));
    }
    let timeline = snapshot().timeline;
    let ([outer, inner], [mark]) = (&timeline.spans[..], &timeline.marks[..]) else {
        panic!("{timeline:?}")
    };
    assert_eq!([&*outer.path, &*inner.path, &*mark.name], ["outer", "outer/inner", "half way"]);
    let [outer_end, inner_end] = [outer, inner].map(|span| span.start_ns + span.duration_ns);
    assert!([outer.start_ns, inner.start_ns, mark.at_ns, inner_end, outer_end].is_sorted());

    for _ in 0..10_000 {
        drop(scope("brief"));
        memledger::mark("again");
    }
    let timeline = snapshot().timeline;
    assert_eq!((timeline.marks.len(), timeline.dropped_marks), (4096, 10_001 - 4096));
    assert!(timeline.spans.len() <= 4096 && timeline.spans[0].path == "outer");
    assert_eq!(timeline.spans.len() as u64 + timeline.dropped_spans, 10_002);
}

pub fn logs_events() {
    let gpu = gpu();
    memledger::reset();
    (0..10).for_each(|_| drop(block(1)));
    let mut buffer = block(10);
    buffer.reserve_exact(20);
    gpu.alloc(0xabc, 30);
    gpu.block(40).failed();
    gpu.free(0xabc);
    drop(buffer);

    let log = snapshot().events.expect("no log");
    let events: Vec<_> =
        log.events.iter().map(|it| (it.kind, &*it.domain, it.size_bytes)).collect();
    let expected = [
        (EventKind::Alloc, "heap", 10),
        (EventKind::Realloc, "heap", 20),
        (EventKind::Alloc, "gpu", 30),
        (EventKind::Failure, "gpu", 40),
        (EventKind::Free, "gpu", 30),
        (EventKind::Free, "heap", 20),
    ];
    assert_eq!((&events[..], log.dropped), (&expected[..], 20));
    assert_eq!(log.events[2].key.map(Key::get), Some(0xabc));
    assert!(log.events.is_sorted_by_key(|event| event.at_ns));
}

pub fn the_event_log_keeps_the_latest_and_counts_the_rest() {
    for mode in ["full", "sampled", "counters"] {
        let program = program("logs_events").env("MEMLEDGER_MODE", mode);
        program.env("MEMLEDGER_EVENT_LOG", "6").run().succeeded();
    }
    assert!(program("logs_events").run().stderr.contains("no log"));
}
