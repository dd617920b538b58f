//! The chunks that glibc counts as in use while it hands them out or takes them back. Without records, nothing
//! else tells them from lost blocks.

use super::{Roots, stacks};
use crate::leak::doubt::Weakness;
use crate::leak::scan::evidence::{Evidence, Memory};
use crate::leak::scan::halt::Halt;
use crate::leak::scan::index::Target;
use crate::leak::scan::memory::reader::WORD;
use crate::leak::scan::traversal::deep_hits::Company;
use crate::leak::scan::traversal::marker::Marker;
use crate::sys::stop::Stopped;

/// The frames of `malloc`, `free` and `realloc` take less than this.
const ALLOCATOR_FRAME_BYTES: usize = 1024;

fn accept_start(marker: &mut Marker<'_>, address: usize, evidence: Evidence) {
    if let Some(Target::Block(index, hit)) = marker.blocks.target(address, 0)
        && hit.block.start == address
    {
        marker.accept(index, evidence);
    }
}

impl Roots<'_> {
    pub fn mark_chunks_in_transit(&mut self, stopped: &Stopped<'_>) -> Result<(), Halt> {
        let Self { marker, reader, survey, .. } = self;
        (marker.memory, marker.company) = (Memory::Program, Company::Alone);
        for context in stopped.threads().flatten() {
            let low = stacks::low_of(&context, reader);
            for words in
                context.registers().into_iter().chain(Some(low..low + ALLOCATOR_FRAME_BYTES))
            {
                // glibc's own code holds a chunk by its header.
                reader.each_word(words, 0, |_, word| {
                    accept_start(marker, word.wrapping_add(2 * WORD), Evidence::Sure);
                })?;
            }
        }
        survey.may_be_cached.iter().for_each(|&it| accept_start(marker, it, Evidence::Sure));
        let unsure = Evidence::Weak(Weakness::MayBeNoBlock);
        survey.may_be_no_chunks.iter().for_each(|&it| accept_start(marker, it, unsure));
        self.settle()
    }
}
