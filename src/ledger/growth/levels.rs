//! The live bytes of each stack at the last reading. Bringing them up to date costs only what has changed.

use crate::config;
use crate::hash::{Map, new_map};
use crate::ledger::ids::{DomainId, SiteId};
use crate::ledger::sites::{self, SameStack};
use crate::ledger::stats::{changed_sites, site_stats};
use crate::ledger::{domains, threads};
use crate::report::Mode;

/// A stack, by the first of its sites, whose live bytes differ from the last reading's.
#[derive(Clone, Copy)]
pub struct Moved {
    pub stack: SiteId,
    pub domain: DomainId,
    pub before: i64,
    pub now: i64,
}

/// Each reading also takes this many sites in turn. That finds the change of a thread which stalled for two
/// readings after it had marked its site.
const SITES_IN_TURN: usize = 8;

pub struct Levels {
    is_known: bool,
    /// The sites that were marked at the last reading. A thread may have marked one and not yet changed it.
    marked_before: Vec<SiteId>,
    next_in_turn: usize,
    same_stack: SameStack,
    /// These three have only what has live bytes.
    sites: Map<SiteId, (SiteId, i64)>,
    pub stacks: Map<SiteId, (DomainId, i64)>,
    pub domains: Map<DomainId, i64>,
}

impl Levels {
    pub const fn new() -> Self {
        Self {
            is_known: false,
            marked_before: Vec::new(),
            next_in_turn: 0,
            same_stack: SameStack::new(),
            sites: new_map(),
            stacks: new_map(),
            domains: new_map(),
        }
    }

    fn sites_to_read(&mut self) -> Vec<SiteId> {
        domains::all().for_each(|domain| _ = domain.epoch.add_shared(site_stats::STEP));
        let marked = changed_sites::take(sites::count());
        let mut ids = std::mem::replace(&mut self.marked_before, marked.clone());
        if !std::mem::replace(&mut self.is_known, true) {
            return (1..=sites::count()).map(SiteId::from_index).collect();
        }
        ids.extend(marked);
        let count = sites::count();
        for _ in 0..SITES_IN_TURN.min(count) {
            self.next_in_turn = self.next_in_turn % count + 1;
            ids.push(SiteId::from_index(self.next_in_turn));
        }
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    pub fn update(&mut self) -> Vec<Moved> {
        let (ids, mut moved) = (self.sites_to_read(), Map::<SiteId, Moved>::default());
        let has_heap_sites = config::get().mode() != Mode::Counters;
        for (&id, bytes) in ids.iter().zip(threads::live_bytes_of_each(&ids)) {
            let Some(domain) = sites::get(id).and_then(|site| Some(site.place()?.domain)) else {
                continue;
            };
            let bytes = if has_heap_sites || !domain.is_heap() { bytes.max(0) } else { 0 };
            let change = bytes - self.sites.get(&id).map_or(0, |it| it.1);
            if change == 0 {
                continue;
            }
            let stack = self.same_stack.first(id);
            if bytes > 0 {
                self.sites.insert(id, (stack, bytes))
            } else {
                self.sites.remove(&id)
            };
            let before = self.stacks.get(&stack).map_or(0, |it| it.1);
            let now = before.saturating_add(change);
            if now > 0 {
                self.stacks.insert(stack, (domain, now))
            } else {
                self.stacks.remove(&stack)
            };
            moved.entry(stack).or_insert(Moved { stack, domain, before, now }).now = now;
            let of_domain = self.domains.entry(domain).or_default();
            *of_domain = of_domain.saturating_add(change);
        }
        self.domains.retain(|_, bytes| *bytes > 0);
        moved.into_values().filter(|it| it.before != it.now).collect()
    }

    /// Of each stack that has live bytes: its largest site, and how many of its sites have any.
    pub fn largest_sites(&self) -> Map<SiteId, (SiteId, u32)> {
        let mut found = Map::<SiteId, ((i64, SiteId), u32)>::default();
        for (&id, &(stack, bytes)) in &self.sites {
            let (largest, count) = found.entry(stack).or_default();
            (*largest, *count) = ((*largest).max((bytes, id)), *count + 1);
        }
        found.into_iter().map(|(stack, (largest, count))| (stack, (largest.1, count))).collect()
    }
}
