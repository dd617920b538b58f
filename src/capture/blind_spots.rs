//! Saying in a report that it lacks memory which capture is meant to see.

#![deny(unsafe_code)]

use super::imports;
use crate::format::words::bytes;
use crate::report::{MMAP, Part, Report};
use crate::settings::sources::Source;
use crate::{config, debuginfo, order, sys};

/// The estimates of the resident size's parts can be off by this much.
const MIN_NOTED_BYTES: u64 = 16 << 20;

pub fn add_notes(report: &mut Report) {
    if [Source::Cuda, Source::Vulkan].into_iter().any(config::captures)
        && debuginfo::may_use_loader()
        && let Some(library) = imports::missed_library()
    {
        report.notes.push(format!(
            "the GPU calls of {library} are not captured: no `dlsym` has followed its loading"
        ));
    }
    let resident = report.process.resident.iter().find(|it| it.part == Part::Mappings);
    // A software driver keeps its device memory in mappings.
    let mapped =
        report.domains.iter().filter(|it| it.name.starts_with(MMAP) || it.device_index.is_some());
    let counted = order::sum(mapped.map(|it| it.current_bytes));
    let unseen = resident.map_or(0, |it| it.bytes.saturating_sub(counted));
    // glibc is then not asked which mappings are its large blocks.
    let is_split_rough = sys::signal_mask::may_be_in_handler();
    if config::captures(Source::Mmap) && unseen >= MIN_NOTED_BYTES && !is_split_rough {
        report.notes.push(format!(
            "~{} of mappings are not in `mmap`: raw system calls made them, as rustix's do, or the C \
             library did",
            bytes(unseen)
        ));
    }
}
