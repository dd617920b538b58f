//! The rows for domains and kinds.

use super::site_list::SiteList;
use crate::ledger::accounts::{self, Account, HEAP_ID, KINDS, Standing};
use crate::ledger::book::{self, Book};
use crate::ledger::{config, totals};
use crate::report::{DomainFigures, HEAP, KindUsage, Mode};
use crate::sync::figure;

pub fn all() -> Vec<DomainFigures> {
    accounts::all().map(describe).collect()
}

fn describe(account: &Account) -> DomainFigures {
    let thresholds = account.budget.thresholds();
    let book = book::of(account).map(|book| book.lock());
    let usage = totals::of_account(account);
    let mut row = DomainFigures {
        name: account.name.to_string(),
        kind: account.kind,
        parent: account.parent().map(|parent| parent.name.to_string()),
        device_index: std::iter::successors(Some(account), |inner| inner.parent())
            .find_map(|owner| owner.device_index.get().try_into().ok()),
        counts_in_total: account.standing == Standing::Whole,
        current_bytes: usage.current_bytes,
        peak_bytes: usage.peak_bytes,
        peak_error_bytes: usage.peak_error_bytes,
        peak_at_ns: (usage.peak_bytes > 0).then(|| figure(account.epoch_at_ns.get())),
        budget_bytes: thresholds.map(|thresholds| thresholds.budget),
        pressure: thresholds.map(|thresholds| thresholds.level(usage.current_bytes)),
        failures: book.as_ref().map_or(0, |book| book.totals.failures),
        ..DomainFigures::default()
    };
    match book {
        _ if account.id == HEAP_ID => add_heap(&mut row),
        Some(book) => add_book(&mut row, &book),
        None => {}
    }
    row
}

fn add_heap(row: &mut DomainFigures) {
    let sums = totals::heap_sums();
    (row.total_bytes, row.total_blocks) = (figure(sums.bytes), figure(sums.blocks));
    (row.frees, row.reallocs, row.current_blocks) =
        (figure(sums.frees), figure(sums.reallocs), figure(sums.live_blocks));
    if config::get().mode() == Mode::Full {
        row.sizes = totals::heap_sizes().to_report(
            &totals::HEAP_SIZE_RANGE,
            row.total_bytes,
            row.total_blocks,
        );
    }
}

fn add_book(row: &mut DomainFigures, book: &Book) {
    let totals = &book.totals;
    (row.total_bytes, row.total_blocks, row.current_blocks) =
        (totals.bytes, totals.blocks, book.blocks.len() as u64);
    (row.frees, row.reallocs, row.misuse, row.driver) =
        (totals.frees, totals.reallocs, totals.misuse.clone(), book.driver.clone());
    (row.estimated_bytes, row.permanent_bytes, row.pending_bytes) =
        (book.estimated_bytes, book.permanent_bytes, book.pending_bytes);
    row.ever_estimated = book.ever_estimated;
    row.sizes = totals.sizes.to_report(&totals.size_range, totals.bytes, totals.blocks);
    if row.parent.is_some() {
        (row.reserved_bytes, row.peak_reserved_bytes) =
            (Some(book.reserved.current), Some(book.reserved.peak));
        (row.requested_bytes, row.peak_requested_bytes) =
            (Some(book.requested.current), Some(book.requested.peak));
    }
}

/// The note for a pool that has handed out more than it reserved. The shim counts an arena's bytes
/// whether or not they were reserved.
pub fn beyond_segments(pool: &DomainFigures) -> Option<String> {
    let excess = pool.current_bytes.saturating_sub(pool.reserved_bytes?);
    (excess > 0 && pool.name.split('/').next() != Some(HEAP)).then(|| {
        format!(
            "{:?} has {excess} more bytes in use than reserved, and those are in no total: \
             call `reserve` for each of its segments",
            pool.name
        )
    })
}

/// Adds what takes a look at blocks or sites.
pub fn add_details(rows: &mut [DomainFigures], sites: &SiteList) {
    let peak_blocks = sites.peak_blocks();
    for account in accounts::all() {
        let Some(row) = rows.iter_mut().find(|row| row.name == account.name) else { continue };
        row.at_peak_blocks = peak_blocks.get(&account.id).copied();
        if let Some(book) = book::of(account).map(|book| book.lock()) {
            (row.fragmentation, row.first_failure) =
                (book.fragmentation(), book.totals.first_failure.clone());
        }
    }
}

pub fn kinds(domains: &[DomainFigures]) -> Vec<KindUsage> {
    let describe = |kind| {
        let usage = totals::of_kind(kind);
        KindUsage {
            kind,
            current_bytes: usage.current_bytes,
            peak_bytes: usage.peak_bytes,
            peak_error_bytes: usage.peak_error_bytes,
        }
    };
    KINDS
        .into_iter()
        .filter(|&kind| domains.iter().any(|domain| domain.kind == kind))
        .map(describe)
        .collect()
}
