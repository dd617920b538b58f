//! The resident size: its parts, and what to try when most of it is not Rust's heap.

use crate::findings::topics::is_untracked;
use crate::format::words::{bytes, joined, marked};
use crate::order::OrderBy;
use crate::report::{MIN_NOTABLE_PART_BYTES, Part, Report};
use std::cmp::Reverse;

pub(in crate::format) fn name(part: Part) -> &'static str {
    match part {
        Part::Heap => "Rust's heap",
        Part::Malloc => "C's malloc",
        Part::AllocatorFree => "freed but kept by the allocator",
        Part::Mappings => "anonymous mappings",
        Part::Files => "code and mapped files",
        Part::Stacks => "threads' stacks",
        Part::Tracker => "the tracker's",
        Part::Other => "C's or the allocator's",
    }
}

/// The parts of at least a twentieth, largest first.
pub(super) fn parts(report: &Report) -> Option<String> {
    let least = report.process.resident_bytes.filter(|&all| all >= MIN_NOTABLE_PART_BYTES)? / 20;
    let mut parts: Vec<_> = report.process.resident.iter().filter(|it| it.bytes >= least).collect();
    parts.order_by(|it| Reverse(it.bytes));
    let parts = parts
        .iter()
        .map(|it| format!("{} {}", marked(bytes(it.bytes), it.estimated), name(it.part)));
    joined(parts, ", ")
}

/// What most of the resident size is, and what to try.
pub(in crate::format) fn advice(report: &Report) -> Option<String> {
    const CAPTURE: &str = "To see who allocates it, write `memledger::install!(capture = all)`.";
    let largest = report.process.largest_other_part()?;
    let cure = match largest.part {
        _ if is_untracked(report) && report.process.build.target.contains("musl") => "",
        _ if is_untracked(report) => CAPTURE,
        Part::Malloc => "Its sites are in the domain `malloc`.",
        Part::Mappings => "Those that the program mapped are in the domain `mmap`.",
        Part::AllocatorFree => {
            "It is no leak. With glibc, try `malloc_trim(0)` after a burst, or MALLOC_ARENA_MAX=2; \
             with jemalloc or mimalloc, a shorter decay or purge delay."
        }
        Part::Files => "The system can drop the pages that were not written.",
        Part::Stacks if report.process.ended_stack_bytes > Some(largest.bytes / 2) => {
            "Most of that is of threads that have ended: join them, or drop their handles."
        }
        Part::Stacks => "Try fewer threads, or smaller locals.",
        Part::Tracker => "MEMLEDGER_MODE=sampled needs far less.",
        Part::Heap | Part::Other => "",
    };
    let (size, all) =
        (marked(bytes(largest.bytes), largest.estimated), report.process.resident_bytes?);
    Some(format!("{size} of the {} resident is {}. {cure}", bytes(all), name(largest.part)))
}
