//! Lines for a scan in `sampled` mode. It finds every block, but only the samples among them have a stack.
//!
//! So each class has an exact total, and an estimate for each site. The estimates are fitted to the total, as far
//! as chance can explain the difference. The rest is what no sample accounts for, such as C's blocks.

use super::verdict::{Finding, Verdict};
use crate::config;
use crate::ledger::ids::{NO_SCOPE, SiteId};
use crate::ledger::sites::{self, Place};
use crate::ledger::stats::site_stats::Weight;
use crate::order::{grouped, sum};
use crate::report::Mode;

/// The estimates may be stretched by this many standard deviations.
const MAX_DEVIATIONS: f64 = 3.0;

pub fn is_sampled() -> bool {
    config::get().mode() == Mode::Sampled
}

fn sampled_place(site: SiteId) -> Option<Place> {
    sites::get(site)?.place().filter(|place| place.domain.is_heap())
}

/// The bytes and blocks that one block counts for at its site. `None` if it has no stack.
#[inline]
pub fn stands_for(site: SiteId, bytes: u64) -> Option<[u64; 2]> {
    match is_sampled().then(|| sampled_place(site)).flatten() {
        None => Some([bytes, 1]),
        Some(place) if place.is_unsampled() => None,
        Some(_) => {
            let weight = Weight::sampled(bytes, config::get().settings.sample_period);
            Some([weight.bytes as u64, Weight::count_of(weight.blocks, true)])
        }
    }
}

/// For each heap, by its id, the site of the blocks that have no stack. Finding one takes a lock.
#[derive(Clone, Copy)]
pub struct UnsampledSites([SiteId; crate::ledger::ids::HEAPS]);

impl UnsampledSites {
    /// `None` unless the mode is `sampled`.
    pub fn find() -> Option<Self> {
        let site = |heap| sites::without_stack(Place::unsampled(heap, NO_SCOPE));
        let heaps = [crate::ledger::ids::HEAP_ID, crate::ledger::ids::MALLOC_ID];
        is_sampled().then(|| Self(heaps.map(site)))
    }

    pub fn of_rust(self) -> SiteId {
        self.0[0]
    }

    /// That of the heap which `site` is in.
    pub fn beside(self, site: SiteId) -> SiteId {
        self.0[sampled_place(site).map_or(0, |place| place.domain.0 as usize)]
    }
}

/// Call it on findings in which the sites without a stack have the exact totals, and the others estimates.
pub fn fit_to_totals(verdict: &mut Verdict, unsampled: UnsampledSites) {
    let findings = std::mem::take(&mut verdict.findings).into_values();
    let by_class = findings.map(|it| ((unsampled.beside(it.site), it.classification.class), it));
    for ((rest_site, _), findings) in grouped(by_class.collect()) {
        let (totals, mut rows): (Vec<_>, _) =
            findings.into_iter().partition(|it| it.site == rest_site);
        let Some(largest) = totals.iter().max_by_key(|it| it.bytes) else { continue };
        let (bytes, blocks) =
            (sum(totals.iter().map(|it| it.bytes)), sum(totals.iter().map(|it| it.blocks)));
        let total = Finding { bytes, blocks, largest_bytes: 0, ..largest.clone() };
        fit(&mut rows, total, config::get().settings.sample_period);
        verdict.findings.extend(rows.into_iter().map(|it| ((it.site, it.classification), it)));
    }
}

/// Makes `rows` add up to `total`, which becomes one of them if it has much more than they do.
fn fit(rows: &mut Vec<Finding>, total: Finding, period: u64) {
    // A large block is nearly sure to be sampled, so its row is nearly exact.
    let variance_of = |row: &Finding| {
        let size = row.bytes / row.blocks.max(1);
        row.bytes as f64 * (Weight::sampled(size, period).bytes as f64 - size as f64).max(0.0)
    };
    let (variance, estimate) =
        (rows.iter().map(variance_of).sum::<f64>(), sum(rows.iter().map(|it| it.bytes)));
    let (missing, all) = (total.bytes as f64 - estimate as f64, [total.bytes, total.blocks]);
    if missing > MAX_DEVIATIONS * variance.sqrt() && total.blocks > rows.len() as u64 {
        let blocks = total.blocks.saturating_sub(sum(rows.iter().map(|it| it.blocks))).max(1);
        rows.push(Finding { bytes: total.bytes - estimate, blocks, ..total });
    } else if variance > 0.0 {
        for row in rows.iter_mut() {
            let bytes = row.bytes as f64 + missing * variance_of(row) / variance;
            let bytes = bytes.max(row.largest_bytes as f64);
            (row.blocks, row.bytes) =
                ((row.blocks as f64 * bytes / row.bytes.max(1) as f64) as u64, bytes as u64);
        }
    }
    share_out(all[0], rows.iter_mut().map(|it| &mut it.bytes).collect());
    // Each row has at least the one block that was sampled.
    rows.iter_mut().for_each(|row| row.blocks = row.blocks.saturating_sub(1));
    share_out(
        all[1].saturating_sub(rows.len() as u64),
        rows.iter_mut().map(|it| &mut it.blocks).collect(),
    );
    rows.iter_mut().for_each(|row| row.blocks += 1);
}

/// Scales the parts so that they add up to `total`. The running sum is rounded.
fn share_out(total: u64, parts: Vec<&mut u64>) {
    let are_all_zero = parts.iter().all(|it| **it == 0);
    let weight = |part: u64| u128::from(part) + u128::from(are_all_zero);
    let (whole, mut so_far, mut given) = (parts.iter().map(|it| weight(**it)).sum::<u128>(), 0, 0);
    for part in parts {
        so_far += weight(*part);
        let due = (so_far * u128::from(total) / whole) as u64;
        (*part, given) = (due - given, due);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: u64 = 500_000;

    fn fitted(rows: &[[u64; 2]], [bytes, blocks]: [u64; 2]) -> Vec<[u64; 2]> {
        let row = |&[bytes, blocks]: &[u64; 2]| Finding { bytes, blocks, ..Finding::default() };
        let mut rows = rows.iter().map(row).collect();
        fit(&mut rows, row(&[bytes, blocks]), PERIOD);
        rows.iter().map(|it| [it.bytes, it.blocks]).collect()
    }

    #[test]
    fn chance_is_taken_out_of_the_rows_that_it_is_in() {
        let (huge, small) = ([100_000_000, 1], [9_000_000, 9000]);
        assert_eq!(fitted(&[huge, small], [110_000_000, 10_001]), [huge, [10_000_000, 10_000]]);
        assert_eq!(fitted(&[[500_000, 500]], [3000, 3]), [[3000, 3]]);
    }

    #[test]
    fn what_chance_cannot_explain_is_put_down_to_no_line() {
        let rest = [99_000_000, 99_000];
        assert_eq!(fitted(&[[1_000_000, 1000]], [100_000_000, 100_000]), [[1_000_000, 1000], rest]);
        assert_eq!(fitted(&[], [48, 2]), [[48, 2]]);
    }
}
