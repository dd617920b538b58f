//! The verdict on the blocks that hooks reported.

use super::Request;
use super::doubt::Doubt;
use super::verdict::{Classification, Verdict};
use crate::config;
use crate::hash::Map;
use crate::ledger::domains::{self, DomainState, Rollup};
use crate::ledger::hook_blocks::{self, BlockId, HookBlock, HookBlocks};
use crate::ledger::ids::HEAP_ID;
use crate::ledger::tests;
use crate::order::OrderBy;
use crate::report::{Key, LeakClass, LeakStatus};
use crate::sync::clamp_to_u64;

/// False for the heap, for `InPlace` domains (whose bytes belong to another), and for their pools.
pub fn is_judged(domain: &DomainState) -> bool {
    std::iter::successors(Some(domain), |inner| inner.parent())
        .all(|owner| owner.rollup != Rollup::InPlace && owner.id != HEAP_ID)
}

pub fn add_findings(verdict: &mut Verdict, request: Request) {
    for domain in domains::hooked().filter(|domain| is_judged(domain)) {
        let Some(hooked) = hook_blocks::of(domain).map(|hooked| hooked.lock()) else { continue };
        if hooked.is_captured_pool {
            let unused = add_captured_pool(verdict, request, domain, &hooked);
            drop(hooked);
            add_unused(verdict, request, domain, &unused);
            continue;
        }
        let spare = hooked.reserved.current.saturating_sub(clamp_to_u64(domain.meter.published()));
        verdict.spare_bytes = verdict.spare_bytes.saturating_add(spare);
        // Segments are covered by their pool's blocks and spare bytes.
        for (&id, block) in hooked.blocks.iter().filter(|it| !matches!(it.0, BlockId::Segment(..)))
        {
            let classification = classify(verdict, request, domain, id, block);
            add(verdict, request, block, classification, block.size);
        }
    }
}

fn add(
    verdict: &mut Verdict,
    request: Request,
    block: &HookBlock,
    class: Classification,
    bytes: u64,
) {
    if request.selects(block.thread_tag, block.born_ms) {
        verdict.add(block.site, class, [bytes, 1, bytes], block.label.as_deref());
    }
}

fn classify(
    verdict: &mut Verdict,
    request: Request,
    domain: &DomainState,
    id: BlockId,
    block: &HookBlock,
) -> Classification {
    let of_class = Classification::of;
    let reachable_if =
        |is_known| of_class(if is_known { LeakClass::Reachable } else { LeakClass::Unjudged });
    let no_leak = reachable_if(verdict.status() != LeakStatus::NotRun);
    let is_intended = block.flags.permanent || block.fork_generation != config::fork_generation();
    match block.captured.as_ref().map_or(id, |captured| BlockId::Token(captured.serial)) {
        _ if is_intended || block.size == 0 => no_leak,
        // A token that the scan did not look for was created after the scan.
        BlockId::Token(serial) => (verdict.tokens.get(&(domain.id, serial)).copied())
            .unwrap_or(reachable_if(verdict.status() == LeakStatus::Complete)),
        // The program has released it, and the backend's free is still pending.
        _ if block.flags.pending => no_leak,
        _ if request.at_exit && !request.killed => Classification {
            test: tests::of_thread(block.thread_tag),
            ..of_class(LeakClass::Unfreed)
        },
        _ => {
            if request.selects(block.thread_tag, block.born_ms) {
                verdict.doubts.add(Doubt::KeyedBlocks);
            }
            of_class(LeakClass::Unjudged)
        }
    }
}

/// Of each segment, by its serial number: the bytes that no block uses, and whether a block in it is
/// still in use.
type Unused = Map<u64, (u64, bool)>;

/// Blocks may alias, so a segment's bytes go to those in use first, and are counted once.
fn add_captured_pool(
    verdict: &mut Verdict,
    request: Request,
    pool: &DomainState,
    hooked: &HookBlocks,
) -> Unused {
    let mut unused: Unused =
        hooked.segments.iter().map(|(key, it)| (key.get(), (it.size, false))).collect();
    let judge = |(&id, block)| (classify(verdict, request, pool, id, block), block);
    let mut blocks: Vec<_> = hooked.blocks.iter().map(judge).collect();
    blocks.order_by(|(classification, _)| classification.class.may_be_leak());
    for (classification, block) in blocks {
        let Some((left, is_held)) =
            block.captured.as_ref().and_then(|it| unused.get_mut(&it.segment))
        else {
            continue;
        };
        let bytes = block.size.min(*left);
        (*left, *is_held) = (*left - bytes, *is_held || !classification.class.may_be_leak());
        if bytes > 0 {
            add(verdict, request, block, classification, bytes);
        }
    }
    unused
}

/// A captured segment's unused bytes leak with it, once neither it nor a block in it is held.
fn add_unused(verdict: &mut Verdict, request: Request, pool: &DomainState, unused: &Unused) {
    let Some((domain, hooked)) =
        pool.parent().and_then(|it| Some((it, hook_blocks::of(it)?.lock())))
    else {
        return;
    };
    for (&serial, &(bytes, is_held)) in unused.iter().filter(|(_, (bytes, _))| *bytes > 0) {
        let id = BlockId::Segment(pool.id, Key::new(serial));
        let Some(segment) = hooked.blocks.get(&id) else { continue };
        let classification = classify(verdict, request, domain, id, segment);
        if is_held || !classification.class.may_be_leak() {
            verdict.spare_bytes = verdict.spare_bytes.saturating_add(bytes);
        } else {
            let label = segment.label.clone().or(Some("unused device memory".into()));
            add(verdict, request, &HookBlock { label, ..segment.clone() }, classification, bytes);
        }
    }
}
