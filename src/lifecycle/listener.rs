//! Answering `memledger inspect` and `memledger watch`.
//!
//! A client sends one byte, and gets a report in JSON. One thread talks to the clients, one at a time. It has a
//! table of descriptors of its own, so the program can neither see its socket nor close it. Another makes the
//! reports, since a scan has to see the program's descriptors. Both stay inside the tracker for life.

use super::{outputs, readiness};
use crate::config;
use crate::format::{Format, words::bytes};
use crate::internal::{self, ArenaKind};
use crate::leak::{self, Purpose, Request};
use crate::ledger::growth;
use crate::report::Report;
use crate::snapshot::{self, Naming};
use crate::sys::{self, HiddenSocket, MemoryLimits, Wakeup, signals};
use crossbeam_utils::atomic::AtomicCell;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// The questions: a report with a verdict and holders, and one without.
const INSPECT: u8 = b'i';
const SNAPSHOT: u8 = b's';
/// How long a client can keep the others waiting: before it asks, and while it takes the answer.
const ASKING_TIMEOUT: Duration = Duration::from_secs(1);
const READING_TIMEOUT: Duration = Duration::from_secs(10);

/// Most children call `exec`, which would leave the socket's folder behind if it came at the wrong moment.
const CHILDS_DELAY: Duration = Duration::from_millis(200);
/// With less room than this under the memory limit, a report has only the counters.
const MIN_ROOM_BYTES: u64 = 24 << 20;

/// Values pass by atomic swaps, so that a forked child inherits no lock.
static QUESTION: AtomicCell<u8> = AtomicCell::new(0);
#[expect(clippy::box_collection, reason = "only one word can be swapped atomically")]
static ANSWER: AtomicCell<Option<Box<Vec<u8>>>> = AtomicCell::new(None);
static ASKED: Wakeup = Wakeup::new();
static ANSWERED: Wakeup = Wakeup::new();
static OPENED: Wakeup = Wakeup::new();
/// Why the socket could not be made, for the thread that has the program's standard error.
static FAILURE: AtomicCell<Option<Box<io::Error>>> = AtomicCell::new(None);

/// Call it before `main`, and in a forked child.
pub fn start() {
    internal::with_arena(ArenaKind::Scanned, || {
        let config = config::get();
        if config.is_off() || config.is_barred_by_sandbox() {
            return;
        } else if sys::is_privileged() {
            return outputs::warn("a setuid program does not listen");
        }
        QUESTION.store(0);
        ANSWER.store(None);
        let threads: [fn(); 2] = [
            || {
                internal::with_arena(ArenaKind::Scanned, answer_questions);
                // The C library would have done this when the program's last thread ended.
                std::process::exit(0)
            },
            || internal::with_arena(ArenaKind::Unscanned, listen),
        ];
        if !threads.into_iter().all(signals::spawn_with_signals_blocked) {
            outputs::warn("MEMLEDGER_LISTEN is ignored: a thread could not be started");
        } else if config::fork_generation() == 0 {
            OPENED.wait(ASKING_TIMEOUT);
        }
    });
}

fn listen() {
    signals::name_thread(c"memledger-ask");
    let has_own_table = sys::descriptors::leave_programs();
    if config::fork_generation() > 0 {
        sys::sleep(CHILDS_DELAY);
    }
    let socket = match has_own_table {
        true => HiddenSocket::new(),
        false => Err(io::Error::other("the system allows neither `close_range` nor `unshare`")),
    };
    OPENED.set();
    let socket = match socket {
        Ok(socket) => socket,
        Err(error) => {
            FAILURE.store(Some(Box::new(error)));
            return ASKED.set();
        }
    };
    loop {
        match socket.accept() {
            Ok(client) => drop(serve(client)),
            // The system is short of descriptors or memory.
            Err(_) => sys::sleep(ASKING_TIMEOUT),
        }
    }
}

fn serve(mut client: UnixStream) -> io::Result<()> {
    let mut question = [0];
    sys::wait_until_ready(&client, false, Instant::now() + ASKING_TIMEOUT)?;
    client.set_nonblocking(true)?;
    client.read_exact(&mut question)?;
    // A client that has gone while it waited for its turn costs no scan.
    if ![INSPECT, SNAPSHOT].contains(&question[0]) || client.read(&mut [0]).is_ok() {
        return Ok(());
    }
    QUESTION.store(question[0]);
    ASKED.set();
    let answer = loop {
        match ANSWER.take() {
            Some(answer) => break answer,
            None => ANSWERED.wait(Duration::MAX),
        }
    };
    let (mut rest, deadline) = (&answer[..], Instant::now() + READING_TIMEOUT);
    while !rest.is_empty() {
        match client.write(rest) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                sys::wait_until_ready(&client, true, deadline)?;
            }
            written => rest = &rest[written?..],
        }
    }
    Ok(())
}

/// Returns once the program's own threads have all ended.
fn answer_questions() {
    const LONGEST_WAIT: Duration = Duration::from_secs(5);
    signals::name_thread(c"memledger");
    let config = config::get();
    // With an interval, the first process has a thread that takes the readings.
    let takes_readings = config.settings.interval.is_zero() || config::fork_generation() > 0;
    let next_due =
        || takes_readings.then(|| Instant::now().checked_add(config.reading_interval()))?;
    let mut due = next_due();
    while !sys::has_only_threads(sys::own_stack_tops().count()) {
        if let Some(error) = FAILURE.take() {
            outputs::warn(&format!("MEMLEDGER_LISTEN is ignored: there is no socket: {error}"));
        }
        if due.is_some_and(|due| Instant::now() >= due) {
            internal::with_arena(ArenaKind::Unscanned, growth::interval);
            due = next_due();
        }
        match QUESTION.take() {
            0 => ASKED.wait(due.map_or(LONGEST_WAIT, |it| {
                it.saturating_duration_since(Instant::now()).min(LONGEST_WAIT)
            })),
            question => {
                // A panic in the report must not affect the program. An empty answer says that there is none.
                let answer = std::panic::catch_unwind(|| report(question)).ok().flatten();
                ANSWER.store(Some(Box::new(answer.unwrap_or_default())));
                ANSWERED.set();
            }
        }
    }
}

fn report(question: u8) -> Option<Vec<u8>> {
    (readiness::has_memory(|_| {}) && !super::exit::has_begun()).then_some(())?;
    let as_json = |report: Report| {
        let mut json = Vec::new();
        report.write(Format::Json, &mut json).ok().map(|()| json)
    };
    if let Some(room) = MemoryLimits::find().room().filter(|&room| room < MIN_ROOM_BYTES) {
        let mut report = snapshot::counters();
        report.process.counters_only = true;
        report.leaks.reason =
            Some(format!("it was declined, since the memory limit leaves only {}", bytes(room)));
        return as_json(report);
    }
    let verdict = match question {
        INSPECT => leak::check(Request { purpose: Purpose::Both, ..Request::default() }),
        _ => leak::unchecked(),
    };
    sys::on_side_stack(|| as_json(snapshot::full(verdict, Naming::All, outputs::suppressions())))
}
