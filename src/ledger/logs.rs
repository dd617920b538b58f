//! The bounded lists: scope spans, marks, failures, single events and notes.

use super::ids::{DomainId, ScopeId, SiteId, ThreadTag};
use crate::config;
use crate::internal::{self, ArenaKind};
use crate::report::{EventKind, Key, Mark};
use crate::sync::{Count, LockVisitor, Locked, SpinLock};

const MAX_SPANS: usize = 4096;
const MAX_MARKS: usize = 4096;
const MAX_FAILURES_OF_A_DOMAIN: usize = 16;
const MAX_NOTES: usize = 64;

#[derive(Clone, Copy)]
pub struct LoggedSpan {
    pub scope: ScopeId,
    pub thread_tag: ThreadTag,
    pub start_ns: u64,
    pub duration_ns: u64,
}

#[derive(Clone, Copy)]
pub struct LoggedEvent {
    pub at_ns: u64,
    pub kind: EventKind,
    pub domain: DomainId,
    pub key: Option<Key>,
    pub size: u64,
    pub site: SiteId,
    pub thread_tag: ThreadTag,
}

#[derive(Clone, Default)]
pub struct Logs {
    pub spans: Vec<LoggedSpan>,
    pub marks: Vec<Mark>,
    pub dropped_marks: u64,
    pub failures: Vec<LoggedEvent>,
    /// A ring buffer, once it is full.
    pub events: Vec<LoggedEvent>,
    pub events_ever: u64,
    notes: Vec<String>,
    has_dropped_notes: bool,
}

static LOGS: SpinLock<Logs> = SpinLock::new(Logs {
    spans: Vec::new(),
    marks: Vec::new(),
    dropped_marks: 0,
    failures: Vec::new(),
    events: Vec::new(),
    events_ever: 0,
    notes: Vec::new(),
    has_dropped_notes: false,
});
/// Spans of at most this duration are dropped without taking the lock.
static SHORT_SPAN_NS: Count = Count::new(-1);

pub fn lock() -> Locked<'static, Logs> {
    LOGS.lock()
}

#[inline]
pub fn span(span: LoggedSpan) {
    if span.duration_ns as i64 > SHORT_SPAN_NS.get() {
        keep_span(span);
    }
}

#[cold]
fn keep_span(span: LoggedSpan) {
    let spans = &mut LOGS.lock().spans;
    if spans.len() == MAX_SPANS {
        let (_, median, _) =
            spans.select_nth_unstable_by_key(MAX_SPANS / 2, |span| !span.duration_ns);
        SHORT_SPAN_NS.set(median.duration_ns as i64);
        spans.truncate(MAX_SPANS / 2);
    }
    if internal::reserve(spans, 1) {
        spans.push(span);
    }
}

pub fn mark(name: &str) {
    let mut logs = LOGS.lock();
    if logs.marks.len() < MAX_MARKS {
        logs.marks.push(Mark { at_ns: config::now_ns(), name: name.to_owned() });
    } else {
        logs.dropped_marks += 1;
    }
}

/// Logs an event if it is a failure or the log is on.
#[inline]
pub fn event(
    kind: EventKind,
    domain: DomainId,
    key: Option<Key>,
    size: u64,
    site: SiteId,
    thread_tag: ThreadTag,
) {
    let capacity = config::get().settings.event_log as usize;
    if capacity > 0 || kind == EventKind::Failure {
        let mut logs = LOGS.lock();
        logs.add(
            LoggedEvent { at_ns: config::now_ns(), kind, domain, key, size, site, thread_tag },
            capacity,
        );
    }
}

impl Logs {
    fn add(&mut self, event: LoggedEvent, capacity: usize) {
        if event.kind == EventKind::Failure
            && self.failures.iter().filter(|known| known.domain == event.domain).count()
                < MAX_FAILURES_OF_A_DOMAIN
            && internal::reserve(&mut self.failures, 1)
        {
            self.failures.push(event);
        }
        let Some(index) = self.events_ever.checked_rem(capacity as u64) else { return };
        self.events_ever += 1;
        if let Some(oldest) = self.events.get_mut(index as usize) {
            *oldest = event;
        } else if internal::reserve(&mut self.events, 1) {
            self.events.push(event);
        }
    }
}

/// Adds a line to the report's notes, unless it is there.
pub fn note(text: std::fmt::Arguments<'_>) {
    internal::with_arena(ArenaKind::Unscanned, || {
        let text = text.to_string();
        let logs = &mut *LOGS.lock();
        if logs.notes.contains(&text) {
            return;
        }
        if logs.notes.len() < MAX_NOTES {
            logs.notes.push(text);
        } else {
            logs.has_dropped_notes = true;
        }
    });
}

pub fn notes() -> Vec<String> {
    let logs = LOGS.lock();
    let mut notes = logs.notes.clone();
    if logs.has_dropped_notes {
        notes.push(format!("notes after the first {MAX_NOTES} are left out"));
    }
    notes
}

pub fn reset() {
    let mut logs = LOGS.lock();
    let (notes, has_dropped_notes) = (std::mem::take(&mut logs.notes), logs.has_dropped_notes);
    *logs = Logs { notes, has_dropped_notes, ..Logs::default() };
    SHORT_SPAN_NS.set(-1);
}

pub fn each_lock(visit: LockVisitor<'_>) {
    visit(&LOGS);
}
