//! Which thread started which. Only the latest threads are remembered.

use crate::sync::Count;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static LAST_NUMBER: Count = Count::new(0);
/// A ring indexed by thread number: that number in bits 0-31, its parent's in bits 32-63.
static PARENTS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

pub fn next_number() -> u32 {
    (LAST_NUMBER.add_shared(1) + 1) as u32
}

pub fn set_parent(number: u32, parent: u32) {
    PARENTS[number as usize % PARENTS.len()]
        .store(u64::from(parent) << 32 | u64::from(number), Relaxed);
}

fn parent_of(child: u32) -> Option<u32> {
    let entry = PARENTS[child as usize % PARENTS.len()].load(Relaxed);
    Some((entry >> 32) as u32).filter(|&parent| entry as u32 == child && parent < child)
}

/// Whether a later thread has taken the place of this one's entry.
fn is_forgotten(number: u32) -> bool {
    number != MAIN && PARENTS[number as usize % PARENTS.len()].load(Relaxed) as u32 > number
}

/// Thread `number`, then its parent, and so on as far as they are known.
fn lineage(number: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(number), |&child| parent_of(child))
}

/// Whether thread `number` is `ancestor` or one of its descendants.
pub fn descends_from(number: u32, ancestor: u32) -> bool {
    lineage(number).any(|number| number == ancestor)
}

/// The number of the first thread to use the tracker, which is the main one.
pub const MAIN: u32 = 1;

/// The blocks that a closure may have made, itself or by way of other threads.
#[derive(Clone, Copy)]
pub struct Selection {
    /// The number that its thread had while it ran, and the one that it had before.
    pub closure: u32,
    pub caller: u32,
    /// When it began and ended, by [`crate::sys::coarse_ms`].
    pub during_ms: [u32; 2],
}

/// What a block has to do with a closure.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Selected,
    /// It was made meanwhile, by a thread that may have worked for the closure or for other code.
    Unclear,
    Unrelated,
}

impl Selection {
    /// For a block that thread `number` made at `born_ms`.
    pub fn standing_of(self, number: u32, born_ms: u32) -> Standing {
        let [from, until] = self.during_ms;
        if descends_from(number, self.closure) {
            Standing::Selected
        } else if born_ms.wrapping_sub(from) > until.wrapping_sub(from) || number == self.caller {
            Standing::Unrelated
        } else if descends_from(number, self.caller) {
            // The caller started the thread earlier, as it would a pool.
            Standing::Selected
        } else if lineage(number).last().is_some_and(is_forgotten) {
            Standing::Unclear
        } else if !descends_from(number, MAIN) {
            // Nobody is known to have started the thread, as with those of C.
            Standing::Selected
        } else if number == MAIN || parent_of(number) == parent_of(self.caller) {
            // These are the test harness and the other tests.
            Standing::Unrelated
        } else {
            Standing::Unclear
        }
    }
}
