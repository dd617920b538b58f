//! Choosing the one path that each block counts under.

use super::paths::{CursorId, Paths, Start, UNNAMED};
use crate::hash::Map;
use crate::internal::MmapVec;
use crate::leak::graph::Graph;
use crate::leak::holders::dominators::{DepthSearch, NO_NODE};
use crate::leak::ownership::{Fact, PlaceId};

/// A graph as the search for roots went through it. Blocks go by the numbers of that search.
#[derive(Clone, Copy)]
pub struct Searched<'a> {
    pub graph: &'a Graph,
    pub search: &'a DepthSearch,
    pub dominators: &'a [u32],
    /// The variables' pointers that it followed: each one's target and place, in order.
    pub variables: &'a [(u32, PlaceId)],
}

impl Searched<'_> {
    pub fn places_in_variables(&self, node: u32) -> impl Iterator<Item = PlaceId> {
        let first = self.variables.partition_point(|it| it.0 < node);
        self.variables[first..].iter().take_while(move |it| it.0 == node).map(|it| it.1)
    }
}

pub struct Owners<'a> {
    searched: Searched<'a>,
    pub paths: Paths<'a>,
    /// By number.
    cursors: MmapVec<CursorId>,
    /// The latest steps, by their place. The blocks of a collection nearly all repeat a few.
    recent: [(CursorId, PlaceId, CursorId); 64],
}

impl<'a> Owners<'a> {
    /// `None` if there is no memory.
    pub fn find(searched: Searched<'a>) -> Option<Self> {
        let (Searched { graph, search, .. }, mut cursors) = (searched, MmapVec::default());
        cursors.reserve(search.len() as usize)?;
        let paths = Paths::new(&graph.ownership.places);
        let mut owners = Self { searched, paths, cursors, recent: [(UNNAMED, 0, UNNAMED); _] };
        for number in 0..search.len() {
            let cursor =
                if search.node(number) == NO_NODE { UNNAMED } else { owners.choose(number) };
            owners.cursors.push(cursor)?;
        }
        Some(owners)
    }

    #[inline]
    pub fn row_of(&self, number: u32) -> Option<u32> {
        self.paths.row_of(self.cursors[number as usize])
    }

    #[inline]
    fn follow(&mut self, from: CursorId, place: PlaceId) -> CursorId {
        let recent = &mut self.recent[place as usize % 64];
        if (recent.0, recent.1) != (from, place) {
            *recent = (from, place, self.paths.follow(from, place));
        }
        recent.2
    }

    /// The pointers to a block that have a type, each with its cursor. Only holders that have a cursor count.
    fn links(&mut self, number: u32) -> Vec<(CursorId, PlaceId)> {
        const MAX_LINKS: usize = 64;
        let searched = self.searched;
        let (Searched { graph, search, .. }, node) = (searched, searched.search.node(number));
        let holders = search
            .predecessors(number)
            .filter(|&it| (it as usize) < self.cursors.len() && search.node(it) != NO_NODE);
        let in_blocks = holders.flat_map(|holder| {
            let from = self.cursors[holder as usize];
            graph
                .ownership
                .places_between(search.node(holder), node)
                .map(move |place| (from, place))
        });
        let in_variables = searched.places_in_variables(node).map(|place| (UNNAMED, place));
        let mut links: Vec<_> =
            in_variables.take(MAX_LINKS).chain(in_blocks.take(MAX_LINKS)).collect();
        links.iter_mut().for_each(|link| link.0 = self.follow(link.0, link.1));
        links
    }

    #[inline]
    fn choose(&mut self, number: u32) -> CursorId {
        let Searched { graph, search, dominators, .. } = self.searched;
        let (node, dominator) = (search.node(number), dominators[number as usize]);
        let facts = graph.ownership.of(node as usize);
        let is_owned = facts.has(Fact::Owned)
            && dominator != 0
            && facts.holder == search.node(dominator)
            && facts.holder != NO_NODE;
        let cursor = if is_owned {
            self.follow(self.cursors[dominator as usize], facts.place)
        } else {
            self.choose_among_links(number)
        };
        if self.paths.row_of(cursor).is_some() {
            cursor
        } else {
            self.by_contents(node).unwrap_or(cursor)
        }
    }

    /// A static names a block best. What several other roots share goes by the user's type in it or around it.
    fn choose_among_links(&mut self, number: u32) -> CursorId {
        let Searched { search, dominators, .. } = self.searched;
        let (links, dominator) = (self.links(number), dominators[number as usize]);
        let starting = |paths: &Paths, start| {
            links.iter().map(|it| it.0).find(|&it| paths.start_of(it) == Some(start))
        };
        if let Some(cursor) = starting(&self.paths, Start::Static) {
            return cursor;
        }
        if dominator == 0 {
            if let Some(cursor) = self.by_contents(search.node(number)) {
                return cursor;
            }
            for &(_, place) in &links {
                let cursor = self.paths.follow_from_type(place);
                let is_a_struct = |row: u32| !self.paths.rows[row as usize].path.contains('{');
                if self.paths.start_of(cursor) == Some(Start::Type)
                    && self.paths.row_of(cursor).is_some_and(is_a_struct)
                {
                    return cursor;
                }
            }
        }
        let named = starting(&self.paths, Start::Type).or(starting(&self.paths, Start::Local));
        named.unwrap_or_else(|| self.paths.gap(self.row_of(dominator)))
    }

    /// If the block holds one of the user's types, a path can start with that.
    fn by_contents(&mut self, node: u32) -> Option<CursorId> {
        const TRIED: usize = 8;
        let graph = self.searched.graph;
        let targets =
            graph.ownership.of(node as usize).has(Fact::Typed).then(|| graph.edges_of(node))?;
        let mut places = targets
            .iter()
            .take(TRIED)
            .filter_map(|&it| graph.ownership.places_between(node, it).next());
        let cursor = places.find_map(|place| {
            let cursor = self.follow(UNNAMED, place);
            (self.paths.start_of(cursor) == Some(Start::Type)).then_some(cursor)
        })?;
        let top = self.paths.upwards(self.paths.row_of(cursor)).last();
        Some(self.paths.gap(top))
    }

    /// For a row and another: how many of the first one's blocks the other leads to as well.
    pub fn sharing(&mut self) -> Map<(u32, u32), u64> {
        let (Searched { graph, search, .. }, mut counts) = (self.searched, Map::default());
        for number in 1..search.len() {
            let Some(row) = self.row_of(number) else { continue };
            let facts = graph.ownership.of(search.node(number) as usize);
            if facts.has(Fact::Owned) || search.predecessors(number).nth(1).is_none() {
                continue;
            }
            let links = self.links(number);
            let mut others: Vec<_> =
                links.iter().filter_map(|it| self.paths.row_of(it.0)).collect();
            others.sort_unstable();
            others.dedup();
            // A pointer back from below shares nothing.
            for other in others
                .into_iter()
                .filter(|&other| self.paths.upwards(Some(other)).all(|it| it != row))
            {
                *counts.entry((row, other)).or_default() += 1;
            }
        }
        counts
    }
}
