//! Sorting the pointers that are in no block into roots, and naming those.

use crate::debuginfo::{self, Classifier, Function, Owner};
use crate::hash::Map;
use crate::internal::MmapVec;
use crate::leak::graph::{Graph, IN_ARENA, IN_PYTHON, StackFrame};
use crate::ledger::threads;
use crate::modules::{self, KnownModule, Role, file_name};
use crate::order::{OrderBy, grouped};
use crate::report::{Origin, Root, RootKind};
use crate::sys;
use std::cmp::Reverse;

/// What is known of the process's layout when a graph is made.
#[derive(Clone)]
pub struct ProcessLayout {
    pub modules: Vec<KnownModule>,
    /// The address of the tracker's thread-local, in the thread whose thread-locals `modules` has.
    pub local_address: usize,
}

impl ProcessLayout {
    /// Call it before the scan. A fork waits for a scan, and must not then find the loader locked.
    pub fn now() -> Self {
        let modules = if debuginfo::may_use_loader() { modules::loaded() } else { Vec::new() };
        Self { modules, local_address: sys::local::get().address() }
    }
}

/// Where a root word lies.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum RootPlace {
    /// A module's index, and the offset in it.
    Static(usize, usize),
    /// The offset in the thread-locals of the user's module.
    ThreadLocal(usize),
    /// An index into the graph's frames.
    Frame(usize),
    /// On the stack of the thread with this index, in no frame that is known.
    Stack(usize),
    KeptForever,
    Python,
    Foreign,
}

pub struct NamedRoots {
    /// In the order in which they get to claim blocks: variables, frames from the outermost, the rest.
    pub roots: Vec<Root>,
    /// A root's index and a root word's, sorted.
    pub words: MmapVec<(u32, u32)>,
}

struct Places<'a> {
    graph: &'a Graph,
    layout: &'a ProcessLayout,
    /// The start of each thread's thread-locals, sorted.
    thread_locals: Vec<usize>,
    thread_local_bytes: usize,
    /// Indices of the graph's threads, by the start of their stacks.
    threads: Vec<usize>,
}

impl<'a> Places<'a> {
    fn new(graph: &'a Graph, layout: &'a ProcessLayout) -> Self {
        // In every thread, the user's thread-locals lie at the same distance from the tracker's.
        let own = modules::users(&layout.modules).map_or(0..0, |users| users.thread_locals.clone());
        let starts = graph
            .threads
            .iter()
            .map(|it| it.local_address.wrapping_add(own.start.wrapping_sub(layout.local_address)));
        let (mut thread_locals, mut threads) =
            (Vec::from_iter(starts), Vec::from_iter(0..graph.threads.len()));
        thread_locals.sort_unstable();
        threads.order_by(|&index| graph.threads[index].stack.start);
        Self { graph, layout, thread_locals, thread_local_bytes: own.len(), threads }
    }

    fn thread_at(&self, address: usize) -> Option<usize> {
        let after =
            self.threads.partition_point(|&index| self.graph.threads[index].stack.start <= address);
        Some(self.threads[after.checked_sub(1)?])
            .filter(|&index| self.graph.threads[index].stack.contains(&address))
    }

    fn of(&self, address: usize) -> RootPlace {
        let modules = &self.layout.modules;
        let before = self.thread_locals.partition_point(|&start| start <= address).checked_sub(1);
        let offset = before.map(|index| address - self.thread_locals[index]);
        if let Some(offset) = offset.filter(|&it| it < self.thread_local_bytes) {
            RootPlace::ThreadLocal(offset)
        } else if let Some(index) = StackFrame::at(&self.graph.frames, address) {
            RootPlace::Frame(index)
        } else if let Some(index) = self.thread_at(address) {
            RootPlace::Stack(index)
        } else if let Some(index) = modules.iter().position(|it| it.addresses.contains(&address)) {
            RootPlace::Static(index, address.wrapping_sub(modules[index].bias))
        } else if address == IN_ARENA {
            RootPlace::KeptForever
        } else if address == IN_PYTHON {
            RootPlace::Python
        } else {
            RootPlace::Foreign
        }
    }
}

/// The names of the variables among `places`, which are sorted.
fn variables(places: &[RootPlace], layout: &ProcessLayout) -> Map<RootPlace, String> {
    let users = layout.modules.iter().position(|module| module.role == Role::Users);
    let offset = |place: &RootPlace| match *place {
        RootPlace::Static(module, offset) => Some(((module, false), offset)),
        RootPlace::ThreadLocal(offset) => Some(((users?, true), offset)),
        _ => None,
    };
    let mut names = Map::default();
    for run in places.chunk_by(|a, b| offset(a).map(|it| it.0) == offset(b).map(|it| it.0)) {
        let Some(((module, is_thread_local), _)) = offset(&run[0]) else { continue };
        let (module, offsets) =
            (&layout.modules[module], Vec::from_iter(run.iter().filter_map(offset).map(|it| it.1)));
        let found = debuginfo::variables_at(module, &offsets, is_thread_local).into_iter();
        let or_unnamed = |name: Option<String>| {
            name.unwrap_or_else(|| format!("data of {}", file_name(&module.path)))
        };
        names.extend(run.iter().copied().zip(found.map(or_unnamed)));
    }
    names
}

/// For each frame: the function that its locals count under, and the index of that one's frame.
///
/// That is the nearest of the user's functions, since what it calls mostly borrows from it, and
/// saves its registers. Failing that, it is the nearest library's.
fn owners_of_frames(frames: &[StackFrame], layout: &ProcessLayout) -> Vec<(String, usize)> {
    let classifier =
        Classifier::new(modules::users(&layout.modules).map_or("", |users| &users.path));
    let mut named = Map::<usize, (Origin, String)>::default();
    for module in &layout.modules {
        let calls = frames
            .iter()
            .map(|it| it.return_address.wrapping_sub(1))
            .filter(|it| module.addresses.contains(it));
        let mut offsets = Vec::from_iter(calls.map(|call| call.wrapping_sub(module.bias)));
        offsets.sort_unstable();
        offsets.dedup();
        for (offset, functions) in offsets
            .iter()
            .zip(debuginfo::functions_at(module, &offsets).unwrap_or_default().functions)
        {
            let of = |origin| {
                let is_its = |it: &&Function| classifier.owner(it, module) == Owner::Code(origin);
                let mut names = functions.iter().filter(is_its).filter_map(|it| it.name.as_deref());
                let (innermost, outermost) = (names.next()?, names.next_back());
                let outermost =
                    outermost.filter(|&it| origin == Origin::User && !innermost.starts_with(it));
                Some((
                    origin,
                    outermost
                        .map_or(innermost.into(), |it| format!("{it} with {innermost} inlined")),
                ))
            };
            let found = [Origin::User, Origin::Library, Origin::Runtime].into_iter().find_map(of);
            named.extend(found.map(|found| (offset.wrapping_add(module.bias) + 1, found)));
        }
    }
    let (mut owners, mut best) = (Vec::new(), None::<(usize, &(Origin, String))>);
    for (index, frame) in frames.iter().enumerate().rev() {
        best = best.filter(|&(outer, _)| frames[outer].thread == frame.thread);
        let rank = |it: &(Origin, String)| {
            [Origin::Library, Origin::User].iter().position(|&origin| origin == it.0)
        };
        if let Some(own) = named
            .get(&frame.return_address)
            .filter(|own| best.is_none_or(|it| rank(own) >= rank(it.1)))
        {
            best = Some((index, own));
        }
        owners
            .push(best.map_or((UNKNOWN.into(), index), |(outer, (_, name))| (name.clone(), outer)));
    }
    owners.reverse();
    owners
}

const UNKNOWN: &str = "an unknown function";

pub fn find(graph: &Graph, layout: &ProcessLayout) -> Option<NamedRoots> {
    let (places, mut indices) = (Places::new(graph, layout), Map::<RootPlace, u32>::default());
    graph.root_words.iter().for_each(|word| _ = indices.insert(places.of(word.address), 0));
    let mut sorted: Vec<_> = indices.keys().copied().collect();
    sorted.sort_unstable();
    let (mut variables, owners, names) =
        (variables(&sorted, layout), owners_of_frames(&graph.frames, layout), threads::names());
    let mut named = Vec::new();
    for place in sorted {
        let on_stack = |name: &str, thread: Option<usize>, address: usize| {
            let tag = thread.map(|index| graph.threads[index].tag);
            // The first thread has the program's name, which says nothing.
            let is_first = |tag: &_| graph.threads.first().is_some_and(|first| first.tag == *tag);
            let thread_name = tag
                .filter(|tag| !is_first(tag))
                .and_then(|tag| Some(names.get(tag.name())?.name()));
            (
                (RootKind::Stack, name.into(), thread_name),
                (address == 0, tag.map_or(u32::MAX, |it| it.number()), Reverse(address)),
            )
        };
        let plain = |kind, name: String| ((kind, name, None), (false, 0, Reverse(0)));
        let (key, order) = match place {
            RootPlace::Static(..) => plain(RootKind::Static, variables.remove(&place)?),
            RootPlace::ThreadLocal(_) => plain(RootKind::ThreadLocal, variables.remove(&place)?),
            RootPlace::Frame(index) => {
                let (name, outer) = &owners[index];
                let address = graph.frames[*outer].addresses.start;
                on_stack(name, places.thread_at(address), address)
            }
            RootPlace::Stack(thread) => on_stack(UNKNOWN, Some(thread), 0),
            RootPlace::KeptForever => {
                plain(RootKind::Foreign, "what was given to `keep_forever`".into())
            }
            RootPlace::Python => plain(RootKind::Interpreter, "Python's objects".into()),
            RootPlace::Foreign => {
                plain(RootKind::Foreign, "memory of C's or a driver's, or a stale pointer".into())
            }
        };
        named.push((key, (order, place)));
    }
    // A group is ranked by its first place.
    named.order_by(|(_, (order, _))| *order);
    let mut groups = grouped(named);
    groups.order_by(|((kind, ..), places)| (*kind, places[0].0));
    let mut roots = Vec::new();
    for ((kind, name, thread), places) in groups {
        indices.extend(places.into_iter().map(|(_, place)| (place, roots.len() as u32)));
        roots.push(Root { kind, name, thread, ..Root::default() });
    }
    let mut words = MmapVec::default();
    for (word, index) in graph.root_words.iter().zip(0..) {
        words.push((indices[&places.of(word.address)], index))?;
    }
    words.sort_unstable();
    Some(NamedRoots { roots, words })
}
