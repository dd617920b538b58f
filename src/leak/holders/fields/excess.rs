//! Finding the `Arc`s and `Rc`s that count more owners than exist.

use super::owners::{Owners, Searched};
use crate::debuginfo::type_names;
use crate::hash::Map;
use crate::internal::MmapVec;
use crate::leak::graph::StackFrame;
use crate::leak::ownership::Step;
use crate::ledger::ids::SiteId;
use crate::ledger::sites::SameStack;
use crate::order::OrderBy;
use crate::report::{ExcessCount, Origin};
use std::cmp::Reverse;

/// An optimised function keeps several clones in one register or slot, since they are the same word.
const CLONES_IN_A_LOCAL: u64 = 8;
const LISTED: usize = 100;

/// Any word that aims at the block may be an owner, whatever its type. `None` if there is no memory.
pub fn find(
    Searched { graph, search, .. }: Searched,
    owners: &Owners,
) -> Option<Vec<(SiteId, ExcessCount)>> {
    let short = &graph.ownership.short_counts;
    if short.is_empty() {
        return Some(Vec::new());
    }
    let (mut words, mut in_locals) =
        (MmapVec::filled(graph.nodes.len(), || 0u32)?, Map::<u32, u64>::default());
    graph.edges.iter().for_each(|&node| words[node as usize] += 1);
    for word in graph.root_words.iter().filter(|it| it.place == 0) {
        words[word.target as usize] += 1;
        *in_locals.entry(word.target).or_default() +=
            u64::from(StackFrame::at(&graph.frames, word.address).is_some());
    }
    let (mut found, mut same_stack) = (Map::<_, ExcessCount>::default(), SameStack::new());
    for count in short.iter() {
        let pointers = u64::from(
            words[count.node as usize]
                .saturating_sub(count.weak_pointers)
                .max(count.strong_pointers),
        );
        let pointers = pointers + u64::from(count.numbers);
        let slack = CLONES_IN_A_LOCAL * in_locals.get(&count.node).unwrap_or(&0);
        let row =
            owners.row_of(search.number(count.node)).map(|it| &owners.paths.rows[it as usize]);
        // A dependency's own counts are not the user's to mend.
        let Some(row) =
            row.filter(|it| it.origin == Origin::User && u64::from(count.count) > pointers + slack)
        else {
            continue;
        };
        let pointer = owners.paths.steps_to(count.place).find_map(|(_, step)| match step {
            Step::Enter(it)
                if it.name.starts_with("alloc::sync::") || it.name.starts_with("alloc::rc::") =>
            {
                Some(it)
            }
            _ => None,
        });
        let Some(pointer) = pointer else { continue };
        let site = same_stack.first(graph.nodes[count.node as usize].site);
        let all = found.entry((site, pointer.identity)).or_insert_with(|| ExcessCount {
            type_name: type_names::tidy(&pointer.name),
            path: row.path.clone(),
            ..ExcessCount::default()
        });
        all.blocks += 1;
        all.references += u64::from(count.count);
        all.pointers += pointers;
    }
    let mut found: Vec<_> = found.into_iter().map(|((site, _), row)| (site, row)).collect();
    found.order_by(|(site, it)| (Reverse(it.references - it.pointers), *site));
    found.truncate(LISTED);
    Some(found)
}
