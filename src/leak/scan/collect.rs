//! Turning what a scan found into a verdict, once the threads run again.

use super::halt::Halt;
use super::index::BlockIndex;
use super::index::hook_tokens::TokenNode;
use super::index::nodes::{Node, NodeFlag};
use super::prepare::{BlockSource, Prepared};
use super::stale_records::StaleRecords;
use super::traversal::tally::{self, Tallies};
use crate::config;
use crate::format::words::bytes;
use crate::leak::doubt::{Doubt, Doubts, Weakness};
use crate::leak::estimates::{self, UnsampledSites};
use crate::leak::graph::Graph;
use crate::leak::verdict::{Classification, Verdict};
use crate::ledger::aggregate;
use crate::report::LeakClass;

/// The C library and the loader have some blocks from before capture starts.
const MIN_NOTED_BYTES: u64 = 1 << 20;

const SIZES_BY_TYPE: &str = "the holders have only the samples, and the blocks that types lead to, at the \
    sizes that those give; a local that is no longer in use may be among them";
const SIZES_BY_CHUNK: &str = "the verdict and the holders count glibc's own blocks, C's among them, at \
    the sizes that it rounds them up to; nothing is wiped in sampled mode, so \
    stale pointers can hide leaks that full mode finds";

/// What a scan leaves behind, whether or not it reaches its end.
#[derive(Default)]
pub struct Found {
    pub doubts: Doubts,
    pub unstopped_threads: u32,
    pub blocks: Option<BlockIndex>,
    /// The heap blocks that were not reached, if the scan reached its end.
    pub lost: Tallies,
    pub graph: Option<Graph>,
    pub stale: StaleRecords,
    /// The bytes that are reachable only from memory which has no records.
    pub held_by_untracked_bytes: u64,
    /// The bytes that are reachable only by pointers which are the start of the next block too.
    pub held_by_spare_bytes: u64,
    /// Whether uncaptured memory of C's has the address of a device block that was not reached.
    pub has_lost_what_c_knows: bool,
    /// The bytes of C's blocks that have no records although `malloc` is captured.
    pub uncaptured_c_bytes: u64,
    /// Whether an allocator's memory was left out, although it may have blocks without records.
    pub has_unread_arena: bool,
    /// Whether a part of a heap could not be walked, so that a cache of freed chunks may have been missed.
    pub may_have_missed_caches: bool,
    /// Whether an embedded Python uses its own allocator.
    pub has_pymalloc: bool,
}

impl Found {
    pub fn new(prepared: &Prepared) -> Self {
        Self { doubts: prepared.doubts, has_pymalloc: prepared.has_pymalloc, ..Self::default() }
    }

    /// Without `prepared`, no block was looked at.
    pub fn into_verdict(mut self, halt: Option<Halt>, prepared: Option<&Prepared>) -> Verdict {
        if halt == Some(Halt::NoProc) {
            return Verdict::not_run(Doubt::NoProc);
        } else if prepared.is_some_and(|it| it.source == BlockSource::Types) {
            let mut verdict = Verdict::not_run(Doubt::NoBlockList);
            verdict.notes.push(SIZES_BY_TYPE.into());
            return verdict;
        }
        halt.into_iter().for_each(|halt| self.doubts.add(halt.into()));
        if aggregate::unrecorded_bytes() > 0 {
            self.doubts.add(Doubt::Unrecorded);
        }
        let mut verdict = Verdict {
            doubts: self.doubts,
            unstopped_threads: self.unstopped_threads,
            ..Verdict::default()
        };
        if let Some(blocks) = &self.blocks {
            let unsampled = prepared.and_then(|it| it.unsampled);
            self.add_findings(blocks, halt.is_some(), unsampled, &mut verdict);
            unsampled.into_iter().for_each(|it| estimates::fit_to_totals(&mut verdict, it));
        }
        if halt.is_none() {
            self.add_notes(&mut verdict);
            if prepared.is_some_and(|it| it.source == BlockSource::Chunks) {
                verdict.notes.push(SIZES_BY_CHUNK.into());
            }
        }
        verdict
    }

    /// What the doubts leave of a classification.
    fn settled(
        &self,
        found: Classification,
        was_cut_short: bool,
        is_devices: bool,
    ) -> Classification {
        let has_any = |doubts: &[Doubt]| doubts.iter().any(|&doubt| self.doubts.has(doubt));
        let possibly =
            |weakness| Classification { class: LeakClass::PossiblyLost, weakness, ..found };
        match found.class {
            LeakClass::Reachable if has_any(&[Doubt::KeepsPointers, Doubt::UnknownAllocator]) => {
                Classification::default()
            }
            LeakClass::Reachable => found,
            _ if was_cut_short => Classification::default(),
            class if !class.is_leak() => found,
            _ if has_any(&[Doubt::Unstopped]) => possibly(Weakness::Unstopped),
            _ if has_any(&[Doubt::LeftAsleep]) => possibly(Weakness::Asleep),
            _ if !is_devices && has_any(&[Doubt::UnknownOwners]) => {
                possibly(Weakness::MayBeSystems)
            }
            _ if !is_devices && self.may_have_missed_caches => possibly(Weakness::MayBeNoBlock),
            _ if has_any(&[Doubt::UnreadPages, Doubt::UnreadRing]) => possibly(Weakness::Unread),
            _ if is_devices && has_any(&[Doubt::UnreadDevice]) => possibly(Weakness::Unread),
            _ => found,
        }
    }

    fn add_findings(
        &self,
        blocks: &BlockIndex,
        was_cut_short: bool,
        unsampled: Option<UnsampledSites>,
        verdict: &mut Verdict,
    ) {
        let settled = |found| self.settled(found, was_cut_short, false);
        let class_of = |node: &Node| match node.class() {
            _ if !node.is(NodeFlag::Selected) => None,
            LeakClass::Reachable if node.is(NodeFlag::Doubtful) => Some(LeakClass::Unjudged),
            LeakClass::Reachable => Some(LeakClass::Reachable),
            LeakClass::Unjudged => Some(LeakClass::Unjudged),
            _ => was_cut_short.then_some(LeakClass::Unjudged),
        };
        for run in blocks.nodes.chunk_by(|a, b| a.site() == b.site() && class_of(a) == class_of(b))
        {
            let Some(class) = class_of(&run[0]) else { continue };
            let sizes = run.iter().map(|&node| blocks.nodes.range_of(node).len() as u64);
            let found = settled(Classification::of(class));
            tally::count(run[0].site(), found, sizes, unsampled, |site, found, sums| {
                verdict.add(site, found, sums, None);
            });
        }
        for tally in self.lost.all.iter() {
            verdict.add(tally.site, settled(tally.classification), tally.sums, None);
        }
        let classification_of = |token: &TokenNode| match &blocks.tokens[token.head] {
            head if head.is_doubtful => Classification::default(),
            head => self.settled(head.classification, was_cut_short, !head.is_mapping),
        };
        verdict.tokens = blocks.tokens.iter().map(|it| (it.key, classification_of(it))).collect();
        let unclear = blocks.unclear.iter().map(|&start| blocks.rank(start) - 1);
        let unreached = unclear.filter(|&index| !blocks.is_reached(index));
        verdict.unclear_bytes = unreached.map(|index| blocks.nodes.range(index).len() as u64).sum();
        verdict.covers_heap = true;
    }

    /// The ways in which this verdict could be wrong although everything was read.
    fn add_notes(&self, verdict: &mut Verdict) {
        if let held @ 1.. = self.held_by_untracked_bytes {
            verdict.notes.push(format!(
                "{} is reachable only from memory that is not tracked, such as C's, which may itself \
                 be leaked or freed",
                bytes(held)
            ));
        }
        if let held @ 1.. = self.held_by_spare_bytes {
            verdict.notes.push(format!(
                "{} counts as reachable only because a pointer to the start of one block may be one \
                 past the end of the block before it",
                bytes(held)
            ));
        }
        if config::has_lost_threads() {
            verdict.notes.push(
                "this process was forked while other threads ran, and what they left half done can \
                 hide leaks"
                    .into(),
            );
        }
        if self.has_pymalloc {
            verdict.notes.push(
                "Python's allocator keeps freed objects, which can hide leaks; run with \
                 PYTHONMALLOC=malloc"
                    .into(),
            );
        }
        if let unseen @ MIN_NOTED_BYTES.. = self.uncaptured_c_bytes {
            verdict.notes.push(format!(
                "{} of C's blocks are not in `malloc`, and were not judged: calls that are not seen \
                 made them, such as those of a library opened with RTLD_DEEPBIND",
                bytes(unseen)
            ));
        }
        if self.has_lost_what_c_knows {
            verdict.notes.push(
                "C's memory has the address of a lost device block; capture `malloc` to tell whether \
                 only the driver does"
                    .into(),
            );
        }
        if self.has_unread_arena && !self.lost.all.is_empty() {
            verdict.notes.push(
                "blocks from the allocator's own functions, such as `mi_malloc` or `mallocx`, were not \
                 read for pointers"
                    .into(),
            );
        }
    }
}
