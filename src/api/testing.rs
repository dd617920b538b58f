//! Assertions about memory, for tests. They hold while other tests run in parallel.
//!
//! The test binary needs the shim: put `memledger::install!();` at its top level.
//!
//! ```
//! use memledger::testing::measure;
//!
//! memledger::install!();
//!
//! fn main() {
//!     let (squares, used) = measure(|| (0..100u64).map(|n| n * n).collect::<Vec<_>>());
//!     used.assert_allocations_at_most(1).assert_peak_at_most(800);
//!
//!     let (_, used) = measure(|| squares.iter().sum::<u64>());
//!     used.assert_no_allocations();
//! }
//! ```

use super::queries;
use crate::format::text;
use crate::internal::{self, ArenaKind};
use crate::leak::Request;
use crate::ledger::ids::ThreadTag;
use crate::ledger::threads::ancestry::{self, Selection};
use crate::ledger::threads::{self, ClosureStats, guard};
use crate::lifecycle::outputs;
use crate::order::OrderBy;
use crate::report::LeakStatus;
use crate::sync::clamp_to_u64;
use crate::{config, snapshot, sys};
use std::fmt::{self, Write};
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const SITES_SHOWN: usize = 5;

/// What a closure did on the heap, on its own thread. See [`measure`].
pub struct Measurement(ClosureStats);

#[track_caller]
fn require_heap_tracking() {
    let config = config::get();
    assert!(
        config.shim.is_some(),
        "memledger's shim is not installed: add `memledger::install!();` to the top level of this test binary"
    );
    assert!(
        !config.is_off(),
        "memledger's tracking is off (MEMLEDGER_MODE), so nothing can be measured"
    );
}

/// Runs `work`, and returns its result with what it allocated. Other threads are not counted.
///
/// The figures are exact in every mode but `off`. The [module](self) has an example.
///
/// # Panics
/// If the shim is not installed, or tracking is off.
#[track_caller]
#[must_use = "it checks nothing until the measurement is used"]
pub fn measure<R>(work: impl FnOnce() -> R) -> (R, Measurement) {
    /// Ends the measurement if `work` panics.
    struct Unwinding;
    impl Drop for Unwinding {
        fn drop(&mut self) {
            end_measuring();
        }
    }
    require_heap_tracking();
    let by_helpers = allocations_by_helpers();
    assert!(begin_measuring().is_some(), "memledger has no memory to measure with");
    let unwinding = Unwinding;
    let result = std::hint::black_box(work());
    std::mem::forget(unwinding);
    let measured = end_measuring().unwrap_or_default();
    if allocations_by_helpers() > by_helpers {
        note_helpers(Location::caller());
    }
    (result, Measurement(measured))
}

/// How many allocations the live threads that this one started have made.
fn allocations_by_helpers() -> i64 {
    let Some(own) = guard::current_thread().map(|thread| thread.tag().number()) else { return 0 };
    let is_helper = |number| number != own && ancestry::descends_from(number, own);
    let live = threads::all().filter(|thread| thread.is_attached());
    live.filter(|it| is_helper(it.tag().number())).map(|it| it.counters.sums.blocks.get()).sum()
}

fn note_helpers(place: &Location<'_>) {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    if !IS_NOTED.swap(true, Relaxed) {
        // The text is the tracker's, so that an outer measurement does not count it.
        internal::with_arena(ArenaKind::Unscanned, || {
            outputs::warn(&format!(
                "measure at {place} counts only its own thread, and threads that this one started \
                 also allocated meanwhile"
            ));
        });
    }
}

fn begin_measuring() -> Option<()> {
    let mut guard = guard::enter()?;
    internal::reserve(&mut guard.measuring, 1)
        .then(|| guard.measuring.push(ClosureStats::default()))?;
    guard.choose_route();
    Some(())
}

fn end_measuring() -> Option<ClosureStats> {
    let mut guard = guard::enter()?;
    let measured = guard.measuring.pop();
    guard.choose_route();
    measured
}

impl Measurement {
    /// The number of allocations and reallocs.
    pub fn allocations(&self) -> u64 {
        self.0.blocks
    }

    /// Bytes allocated. A realloc adds its new size.
    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    /// How far the thread's live bytes rose above what they were at the start.
    pub fn peak_bytes(&self) -> u64 {
        clamp_to_u64(self.0.peak_bytes)
    }

    /// Bytes allocated less bytes freed.
    pub fn net_bytes(&self) -> i64 {
        self.0.net_bytes
    }

    /// Panics, listing the call sites, if anything was allocated.
    #[track_caller]
    pub fn assert_no_allocations(&self) -> &Self {
        self.assert_allocations_at_most(0)
    }

    /// Panics, listing the call sites, if the number of allocations exceeds the limit.
    #[track_caller]
    pub fn assert_allocations_at_most(&self, count: u64) -> &Self {
        self.require("the number of allocations", self.allocations(), count)
    }

    /// Panics, listing the call sites, if the bytes allocated exceed the limit.
    #[track_caller]
    pub fn assert_bytes_at_most(&self, bytes: u64) -> &Self {
        self.require("the number of bytes allocated", self.bytes(), bytes)
    }

    /// Panics, listing the call sites, if the peak exceeds the limit.
    #[track_caller]
    pub fn assert_peak_at_most(&self, bytes: u64) -> &Self {
        self.require("the peak in bytes", self.peak_bytes(), bytes)
    }

    #[track_caller]
    fn require(&self, what: &str, found: u64, most: u64) -> &Self {
        assert!(
            found <= most,
            "{what} was {found}, but at most {most} is allowed{}",
            self.describe_sites()
        );
        self
    }

    fn describe_sites(&self) -> String {
        let totals = self.0.sites.iter().map(|(&site, &totals)| (site, totals));
        let mut report =
            guard::visit(ArenaKind::Scanned, || sys::on_side_stack(|| snapshot::of_sites(totals)))
                .unwrap_or_default();
        report.sites.order_by(|site| std::cmp::Reverse(site.total_bytes));
        let mut description = String::new();
        for site in report.sites.iter().take(SITES_SHOWN) {
            let stack = text::stack(&report, site);
            let _ = write!(
                description,
                "\n{} bytes in {} allocations at\n{}",
                site.total_bytes,
                site.total_blocks,
                stack.trim_end()
            );
        }
        if let Some(more @ 1..) = report.sites.len().checked_sub(SITES_SHOWN) {
            let _ = write!(description, "\nand at {more} more sites");
        }
        description
    }
}

impl fmt::Debug for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Measurement")
            .field("allocations", &self.allocations())
            .field("bytes", &self.bytes())
            .field("peak_bytes", &self.peak_bytes())
            .field("net_bytes", &self.net_bytes())
            .finish()
    }
}

/// Runs `work`, and panics if a heap block or a token that it made is then lost.
///
/// Blocks that other threads make meanwhile count too, if it or its caller started them, or C did.
/// Those of other tests do not. What it returns, or puts where the program can reach it, is no leak.
/// Suppressions apply.
///
/// ```no_run
/// memledger::install!();
///
/// fn main() {
///     memledger::testing::assert_no_leaks(|| drop(vec![0u8; 100]));
/// }
/// ```
///
/// # Panics
/// If a block is lost or possibly lost, and also if there is no complete verdict, as without the
/// shim or outside `full` mode.
#[track_caller]
pub fn assert_no_leaks<R>(work: impl FnOnce() -> R) -> R {
    /// Restores the thread's original number on drop.
    struct Renumbered(ThreadTag);
    impl Drop for Renumbered {
        fn drop(&mut self) {
            guard::enter().into_iter().for_each(|mut guard| guard.set_tag(self.0));
        }
    }
    #[inline(never)]
    fn run_apart<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    require_heap_tracking();
    let from_ms = next_tick();
    // A fresh thread number distinguishes the closure's blocks from all others.
    let (renumbered, number) = guard::enter()
        .map(|mut guard| (Renumbered(guard.thread.tag()), renumber(&mut guard)))
        .unzip();
    let result = run_apart(work);
    let caller = renumbered.as_ref().map_or(0, |old| old.0.number());
    drop(renumbered);
    let during_ms = [from_ms, sys::coarse_ms()];
    require_no_leaks(Selection { closure: number.unwrap_or(0), caller, during_ms });
    std::hint::black_box(result)
}

/// Waits until the clock of blocks' ages moves, so that no earlier block has the time it returns.
fn next_tick() -> u32 {
    let before = sys::coarse_ms();
    while cfg!(leak_scan) && sys::coarse_ms() == before {
        sys::sleep(Duration::from_micros(200));
    }
    before.wrapping_add(1)
}

fn renumber(state: &mut crate::ledger::threads::ThreadLocalState) -> u32 {
    let old = state.thread.tag();
    let new = ThreadTag::new(ancestry::next_number(), old.name());
    ancestry::set_parent(new.number(), old.number());
    crate::ledger::tests::renumber(old, new);
    state.set_tag(new);
    new.number()
}

#[inline(never)]
#[track_caller]
fn require_no_leaks(only: Selection) {
    let marker = 0u8;
    let (report, unclear_bytes) =
        queries::scan_from(&marker, Request { only: Some(only), ..Request::default() });
    let (leaks, place) = (&report.leaks, Location::caller());
    if let Some(bytes) = leaks.found_bytes() {
        panic!("the closure leaked {bytes} bytes\n{}", text::leaks(&report));
    }
    assert!(
        leaks.status == LeakStatus::Complete,
        "no leak verdict: {}\n{}",
        leaks.reason.as_deref().unwrap_or_default(),
        text::leaks(&report)
    );
    if let bytes @ 1.. = leaks.suspect_bytes() {
        panic!("the closure possibly leaked {bytes} bytes\n{}", text::leaks(&report));
    }
    if unclear_bytes > 0 {
        outputs::warn(&format!(
            "assert_no_leaks at {place} does not count {unclear_bytes} bytes that were lost \
             meanwhile on threads which other code started, such as a shared pool's"
        ));
    }
}

#[cfg(test)]
mod tests {
    /// The library's own test binary has no shim.
    #[test]
    #[should_panic = "add `memledger::install!();`"]
    fn measuring_without_the_shim_fails_and_says_what_to_add() {
        let _ = super::measure(|| ());
    }
}
