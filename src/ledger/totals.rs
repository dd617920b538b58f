//! Adding the threads' shares to the shared figures.

#![deny(unsafe_code)]

use super::accounts::{self, Account, HEAP, HEAP_ID, TOTAL};
use super::counters::{self, Sums};
use super::meter::Change;
use super::scope_counts::slack_of;
use super::scopes::{Scope, ScopeSums};
use super::sizes::{Extremes, Histogram};
use super::{config, inside, thread};
use crate::report::{Kind, Usage};
use crate::sync::Count;

/// Heap calls that no thread's state could count, such as those of a signal handler.
pub static STRAY: Sums = Sums::new();
/// The live bytes of such calls' blocks, which have no records.
pub static UNRECORDED_BYTES: Count = Count::new(0);
pub static HEAP_SIZE_RANGE: Extremes = Extremes::new();
/// The sums and sizes at the last reset.
static AT_RESET: Sums = Sums::new();
static SIZES_AT_RESET: Histogram = Histogram::new();

fn gather(shares: impl Iterator<Item = (i64, i64)>) -> Change {
    // A count past the drift limit is being published just now.
    let drift = config::peek().map_or(0, |config| config.drift_bytes.unsigned_abs());
    let settled = shares.filter(|(delta, _)| delta.unsigned_abs() <= drift);
    settled.fold(Change::default(), |sum, (delta, high)| Change {
        delta: sum.delta.wrapping_add(delta),
        earlier_high: sum.earlier_high.max(high),
        ..sum
    })
}

/// What threads have not published of the heap. The caller has published its own.
pub fn unpublished_heap() -> Change {
    let slack = counters::slack(inside::current_thread().is_some(), false);
    Change { slack, ..gather(thread::all().map(|thread| thread.counters.unpublished())) }
}

/// The same, for a meter that the heap may not be part of.
pub fn unpublished_if(heap_is_part: bool) -> Change {
    if heap_is_part { unpublished_heap() } else { Change::default() }
}

pub fn of_account(account: &Account) -> Usage {
    account.meter.read(unpublished_if(account.id == HEAP_ID))
}

pub fn of_kind(kind: Kind) -> Usage {
    accounts::kind_meter(kind).read(unpublished_if(kind == HEAP.kind))
}

pub fn of_process() -> Usage {
    TOTAL.read(unpublished_heap())
}

/// The heap's counts since the last reset.
pub struct HeapSums {
    pub bytes: i64,
    pub blocks: i64,
    pub frees: i64,
    pub reallocs: i64,
    pub live_blocks: i64,
}

fn sums_ever() -> [i64; 4] {
    let all = thread::all().map(|thread| &thread.counters.sums).chain([&STRAY]);
    all.fold([0; 4], |total, sums| {
        std::array::from_fn(|field| total[field].wrapping_add(sums.fields()[field].get()))
    })
}

pub fn heap_sums() -> HeapSums {
    let ever = sums_ever();
    let [bytes, blocks, frees, reallocs] =
        std::array::from_fn(|field| ever[field].wrapping_sub(AT_RESET.fields()[field].get()));
    HeapSums { bytes, blocks, frees, reallocs, live_blocks: ever[1] - ever[2] - ever[3] }
}

pub fn heap_sizes() -> Histogram {
    let sizes = Histogram::new();
    thread::all().for_each(|thread| sizes.add(&thread.sizes, 1));
    sizes.add(&SIZES_AT_RESET, -1);
    sizes
}

/// Other threads' counters are theirs to write, so a reset only notes where they stood.
pub fn reset_heap() {
    AT_RESET.fields().into_iter().zip(sums_ever()).for_each(|(count, sum)| count.set(sum));
    SIZES_AT_RESET.add(&heap_sizes(), 1);
    HEAP_SIZE_RANGE.clear();
}

/// What threads have not published of one scope's heap bytes.
pub fn unpublished_scope(row: u32, scope: &Scope) -> Change {
    let shares = thread::all().filter_map(|thread| thread.scopes.share_in(row));
    let change = gather(shares.map(|share| share.unpublished()));
    let mut slack = slack_of(scope);
    if change.earlier_high == 0 {
        slack.earlier = slack.now;
    }
    Change { slack, ..change }
}

pub fn scope_sums(row: u32, scope: &Scope) -> ScopeSums {
    let sums = ScopeSums::default();
    sums.add(&scope.sums, 1);
    thread::all()
        .filter_map(|thread| thread.scopes.share_in(row))
        .for_each(|share| sums.add(&share.sums, 1));
    sums
}
