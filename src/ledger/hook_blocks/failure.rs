//! Capturing a domain's state at a failed allocation, before unwinding frees its blocks.

use super::block::{BlockId, HookBlock};
use super::figures::FailureRecord;
use super::registry::of;
use super::table::HookBlocks;
use crate::config;
use crate::hash::Map;
use crate::ledger::domains::{self, DomainState};
use crate::ledger::ids::SiteId;
use crate::ledger::{aggregate, growth, logs};
use crate::order::OrderBy;
use crate::report::{EventKind, Failure, Holder};

const MAX_HOLDERS: usize = 32;

/// What is known of how the program goes on after a failed allocation.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    WillRetry,
    Final,
    /// The call was captured. A framework may empty its cache and ask again.
    #[cfg_attr(not(can_capture), allow(dead_code))]
    Unknown,
}

impl HookBlocks {
    /// Counts a failed allocation. It keeps the domain's state at the first that is final, or else at
    /// the latest whose outcome is unknown.
    ///
    /// Only one `HookBlocks` is locked at a time, so the capture is not atomic across domains.
    pub fn fail(domain: &DomainState, wanted: &HookBlock, outcome: Outcome) {
        let Some(hooked) = super::ensure(domain) else { return };
        let &HookBlock { size, site, thread_tag, .. } = wanted;
        logs::event(EventKind::Failure, domain.id, None, size, site, thread_tag);
        let is_wanted = {
            let totals = &mut hooked.lock().totals;
            totals.failures += 1;
            outcome != Outcome::WillRetry && !totals.has_final_failure
        };
        if !is_wanted {
            return;
        }
        let failure = describe(domain, wanted);
        let totals = &mut hooked.lock().totals;
        if !totals.has_final_failure {
            totals.first_failure = Some(failure);
            totals.has_final_failure = outcome == Outcome::Final;
            totals.may_be_retried = outcome == Outcome::Unknown;
        }
    }

    /// Sums the blocks by site into `holders`, keeping the size and label of each site's largest.
    /// Segments are skipped, since the pool's own blocks are counted instead.
    fn add_holders(&self, holders: &mut Map<SiteId, (Holder, u64)>) {
        for (_, block) in self.blocks.iter().filter(|(id, _)| !matches!(id, BlockId::Segment(..))) {
            let (holder, largest) = holders.entry(block.site).or_default();
            (holder.bytes, holder.blocks) =
                (holder.bytes.saturating_add(block.size), holder.blocks + 1);
            if block.size > *largest {
                (holder.label, *largest) = (block.label.as_deref().map(str::to_owned), block.size);
            }
        }
    }
}

/// The domain and its ancestors, except the heap, which hooks do not feed.
fn owners(domain: &DomainState) -> impl Iterator<Item = &DomainState> {
    std::iter::successors(Some(domain), |inner| inner.parent()).filter(|it| !it.id.is_heap())
}

fn within(outer: &DomainState) -> impl Iterator<Item = &'static DomainState> {
    domains::hooked().filter(|part| owners(part).any(|owner| owner.id == outer.id))
}

fn describe(domain: &DomainState, wanted: &HookBlock) -> FailureRecord {
    let usage = aggregate::of_domain(domain);
    let driver = owners(domain).find_map(|owner| Some((owner, of(owner)?.lock().driver.clone()?)));
    let mut failure = Failure {
        at_ns: config::now_ns(),
        size_bytes: wanted.size,
        label: wanted.label.as_deref().map(str::to_owned),
        current_bytes: usage.current_bytes,
        peak_bytes: usage.peak_bytes,
        driver: driver.as_ref().map(|(_, figures)| figures.clone()),
        tracked_since_driver_bytes: driver.and_then(|(owner, figures)| {
            let then = i64::try_from(figures.in_use_bytes?).ok()?;
            owner.meter.published().checked_sub(then.checked_sub(figures.unattributed_bytes?)?)
        }),
        steps: growth::steps(),
        last_step_bytes: domain.last_step_bytes.get().try_into().ok(),
        ..Failure::default()
    };
    let mut layout = None;
    let add = |sum: Option<u64>, bytes| Some(sum.unwrap_or(0).saturating_add(bytes));
    for part in within(domain) {
        let Some(hooked) = of(part).map(|hooked| hooked.lock()) else { continue };
        failure.pending_bytes = failure.pending_bytes.saturating_add(hooked.pending_bytes);
        let Some(parent) = part.parent() else { continue };
        let spare =
            hooked.reserved.current.saturating_sub(aggregate::of_domain(part).current_bytes);
        failure.cached_bytes = add(failure.cached_bytes, spare);
        // An inner pool's segments lie in an outer one's.
        if part.id == domain.id || parent.id == domain.id && domain.parent().is_none() {
            // Gaps of different pools cannot serve one request, so they are not added up.
            layout = failure.reserved_bytes.is_none().then(|| hooked.fragmentation()).flatten();
            failure.reserved_bytes = add(failure.reserved_bytes, hooked.reserved.current);
        }
    }
    FailureRecord { figures: failure, site: wanted.site, holders: holders(domain), layout }
}

/// The sites with the most live bytes in the root domain and all its pools, which compete for the
/// same memory.
fn holders(domain: &DomainState) -> Vec<(SiteId, Holder)> {
    let mut by_site = Map::default();
    for hooked in owners(domain).last().into_iter().flat_map(within).filter_map(of) {
        hooked.lock().add_holders(&mut by_site);
    }
    let mut holders: Vec<_> =
        by_site.into_iter().map(|(site, (holder, _))| (site, holder)).collect();
    holders.order_by(|(site, holder)| (std::cmp::Reverse(holder.bytes), *site));
    holders.truncate(MAX_HOLDERS);
    holders
}
