//! One scan: freeze the ledger, stop the threads, mark, then release both.
//!
//! While threads are stopped, one of them may hold any lock, the allocators' included. So that
//! part takes no lock and allocates only straight from the system. If the program is to go on, the marking is
//! done on a copy of the process, and the threads are released as soon as that is made.

mod allocators;
mod collect;
#[cfg(linux_sys)]
mod copy;
mod evidence;
mod examine;
mod freeze;
mod halt;
mod index;
/// Reading the process's memory while its threads are stopped.
mod memory {
    pub mod mappings;
    pub mod ranges;
    #[expect(unsafe_code, reason = "it reads other threads' memory")]
    pub mod reader;
    pub mod uncopied;
}
mod prepare;
mod roots;
mod stale_records;
/// Following pointers: marking what can be reached, and sorting the rest into lost and indirect.
mod traversal {
    pub mod classify;
    pub mod deep_hits;
    pub mod edges;
    pub mod marker;
    pub mod tally;
    pub mod unaligned;
    pub mod work_list;
}
#[cfg(linux_sys)]
mod typed;
#[cfg(not(linux_sys))]
#[path = "untyped.rs"]
mod typed;

use super::doubt::Doubt;
use super::graph::Graph;
use super::verdict::{Holders, Verdict};
use super::{Purpose, Request};
use crate::{config, modules, sys};
use allocators::Probes;
use collect::Found;
use halt::Halt;
use memory::reader::Reader;
use prepare::{BlockSource, Prepared};

/// Turns the heap's graph into holders. `None` if there is no memory.
pub type Analyse<'a> = &'a dyn Fn(Graph) -> Option<Holders>;

/// The holders come too if the request wants them, and the scan reached its end.
pub fn run(request: Request, analyse: Analyse<'_>) -> (Verdict, Option<Holders>) {
    if BlockSource::now() == BlockSource::Types
        && (request.purpose == Purpose::Verdict || !has_types())
    {
        return (Verdict::not_run(Doubt::NoBlockList), None);
    }
    #[cfg(linux_sys)]
    let failed_calls = sys::stop::failed_calls();
    let done = with_prepared(request, |prepared| {
        #[cfg_attr(not(linux_sys), expect(unused_mut))]
        let mut note = None::<String>;
        #[cfg(linux_sys)]
        if !request.at_exit && request.only.is_none() {
            match copy::scan(request, prepared, analyse) {
                Ok(done) => return done,
                Err(why) => note = Some(format!("the threads stopped for the whole scan: {why}")),
            }
        }
        let (mut verdict, graph) = in_place(request, prepared);
        verdict.notes.extend(note);
        (verdict, graph.and_then(analyse))
    });
    #[cfg_attr(not(linux_sys), expect(unused_mut))]
    let mut done =
        done.unwrap_or_else(|halt| (Found::default().into_verdict(Some(halt), None), None));
    #[cfg(linux_sys)]
    if sys::stop::failed_calls() != failed_calls {
        done.0.notes.push("the scan made a call of the program's fail with EINTR".into());
    }
    done
}

/// The heap's graph, for holders that may never be asked for.
pub fn copy_graph(request: Request) -> Option<Graph> {
    with_prepared(request, |prepared| in_place(request, prepared).1).ok()?
}

/// Whether the program has the debug info that names fields.
pub fn has_types() -> bool {
    crate::debuginfo::may_use_loader()
        && sys::on_side_stack(|| typed::with_session(&modules::loaded(), |it| it.is_some()))
}

fn with_prepared<R>(request: Request, work: impl FnOnce(&Prepared) -> R) -> Result<R, Halt> {
    let _work = crate::internal::footprint::OwnWork::begin();
    // No probes in a mid-run report: they would disturb the inner allocator's own statistics.
    let wants_probes = (request.at_exit || request.only.is_some())
        && config::get().shim.is_some()
        && BlockSource::now() == BlockSource::Records
        && !allocators::is_plain_system();
    let is_probed = wants_probes && crate::debuginfo::loader_is_usable() && Probes::are_possible();
    // Work on a side stack, so that no block address is left where a later scan would find it.
    sys::on_side_stack(|| {
        let mut prepared = Prepared::new(is_probed, request)?;
        if wants_probes && !is_probed {
            prepared.doubts.add(Doubt::Unprobed);
        }
        Ok(work(&prepared))
    })
}

fn in_place(request: Request, prepared: &Prepared) -> (Verdict, Option<Graph>) {
    let mut found = Found::new(prepared);
    let mut scan = |types: Option<&mut typed::Session>| {
        freeze::with_frozen(request, prepared, types.is_some(), |frozen, deadline| {
            let mut reader = Reader::new(deadline)?;
            examine::examine(frozen, &mut reader, (request, prepared), (types, None), &mut found)
        })
    };
    let outcome = match request.purpose {
        Purpose::Verdict => scan(None),
        _ => typed::with_session(&prepared.modules, scan),
    };
    stale_records::count_as_freed(&found.stale);
    let graph = found.graph.take();
    match request.purpose {
        Purpose::Holders => (Verdict::default(), graph),
        _ => (found.into_verdict(outcome.err(), Some(prepared)), graph),
    }
}
