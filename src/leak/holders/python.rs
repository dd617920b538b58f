//! Making one root of all of Python's objects.
//!
//! Python keeps thousands of objects in each of its blocks, so the pointers among those blocks and to them
//! say nothing of who owns what. What they point to outside is what Python's objects hold.

use crate::capture::owners;
use crate::internal::MmapVec;
use crate::leak::graph::{Graph, IN_PYTHON, RootWord};
use crate::ledger::ids::{NO_SITE, SiteId};
use crate::modules::Role;

/// Gives each of Python's blocks one pointer, from that root, and takes its site away. `None` if there is no memory.
pub fn gather(graph: &mut Graph) -> Option<()> {
    let (mut is_pythons, mut last) = (MmapVec::default(), None::<(SiteId, bool)>);
    for node in graph.nodes.iter() {
        let site = node.site;
        last = last
            .filter(|it| it.0 == site)
            .or_else(|| Some((site, owners::caller_of(site) == Role::Interpreter)));
        is_pythons.push(last.is_some_and(|it| it.1))?;
    }
    let mut words = MmapVec::default();
    graph
        .root_words
        .iter()
        .filter(|it| !is_pythons[it.target as usize])
        .try_for_each(|&it| words.push(it))?;
    for (node, target) in graph.nodes.iter_mut().zip(0..) {
        let (edges, mut kept) =
            (&mut graph.edges[node.first_edge as usize..][..node.edges as usize], 0);
        for index in 0..edges.len() {
            edges[kept] = edges[index];
            kept += usize::from(!is_pythons[edges[index] as usize]);
        }
        node.edges = kept as u32;
        if is_pythons[target as usize] {
            node.site = NO_SITE;
            words.push(RootWord { address: IN_PYTHON, target, ..RootWord::default() })?;
        }
    }
    graph.root_words = words;
    Some(())
}
