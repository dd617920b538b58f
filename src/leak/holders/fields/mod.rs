//! From a graph whose pointers have types to what each variable and field keeps alive.

#![deny(unsafe_code)]

mod excess;
mod owners;
mod paths;

pub use owners::Searched;

use super::dominators::NO_NODE;
use crate::hash::Map;
use crate::leak::estimates;
use crate::leak::ownership::Fact;
use crate::leak::verdict::{FieldRow, Fields};
use crate::ledger::domains;
use crate::ledger::ids::SiteId;
use crate::ledger::sites::{self, SameStack};
use crate::order::{OrderBy, sum};
use crate::report::{Field, FieldDomain, FieldSite, HEAP, Waste, WasteKind};
use owners::Owners;
use std::cmp::Reverse;

const LISTED_ROWS: usize = 2000;
const LISTED_SITES: usize = 4;
const LISTED_SHARERS: usize = 3;

/// The figures of a row's own blocks.
#[derive(Clone, Default)]
struct Own {
    bytes: u64,
    blocks: u64,
    waste: Vec<Waste>,
}

impl Own {
    fn add_waste(&mut self, kind: WasteKind, bytes: u64, used: u64) {
        let index = self.waste.iter().position(|it| it.kind == kind).unwrap_or_else(|| {
            self.waste.push(Waste { kind, ..Waste::default() });
            self.waste.len() - 1
        });
        let all = &mut self.waste[index];
        (all.bytes, all.blocks, all.used) = (all.bytes + bytes, all.blocks + 1, all.used + used);
    }
}

/// Whether slices are all that lead to a block. The `bytes` crate keeps a small header beside them.
fn has_only_slices(searched: Searched, node: u32) -> bool {
    const HEADER_BYTES: u64 = 48;
    let Searched { graph: crate::leak::graph::Graph { nodes, ownership, .. }, search, .. } =
        searched;
    let facts = ownership.of(node as usize);
    let is_accounted_for = |holder| match holder {
        NO_NODE => searched.places_in_variables(node).next().is_some(),
        _ if ownership.places_between(holder, node).next().is_some() => true,
        _ => {
            nodes[holder as usize].bytes <= HEADER_BYTES
                && !ownership.of(holder as usize).has(Fact::Typed)
        }
    };
    !facts.is_settled()
        && !facts.has(Fact::HasRawPointer)
        && !facts.has(Fact::Typed)
        && search.predecessors(search.number(node)).all(|it| is_accounted_for(search.node(it)))
}

/// A row's blocks of one site. In `sampled` mode, what they stand for is not what they are.
#[derive(Clone, Copy, Default)]
struct OfSite {
    own_bytes: u64,
    listed: FieldSite,
}

impl OfSite {
    fn add(&mut self, own_bytes: u64, [bytes, blocks]: [u64; 2]) {
        self.own_bytes = sum([self.own_bytes, own_bytes]);
        (self.listed.bytes, self.listed.blocks) =
            (sum([self.listed.bytes, bytes]), self.listed.blocks + blocks);
    }
}

/// Each row's own figures, and its bytes and blocks by site.
fn count(searched: Searched, owners: &Owners) -> (Vec<Own>, Map<(u32, SiteId), OfSite>) {
    let (Searched { graph, search, .. }, ownership) = (searched, &searched.graph.ownership);
    let (mut own, mut by_site) =
        (vec![Own::default(); owners.paths.rows.len()], Map::<_, OfSite>::default());
    for number in 1..search.len() {
        let Some(row) = owners.row_of(number) else { continue };
        let (node, own) = (search.node(number) as usize, &mut own[row as usize]);
        let (bytes, site) = (graph.nodes[node].bytes, graph.nodes[node].site);
        (own.bytes, own.blocks) = (sum([own.bytes, bytes]), own.blocks + 1);
        let listed = estimates::stands_for(site, bytes).unwrap_or_default();
        by_site.entry((row, site)).or_default().add(bytes, listed);
        if ownership.of(node).has(Fact::OnlyWeak) {
            own.add_waste(WasteKind::Weak, bytes, 0);
        }
    }
    let row_of = |node| owners.row_of(search.number(node)).map(|it| it as usize);
    for spare in ownership.spares.iter() {
        row_of(spare.node)
            .into_iter()
            .for_each(|row| own[row].add_waste(WasteKind::Capacity, spare.bytes, spare.entries));
    }
    for slices in ownership.slices.chunk_by(|a, b| a.0 == b.0) {
        let (node, used) = (slices[0].0, sum(slices.iter().map(|it| it.1)));
        let bytes = graph.nodes[node as usize].bytes;
        if let Some(row) =
            row_of(node).filter(|_| used < bytes / 4 && has_only_slices(searched, node))
        {
            own[row].add_waste(WasteKind::Slice, bytes - used, used);
        }
    }
    (own, by_site)
}

/// A row is listed only if it is larger than this.
pub fn largest_unlisted(sizes: impl Iterator<Item = u64>) -> u64 {
    let mut sizes: Vec<_> = sizes.map(Reverse).collect();
    sizes.sort_unstable();
    sizes.get(LISTED_ROWS).map_or(0, |size| size.0)
}

/// The largest rows, with all but their sites. Also, for each row, the listed one that it counts in.
fn list(owners: &Owners, own: Vec<Own>) -> (Vec<FieldRow>, Vec<Option<u32>>) {
    let rows = &owners.paths.rows;
    let spare = |own: &Own| {
        sum(own.waste.iter().filter(|it| it.kind == WasteKind::Capacity).map(|it| it.bytes))
    };
    let mut totals: Vec<_> = own.iter().map(|it| [it.bytes, spare(it)]).collect();
    for (index, row) in rows.iter().enumerate().rev() {
        if let Some(parent) = row.parent.map(|it| it as usize) {
            totals[parent] =
                [0, 1].map(|figure| sum([totals[parent][figure], totals[index][figure]]));
        }
    }
    let least = largest_unlisted(totals.iter().map(|it| it[0]));
    let (mut listed, mut places) = (Vec::new(), Vec::<Option<u32>>::new());
    for ((row, Own { waste, .. }), [retained_bytes, spare_bytes]) in
        rows.iter().zip(own).zip(totals)
    {
        let parent = row.parent.and_then(|it| places[it as usize]);
        places.push(if retained_bytes > least { Some(listed.len() as u32) } else { parent });
        if retained_bytes > least {
            let field = Field {
                path: row.path.clone(),
                parent,
                type_name: row.type_name.clone(),
                origin: row.origin,
                retained_bytes,
                spare_bytes,
                waste,
                is_recursive: row.is_recursive,
                ..Field::default()
            };
            listed.push(FieldRow { field, sites: Vec::new() });
        }
    }
    (listed, places)
}

fn add_site(listed: &mut [FieldRow], index: u32, site: SiteId, blocks: OfSite) {
    listed[index as usize]
        .sites
        .extend((blocks.listed.blocks > 0).then_some((site, blocks.listed)));
    let domain = sites::get(site)
        .and_then(|it| domains::get(it.place()?.domain))
        .map(|it| it.name.to_string());
    let (Some(domain), mut next) = (domain.filter(|it| it != HEAP), Some(index)) else { return };
    while let Some(field) = next.map(|it| &mut listed[it as usize].field) {
        match field.domains.iter_mut().find(|it| it.domain == domain) {
            Some(known) => known.bytes = sum([known.bytes, blocks.own_bytes]),
            None => {
                field.domains.push(FieldDomain { domain: domain.clone(), bytes: blocks.own_bytes })
            }
        }
        next = field.parent;
    }
}

/// `None` if there is no memory.
pub fn of(searched: Searched) -> Option<Fields> {
    let mut owners = Owners::find(searched)?;
    // This comes first, since it can add rows.
    let mut sharing = Vec::from_iter(owners.sharing());
    let (own, by_site) = count(searched, &owners);
    sharing.retain(|&((row, _), blocks)| 2 * blocks > own[row as usize].blocks);
    sharing.sort_unstable();
    let (mut rows, places) = list(&owners, own);
    for ((row, other), _) in sharing {
        let [path, other] = [row, other].map(|it| &owners.paths.rows[it as usize].path);
        let field = places[row as usize].map(|it| &mut rows[it as usize].field);
        if let Some(field) =
            field.filter(|it| it.path == *path && it.shared_with.len() < LISTED_SHARERS)
        {
            field.shared_with.push(other.clone());
        }
    }
    let (mut merged, mut same_stack) = (Map::<_, OfSite>::default(), SameStack::new());
    for ((row, site), blocks) in by_site {
        let Some(index) = places[row as usize] else { continue };
        let all = merged.entry((index, same_stack.first(site))).or_default();
        all.add(blocks.own_bytes, [blocks.listed.bytes, blocks.listed.blocks]);
    }
    merged.into_iter().for_each(|((index, site), blocks)| add_site(&mut rows, index, site, blocks));
    for FieldRow { field, sites } in &mut rows {
        field.domains.order_by(|it| (Reverse(it.bytes), it.domain.clone()));
        sites.order_by(|(site, it)| (Reverse(it.bytes), *site));
        sites.truncate(LISTED_SITES);
    }
    Some(Fields { rows, excess_counts: excess::find(searched, &owners)? })
}
