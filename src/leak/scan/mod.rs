//! One scan: freeze the books, stop the threads, mark, and let everything go again.
//!
//! While threads are stopped, one of them may hold any lock, the allocators' included. So that
//! part takes no lock and allocates only straight from the system.

mod arenas;
mod glibc;
mod graph;
mod lost;
mod marker;
#[expect(unsafe_code, reason = "it reads other threads' memory")]
mod reader;
mod roots;
mod stacks;

use super::verdict::{Fate, Verdict};
use super::{Request, hooks};
use crate::ledger::book::{self, BlockId};
use crate::ledger::{accounts, blocks, config, inside, locks, thread, totals};
use crate::own::{DirectVec, granules};
use crate::report::{LeakClass, LeakStatus};
use crate::sync::retry_while;
use crate::sys::{self, signals::SignalsHeld, stop};
use graph::Graph;

type Ranges = DirectVec<std::ops::Range<usize>>;

/// Why a scan did not reach its end.
#[derive(Clone, Copy, PartialEq)]
enum Halt {
    NoProc,
    NoMemory,
    OutOfTime,
    LocalsGone,
}

/// When the scan must be over.
#[derive(Clone, Copy)]
struct Deadline(u64);

impl Deadline {
    fn is_ahead(self) -> bool {
        sys::monotonic_ns() < self.0
    }

    fn check(self) -> Result<(), Halt> {
        if self.is_ahead() { Ok(()) } else { Err(Halt::OutOfTime) }
    }
}

pub fn run(request: Request) -> Verdict {
    let timeout = config::get().settings.leak_timeout;
    let after =
        |ns: u128| Deadline(sys::monotonic_ns().saturating_add(ns.try_into().unwrap_or(u64::MAX)));
    let mut verdict = Verdict::default();
    // Waiting for other checks to finish does not come out of this one's time.
    let queue = after(timeout.as_nanos() * 12);
    // Addresses are handled on a side stack alone, so that none lingers where a later scan looks.
    let outcome = sys::on_roomy_stack(|| {
        let alone = retry_while(|| queue.is_ahead(), || locks::WORLD.try_lock());
        let (alone, mut graph) = (alone.ok_or(Halt::OutOfTime)?, None);
        let outcome = scan(request, after(timeout.as_nanos()), &mut graph, &mut verdict);
        drop(alone);
        graph.inspect(|graph| collect(graph, outcome.is_ok(), &mut verdict));
        outcome
    });
    (verdict.status, verdict.reason) = match outcome {
        Ok(()) => {
            let why = "blocks made while the tracker was at work, as in a signal handler, have no records";
            (LeakStatus::Complete, (totals::UNRECORDED_BYTES.get() > 0).then(|| why.into()))
        }
        Err(Halt::NoProc) => return Verdict::not_run("the leak check cannot read /proc/self"),
        Err(Halt::LocalsGone) => {
            let why = "with `panic = \"abort\"`, the callers of `process::exit` need not keep their locals, so these cannot be told from leaks";
            (LeakStatus::Partial, Some(why.into()))
        }
        Err(Halt::NoMemory) => {
            (LeakStatus::Partial, Some("there was no memory to finish the leak check".into()))
        }
        Err(Halt::OutOfTime) => (
            LeakStatus::Partial,
            Some(format!(
                "the leak check passed its time limit of {timeout:?} (MEMLEDGER_LEAK_TIMEOUT)"
            )),
        ),
    };
    verdict
}

fn scan(
    request: Request,
    deadline: Deadline,
    graph: &mut Option<Graph>,
    verdict: &mut Verdict,
) -> Result<(), Halt> {
    let slots = DirectVec::filled(stop::slots_needed().ok_or(Halt::NoProc)?, stop::Slot::default)
        .ok_or(Halt::NoMemory)?;
    let mut reader = reader::Reader::new(deadline)?;
    let surroundings = stacks::Surroundings {
        graves: thread::graves(),
        thread_stack: inside::current_thread().map_or_else(sys::stack_bounds, |own| own.stack()),
        caller: request.start.0,
    };

    let _quiet = SignalsHeld::new();
    let mut tokens = DirectVec::default();
    let mut books = Vec::new();
    for account in accounts::hooked().filter(|account| hooks::is_judged(account)) {
        let Some(book) = book::of(account) else { continue };
        let book =
            retry_while(|| deadline.is_ahead(), || book.try_lock()).ok_or(Halt::OutOfTime)?;
        for id in book.blocks.keys() {
            if let &BlockId::Token(serial) = id {
                tokens.push(graph::TokenNode::new(account.id, serial)).ok_or(Halt::NoMemory)?;
            }
        }
        books.push(book);
    }
    let frozen = blocks::Frozen::new(|| deadline.is_ahead()).ok_or(Halt::OutOfTime)?;

    let stopped = stop::stop_others(&slots, request.at_exit, deadline.0);
    verdict.unstopped_threads = stopped.threads().filter(Option::is_none).count() as u32;
    deadline.check()?;
    if granules::exhausted() {
        return Err(Halt::NoMemory);
    } else if !stopped.listed_all {
        return Err(Halt::NoProc);
    }
    reader.avoid_waiting_for_pages()?;
    let graph = graph.insert(
        Graph::new(&frozen, tokens, request, verdict.unstopped_threads == 0)
            .ok_or(Halt::NoMemory)?,
    );
    roots::mark(graph, &mut reader, &stopped, &surroundings)?;
    if verdict.unstopped_threads > 0 {
        graph.drop_freed().ok_or(Halt::NoMemory)?;
    }
    // Only the landing pads that would drop them keep such locals alive in an optimised build.
    let locals_may_be_gone = cfg!(all(panic = "abort", not(debug_assertions)))
        && request.start.0.is_some_and(|caller| caller.exits);
    if locals_may_be_gone && !graph.is_all_reachable() {
        return Err(Halt::LocalsGone);
    }
    lost::classify(graph, &mut reader)
}

fn collect(graph: &Graph, complete: bool, verdict: &mut Verdict) {
    let settled = |fate: Fate| {
        if complete || fate.class == LeakClass::Reachable { fate } else { Fate::default() }
    };
    let selected = |node: &&graph::Node| node.is_selected;
    for run in graph.nodes.chunk_by(|a, b| a.site == b.site && a.fate() == b.fate()) {
        let sizes = run.iter().filter(selected).map(|node| (node.end - node.start) as u64);
        let sums = sizes.fold([0; 3], |[bytes, blocks, largest], size| {
            [bytes + size, blocks + 1, size.max(largest)]
        });
        if sums[1] > 0 {
            verdict.add(run[0].site, settled(run[0].fate()), sums, None);
        }
    }
    verdict.tokens = graph.tokens.iter().map(|token| (token.key, settled(token.fate))).collect();
    verdict.covers_heap = true;
}
