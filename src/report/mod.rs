//! The report: everything the ledger knew at one moment, as plain data.
//!
//! A [`Report`] is what `snapshot()` returns, what is printed at exit and what the JSON file
//! holds. A figure that is not known is `None` (`null` in JSON), never 0. Times named `*_ns`
//! count nanoseconds, from the moment tracking started unless they are durations.
//!
//! Rows refer to each other by name ([`Site::domain`]) or by index ([`Site::stack`] into
//! [`Report::frames`], [`Leak::site`] into [`Report::sites`]).

/// Declares the report's structs: plain data that can gain fields. Deserializing ignores unknown
/// fields and defaults missing ones.
macro_rules! rows {
    ($($(#[$meta:meta])* pub struct $name:ident $body:tt)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name $body
    )*};
}

mod diff;
mod domains;
mod fields;
mod key;
mod leaks;
pub(crate) mod lines;
pub(crate) mod paths;
mod process;
mod roots;
mod scopes;
mod sites;
mod timeline;
mod top;

pub use diff::{
    Diff, DomainChange, FieldChange, ResidentChange, RootChange, ScopeChange, SiteChange,
    TestChange,
};
pub use domains::{
    DomainFigures, DriverFigures, Failure, Fragmentation, Holder, Kind, KindUsage, Level, Misuse,
    Segment, SegmentBlock, SizeBucket, Sizes, Usage,
};
pub use fields::{ExcessCount, Field, FieldDomain, FieldSite, Waste, WasteKind, When};
pub use key::Key;
pub use leaks::{DomainGrowth, Growth, Leak, LeakClass, LeakStatus, Leaks, Suppression};
pub use process::{Build, Member, Mode, Part, Process, Resident, ThreadFigures};
pub use roots::{Held, Moment, Root, RootKind, Shared};
pub use scopes::{ScopeFigures, TestFigures};
pub use sites::{Block, Frame, Module, Origin, Site, SiteRole};
pub use timeline::{
    Event, EventKind, EventLog, Mark, Point, Reading, Series, SiteBytes, Span, Timeline,
};
pub use top::Measure;

/// The version of the saved format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

/// The name of the domain that the allocator shim feeds.
pub(crate) const HEAP: &str = "heap";
/// The name of the domain of C's blocks.
pub(crate) const MALLOC: &str = "malloc";
/// The name of the domain of anonymous mappings.
pub(crate) const MMAP: &str = "mmap";

/// How the note starts that says why the program's frames have no names.
pub(crate) const NO_NAMES: &str = "frames have no names";

/// How the note starts that says why some of the program's frames have no lines.
pub(crate) const NO_LINES: &str = "some debug info could not be read";

/// A smaller part of the resident size is not worth advice.
pub(crate) const MIN_NOTABLE_PART_BYTES: u64 = 32 << 20;

/// A peak of `malloc` or `mmap` below this is libc's buffers and threads' signal stacks.
pub(crate) const MIN_NOTABLE_CAPTURED_BYTES: u64 = 128 << 10;

/// A block freed within this time is short-lived.
pub(crate) const SHORT_LIFE_MS: u32 = 10;

rows! {
    /// The state of the ledger at one moment. It displays as the summary.
    ///
    /// ```
    /// use memledger::{Domain, Kind};
    ///
    /// let _weights = Domain::new("cuda:0", Kind::Device).track(4096);
    /// let report = memledger::snapshot();
    /// assert_eq!(report.domain("cuda:0").unwrap().peak_bytes, 4096);
    /// println!("{report}");
    /// ```
    pub struct Report {
        /// See [`FORMAT_VERSION`].
        pub format_version: u32,
        /// What the caller called this snapshot.
        pub label: Option<String>,
        /// The process, and how it was tracked.
        pub process: Process,
        /// The processes of a merged report. Empty otherwise.
        pub members: Vec<Member>,
        /// Things that the reader should know, such as a wrong setting or a limit that was reached.
        pub notes: Vec<String>,
        /// Every domain and pool. There is no `heap` row unless the shim tracked the heap.
        pub domains: Vec<DomainFigures>,
        /// Simultaneous use of each kind of memory that has a domain.
        pub kinds: Vec<KindUsage>,
        /// Simultaneous use of all domains, each byte once. Absent when tracking is off.
        pub total: Option<Usage>,
        /// The leak verdict.
        pub leaks: Leaks,
        /// Steps marked so far.
        pub steps: u64,
        /// If the program marks no steps, the interval that stands for one.
        pub step_interval_ns: Option<u64>,
        /// Whether there were enough steps or intervals to show growth. Absent in reports of earlier
        /// releases.
        pub growth_checked: Option<bool>,
        /// Sites whose live bytes keep growing from step to step, fastest first.
        pub growth: Vec<Growth>,
        /// Domains that keep growing by much more than their growing sites do.
        pub domain_growth: Vec<DomainGrowth>,
        /// What holds the memory, most first. Empty unless holders were looked for.
        pub roots: Vec<Root>,
        /// Memory that several of those roots hold, most first.
        pub shared: Vec<Shared>,
        /// When the roots were found.
        pub roots_moment: Option<Moment>,
        /// What holds the memory, by variable and field. Parents come before children.
        pub fields: Vec<Field>,
        /// When the fields near the peak were found. Absent if that was now.
        pub fields_peak: Option<Moment>,
        /// When the fields of the report's own moment were found.
        pub fields_now: Option<Moment>,
        /// If there are roots and no fields, how to get those.
        pub why_no_fields: Option<String>,
        /// The forgotten clones, at the later moment of the fields.
        pub excess_counts: Vec<ExcessCount>,
        /// One row for each scope and each domain that it used. Parents come before children.
        pub scopes: Vec<ScopeFigures>,
        /// The tests of a test program.
        pub tests: Vec<TestFigures>,
        /// Heap use by thread name.
        pub threads: Vec<ThreadFigures>,
        /// The largest live blocks of each domain, largest first.
        pub blocks: Vec<Block>,
        /// Use over time.
        pub timeline: Timeline,
        /// Single allocations and frees, if the log was turned on.
        pub events: Option<EventLog>,
        /// Every call site: a stack, in one domain and one scope.
        pub sites: Vec<Site>,
        /// The frames that stacks are made of.
        pub frames: Vec<Frame>,
        /// The program and the libraries that frames lie in. The program is first.
        pub modules: Vec<Module>,
    }
}

impl Report {
    /// The domain or pool of that name, such as `"heap"` or `"cuda:0/cache"`.
    pub fn domain(&self, name: &str) -> Option<&DomainFigures> {
        self.domains.iter().find(|domain| domain.name == name)
    }

    /// What the scope at `path`, such as `"step/forward"`, did in `domain`.
    pub fn scope(&self, path: &str, domain: &str) -> Option<&ScopeFigures> {
        self.scopes.iter().find(|scope| scope.path == path && scope.domain == domain)
    }

    /// Whether it is of a run of tests, in which each has its figures.
    pub(crate) fn is_of_tests(&self) -> bool {
        self.tests.iter().any(|test| test.total_blocks.is_some())
    }

    /// The frames of a site, innermost first.
    pub fn stack<'a>(
        &'a self,
        site: &'a Site,
    ) -> impl DoubleEndedIterator<Item = &'a Frame> + Clone {
        site.stack.iter().filter_map(|&index| self.frames.get(index as usize))
    }

    /// The frame that best names a site: the innermost one of the user's own code, or else of a
    /// library, or else of the runtime.
    pub fn lead_frame<'a>(&'a self, site: &'a Site) -> Option<&'a Frame> {
        [Origin::User, Origin::Library, Origin::Unknown, Origin::Runtime]
            .into_iter()
            .find_map(|origin| self.stack(site).find(|frame| frame.origin == origin))
    }
}
