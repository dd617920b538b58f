//! Keeping a domain's state at a failed allocation, before unwinding frees it.

use super::{Block, BlockId, Book, of};
use crate::hash::Map;
use crate::ledger::accounts::{self, Account};
use crate::ledger::{config, growth, logs, totals};
use crate::report::{EventKind, Failure, Holder};

const MOST_HOLDERS: usize = 32;

impl Book {
    /// Counts the failure of `wanted`, and keeps the state if it is the first that is `final`.
    ///
    /// No two books are locked at once, so the parts are read one after another.
    pub fn fail(account: &Account, wanted: &Block, is_final: bool) {
        let Some(book) = super::ensure(account) else { return };
        logs::event(EventKind::Failure, account.id, None, wanted.size, wanted.site, wanted.maker);
        let is_first = {
            let totals = &mut book.lock().totals;
            totals.failures += 1;
            totals.first_failure.is_none()
        };
        if is_final && is_first {
            let failure = describe(account, wanted);
            book.lock().totals.first_failure.get_or_insert(failure);
        }
    }

    /// Adds each site's blocks to `holders`. A pool's own blocks stand for its segments.
    fn add_holders(&self, holders: &mut Map<u32, Holder>) {
        for (_, block) in self.blocks.iter().filter(|(id, _)| !matches!(id, BlockId::Segment(..))) {
            let holder = holders.entry(block.site).or_insert(Holder {
                site: block.site,
                bytes: 0,
                blocks: 0,
            });
            (holder.bytes, holder.blocks) =
                (holder.bytes.saturating_add(block.size), holder.blocks + 1);
        }
    }
}

fn describe(account: &Account, wanted: &Block) -> Failure {
    let usage = totals::of_account(account);
    let mut failure = Failure {
        at_ns: config::now_ns(),
        size_bytes: wanted.size,
        label: wanted.label.as_deref().map(str::to_owned),
        site: Some(wanted.site),
        current_bytes: usage.current_bytes,
        peak_bytes: usage.peak_bytes,
        driver: std::iter::successors(Some(account), |inner| inner.parent())
            .find_map(|owner| of(owner)?.lock().driver),
        steps: growth::steps(),
        last_step_bytes: account.last_step_bytes.get().try_into().ok(),
        ..Failure::default()
    };
    let mut holders = Map::default();
    let pools: Vec<_> = accounts::hooked()
        .filter(|pool| pool.parent().is_some_and(|parent| parent.id == account.id))
        .collect();
    for part in std::iter::once(account).chain(pools.iter().copied()) {
        let Some(book) = of(part).map(|book| book.lock()) else { continue };
        book.add_holders(&mut holders);
        failure.pending_bytes += book.pending_bytes;
        let is_the_pool =
            if account.parent().is_some() { part.id == account.id } else { part.id != account.id };
        if is_the_pool {
            let cached =
                book.reserved.current.saturating_sub(totals::of_account(part).current_bytes);
            failure.reserved_bytes =
                Some(failure.reserved_bytes.unwrap_or(0) + book.reserved.current);
            failure.cached_bytes = Some(failure.cached_bytes.unwrap_or(0) + cached);
            // Gaps of different pools cannot serve one request, so they are not added up.
            failure.fragmentation =
                (part.id == account.id || pools.len() == 1).then(|| book.fragmentation()).flatten();
        }
    }
    failure.holders = holders.into_values().collect();
    failure.holders.sort_by_key(|holder| (std::cmp::Reverse(holder.bytes), holder.site));
    failure.holders.truncate(MOST_HOLDERS);
    failure
}
