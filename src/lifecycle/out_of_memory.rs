//! The report at a failed heap allocation, after which the program is likely to abort.

use super::{outputs, readiness};
use crate::format::text;
use crate::internal::{self, ArenaKind};
use crate::snapshot::{self, Naming};
use crate::sync::{Count, SpinLock, retry_until};
use crate::{config, debuginfo, leak, sys};
use std::time::Duration;

/// A program may handle many failures, so the files are rewritten no more often than this.
const MIN_GAP_NS: i64 = 1_000_000_000;
/// How long a failing thread waits for the report of another.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Writes the files and, at the first failure, the note. False if there is no memory for that.
pub fn report(is_first: bool) -> bool {
    static NEXT_NS: Count = Count::new(0);
    static WRITING: SpinLock<()> = SpinLock::new(());
    // Another thread that fails meanwhile must not abort the program before the report is out.
    let turn = retry_until(sys::Deadline::after(TIMEOUT), || WRITING.try_lock());
    let is_due = outputs::has_paths() && config::now_ns() as i64 >= NEXT_NS.get();
    if turn.is_none() || !is_due && !is_first {
        return !is_first;
    }
    let write = || {
        let naming = if outputs::has_paths() { Naming::All } else { Naming::ForSummary };
        let mut report = snapshot::full(leak::unchecked(), naming, &[]);
        report.label = Some("out of memory".into());
        if is_first {
            sys::write_stderr(&text::out_of_memory(&report, config::get().settings.heap_limit));
        }
        outputs::save_all(&report, || !super::exit::has_begun())
            .iter()
            .for_each(|failure| outputs::warn(failure));
    };
    let is_written = internal::with_arena(ArenaKind::Scanned, || {
        !config::get().is_barred_by_sandbox()
            && debuginfo::can_read_names()
            && readiness::has_memory(|_| {})
            && std::panic::catch_unwind(|| sys::without_cancellation(|| sys::on_side_stack(write)))
                .is_ok()
    });
    NEXT_NS.set(config::now_ns() as i64 + MIN_GAP_NS);
    is_written
}
