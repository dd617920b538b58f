//! What counts as a pointer. Every rule for that is in this file.
//!
//! A word that lies in a block may be a pointer, a number, or a stale copy. [`judge`] settles most by
//! where they aim and where they lie. A word that aims deep into a large block is left to [`weigh`],
//! which asks how often the memory that it came from would hit such a place by chance.

pub mod hash_tables;
pub mod sizes;
pub mod thread_table;

use crate::leak::doubt::Weakness;
use crate::leak::scan::memory::reader::LARGE_BYTES;
use std::ops::Range;

/// Addresses have 48 bits. Programs keep tags in the rest.
pub const ADDRESS_BITS: usize = (1 << 48) - 1;

/// What a word shows about the block that it lies in.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// The block is reachable.
    Sure,
    /// The block is possibly lost, unless another word is sure.
    Weak(Weakness),
    None,
}

/// The kind of memory that a word lies in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Memory {
    /// The program's blocks, variables and registers, and its main stack.
    Program,
    /// Other threads' stacks, the loader's blocks, and any memory whose use is not known.
    Other,
    /// The same in a Python process, where most of it is the interpreter's objects.
    Objects,
    /// A module's constants. Relocation writes their pages, but they have tables of numbers too.
    Constants,
    /// Reports and the symbol cache. The program may reuse a report's vector for its own values.
    Report,
    /// std's table of threads. A removed entry keeps addresses in a stack that is now unmapped.
    ThreadTable,
    /// The dynamic loader's variables. They keep addresses in its cache file, long after that is unmapped.
    Loader,
    /// An allocator's memory that could not be told from its free space.
    Doubtful,
}

impl Memory {
    /// For memory whose use is not known.
    #[inline]
    pub fn other() -> Self {
        if crate::config::get().is_python { Self::Objects } else { Self::Other }
    }
}

/// What a word can hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Aim {
    HeapBlock,
    Device,
    /// `is_followed` if other memory is mapped right after it.
    Mapping {
        is_followed: bool,
    },
}

/// A word whose address lies in a block, or just past its end.
pub struct Hit {
    pub word: usize,
    pub block: Range<usize>,
    pub aim: Aim,
}

/// How a word's top 16 bits look.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Plain,
    /// Those of a quiet NaN, in which script engines keep their pointers.
    NanBox,
    Tagged,
}

impl Form {
    #[inline(always)]
    pub fn of(word: usize) -> Self {
        const QUIET_NAN: usize = 0x7ff8 << 48;
        if word <= ADDRESS_BITS {
            Self::Plain
        } else if word & QUIET_NAN == QUIET_NAN {
            Self::NanBox
        } else {
            Self::Tagged
        }
    }
}

/// Headers, alignment and tags put a pointer at most this far into its block.
const HEADER_BYTES: usize = 256;

/// jemalloc caches addresses that are rounded down to a whole GiB, or to this if it was built for
/// 57-bit addresses.
pub const TREE_KEY_STEP: usize = 128 << 20;

impl Hit {
    #[inline(always)]
    pub fn address(&self) -> usize {
        // A driver's handle may use all of its bits.
        if self.word == self.block.start { self.word } else { self.word & ADDRESS_BITS }
    }

    /// How far the address is from the nearer end of the block.
    #[inline(always)]
    pub fn depth(&self) -> usize {
        (self.address() - self.block.start).min(self.block.end - self.address())
    }

    /// Whether so few addresses are as near to an end that chance would not hit one.
    #[inline(always)]
    fn is_shallow(&self) -> bool {
        let address = self.address();
        if self.word == address {
            // The higher the addresses are, the more thinly numbers are spread over them.
            self.depth() <= HEADER_BYTES.max(address >> 36)
        } else {
            address - self.block.start <= HEADER_BYTES || address == self.block.end
        }
    }

    /// Whether it is the very address that the owner of the block would keep.
    #[inline(always)]
    pub fn is_exact(&self) -> bool {
        self.word == self.block.start
            || self.aim == Aim::HeapBlock
                && hash_tables::may_be_control_address(self.block.clone(), self.word)
    }

    /// Whether the block is all of one of glibc's chunks, and not just the part that was asked for.
    fn is_whole_chunk(&self) -> bool {
        self.aim == Aim::HeapBlock && crate::leak::estimates::is_sampled()
    }

    /// Whether the address is one that numbers have all the time, and a pointer next to never: that of
    /// a stale pointer whose low half a small `u32` has overwritten, or a key of jemalloc's.
    fn is_round(&self, may_be_key: bool) -> bool {
        let address = self.address();
        match self.aim {
            // A mapping this large may have been made in order to get an aligned address.
            Aim::Mapping { .. } if self.block.len() >> 32 > 0 && address as u32 == 0 => false,
            Aim::HeapBlock if may_be_key && address.is_multiple_of(TREE_KEY_STEP) => true,
            _ => (address as u32) < 16 && self.draws_small_pairs(),
        }
    }

    /// Whether the block often spans a multiple of 4 GiB, near which small pairs aim. A driver's pool
    /// may start at one. For a smaller block, a pointer is the likelier cause.
    fn draws_small_pairs(&self) -> bool {
        self.aim == Aim::Device || self.block.len() >= 16 << 20
    }

    /// Whether the word links one unreachable block to another. That only decides which is blamed.
    #[inline(always)]
    pub fn is_link(&self) -> bool {
        self.is_shallow() || Form::of(self.word) != Form::Tagged && !self.is_round(false)
    }
}

/// `None` if the word has to be weighed. `may_be_key` if it lies where jemalloc could keep a cache.
#[inline(always)]
pub fn judge(hit: &Hit, memory: Memory, may_be_key: bool) -> Option<Evidence> {
    let (is_at_end, is_tagged) = (hit.address() == hit.block.end, hit.word != hit.address());
    let is_large = hit.block.len() >= LARGE_BYTES;
    Some(match memory {
        Memory::ThreadTable | Memory::Loader if hit.aim != Aim::HeapBlock => Evidence::None,
        _ if hit.word == hit.block.start => Evidence::Sure,
        // Only a chunk with a mapping of its own has such an end. glibc adds at least 8 bytes to what was asked
        // for, so the word is the start of the next mapping.
        _ if is_at_end && hit.word.is_multiple_of(16) && hit.is_whole_chunk() => Evidence::None,
        Memory::ThreadTable if is_large => Evidence::None,
        Memory::Loader if !hit.is_shallow() => Evidence::None,
        // A free list links to the block that follows.
        Memory::Doubtful if is_at_end => Evidence::None,
        // The C library and the loader keep the start of each stack and module.
        Memory::Other | Memory::Objects | Memory::Report
            if is_at_end && hit.aim == (Aim::Mapping { is_followed: true }) =>
        {
            Evidence::None
        }
        // Unwinding tables are pairs of small numbers, and their end shares a page with relocated data.
        Memory::Constants if is_tagged || hit.is_round(may_be_key) || is_small_pair(hit.word) => {
            Evidence::None
        }
        Memory::Constants => return None,
        Memory::Report if is_tagged => return None,
        // Python has no odd pointers into others' blocks, and its heap may lie among its numbers.
        Memory::Objects
            if hit.address() >> 32 == 0 && (is_tagged || !hit.word.is_multiple_of(8)) =>
        {
            return None;
        }
        _ if hit.is_shallow() || hit.is_exact() => Evidence::Sure,
        _ if hit.is_round(may_be_key) => Evidence::None,
        // These are the sizes and counts that the high half of a stale pointer is left beside.
        _ if is_small_pair(hit.word) && (hit.word as u32) > 0 && hit.draws_small_pairs() => {
            Evidence::Weak(Weakness::MayBeStale)
        }
        _ => return None,
    })
}

/// For a word that does not lie at a multiple of its size, as in a packed struct or in machine code.
pub fn judge_unaligned(hit: &Hit, is_on_a_stack: bool) -> Evidence {
    // Small numbers that follow each other spell a low address that is mostly zeros. A heap block's high
    // address was drawn at random, however many zeros it has.
    let is_distinct = hit.aim == Aim::HeapBlock && hit.word >> 40 != 0
        || hit.word.to_ne_bytes().iter().filter(|&&byte| byte != 0).count() >= 4;
    match hit.aim {
        _ if !hit.is_exact() => Evidence::None,
        Aim::Device if !is_distinct => Evidence::None,
        _ if !is_distinct => Evidence::Weak(Weakness::MayBeNumber),
        // Compilers move values through unaligned stack slots, where copies stay behind.
        _ if is_on_a_stack => Evidence::Weak(Weakness::Unaligned),
        _ => Evidence::Sure,
    }
}

/// Whether the word may be two `u32`s, of which the low one is small.
#[inline(always)]
fn is_small_pair(word: usize) -> bool {
    word <= ADDRESS_BITS && (word as u32) < 1 << 16
}

/// The words of some memory that look like addresses, but lie in nothing. Memory that holds pointers
/// has next to none, and numbers are nearly all of that kind.
pub struct Strays([[u32; 49]; 3]);

impl Strays {
    pub fn new() -> Self {
        Self([[0; _]; _])
    }

    /// The number of bits of the word's address. Numbers of one kind are spread over those of one size.
    #[inline(always)]
    fn magnitude(word: usize) -> usize {
        (usize::BITS - (word & ADDRESS_BITS).leading_zeros()) as usize
    }

    #[inline(always)]
    pub fn add(&mut self, word: usize) {
        // Small pairs crowd on a few addresses, and `judge` has dealt with those.
        if !is_small_pair(word) {
            let count = &mut self.0[Form::of(word) as usize][Self::magnitude(word)];
            *count = count.saturating_add(1);
        }
    }
}

/// The words of one form by which some memory hits one block.
#[derive(Clone, Copy)]
pub struct Hits {
    /// One of them.
    pub word: usize,
    pub count: usize,
    /// The least of their [depths](Hit::depth).
    pub depth: usize,
    pub block_bytes: usize,
}

/// Weighs `hits` against the `strays` of the memory that they came from.
pub fn weigh(hits: Hits, memory: Memory, strays: &Strays) -> Evidence {
    /// The odds of a hit by chance, up to which a word is believed or is at least a doubt. Random
    /// data is far more common than tagged pointers are, so those need better odds.
    const PLAIN_ODDS: f64 = 1e-3;
    const TAGGED_ODDS: f64 = 1e-6;
    const TAGGED_DOUBT_ODDS: f64 = 1e-4;
    /// Memory with this many tagged strays of one magnitude is data.
    const DATA_STRAYS: u32 = 250;

    let magnitude = Strays::magnitude(hits.word).max(1);
    let strays_of = |form: Form| strays.0[form as usize][magnitude];
    // Chance must explain a hit that near to an end, and that many hits.
    let window = (2 * hits.depth.max(1)).min(hits.block_bytes / hits.count).max(1);
    let odds = |strays: u32| f64::from(strays) * window as f64 / (1u64 << (magnitude - 1)) as f64;
    let tagged = strays_of(Form::Tagged);
    let evidence = match Form::of(hits.word) {
        Form::Plain if odds(strays_of(Form::Plain)) < PLAIN_ODDS => Evidence::Sure,
        // Python's heap lies among its numbers. A view into a block keeps the block's owner too.
        Form::Plain if matches!(memory, Memory::Constants | Memory::Objects) => Evidence::None,
        Form::Plain => Evidence::Weak(Weakness::MayBeNumber),
        // Random data has one NaN among 4,096 words, and an engine's values have no stray ones.
        Form::NanBox if odds(strays_of(Form::NanBox)) < TAGGED_ODDS => Evidence::Sure,
        _ if tagged >= DATA_STRAYS && hits.count < tagged as usize / 16 => Evidence::None,
        _ if odds(tagged + 1) < TAGGED_ODDS => Evidence::Sure,
        _ if odds(tagged + 1) < TAGGED_DOUBT_ODDS => Evidence::Weak(Weakness::MayBeNumber),
        _ => Evidence::None,
    };
    match (evidence, memory) {
        (Evidence::Sure, Memory::Constants) => Evidence::Weak(Weakness::Constant),
        (Evidence::Sure, Memory::Report) => Evidence::Weak(Weakness::MayBeStale),
        _ => evidence,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;

    const START: usize = 0x7f12_3400_0010;
    const GIB: usize = 1 << 30;

    /// The evidence of one word at `offset` in a block of 1 GiB, among `others` that hit nothing.
    fn evidence(offset: usize, memory: Memory, others: impl Iterator<Item = usize>) -> Evidence {
        let hit = Hit { word: START + offset, block: START..START + GIB, aim: Aim::HeapBlock };
        let mut strays = Strays::new();
        others.for_each(|word| strays.add(word));
        let hits = Hits { word: hit.word, count: 1, depth: hit.depth(), block_bytes: GIB };
        judge(&hit, memory, false).unwrap_or_else(|| weigh(hits, memory, &strays))
    }

    fn random(count: u64) -> impl Iterator<Item = usize> {
        (0..count).map(|index| mix(index) as usize)
    }

    fn pairs(count: u64) -> impl Iterator<Item = usize> {
        random(count).zip(0..).map(|(score, id)| (id % 50_000) << 32 | score >> 32)
    }

    #[test]
    fn a_deep_word_counts_by_the_company_that_it_keeps() {
        let (deep, memory) = (GIB / 2, Memory::Program);
        assert!(evidence(deep, memory, random(0)) == Evidence::Sure);
        assert!(evidence(deep, memory, random(1000)) == Evidence::Sure);
        assert!(evidence(deep, memory, pairs(100_000)) == Evidence::Weak(Weakness::MayBeNumber));
        assert!(evidence(4096, memory, pairs(100_000)) == Evidence::Sure);
        for tag in [0xbeef << 48, 0xfffc << 48] {
            assert!(evidence(tag + 100_000, memory, random(10)) == Evidence::Sure);
            assert!(evidence(tag + deep, memory, random(100_000)) == Evidence::None);
            assert!(evidence(tag + 16, memory, random(100_000)) == Evidence::Sure);
        }
    }

    #[test]
    fn a_cursor_into_a_modest_block_is_not_taken_for_a_number() {
        let round = 0x7f12_0000_0000;
        let judged = |word, bytes: usize, may_be_key| {
            let block = round - bytes / 2..round + bytes / 2;
            judge(&Hit { word, block, aim: Aim::HeapBlock }, Memory::Program, may_be_key)
        };
        assert!(judged(round + 4, 1 << 20, false).is_none());
        assert!(judged(round + 4, GIB, false) == Some(Evidence::None));
        assert!(judged(round + TREE_KEY_STEP, GIB, false).is_none());
        assert!(judged(round + TREE_KEY_STEP, GIB, true) == Some(Evidence::None));
    }

    #[test]
    fn a_number_among_pythons_objects_is_no_doubt() {
        assert!(evidence(GIB / 2, Memory::Objects, pairs(100_000)) == Evidence::None);
        assert!(evidence(GIB / 2, Memory::Objects, pairs(0)) == Evidence::Sure);
    }

    #[test]
    fn a_constant_is_at_most_a_doubt() {
        let constant = |offset, count| evidence(offset, Memory::Constants, pairs(count));
        assert!(constant(0, 100_000) == Evidence::Sure);
        assert!(constant(GIB / 2, 0) == Evidence::Weak(Weakness::Constant));
        assert!(constant(GIB / 2, 100_000) == Evidence::None);
        let pair = Hit {
            word: 0x7f34_0000_001c,
            block: 0x7f33_f000_0000..0x7f35_0000_0000,
            aim: Aim::HeapBlock,
        };
        assert!(judge(&pair, Memory::Constants, false) == Some(Evidence::None));
    }
}
