//! Asking for a report while the program runs.

use crate::internal::ArenaKind;
use crate::leak::{self, Purpose, Request, Start};
use crate::ledger::threads::guard;
use crate::lifecycle::outputs;
use crate::report::{FORMAT_VERSION, Report};
use crate::snapshot::{self, Naming};
use crate::{debuginfo, sys};

/// A signal handler that has interrupted the tracker gets an empty report: it can take no lock.
fn report_by(make: impl FnOnce() -> Report) -> Report {
    guard::visit(ArenaKind::Scanned, || sys::without_cancellation(make))
        .unwrap_or_else(|| Report { format_version: FORMAT_VERSION, ..Report::default() })
}

/// Everything in the ledger now, with symbolized stacks. It runs no leak check.
///
/// Other threads keep running; the figures are exact if none allocates or frees meanwhile. The
/// first call reads the program's debug info, which takes a while. A report's memory is the
/// tracker's, so taking one changes no figure.
///
/// ```
/// memledger::install!();
///
/// fn main() {
///     let block = vec![0u8; 1 << 20];
///     let report = memledger::snapshot();
///     assert_eq!(report.blocks[0].size_bytes, 1 << 20);
///     println!("{report}");
/// }
/// ```
#[must_use]
pub fn snapshot() -> Report {
    report_by(unchecked)
}

/// A [`snapshot`] with a [label](Report::label).
#[must_use]
pub fn labeled_snapshot(label: impl AsRef<str>) -> Report {
    let label = label.as_ref();
    report_by(|| Report { label: Some(label.into()), ..unchecked() })
}

fn unchecked() -> Report {
    let verdict = leak::unchecked();
    sys::on_side_stack(|| snapshot::full(verdict, Naming::All, &[]))
}

/// A report of the counters alone: domains, kinds, the total, scopes and threads.
///
/// It looks at no block or site, so it is cheap enough to poll.
///
/// ```
/// use memledger::{Domain, Kind};
///
/// let _token = Domain::new("cuda:0", Kind::Device).track(4096);
/// assert_eq!(memledger::counters().domain("cuda:0").unwrap().current_bytes, 4096);
/// ```
#[must_use]
pub fn counters() -> Report {
    report_by(|| {
        let mut report = snapshot::counters();
        report.process.counters_only = true;
        report
    })
}

/// A [`snapshot`] with a leak verdict, as at exit. Then the program goes on.
///
/// On Linux the other threads stop only while a copy of the process is made, which is then scanned. Where there
/// can be no copy, they stop for the whole scan. Keyed hook blocks are not judged, since they may yet be freed.
///
/// ```
/// memledger::install!();
///
/// fn main() {
///     let kept = vec![0u8; 1000];
///     match memledger::check_leaks().leaks.leaked_bytes() {
///         Some(bytes) => assert_eq!(bytes, 0),
///         None => println!("there is no leak check in this mode, or on this platform"),
///     }
///     drop(kept);
/// }
/// ```
#[inline(never)]
#[must_use = "it prints nothing: the verdict is in the report"]
pub fn check_leaks() -> Report {
    let marker = 0u8;
    scan_from(&marker, Request::default()).0
}

/// A [`check_leaks`] that also tells what holds the memory now, in [`Report::roots`].
///
/// ```
/// use std::sync::Mutex;
///
/// memledger::install!();
///
/// static CACHE: Mutex<Vec<u8>> = Mutex::new(Vec::new());
///
/// fn main() {
///     CACHE.lock().unwrap().resize(1 << 20, 0);
///     for root in memledger::holders().roots {
///         println!("{} keeps {} bytes alive", root.name, root.retained_bytes);
///     }
/// }
/// ```
#[inline(never)]
#[must_use = "it prints nothing: the holders are in the report"]
pub fn holders() -> Report {
    let marker = 0u8;
    scan_from(&marker, Request { purpose: Purpose::Both, ..Request::default() }).0
}

/// The program's frame on this thread's stack, which is the caller of the one that holds `marker`.
pub(super) fn start_at(marker: &u8) -> Start {
    if debuginfo::loader_is_usable() { Start::here(marker) } else { Start::default() }
}

/// Checks for leaks. This thread's stack is scanned from the caller of the frame holding `marker`.
/// Also returns the verdict's [`unclear_bytes`](leak::Verdict::unclear_bytes).
pub(super) fn scan_from(marker: &u8, request: Request) -> (Report, u64) {
    let mut unclear_bytes = 0;
    let report = report_by(|| {
        let verdict = leak::check(Request { start: start_at(marker), ..request });
        unclear_bytes = verdict.unclear_bytes;
        let naming = if request.only.is_some() { Naming::LeaksOnly } else { Naming::All };
        sys::on_side_stack(|| snapshot::full(verdict, naming, outputs::suppressions()))
    });
    (report, unclear_bytes)
}
