//! Calls that control tracking: steps, marks, resets, pauses and deliberate leaks.

use crate::host::guest::{Call, Text, hand_over};
use crate::internal::{self, ArenaKind};
use crate::ledger::threads::guard;
use crate::ledger::{self, growth, logs};
use crate::{config, leak, sys};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

fn when_tracking(work: impl FnOnce()) {
    if !config::get().is_off() {
        guard::visit(ArenaKind::Unscanned, work);
    }
}

/// Marks the end of a step: a batch, a frame, a thousand requests.
///
/// Reports then list the sites whose live bytes keep growing from step to step, after a
/// [warm-up](crate::Settings::warmup_steps). That finds the leaks that stay reachable, such as a
/// cache that only grows. A call takes time in proportion to the sites that have changed. With
/// [holders](crate::Settings::holders) on, it may also stop the other threads for a scan.
///
/// ```
/// use memledger::{Domain, Kind};
///
/// let (gpu, mut history) = (Domain::new("cuda:0", Kind::Device), Vec::new());
/// for _ in 0..20 {
///     history.push(gpu.track(4096));
///     memledger::step();
/// }
/// assert_eq!(memledger::snapshot().growth[0].bytes_per_step, 4096);
/// ```
#[inline(never)]
pub fn step() {
    let marker = 0u8;
    hand_over(|| Call::Step);
    when_tracking(growth::step);
    if config::get().settings.holders {
        guard::visit(ArenaKind::Scanned, || {
            sys::without_cancellation(|| leak::watch_for_peak(|| super::queries::start_at(&marker)))
        });
    }
}

/// Names this moment on the timeline.
///
/// ```
/// memledger::mark("epoch 2");
/// assert_eq!(memledger::snapshot().timeline.marks[0].name, "epoch 2");
/// ```
pub fn mark(name: impl AsRef<str>) {
    let name = name.as_ref();
    hand_over(|| Call::Mark(Text::new(name)));
    when_tracking(|| logs::mark(name));
}

/// Sets every peak to its current figure, to leave out a warm-up.
///
/// ```
/// use memledger::{Domain, Kind};
///
/// let gpu = Domain::new("cuda:0", Kind::Device);
/// let _weights = gpu.track(1000);
/// drop(gpu.track(1 << 30));
/// memledger::reset_peaks();
/// assert_eq!(gpu.usage().unwrap().peak_bytes, 1000);
/// ```
pub fn reset_peaks() {
    when_tracking(ledger::reset::peaks);
    when_tracking(leak::forget_holders);
}

/// Sets peaks to their current figures and totals to zero, and starts the timeline anew. Failures
/// and misuse are cleared too. Live blocks stay in the ledger.
///
/// ```
/// use memledger::{Domain, Kind};
///
/// let _weights = Domain::new("cuda:0", Kind::Device).track(1000);
/// memledger::reset();
/// let report = memledger::counters();
/// let gpu = report.domain("cuda:0").unwrap();
/// assert_eq!((gpu.current_bytes, gpu.total_bytes), (1000, 0));
/// ```
pub fn reset() {
    when_tracking(ledger::reset::all);
    when_tracking(leak::forget_holders);
}

/// Stops attribution in the whole process, until [`resume`].
///
/// New blocks are still counted, recorded and checked for leaks. But no stack is taken for them,
/// and they count under one site and in no scope.
///
/// ```
/// memledger::pause();
/// let table = vec![0u8; 1 << 20];
/// memledger::resume();
/// ```
pub fn pause() {
    config::set_paused(true);
}

/// Ends a [`pause`].
pub fn resume() {
    config::set_paused(false);
}

/// Runs `work` with attribution [paused](pause) on this thread alone.
///
/// ```
/// let table = memledger::paused(|| vec![0u8; 1 << 20]);
/// ```
pub fn paused<R>(work: impl FnOnce() -> R) -> R {
    struct Resume;
    impl Drop for Resume {
        fn drop(&mut self) {
            if let Some(mut guard) = guard::enter() {
                guard.pauses = guard.pauses.saturating_sub(1);
            }
        }
    }
    let _resume = guard::enter().map(|mut guard| {
        guard.pauses += 1;
        guard.renew_usual();
        Resume
    });
    work()
}

/// Leaks `value` on purpose. Neither it nor anything that it points to is reported as a leak.
///
/// Use it in place of [`Box::leak`] or [`std::mem::forget`]. For memory that is already leaked,
/// pass a pointer to it.
///
/// ```
/// let config: &'static String = memledger::keep_forever(String::from("verbose"));
/// ```
pub fn keep_forever<'a, T>(value: T) -> &'a mut T {
    let kept = Box::leak(Box::new(value));
    add_root(std::ptr::from_mut(kept).cast());
    kept
}

/// Makes `pointer` a root of the leak scan, by adding it to a linked list in the scanned arena.
fn add_root(pointer: *mut ()) {
    static NEWEST: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());
    let link = internal::with_arena(ArenaKind::Scanned, || {
        Box::leak(Box::new([AtomicPtr::new(pointer), AtomicPtr::default()]))
    });
    let older = NEWEST.swap(link.as_mut_ptr().cast(), Relaxed);
    link[1].store(older, Relaxed);
}
