//! Use over time.

use super::Key;
use serde::{Deserialize, Serialize};

/// What happened in an [`Event`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A block was allocated.
    Alloc,
    /// A block was freed.
    Free,
    /// A block was resized. The event has its new size and address.
    Realloc,
    /// An allocation failed.
    Failure,
    /// Something that this release does not know.
    #[default]
    #[serde(other)]
    Other,
}

rows! {
    /// Use over time, in bounded space.
    pub struct Timeline {
        /// When the series begin: 0, or the time of the last `reset()`.
        pub since_ns: u64,
        /// One for each domain and pool.
        pub series: Vec<Series>,
        /// The driver's bytes in use, for each domain that has both that gauge and blocks.
        pub gauges: Vec<Series>,
        /// What was read at steps or intervals, in order. A long run keeps them at even gaps.
        pub readings: Vec<Reading>,
        /// Calls of scopes, by start. When there are too many, the longest are kept.
        pub spans: Vec<Span>,
        /// Calls that `spans` leaves out.
        pub dropped_spans: u64,
        /// The user's marks, in order.
        pub marks: Vec<Mark>,
        /// Marks past the limit.
        pub dropped_marks: u64,
        /// Failed allocations, in order: the first few of each domain.
        pub failures: Vec<Event>,
    }

    /// The state at one step or interval.
    pub struct Reading {
        /// When.
        pub at_ns: u64,
        /// The resident size.
        pub resident_bytes: Option<u64>,
        /// The lines of each domain that held the most or rose the most, and for each domain one row for the rest.
        pub sites: Vec<SiteBytes>,
    }

    /// Live bytes in a [`Reading`].
    pub struct SiteBytes {
        /// The name of the domain.
        pub domain: String,
        /// An index into the report's sites, which stands for every stack of its line. Absent
        /// for the rest of the domain.
        pub site: Option<u32>,
        /// The bytes. An estimate if the site's figures are.
        pub bytes: u64,
    }

    /// One domain's live bytes over time.
    pub struct Series {
        /// The name of the domain.
        pub domain: String,
        /// The most by which a figure here can be off. 0 means exact.
        pub error_bytes: u64,
        /// The mean, weighted by time.
        pub mean_bytes: f64,
        /// The variance, weighted by time.
        pub variance_bytes_squared: f64,
        /// The least.
        pub least_bytes: u64,
        /// The greatest.
        pub greatest_bytes: u64,
        /// The points, in order. Use stays at one point's `last_bytes` until the next starts.
        pub points: Vec<Point>,
    }

    /// A time interval in which live bytes changed.
    #[derive(Copy)]
    pub struct Point {
        /// The time of its first change.
        pub start_ns: u64,
        /// The time of its last change.
        pub end_ns: u64,
        /// The lowest live bytes after any change in it.
        pub least_bytes: u64,
        /// The greatest use in it, however brief.
        pub greatest_bytes: u64,
        /// Use at its end.
        pub last_bytes: u64,
    }

    /// One call of a scope.
    pub struct Span {
        /// The scope's path.
        pub path: String,
        /// The thread on which it ended, numbered as in [`Block`](super::Block).
        pub thread_number: u32,
        /// That thread's name.
        pub thread: Option<String>,
        /// When it began.
        pub start_ns: u64,
        /// How long it took.
        pub duration_ns: u64,
    }

    /// A moment that the user named.
    pub struct Mark {
        /// When.
        pub at_ns: u64,
        /// Its name.
        pub name: String,
    }

    /// The latest single events.
    pub struct EventLog {
        /// The events, in order.
        pub events: Vec<Event>,
        /// Earlier ones that no longer fit.
        pub dropped: u64,
    }

    /// One allocation, free or failure.
    pub struct Event {
        /// When.
        pub at_ns: u64,
        /// What.
        pub kind: EventKind,
        /// The name of the domain.
        pub domain: String,
        /// The block's address or key.
        pub key: Option<Key>,
        /// The block's size.
        pub size_bytes: u64,
        /// Where the block was made: an index into the report's sites.
        pub site: Option<u32>,
        /// The thread, numbered as in [`Block`](super::Block).
        pub thread_number: u32,
    }
}
