//! What keeps the memory alive, as it stood near the peak.
//!
//! By the time a program exits, `main`'s locals are gone. So each time that the live bytes have risen
//! by a fifth, a scan copies the heap's graph. Only the last of those copies matters, so it is not
//! analysed until a report needs it or the rise has paused.

mod dominators;
mod fields;
mod python;
mod retention;
mod roots;

pub use roots::ProcessLayout;

use super::graph::Graph;
use super::verdict::Holders;
use crate::ledger::aggregate;
use crate::order::sum;
use crate::report::Moment;
use crate::sync::{Count, Locked, SpinLock, retry_until};
use crate::{config, debuginfo, sys};
use std::sync::Arc;
use std::time::Duration;

/// With less than this live, the runtime's own blocks are all that there is to find.
const MIN_LIVE_BYTES: u64 = 16 << 10;

pub struct HeapCopy {
    graph: Graph,
    layout: ProcessLayout,
    moment: Moment,
}

impl HeapCopy {
    /// `None` if there is no memory.
    pub fn new(mut graph: Graph, layout: ProcessLayout, at_ns: u64) -> Option<Self> {
        if config::get().is_python {
            python::gather(&mut graph)?;
        }
        let live_bytes = sum(graph.nodes.iter().map(|node| node.bytes)).max(graph.least_live_bytes);
        Some(Self { graph, layout, moment: Moment { at_ns, live_bytes } })
    }

    /// `None` if there is no memory.
    pub fn analyse(&self) -> Option<Holders> {
        let ((roots, shared), fields) = sys::on_side_stack(|| {
            debuginfo::can_read_names().then_some(())?;
            retention::of(&self.graph, roots::find(&self.graph, &self.layout)?)
        })?;
        let why_no_fields = self.graph.why_untyped.filter(|_| fields.is_none()).map(String::from);
        Some(Holders { roots, shared, fields, why_no_fields, moment: self.moment })
    }
}

#[derive(Clone)]
enum Kept {
    Copied(Arc<HeapCopy>),
    Analysed(Arc<Holders>),
}

static KEPT: SpinLock<Option<Kept>> = SpinLock::new(None);
/// The live bytes when the latest scan for holders began.
static SCANNED_AT_BYTES: Count = Count::new(0);

/// It is held only to swap the value. A forked child that inherits it locked goes without.
fn kept() -> Option<Locked<'static, Option<Kept>>> {
    retry_until(sys::Deadline::after(Duration::from_millis(100)), || KEPT.try_lock())
}

fn keep(new: Option<Kept>) {
    let _freed_after_unlocking = kept().map(|mut kept| std::mem::replace(&mut *kept, new));
}

/// Whether the live bytes have risen enough for a new copy. Only one caller is told so.
pub fn claim_scan() -> bool {
    // Under `ulimit -v` a copy could use up the tracker's allowance, and so end all recording.
    if crate::internal::allowance::is_limited() {
        return false;
    }
    let (live, last) = (aggregate::of_process().current_bytes, SCANNED_AT_BYTES.get());
    live >= MIN_LIVE_BYTES.max(last as u64 / 5 * 6) && SCANNED_AT_BYTES.swap(live as i64) == last
}

/// Whether holders found now would be as near the peak as those that are kept.
pub fn is_near_peak() -> bool {
    let usage = aggregate::of_process();
    usage.current_bytes >= (usage.peak_bytes / 20 * 19).min(SCANNED_AT_BYTES.get() as u64)
}

/// A scan can start late, when the memory that called for it has gone. Its copy then replaces no larger one.
pub fn keep_copy(copy: HeapCopy) {
    let kept_bytes = kept().and_then(|kept| {
        Some(match kept.as_ref()? {
            Kept::Copied(it) => it.moment.live_bytes,
            Kept::Analysed(it) => it.moment.live_bytes,
        })
    });
    if kept_bytes.is_none_or(|bytes| bytes <= copy.moment.live_bytes) {
        keep(Some(Kept::Copied(Arc::new(copy))));
    }
}

pub fn near_peak() -> Option<Arc<Holders>> {
    let known = kept()?.clone()?;
    let copy = match known {
        Kept::Analysed(holders) => return Some(holders),
        Kept::Copied(copy) => copy,
    };
    let holders = Arc::new(copy.analyse()?);
    let is_still_kept = |kept: &Locked<Option<Kept>>| matches!(&**kept, Some(Kept::Copied(it)) if Arc::ptr_eq(it, &copy));
    if let Some(mut kept) = kept().filter(is_still_kept) {
        *kept = Some(Kept::Analysed(holders.clone()));
    }
    Some(holders)
}

/// Whether a copy has waited long enough to be analysed, which frees its memory.
pub fn has_idle_copy() -> bool {
    const IDLE_NS: u64 = 3_000_000_000;
    matches!(kept().as_deref(), Some(Some(Kept::Copied(it))) if config::now_ns() > it.moment.at_ns + IDLE_NS)
}

pub fn forget() {
    keep(None);
    SCANNED_AT_BYTES.set(0);
}
