//! The dominator tree, by Lengauer and Tarjan's simple algorithm, with no recursion.
//!
//! Nodes are numbered in the order that a depth-first search reaches them. Number 0 stands above all
//! the roots, and is no node.

use crate::internal::MmapVec;

/// What [`DepthSearch::node`] gives for number 0 and for roots.
pub const NO_NODE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Visited {
    node: u32,
    parent: u32,
    /// The latest of its other predecessors, as an index into `other_edges` plus 1, or 0.
    last_edge: u32,
}

pub struct DepthSearch {
    /// By node. 0 if it has not been reached.
    numbers: MmapVec<u32>,
    /// By number.
    visited: MmapVec<Visited>,
    /// Edges that are not in the search's tree: the predecessor, and the link to the one before.
    other_edges: MmapVec<(u32, u32)>,
    /// The nodes that the search is inside, each with how many of its edges are done.
    path: MmapVec<(u32, u32)>,
}

impl DepthSearch {
    pub fn new(nodes: usize) -> Option<Self> {
        let mut visited = MmapVec::default();
        visited.reserve(nodes + 1)?;
        visited.push(Visited { node: NO_NODE, ..Visited::default() })?;
        let (other_edges, path) = Default::default();
        Some(Self { numbers: MmapVec::filled(nodes, || 0)?, visited, other_edges, path })
    }

    pub fn len(&self) -> u32 {
        self.visited.len() as u32
    }

    pub fn node(&self, number: u32) -> u32 {
        self.visited[number as usize].node
    }

    /// 0 if the search did not reach it.
    pub fn number(&self, node: u32) -> u32 {
        self.numbers[node as usize]
    }

    /// Whether the search had reached `node` before it gave out `number`.
    pub fn came_before(&self, node: u32, number: u32) -> bool {
        (1..number).contains(&self.numbers[node as usize])
    }

    /// Returns its number.
    pub fn add_root(&mut self) -> Option<u32> {
        self.visited.push(Visited { node: NO_NODE, ..Visited::default() })?;
        Some(self.len() - 1)
    }

    /// Follows an edge from the latest root, and then every edge that it leads to.
    pub fn follow<'a>(
        &mut self,
        root: u32,
        target: u32,
        edges_of: impl Fn(u32) -> &'a [u32],
    ) -> Option<()> {
        self.add_edge(root, target)?;
        while let Some((number, done)) = self.path.pop() {
            let edges = edges_of(self.node(number));
            let Some(&next) = edges.get(done as usize) else { continue };
            if done as usize + 1 < edges.len() {
                self.path.push((number, done + 1))?;
            }
            self.add_edge(number, next)?;
        }
        Some(())
    }

    fn add_edge(&mut self, from: u32, node: u32) -> Option<()> {
        let number = self.numbers[node as usize];
        if number == 0 {
            self.numbers[node as usize] = self.len();
            self.path.push((self.len(), 0))?;
            return self.visited.push(Visited { node, parent: from, last_edge: 0 });
        }
        let target = &mut self.visited[number as usize];
        if target.parent != from {
            self.other_edges.push((from, target.last_edge))?;
            target.last_edge = self.other_edges.len() as u32;
        }
        Some(())
    }

    pub fn predecessors(&self, number: u32) -> impl Iterator<Item = u32> {
        let Visited { parent, last_edge, .. } = self.visited[number as usize];
        let edge = |link: u32| Some(self.other_edges[link.checked_sub(1)? as usize]);
        std::iter::successors(edge(last_edge), move |it| edge(it.1)).map(|it| it.0).chain([parent])
    }

    /// The number of each number's immediate dominator, which is always lower.
    pub fn dominators(&self) -> Option<MmapVec<u32>> {
        let count = self.visited.len();
        let mut links = self.visited.iter().zip(0..).map(|(it, number)| ForestLink {
            ancestor: it.parent,
            least: number,
            semi: number,
        });
        let mut forest = Forest {
            links: MmapVec::filled(count, || links.next().unwrap_or_default())?,
            path: MmapVec::default(),
        };
        // Until a number is settled, its place in `dominators` links the numbers that wait with it.
        let (mut dominators, mut waiting) =
            (MmapVec::filled(count, || 0)?, MmapVec::filled(count, || 0u32)?);
        for number in (0..count as u32).rev() {
            let mut next = waiting[number as usize];
            while next != 0 {
                let least = forest.least_above(next, number)?;
                let dominator = if forest.semi(least) < number { least } else { number };
                next = std::mem::replace(&mut dominators[next as usize], dominator);
            }
            let (parent, mut semi) = (self.visited[number as usize].parent, number);
            for from in self.predecessors(number) {
                semi = semi.min(if from <= number {
                    from
                } else {
                    forest.least_above(from, number).map(|it| forest.semi(it))?
                });
            }
            forest.links[number as usize].semi = semi;
            let waits = semi != parent;
            dominators[number as usize] =
                if waits { std::mem::replace(&mut waiting[semi as usize], number) } else { parent };
        }
        for number in 1..count {
            if dominators[number] != forest.links[number].semi {
                dominators[number] = dominators[dominators[number] as usize];
            }
        }
        Some(dominators)
    }
}

#[derive(Clone, Copy, Default)]
struct ForestLink {
    ancestor: u32,
    /// The number with the least semidominator from here up to `ancestor`, without that.
    least: u32,
    semi: u32,
}

struct Forest {
    links: MmapVec<ForestLink>,
    path: MmapVec<u32>,
}

impl Forest {
    fn semi(&self, number: u32) -> u32 {
        self.links[number as usize].semi
    }

    /// Of `start` and those of its ancestors whose numbers are above `floor`, the one with the least
    /// semidominator. Shortens the path for the next call.
    fn least_above(&mut self, start: u32, floor: u32) -> Option<u32> {
        let mut top = start;
        while self.links[top as usize].ancestor > floor {
            self.path.push(top)?;
            top = self.links[top as usize].ancestor;
        }
        let ForestLink { ancestor, mut least, .. } = self.links[top as usize];
        while let Some(number) = self.path.pop() {
            let own = self.links[number as usize].least;
            least = if self.semi(own) <= self.semi(least) { own } else { least };
            (self.links[number as usize].ancestor, self.links[number as usize].least) =
                (ancestor, least);
        }
        Some(least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;

    /// Which nodes the first `roots` reach if `removed` is taken out.
    fn reached(edges: &[Vec<u32>], roots: u32, removed: u32) -> Vec<bool> {
        let (mut seen, mut pending) = (vec![false; edges.len()], Vec::from_iter(0..roots));
        while let Some(node) = pending.pop() {
            if node != removed && !std::mem::replace(&mut seen[node as usize], true) {
                pending.extend(&edges[node as usize]);
            }
        }
        seen
    }

    #[test]
    fn a_nodes_dominators_are_those_whose_removal_cuts_it_off() {
        for seed in 0..400u64 {
            let mut state = seed;
            let mut below = |bound: u32| (state = mix(state + 1), state as u32 % bound).1;
            let (roots, width) = (1 + below(3), 2 + below(3));
            let count = roots + 1 + below(40);
            let edges: Vec<Vec<u32>> = (0..count)
                .map(|_| {
                    (0..below(width) + below(2)).map(|_| roots + below(count - roots)).collect()
                })
                .collect();
            let (mut search, mut root_of) = (DepthSearch::new(count as usize).unwrap(), Vec::new());
            for root in 0..roots {
                let number = search.add_root().unwrap();
                root_of.push(number);
                for &target in &edges[root as usize] {
                    search.follow(number, target, |node| &edges[node as usize]).unwrap();
                }
            }
            let dominators = search.dominators().unwrap();
            let node = |number| {
                root_of
                    .iter()
                    .position(|&it| it == number)
                    .map_or(search.node(number), |it| it as u32)
            };
            let without: Vec<_> =
                (0..count).map(|removed| reached(&edges, roots, removed)).collect();
            assert_eq!(
                search.len() as usize - 1,
                reached(&edges, roots, NO_NODE).iter().filter(|&&it| it).count()
            );
            for number in 1..search.len() {
                let above = std::iter::successors(Some(number), |&it| {
                    Some(dominators[it as usize]).filter(|&it| it != 0)
                });
                let mut found: Vec<_> = above.map(node).collect();
                found.sort_unstable();
                let expected: Vec<_> =
                    (0..count).filter(|&it| !without[it as usize][node(number) as usize]).collect();
                assert_eq!(found, expected, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_long_list_with_a_pointer_back_from_its_end_needs_no_deep_stack() {
        const COUNT: u32 = 300_000;
        let next: Vec<u32> = (1..COUNT).chain([1]).collect();
        let mut search = DepthSearch::new(COUNT as usize).unwrap();
        let root = search.add_root().unwrap();
        search.follow(root, 0, |node| std::slice::from_ref(&next[node as usize])).unwrap();
        assert!(search.dominators().unwrap().iter().copied().eq([0].into_iter().chain(0..=COUNT)));
    }
}
