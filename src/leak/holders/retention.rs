//! From a graph to what each root keeps alive, merged by site so that its size follows the sites.

use super::dominators::{DepthSearch, NO_NODE};
use super::fields::{self, Searched, largest_unlisted};
use super::roots::NamedRoots;
use crate::hash::Map;
use crate::internal::MmapVec;
use crate::leak::estimates;
use crate::leak::graph::Graph;
use crate::leak::ownership::PlaceId;
use crate::leak::verdict::{Fields, Holds};
use crate::ledger::ids::{NO_SITE, SiteId};
use crate::ledger::sites::SameStack;
use crate::order::OrderBy;
use crate::report::{Held, Root, RootKind, Shared};
use std::cmp::Reverse;

/// How many of the roots that share a block are named.
const MAX_SHARERS: usize = 4;
const MAX_DEPTH: u32 = 48;
/// Past this many rows, blocks of further kinds count only in the retained bytes of those above.
const MAX_ROWS: usize = 200_000;
const LISTED_ROOTS: usize = 200;

struct Search {
    search: DepthSearch,
    root_numbers: Vec<u32>,
    /// The target and the place of each pointer with a type that it followed from a root, in order.
    variables: MmapVec<(u32, PlaceId)>,
}

/// Searches the graph from each root in turn. The search numbers each root and block as it comes to it.
///
/// A block has one owner unless it counts its references. So a frame's pointer to a block that an
/// earlier root reaches is taken as borrowed or stale, unless that count has room for it.
fn search(graph: &Graph, NamedRoots { roots, words }: &NamedRoots) -> Option<Search> {
    let mut spare_owners = spare_owners(graph, roots, words)?;
    let (mut search, mut numbers) = (DepthSearch::new(graph.nodes.len())?, Vec::new());
    let mut variables = MmapVec::default();
    for run in words.chunk_by(|a, b| a.0 == b.0) {
        let (number, kind) = (search.add_root()?, roots[run[0].0 as usize].kind);
        numbers.push(number);
        let mut claimed = Map::default();
        for word in run.iter().map(|&(_, index)| graph.root_words[index as usize]) {
            let mut is_owner = word.is_owner;
            if word.owners > 0
                && let Some(spare @ 1..) = spare_owners.get_mut(&word.target)
            {
                // Several words of one root take up only one of the references.
                *spare -= u32::from(claimed.insert(word.target, ()).is_none());
                is_owner = true;
            }
            if kind < RootKind::Stack || is_owner || !search.came_before(word.target, number) {
                search.follow(number, word.target, |node| graph.edges_of(node))?;
                if word.place != 0 {
                    variables.push((word.target, word.place))?;
                }
            }
        }
    }
    variables.sort_unstable();
    Some(Search { search, root_numbers: numbers, variables })
}

/// For each `Arc` or `Rc` that a frame points to: its strong count, less the pointers to it that lie in
/// blocks and variables. That many frames can own it.
fn spare_owners(graph: &Graph, roots: &[Root], words: &[(u32, u32)]) -> Option<Map<u32, u32>> {
    let counted = graph.root_words.iter().filter(|word| word.owners > 0);
    let mut spare: Map<_, _> = counted.map(|word| (word.target, word.owners)).collect();
    let mut is_counted = MmapVec::filled(graph.nodes.len().div_ceil(8), || 0u8)?;
    spare.keys().for_each(|&node| is_counted[node as usize / 8] |= 1 << (node % 8));
    let variables = words.iter().filter(|it| roots[it.0 as usize].kind < RootKind::Stack);
    let of_variables = variables
        .map(|it| graph.root_words[it.1 as usize])
        .filter(|it| it.place == 0)
        .map(|it| it.target);
    let targets = graph.edges.iter().copied().chain(of_variables);
    for node in targets.filter(|&node| is_counted[node as usize / 8] >> (node % 8) & 1 == 1) {
        spare.entry(node).and_modify(|spare| *spare = spare.saturating_sub(1));
    }
    Some(spare)
}

/// Sets of roots, each known by a number. Root `n` alone is set `n`.
struct Sets {
    members: Vec<Vec<u32>>,
    numbers: Map<Vec<u32>, u32>,
    unions: Map<(u32, u32), u32>,
}

impl Sets {
    /// The number of the union of two sets, where `NO_NODE` is the empty one. A set keeps one root more than
    /// the report names, to show that there are others.
    fn union(&mut self, a: u32, b: u32) -> u32 {
        if a == b || a == NO_NODE || b == NO_NODE {
            return a.min(b);
        }
        *self.unions.entry((a, b)).or_insert_with(|| {
            let mut all = [&self.members[a as usize][..], &self.members[b as usize]].concat();
            all.sort_unstable();
            all.dedup();
            all.truncate(MAX_SHARERS + 1);
            *self.numbers.entry(all.clone()).or_insert_with(|| {
                self.members.push(all);
                self.members.len() as u32 - 1
            })
        })
    }
}

/// Finds which roots share each block that no single root or block dominates.
///
/// The vector is indexed by the search's numbers. For a root or a shared block it has the number of a set.
/// For any other block it has the root or shared block that dominates it, whose set is that block's too.
fn sharers(
    search: &DepthSearch,
    dominators: &[u32],
    root_numbers: &[u32],
) -> Option<(Sets, MmapVec<u32>)> {
    /// Sets spread along the edges in passes. This many settle all but graphs that are tangled on purpose,
    /// for which fewer sharers are then named.
    const MAX_PASSES: usize = 8;
    let members = (0..root_numbers.len() as u32).map(|root| vec![root]).collect();
    let mut sets = Sets { members, numbers: Map::default(), unions: Map::default() };
    let (mut values, mut shared) =
        (MmapVec::filled(dominators.len(), || NO_NODE)?, MmapVec::default());
    root_numbers.iter().zip(0..).for_each(|(&number, root)| values[number as usize] = root);
    let top = |values: &[u32], number: u32| {
        if dominators[number as usize] == 0 { number } else { values[number as usize] }
    };
    for number in 1..search.len() {
        match dominators[number as usize] {
            0 if search.node(number) != NO_NODE => shared.push(number)?,
            0 => {}
            dominator => values[number as usize] = top(&values, dominator),
        }
    }
    for _ in 0..MAX_PASSES {
        let mut has_changed = false;
        for &number in shared.iter() {
            let old = values[number as usize];
            let new = search
                .predecessors(number)
                .fold(old, |set, from| sets.union(set, values[top(&values, from) as usize]));
            (values[number as usize], has_changed) = (new, has_changed || new != old);
        }
        if !has_changed {
            break;
        }
        shared.reverse();
    }
    Some((sets, values))
}

#[derive(Clone, Copy, Default)]
struct TreeRow {
    held: Held,
    site: SiteId,
    depth: u32,
    /// The first row, of those above it.
    set: u32,
}

/// The tree of dominators, with the blocks of one site under one row merged. Its first rows are one for each
/// set of roots, and have no site.
struct Tree {
    rows: Vec<TreeRow>,
    children: Map<(u32, SiteId), Option<u32>>,
    same_stack: SameStack,
}

impl Tree {
    /// The row of a block of `site` under `parent`. A list or a tree folds into its first node's row.
    fn row_under(&mut self, parent: u32, site: SiteId) -> Option<u32> {
        // Python's blocks have no site, and count for their root itself.
        if site == NO_SITE && crate::config::get().is_python {
            return None;
        }
        if let Some(&known) = self.children.get(&(parent, site)) {
            return known;
        }
        let (stack, depth) = (self.same_stack.first(site), self.rows[parent as usize].depth + 1);
        let set = self.rows[parent as usize].set;
        let mut above =
            std::iter::successors(Some(parent), |&row| self.rows[row as usize].held.parent);
        let row = above
            .find(|&row| stack != NO_SITE && self.rows[row as usize].site == stack)
            .or_else(|| {
                *self.children.entry((parent, stack)).or_insert_with(|| {
                    (depth <= MAX_DEPTH && self.rows.len() < MAX_ROWS).then(|| {
                        let held = Held { parent: Some(parent), ..Held::default() };
                        self.rows.push(TreeRow { held, site: stack, depth, set });
                        self.rows.len() as u32 - 1
                    })
                })
            });
        if self.children.len() < 4 * MAX_ROWS {
            self.children.insert((parent, site), row);
        }
        row
    }

    /// Adds each row's retained bytes to its parent's, unless that is a set's. Returns, for each of the first `sets` rows, its retained
    /// bytes and the largest rows under it.
    fn finish(mut self, sets: usize) -> Vec<(u64, Holds)> {
        for index in (sets..self.rows.len()).rev() {
            let Held { parent, retained_bytes, .. } = self.rows[index].held;
            if let Some(parent) = parent.map(|it| it as usize).filter(|&it| it >= sets) {
                let above = &mut self.rows[parent].held.retained_bytes;
                *above = above.saturating_add(retained_bytes);
            }
        }
        let least = largest_unlisted(self.rows[sets..].iter().map(|row| row.held.retained_bytes));
        let mut lists: Vec<_> =
            self.rows[..sets].iter().map(|row| (row.held.retained_bytes, Vec::new())).collect();
        // For each row: its set, and its index in that set's list. A row that is too small to be listed has no
        // listed child, since a parent retains at least as much as its child.
        let mut places: Vec<_> = (0..sets).map(|set| (set, None)).collect();
        for &TreeRow { held: row, site, .. } in &self.rows[sets..] {
            let (set, parent) = places[row.parent.unwrap_or(0) as usize];
            places.push((set, Some(lists[set].1.len() as u32)));
            lists[set]
                .1
                .extend((row.retained_bytes > least).then_some((site, Held { parent, ..row })));
        }
        lists
    }
}

/// The roots, and the sets of roots that share memory, each with what it holds.
type Retention = (Vec<(Root, Holds)>, Vec<(Shared, Holds)>);

/// `None` if there is no memory.
pub fn of(graph: &Graph, roots: NamedRoots) -> Option<(Retention, Option<Fields>)> {
    let Search { search, root_numbers, variables } = search(graph, &roots)?;
    let dominators = search.dominators()?;
    let searched =
        Searched { graph, search: &search, dominators: &dominators, variables: &variables };
    let fields = if graph.ownership.nodes.is_empty() { None } else { Some(fields::of(searched)?) };
    // A set's number is also that of its row in the tree. The loop below comes to a dominator before the
    // blocks under it, and replaces each block's entry by the row that it counts in.
    let (sets, mut rows) = sharers(&search, &dominators, &root_numbers)?;
    let first =
        (0..sets.members.len() as u32).map(|set| TreeRow { set, ..TreeRow::default() }).collect();
    let mut tree = Tree { rows: first, children: Map::default(), same_stack: SameStack::new() };
    let mut last = None;
    for number in (1..search.len()).filter(|&number| search.node(number) != NO_NODE) {
        let node = graph.nodes[search.node(number) as usize];
        let dominator = dominators[number as usize];
        debug_assert!(dominator < number);
        let parent = rows[if dominator == 0 { number } else { dominator } as usize];
        // A set's bytes are exact. In `sampled` mode the rows under it are estimates from the samples.
        let set = tree.rows[parent as usize].set;
        let all = &mut tree.rows[set as usize].held.retained_bytes;
        (*all, rows[number as usize]) = (all.saturating_add(node.bytes), parent);
        let Some([bytes, blocks]) = estimates::stands_for(node.site, node.bytes) else { continue };
        let key = (parent, node.site);
        let row = last
            .filter(|&(known, _)| known == key)
            .map_or_else(|| tree.row_under(parent, node.site), |it| it.1);
        (last, rows[number as usize]) = (Some((key, row)), row.unwrap_or(parent));
        let held = &mut tree.rows[row.unwrap_or(parent) as usize].held;
        if row.unwrap_or(parent) != set {
            held.retained_bytes = held.retained_bytes.saturating_add(bytes);
        }
        if row.is_some() {
            (held.bytes, held.blocks) = (held.bytes.saturating_add(bytes), held.blocks + blocks);
        }
    }
    Some((list(roots.roots, tree.finish(sets.members.len()), sets), fields))
}

/// Keeps the largest roots and sets, and the roots that those sets name.
fn list(roots: Vec<Root>, lists: Vec<(u64, Holds)>, sets: Sets) -> Retention {
    let mut all: Vec<_> =
        sets.members.into_iter().zip(lists).enumerate().filter(|it| it.1.1.0 > 0).collect();
    all.order_by(|(_, (_, (retained_bytes, _)))| Reverse(*retained_bytes));
    let mut roots: Vec<_> = roots.into_iter().map(|root| (root, Holds::new())).collect();
    let (mut shared, mut wanted) = (Vec::new(), Vec::<u32>::new());
    for (set, (mut members, (retained_bytes, holds))) in all.into_iter().take(LISTED_ROOTS) {
        let has_more_roots = !(2..=MAX_SHARERS).contains(&members.len());
        members.truncate(MAX_SHARERS);
        wanted.extend(&members);
        match roots.get_mut(set) {
            Some(root) => (root.0.retained_bytes, root.1) = (retained_bytes, holds),
            None => shared.push((
                Shared { roots: members, has_more_roots, retained_bytes, holds: Vec::new() },
                holds,
            )),
        }
    }
    wanted.order_by(|&root| (Reverse(roots[root as usize].0.retained_bytes), root));
    wanted.dedup();
    let renumber =
        |root: &mut u32| *root = wanted.iter().position(|it| it == root).unwrap_or(0) as u32;
    shared.iter_mut().flat_map(|it| &mut it.0.roots).for_each(renumber);
    (wanted.iter().map(|&root| std::mem::take(&mut roots[root as usize])).collect(), shared)
}
