//! A scan on a copy of the process. The threads stop only while the copy is made.

use super::collect::Found;
use super::freeze::{self, Frozen};
use super::halt::Halt;
use super::memory::{mappings::Mappings, reader::Reader, uncopied::Uncopied};
use super::prepare::{BlockSource, Prepared};
use super::stale_records::{self, StaleList};
use super::{Analyse, examine, typed};
use crate::config;
use crate::format::{json, words::bytes};
use crate::internal::{allowance, arena};
use crate::leak::doubt::{Doubt, Doubts};
use crate::leak::verdict::{Classification, Finding, Holders, Verdict};
use crate::leak::{Purpose, Request};
use crate::ledger::ids::DomainId;
use crate::ledger::{aggregate, domains};
use crate::sync::{clamp_to_u64, retry_until};
use crate::sys::copy::{self, Child, Mailbox, Side};
use crate::sys::{self, Deadline, MemoryLimits};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

/// How often the room under the memory limit is looked at. The program's writes use it up too, since each page
/// that is written has to be copied.
const POLL: Duration = Duration::from_millis(2);
/// The copy is ended when less than this is left.
const RESERVE_BYTES: u64 = 32 << 20;

type Done = (Verdict, Option<Holders>);

/// What the copy posts.
#[derive(Default, Serialize, Deserialize)]
struct Answer {
    lacked_blocks: bool,
    doubts: Doubts,
    notes: Vec<String>,
    unstopped_threads: u32,
    covers_heap: bool,
    findings: Vec<Finding>,
    tokens: Vec<((DomainId, u64), Classification)>,
    holders: Option<Holders>,
    stale: StaleList,
}

/// There is one copy at a time. This holds the id of the process that has it, which a forked child does not.
struct Turn;

static TURN: AtomicU32 = AtomicU32::new(0);

impl Turn {
    fn take(deadline: Deadline) -> Option<Self> {
        let own = std::process::id();
        retry_until(deadline, || (TURN.swap(own, SeqCst) != own).then_some(()))?;
        Some(Self)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TURN.store(0, SeqCst);
    }
}

/// Or else why the scan has to be made in place.
pub fn scan(request: Request, prepared: &Prepared, analyse: Analyse<'_>) -> Result<Done, String> {
    let cut_short = |halt| Ok((Found::new(prepared).into_verdict(Some(halt), None), None));
    let timeout = config::get().leak_time_limit();
    let Some(_turn) = Turn::take(Deadline::after(timeout.saturating_mul(12))) else {
        return cut_short(Halt::OutOfTime);
    };
    let (limits, needed) = (MemoryLimits::find(), bytes_needed(request, prepared));
    if let Some(room) = limits.room().filter(|&room| room < needed) {
        return Ok(declined(format!("needs about {}, and {} is left", bytes(needed), bytes(room))));
    }
    let mappings = match Mappings::read(true) {
        Ok(mappings) => mappings,
        Err(halt) => return cut_short(halt),
    };
    if let Some(why) = obstacle(prepared).or_else(|| Uncopied::obstacle(&mappings)) {
        return Err(why.into());
    }
    let mut mailbox = Mailbox::new().ok_or("there was no memory for a copy's answer")?;
    let started = freeze::with_frozen(request, prepared, true, |frozen, deadline| {
        let uncopied = Uncopied::read(&mut Reader::new(deadline)?, &mappings)?;
        // A thread that has not stopped may be in the arena.
        let made = arena::while_locked(Deadline::after(POLL * 50), copy::make);
        Ok(match made.unwrap_or(Err(std::io::ErrorKind::ResourceBusy.into())) {
            Ok(Side::Copy(copy)) => copy.run(|| {
                let answer = answer(frozen, (request, prepared), (&uncopied, deadline), analyse);
                mailbox.post(|out| json::write(out, &answer));
            }),
            Ok(Side::Process(child)) => Ok(child),
            Err(error) => Err(error),
        })
    });
    let child = match started {
        Ok(child) => child.map_err(|it| format!("no copy of the process could be made: {it}"))?,
        Err(halt) => return cut_short(halt),
    };
    // The scan keeps to the time limit by itself. The holders are worked out after that.
    match wait_for(child, &limits, Deadline::after(timeout.saturating_mul(3))) {
        Err(Halt::NoMemory) => return Ok(declined("was ended as the room ran out".into())),
        Err(halt) => return cut_short(halt),
        Ok(()) => {}
    }
    let text = mailbox.collect().and_then(|posted| str::from_utf8(posted).ok());
    match text.and_then(|text| json::parse::<Answer>(text).ok()) {
        Some(answer) if answer.lacked_blocks => {
            Err("a part of the heap is withheld from a copy of the process".into())
        }
        Some(answer) => Ok(receive(answer)),
        // What ended the copy could end the program too.
        None => Ok((Verdict::not_run(Doubt::CopyEnded), None)),
    }
}

fn obstacle(prepared: &Prepared) -> Option<&'static str> {
    Some(if config::get().shim.is_none() {
        "a copy of the process needs the tracker as its global allocator"
    } else if sys::is_self_sandboxed() {
        "the program's seccomp filter may forbid a copy of the process"
    } else if allowance::is_limited() {
        "a copy of the process does not fit under `ulimit -v`"
    } else if copy::would_start_a_namespace() {
        "a copy of the process would be the first in a new PID namespace"
    } else if prepared.modules.iter().any(|it| it.path.contains("/vgpreload_")) {
        "Valgrind cannot make a copy of the process"
    } else {
        return None;
    })
}

/// An estimate of what a scan adds, with the page tables of a copy. A copy that needs more is ended in time.
fn bytes_needed(request: Request, prepared: &Prepared) -> u64 {
    let for_chunks = if prepared.source == BlockSource::Records { 0 } else { 64 };
    let for_holders = if request.purpose == Purpose::Verdict { 0 } else { 96 };
    let blocks = domains::heaps().map(|it| clamp_to_u64(aggregate::heap_sums(it.id).live_blocks));
    let resident_bytes = sys::resident_bytes().0.unwrap_or(0);
    blocks.sum::<u64>() * (24 + for_chunks + for_holders)
        + resident_bytes / 256
        + RESERVE_BYTES * 3 / 2
}

fn declined(how: String) -> Done {
    let mut verdict = Verdict::not_run(Doubt::NoRoom);
    verdict.notes.push(format!("under the memory limit, the scan {how}"));
    (verdict, None)
}

fn wait_for(mut child: Child, limits: &MemoryLimits, deadline: Deadline) -> Result<(), Halt> {
    while !child.has_ended() {
        if limits.room().is_some_and(|room| room < RESERVE_BYTES) {
            return Err(Halt::NoMemory);
        }
        super::halt::check_time(deadline)?;
        sys::sleep(POLL);
    }
    Ok(())
}

fn answer(
    frozen: Frozen<'_>,
    (request, prepared): (Request, &Prepared),
    (uncopied, deadline): (&Uncopied, Deadline),
    analyse: Analyse<'_>,
) -> Answer {
    let mut found = Found::new(prepared);
    let scan = |types: Option<&mut typed::Session>| {
        let mut reader = Reader::new(deadline)?;
        examine::examine(
            frozen,
            &mut reader,
            (request, prepared),
            (types, Some(uncopied)),
            &mut found,
        )
    };
    let outcome = match request.purpose {
        Purpose::Verdict => scan(None),
        _ => typed::with_session(&prepared.modules, scan),
    };
    if outcome == Err(Halt::NotInCopy) {
        return Answer { lacked_blocks: true, ..Answer::default() };
    }
    let (graph, stale) = (found.graph.take(), found.stale.list());
    let Verdict { doubts, notes, unstopped_threads, covers_heap, findings, tokens, .. } =
        found.into_verdict(outcome.err(), Some(prepared));
    Answer {
        lacked_blocks: false,
        doubts,
        notes,
        unstopped_threads,
        covers_heap,
        findings: findings.into_values().collect(),
        tokens: tokens.into_iter().collect(),
        holders: graph.and_then(analyse),
        stale,
    }
}

fn receive(answer: Answer) -> Done {
    let Answer { doubts, notes, unstopped_threads, covers_heap, findings, tokens, .. } = answer;
    stale_records::remove_listed(answer.stale);
    let verdict = Verdict {
        doubts,
        notes,
        unstopped_threads,
        covers_heap,
        findings: findings.into_iter().map(|it| ((it.site, it.classification), it)).collect(),
        tokens: tokens.into_iter().collect(),
        ..Verdict::default()
    };
    (verdict, answer.holders)
}
