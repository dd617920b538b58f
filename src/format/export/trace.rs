//! Trace events for Perfetto: a counter for each domain, scope spans, marks and failures.

use super::stacks::Numbering;
use crate::format::words::{bytes, marked, sum};
use crate::report::{Report, Series, Span};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

/// Tracks for one thread. Past this many, spans overlap on the last.
const MAX_LANES: usize = 256;

struct Trace<'a> {
    out: &'a mut dyn Write,
    pid: u32,
    separator: &'static str,
}

fn micros(ns: u64) -> f64 {
    ns as f64 / 1000.0
}

pub(in crate::format) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let timeline = &report.timeline;
    write!(out, "{{\"traceEvents\":[")?;
    let mut trace = Trace { out, pid: report.process.pid.unwrap_or(1), separator: "\n" };
    let program = report.process.program.as_deref().unwrap_or("memledger");
    trace.event(json!({"ph": "M", "name": "process_name", "args": {"name": program}}))?;
    for series in &timeline.series {
        trace.counter(report, series)?;
    }
    trace.spans(&timeline.spans)?;
    for mark in &timeline.marks {
        trace.event(json!({"ph": "i", "s": "p", "name": mark.name, "ts": micros(mark.at_ns)}))?;
    }
    for failure in &timeline.failures {
        trace.event(json!({
            "ph": "i", "s": "p", "name": format!("allocation failed in {}", failure.domain),
            "ts": micros(failure.at_ns), "args": {"bytes": failure.size_bytes},
        }))?;
    }
    let dropped =
        json!({"dropped_spans": timeline.dropped_spans, "dropped_marks": timeline.dropped_marks});
    writeln!(out, "\n],\"otherData\":{dropped}}}")
}

impl Trace<'_> {
    fn event(&mut self, mut event: Value) -> io::Result<()> {
        event["pid"] = self.pid.into();
        write!(self.out, "{}{event}", std::mem::replace(&mut self.separator, ",\n"))
    }

    fn counter(&mut self, report: &Report, series: &Series) -> io::Result<()> {
        let estimated = report.domain(&series.domain).is_some_and(|it| it.has_estimated_past());
        let mut name = marked(series.domain.clone(), estimated);
        if series.error_bytes > 0 {
            name += &format!(" (±{})", bytes(series.error_bytes));
        }
        let mut sample = |ns, bytes| {
            self.event(json!({"ph": "C", "name": name, "ts": micros(ns), "args": {"bytes": bytes}}))
        };
        for point in &series.points {
            // The greatest value stands for the whole stretch, so that no spike is lost.
            sample(point.start_ns, point.greatest_bytes)?;
            if point.last_bytes != point.greatest_bytes {
                sample(point.end_ns.max(sum([point.start_ns, 1])), point.last_bytes)?;
            }
        }
        Ok(())
    }

    /// Viewers need the spans of a track to nest, and those of async tasks do not: a span that
    /// would cross another goes to a further track of its thread.
    fn spans(&mut self, spans: &[Span]) -> io::Result<()> {
        let mut spans: Vec<_> = spans.iter().collect();
        spans.sort_by_key(|span| (span.start_ns, Reverse(span.duration_ns)));
        let mut open_ends = HashMap::<u32, Vec<Vec<u64>>>::new();
        let mut tracks = Numbering::<(u32, usize)>::new();
        for span in spans {
            let end = sum([span.start_ns, span.duration_ns]);
            let lanes = open_ends.entry(span.thread_number).or_default();
            let nests = |ends: &mut Vec<u64>| {
                while ends.pop_if(|open| *open <= span.start_ns).is_some() {}
                ends.last().is_none_or(|&open| end <= open)
            };
            let lane = lanes.iter_mut().position(nests).unwrap_or(lanes.len()).min(MAX_LANES - 1);
            let is_new = lane == lanes.len();
            let tid = tracks.of(&(span.thread_number, lane)) + 1;
            if is_new {
                lanes.push(Vec::new());
                let name =
                    span.thread.clone().unwrap_or_else(|| format!("thread {}", span.thread_number));
                self.event(
                    json!({"ph": "M", "name": "thread_name", "tid": tid, "args": {"name": name}}),
                )?;
            }
            lanes[lane].push(end);
            self.event(json!({
                "ph": "X", "cat": "scope", "name": span.path, "tid": tid,
                "ts": micros(span.start_ns), "dur": micros(span.duration_ns),
            }))?;
        }
        Ok(())
    }
}
