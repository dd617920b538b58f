//! Each domain's table of hook blocks, behind its lock.

use super::table::HookBlocks;
use crate::hash::Map;
use crate::internal::Table;
use crate::ledger::domains::{self, DomainState, Rollup};
use crate::ledger::ids::SiteId;
use crate::report::Kind;
use crate::sync::{LockVisitor, SpinLock};
use once_cell::race::OnceBox;

/// Indexed by domain id. The heap's entry holds only its failures.
static BY_DOMAIN: Table<OnceBox<SpinLock<HookBlocks>>, 64, 64> = Table::new();
static OPENING: SpinLock<()> = SpinLock::new(());

#[inline]
pub fn of(domain: &DomainState) -> Option<&'static SpinLock<HookBlocks>> {
    BY_DOMAIN.get(domain.id.0)?.get()
}

/// The domain's [`HookBlocks`], created if needed.
pub fn ensure(domain: &DomainState) -> Option<&'static SpinLock<HookBlocks>> {
    of(domain).or_else(|| {
        let _guard = OPENING.lock();
        while BY_DOMAIN.len() <= domain.id.0 as usize {
            BY_DOMAIN.push()?;
        }
        Some(BY_DOMAIN.get(domain.id.0)?.get_or_init(Box::default))
    })
}

/// Finds or creates the named domain and its [`HookBlocks`]. `None` past the limit on domains.
pub fn open(name: &str, kind: Kind, rollup: Rollup) -> Option<&'static DomainState> {
    domains::find_or_open(name, kind, rollup).filter(|domain| ensure(domain).is_some())
}

pub fn each_registry_lock(visit: LockVisitor<'_>) {
    visit(&OPENING);
}

pub fn each_lock(visit: LockVisitor<'_>) {
    BY_DOMAIN.iter().filter_map(|(_, hooked)| hooked.get()).for_each(|hooked| visit(hooked));
}

/// The label of each site's largest labelled block.
pub fn labels() -> Map<SiteId, String> {
    let mut labels = Map::default();
    for hooked in domains::hooked().filter_map(of) {
        labels.extend(
            hooked.lock().labels.iter().map(|(&site, (_, label))| (site, label.to_string())),
        );
    }
    labels
}
