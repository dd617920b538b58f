//! Whether an automatic report is wanted, and whether there is memory for one.

use crate::ledger::{domains, scopes, sites};
use crate::{config, sys};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_BEEN_ASKED: AtomicBool = AtomicBool::new(false);

/// Whether an automatic report has been begun. Before exit, a thread of the tracker's makes those.
#[cfg(has_fork)]
pub fn has_thread_reported() -> bool {
    HAS_BEEN_ASKED.load(Relaxed)
}

/// A program that only links the crate gets no report.
pub fn is_used() -> bool {
    config::get().shim.is_some()
        || domains::hooked().next().is_some()
        || scopes::rows().next().is_some()
}

/// A failed allocation in the report would abort the program, and so change its status.
pub fn has_memory(complain: impl FnOnce(&str)) -> bool {
    /// Enough for a slab of each size, a side stack and the writers' buffers.
    const FIXED_BYTES: usize = 20 << 20;
    const BYTES_PER_SITE: usize = 2 << 10;
    HAS_BEEN_ASKED.store(true, Relaxed);
    let bytes = FIXED_BYTES + BYTES_PER_SITE * sites::count();
    // Even if `mmap` fails, `malloc` may be able to reuse memory that the program has freed.
    let _uncaptured = crate::internal::route::InnerCall::begin();
    let fits = sys::has_room_for(bytes) || sys::malloc_has_room_for(bytes);
    if !fits {
        complain("memledger: there is no memory for a report\n");
    }
    fits
}
