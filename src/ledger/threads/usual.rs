//! What a thread's usual allocation needs, copied so that one comparison shows it to be current.

use super::local_heap::SIZE_RANGES;
use crate::config;
use crate::internal::{allowance, stamp};
use crate::ledger::blocks::Record;
use crate::ledger::ids::{NO_SITE, SiteId, ThreadTag};
use crate::sys::CoarseClock;

/// The default value covers no allocation, so it sends each one to the slow path.
#[derive(Default)]
pub struct Usual {
    stamp: usize,
    /// The sizes that are within the heap's range of sizes so far.
    least_bytes: usize,
    span_bytes: usize,
    /// A record with only the thread's tag and the fork generation.
    blank: Record,
    /// It can be used even when the rest is not current.
    pub clock: CoarseClock,
}

impl Usual {
    pub fn new(thread_tag: ThreadTag) -> Self {
        let stamp = stamp::get();
        let sizes = SIZE_RANGES[0].get().filter(|&(least, _)| least <= Record::MAX_BYTES);
        match sizes {
            Some((least, greatest)) if !config::is_paused() && !allowance::exhausted() => Self {
                stamp,
                least_bytes: least as usize,
                span_bytes: (greatest.min(Record::MAX_BYTES) - least) as usize,
                blank: Record::new(0, NO_SITE, config::fork_generation(), 0, thread_tag),
                clock: CoarseClock::default(),
            },
            _ => Self::default(),
        }
    }

    /// Whether nothing that was copied has changed since. Attribution is then not paused.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.stamp == stamp::get()
    }

    /// Whether a block of this size needs only a record, and counting.
    #[inline(always)]
    pub fn covers(&self, size: usize) -> bool {
        self.is_current() && size.wrapping_sub(self.least_bytes) <= self.span_bytes
    }

    /// For a size that it covers.
    #[inline(always)]
    pub fn record(&self, size: usize, site: SiteId, born_ms: u32) -> Record {
        self.blank.filled(size, site, born_ms)
    }
}
