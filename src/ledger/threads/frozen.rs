//! Freezing the thread registry for a leak scan.

use super::{REALLOCS_PAUSED, REGISTRY, Registry, ThreadShared, all};
use crate::sync::{Locked, retry_until};
use crate::sys::Deadline;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// While this lives, no thread can begin a realloc, attach or detach.
pub struct FrozenThreads(#[expect(dead_code)] Locked<'static, Registry>);

impl FrozenThreads {
    /// Waits a little for the reallocs that are under way. `None` if the registry is still busy
    /// at the deadline.
    pub fn new(own: Option<&ThreadShared>, deadline: Deadline) -> Option<Self> {
        const REALLOC_TIMEOUT: Duration = Duration::from_secs(1);
        REALLOCS_PAUSED.store(true, SeqCst);
        let reallocs_done_by = Deadline::after(REALLOC_TIMEOUT).min(deadline);
        let is_busy = |thread: &ThreadShared| {
            thread.is_reallocating() && own.is_none_or(|own| !std::ptr::eq(own, thread))
        };
        retry_until(reallocs_done_by, || (!all().any(is_busy)).then_some(()));
        let registry = retry_until(deadline, || REGISTRY.try_lock());
        REALLOCS_PAUSED.store(registry.is_some(), SeqCst);
        registry.map(Self)
    }
}

impl Drop for FrozenThreads {
    fn drop(&mut self) {
        REALLOCS_PAUSED.store(false, SeqCst);
    }
}
