//! Facts about the process as a whole.

use super::MIN_NOTABLE_PART_BYTES;
use serde::{Deserialize, Serialize};
use std::fmt;

/// How much is recorded about the heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// Every block, with its stack. It has a leak verdict at exit without being asked.
    #[default]
    Full,
    /// Exact counters, and stacks for a sample of the bytes.
    Sampled,
    /// Exact counters alone.
    Counters,
    /// Nothing: calls are only forwarded. A mode that this release does not know reads as this.
    #[serde(other)]
    Off,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A part of the resident size.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Rust's live blocks, with the allocator's headers.
    Heap,
    /// C's and C++'s live blocks.
    Malloc,
    /// Freed memory that an allocator has not given back to the system.
    AllocatorFree,
    /// Anonymous and shared mappings that are no allocator's.
    Mappings,
    /// Code, static data and mapped files.
    Files,
    /// Threads' stacks.
    Stacks,
    /// The tracker's own memory.
    Tracker,
    /// What could not be told.
    #[default]
    #[serde(other)]
    Other,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

rows! {
    /// The resident bytes of one part.
    #[derive(Copy)]
    pub struct Resident {
        /// The part.
        pub part: Part,
        /// Its bytes.
        pub bytes: u64,
        /// Whether they are worked out from other figures, and not counted.
        pub estimated: bool,
    }

    /// The process, and how it was tracked.
    pub struct Process {
        /// Its id. Absent in a merged report.
        pub pid: Option<u32>,
        /// The program's file name.
        pub program: Option<String>,
        /// The mode in force when the report was made.
        pub mode: Mode,
        /// Whether the report is from `counters()`, and so lists no sites or blocks.
        pub counters_only: bool,
        /// The mean gap between samples, in `sampled` mode.
        pub sample_period_bytes: Option<u64>,
        /// Whether the shim is the global allocator. Without it the heap is not tracked.
        pub shim_installed: bool,
        /// Whether the report was made as the process ended.
        pub at_exit: bool,
        /// When tracking started, in milliseconds since 1970.
        pub started_unix_ms: Option<u64>,
        /// When the report was made.
        pub elapsed_ns: u64,
        /// The resident size, as `top` shows it.
        pub resident_bytes: Option<u64>,
        /// The parts of the resident size, which add up to it. Empty if they are not known.
        pub resident: Vec<Resident>,
        /// How much of the part `stacks` is of threads that have ended.
        pub ended_stack_bytes: Option<u64>,
        /// The greatest resident size so far.
        pub peak_resident_bytes: Option<u64>,
        /// An estimate of that without the tracker's tables, scans and reports.
        pub program_peak_resident_bytes: Option<u64>,
        /// What the inner allocator has taken from the system, where it can tell.
        pub allocator_reserved_bytes: Option<u64>,
        /// The tracker's own memory, which no domain includes.
        pub tracker_bytes: Option<u64>,
        /// How the program was built.
        pub build: Build,
    }

    /// How the program was built.
    pub struct Build {
        /// The version of memledger.
        pub memledger_version: String,
        /// The target triple.
        pub target: String,
        /// `"debug"` or `"release"`. Empty under `memledger run`, which cannot tell.
        pub profile: String,
        /// Whether Cargo was asked for debug info, without which frames have no file and line.
        pub debug_info: bool,
        /// Whether memledger itself was built without optimisation, which makes each allocation slow.
        pub unoptimised: bool,
    }

    /// One process of a merged report.
    pub struct Member {
        /// Its label, or the name of its file.
        pub label: Option<String>,
        /// Its id.
        pub pid: Option<u32>,
        /// Its own current use and peak.
        pub total: Option<super::Usage>,
        /// Its lost, indirect and unfreed bytes, if it had a verdict.
        pub leaked_bytes: Option<u64>,
    }

    /// The heap use of all threads that have one name.
    pub struct ThreadFigures {
        /// The name, as the system holds it (15 bytes on Linux).
        pub name: String,
        /// How many threads have had it.
        pub threads: u64,
        /// Bytes that they allocated.
        pub total_bytes: u64,
        /// Blocks that they allocated.
        pub total_blocks: u64,
        /// Bytes that they allocated and that are still live. Known in `full` mode.
        pub current_bytes: Option<u64>,
    }
}

impl Build {
    /// Whether the tracker was the launcher's, which was built apart from the program.
    pub(crate) fn is_unknown(&self) -> bool {
        self.profile.is_empty() && !self.memledger_version.is_empty()
    }
}

impl Process {
    /// The largest part, if most of the resident size is not Rust's heap.
    pub(crate) fn largest_other_part(&self) -> Option<&Resident> {
        let heap = self.resident.iter().find(|it| it.part == Part::Heap)?;
        let others = self.resident.iter().filter(|it| it.part != Part::Heap);
        let largest = others.max_by_key(|it| it.bytes)?;
        (heap.bytes < self.resident_bytes? / 2 && largest.bytes >= MIN_NOTABLE_PART_BYTES)
            .then_some(largest)
    }

    /// Without a clock, as in a browser, the times that cannot be absent are 0.
    pub(crate) fn has_clock(&self) -> bool {
        self.build.target != "wasm32-unknown-unknown"
    }
}
