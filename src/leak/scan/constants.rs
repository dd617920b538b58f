//! The parts of modules that hold constants from their files, not variables.
//!
//! A page that was relocated counts as written, so it is a root. It may also hold tables of numbers
//! and the end of `.eh_frame`, and some of those look like addresses inside a large block.

use super::Halt;
use super::mappings::Mappings;
use super::ranges::RangeSet;
use super::reader::{Reader, WORD};
use crate::internal::MmapVec;
use crate::sys::maps::{Backing, Mapping};
use crate::sys::{self, image::FoundModule};
use std::ops::Range;

const PT_LOAD: u32 = 1;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const PF_X: u32 = 1;
const PF_W: u32 = 2;

pub struct Constants(RangeSet);

impl Constants {
    /// Reads the modules' headers from memory, since a stopped thread may hold the loader's lock.
    pub fn find(reader: &mut Reader, mappings: &Mappings) -> Result<Self, Halt> {
        let (all, mut ranges) = (mappings.iter().as_slice(), MmapVec::default());
        let is_file =
            |it: &Mapping| cfg!(unix) && it.backing == Backing::PrivateFile && it.readable;
        for (index, code) in all.iter().enumerate().filter(|it| is_file(it.1) && it.1.executable) {
            reader.spend(0)?;
            // The header is mapped with the code, or before it, perhaps with a gap between.
            let mut heads = all[..=index].iter().rev().take(3).filter(|it| is_file(it));
            if let Some(module) = heads.find_map(|it| Module::at(it, code, reader)) {
                module.add_constants(reader, &mut ranges).ok_or(Halt::NoMemory)?;
            }
        }
        Ok(Self(RangeSet::from_unsorted(ranges)))
    }

    /// Whether `word`, which lies at `source`, is among constants.
    pub fn has(&self, word: usize, source: usize, mapping: &Mapping) -> bool {
        // Without address randomisation, as under Wine, the heap lies so low that the text and the
        // counts in the system's libraries hit many blocks.
        let is_own = |module: FoundModule| sys::in_permanent_modules()[..2].contains(&module.bias);
        let is_small_number =
            || word >> 32 == 0 && !sys::find_module(source, false).is_some_and(is_own);
        mapping.backing == Backing::PrivateFile
            && if cfg!(windows) { is_small_number() } else { self.0.range_at(source).is_some() }
    }
}

/// A loaded ELF file.
struct Module {
    program_headers: Range<usize>,
    bias: usize,
}

struct Segment {
    kind: u32,
    flags: u32,
    addresses: Range<usize>,
}

impl Module {
    const HEADER_BYTES: usize = 56;

    /// The module whose header starts `head`, if its first code starts `code`.
    fn at(head: &Mapping, code: &Mapping, reader: &mut Reader) -> Option<Self> {
        let start = Some(head.range.start).filter(|&start| reader.has_page_at(start))?;
        let page_end = start + sys::page_bytes();
        let mut word = |offset| reader.word(start + offset, page_end);
        word(0).filter(|magic| magic.to_ne_bytes().starts_with(b"\x7fELF\x02"))?;
        let first = start.checked_add(word(0x20)?)?;
        let end = first.checked_add(usize::from(word(0x38)? as u16) * Self::HEADER_BYTES)?;
        let mut module = Self { program_headers: first..end.min(page_end), bias: 0 };
        let lowest = module.segments(reader).find(|it| it.kind == PT_LOAD)?.addresses.start;
        module.bias = start.wrapping_sub(lowest);
        let text = module.segments(reader).find(|it| it.kind == PT_LOAD && it.flags & PF_X != 0)?;
        (text.addresses.start.wrapping_sub(code.range.start) < sys::page_bytes()).then_some(module)
    }

    fn segments(&self, reader: &mut Reader) -> impl Iterator<Item = Segment> {
        self.program_headers.clone().step_by(Self::HEADER_BYTES).map_while(move |header| {
            let mut word = |index| reader.word(header + index * WORD, self.program_headers.end);
            let (kind_and_flags, start) = (word(0)? as u64, word(2)?.wrapping_add(self.bias));
            let (kind, flags) = (kind_and_flags as u32, (kind_and_flags >> 32) as u32);
            Some(Segment { kind, flags, addresses: start..start.checked_add(word(5)?)? })
        })
    }

    /// What is read-only after relocation, and all that lies before each writable segment.
    fn add_constants(&self, reader: &mut Reader, ranges: &mut MmapVec<Range<usize>>) -> Option<()> {
        let mut from = self.program_headers.start;
        for Segment { kind, flags, addresses } in self.segments(reader) {
            if kind == PT_GNU_RELRO {
                ranges.push(addresses)?;
            } else if kind == PT_LOAD && flags & PF_W != 0 {
                ranges.push(std::mem::replace(&mut from, addresses.end)..addresses.start)?;
            }
        }
        Some(())
    }
}
