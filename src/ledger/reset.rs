//! Leaving a warm-up out of the figures. Live blocks stay as they are.

#![deny(unsafe_code)]

use super::accounts::{self, HEAP_ID, KINDS, TOTAL};
use super::series::Series;
use super::{book, config, growth, locks, logs, scopes, sites, thread, totals};
use crate::report::Kind;

/// Sets every peak to its current figure.
pub fn peaks() {
    let _alone = locks::WORLD.lock();
    reset_peaks();
}

fn reset_peaks() {
    for account in accounts::all() {
        let mut book = book::of(account).map(|book| book.lock());
        account.meter.reset_peak(totals::unpublished_if(account.id == HEAP_ID));
        account.start_epoch(totals::of_account(account).current_bytes as i64, config::now_ns());
        book.as_deref_mut().map(book::Book::reset_peaks);
    }
    for kind in KINDS {
        accounts::kind_meter(kind).reset_peak(totals::unpublished_if(kind == Kind::Host));
    }
    TOTAL.reset_peak(totals::unpublished_heap());
    for (row, scope, _) in scopes::rows() {
        let unpublished = totals::unpublished_scope(row, scope);
        // Another thread's earlier high is not ours to clear, so the peak is no longer exact.
        if unpublished.earlier_high > unpublished.delta.max(0) {
            scope.user.set(-1);
        }
        scope.meter.reset_peak(unpublished);
    }
    thread::all().for_each(|thread| thread.counters.tighten());
}

/// Also sets every total to zero, and starts the timeline and the search for growth anew.
pub fn all() {
    // Two resets at once would each take the totals away.
    let _alone = locks::WORLD.lock();
    reset_peaks();
    for account in accounts::all() {
        book::of(account).inspect(|book| book.lock().reset_totals());
        let level = totals::of_account(account).current_bytes;
        *account.series.lock() = Series::new(config::now_ns(), level);
        account.unseen_high.set(0);
    }
    totals::reset_heap();
    thread::reset_names();
    for (id, figures) in (0..).zip(thread::site_figures()) {
        sites::with_tally(id, |tally| tally.add_totals(figures, -1));
    }
    for (row, scope, _) in scopes::rows() {
        scope.sums.add(&totals::scope_sums(row, scope), -1);
        scope.durations.clear();
    }
    logs::reset();
    growth::reset();
}
