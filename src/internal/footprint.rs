//! Keeping the tracker's scans and reports out of the program's peak resident size.
//!
//! The kernel has one high-water mark. A rise of that during the tracker's own work is not the program's.

#![deny(unsafe_code)]

use crate::sync::Count;
use crate::sys;

static UNDER_WAY: Count = Count::new(0);
/// The mark as it stood after the latest work, and the highest resident size outside any.
static MARK_AFTER: Count = Count::new(0);
static HIGHEST: Count = Count::new(0);

/// While this lives, a scan or a report is under way.
pub struct OwnWork(());

impl OwnWork {
    pub fn begin() -> Self {
        if UNDER_WAY.add_shared(1) == 0
            && let (Some(now), Some(mark)) = sys::resident_bytes()
        {
            HIGHEST.raise(if mark as i64 > MARK_AFTER.get() { mark } else { now } as i64);
        }
        Self(())
    }
}

impl Drop for OwnWork {
    fn drop(&mut self) {
        MARK_AFTER.raise(sys::resident_bytes().1.unwrap_or(0) as i64);
        UNDER_WAY.add_shared(-1);
    }
}

/// A forked child has a mark of its own, and none of its parent's other threads.
#[cfg(unix)]
pub fn start_anew() {
    [&UNDER_WAY, &MARK_AFTER, &HIGHEST].into_iter().for_each(|count| count.set(0));
}

/// The highest resident size that was seen outside the tracker's work. It includes the tracker's tables.
#[cfg(linux_sys)]
pub fn highest_resident_bytes() -> u64 {
    crate::sync::clamp_to_u64(HIGHEST.get())
}
