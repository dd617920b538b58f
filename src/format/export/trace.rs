//! Trace events for Perfetto: a counter for each domain, scope spans, marks and failures.

use super::stacks::Numbering;
use crate::format::json;
use crate::format::words::{bytes, marked};
use crate::order::{OrderBy, sum};
use crate::report::{Report, Series, Span};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

/// The most tracks per thread. Further spans overlap on the last track.
const MAX_LANES: usize = 256;

struct Trace<'a> {
    out: &'a mut dyn Write,
    pid: u32,
    separator: &'static str,
}

#[derive(Serialize)]
struct TraceEvent<'a> {
    pid: u32,
    name: &'a str,
    #[serde(flatten)]
    phase: Phase<'a>,
}

/// `s` is the scope of an instant event: `p` draws it across the whole process.
#[derive(Serialize)]
#[serde(tag = "ph")]
enum Phase<'a> {
    #[serde(rename = "M")]
    ProcessName { args: Name<'a> },
    #[serde(rename = "M")]
    ThreadName { tid: usize, args: Name<'a> },
    #[serde(rename = "C")]
    Counter { ts: Micros, args: Bytes },
    #[serde(rename = "X")]
    Span { cat: &'a str, tid: usize, ts: Micros, dur: Micros },
    #[serde(rename = "i")]
    Mark { s: &'a str, ts: Micros },
    #[serde(rename = "i")]
    Failure { s: &'a str, ts: Micros, args: Bytes },
}

#[derive(Serialize)]
struct Name<'a> {
    name: &'a str,
}

#[derive(Serialize)]
struct Bytes {
    bytes: u64,
}

type Micros = json::Float;

fn micros(ns: u64) -> Micros {
    json::Float(ns as f64 / 1000.0)
}

pub(in crate::format) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let timeline = &report.timeline;
    write!(out, "{{\"traceEvents\":[")?;
    let mut trace = Trace { out, pid: report.process.pid.unwrap_or(1), separator: "\n" };
    let program = report.process.program.as_deref().unwrap_or("memledger");
    trace.event("process_name", Phase::ProcessName { args: Name { name: program } })?;
    for series in &timeline.series {
        trace.counter(report, series)?;
    }
    trace.spans(&timeline.spans)?;
    for mark in &timeline.marks {
        trace.event(&mark.name, Phase::Mark { s: "p", ts: micros(mark.at_ns) })?;
    }
    for failure in &timeline.failures {
        let (ts, args) = (micros(failure.at_ns), Bytes { bytes: failure.size_bytes });
        let name = format!("allocation failed in {}", failure.domain);
        trace.event(&name, Phase::Failure { s: "p", ts, args })?;
    }
    let (spans, marks) = (timeline.dropped_spans, timeline.dropped_marks);
    writeln!(out, "\n],\"otherData\":{{\"dropped_marks\":{marks},\"dropped_spans\":{spans}}}}}")
}

impl Trace<'_> {
    fn event(&mut self, name: &str, phase: Phase<'_>) -> io::Result<()> {
        self.out.write_all(std::mem::replace(&mut self.separator, ",\n").as_bytes())?;
        json::write(&mut self.out, &TraceEvent { pid: self.pid, name, phase })
    }

    fn counter(&mut self, report: &Report, series: &Series) -> io::Result<()> {
        let estimated = report.domain(&series.domain).is_some_and(|it| it.has_estimated_past());
        let mut name = marked(series.domain.clone(), estimated);
        if series.error_bytes > 0 {
            name += &format!(" (±{})", bytes(series.error_bytes));
        }
        let mut sample =
            |ns, bytes| self.event(&name, Phase::Counter { ts: micros(ns), args: Bytes { bytes } });
        for point in &series.points {
            // Use the maximum over the point's whole interval, so that no spike is lost.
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
        spans.order_by(|span| (span.start_ns, Reverse(span.duration_ns)));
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
                self.event("thread_name", Phase::ThreadName { tid, args: Name { name: &name } })?;
            }
            lanes[lane].push(end);
            let (ts, dur) = (micros(span.start_ns), micros(span.duration_ns));
            self.event(&span.path, Phase::Span { cat: "scope", tid, ts, dur })?;
        }
        Ok(())
    }
}
