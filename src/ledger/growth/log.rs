//! The live bytes of each stack, and the resident size, at each reading, in bounded space.
//!
//! Many stacks can belong to one line, which is not known until they have names. So all but the very
//! smallest are kept, and there are fewer readings if there are many stacks.

use super::levels::{Levels, Moved};
use crate::hash::{Map, new_map};
use crate::ledger::ids::{DomainId, SiteId};
use crate::sync::clamp_to_u64;
use crate::{config, sys};
use std::cmp::Reverse;
use std::sync::Arc;

const MAX_READINGS: usize = 128;
/// These leave room for at least 16 readings, in 4 MiB.
const MAX_STACKS_OF_A_READING: usize = 1 << 13;
const MAX_STACKS: usize = 1 << 18;

#[derive(Clone)]
pub struct StepReading {
    pub at_ns: u64,
    pub resident_bytes: Option<u64>,
    /// The live bytes of all of each domain's stacks.
    pub domains: Vec<(DomainId, u64)>,
    /// The stacks at this reading or an earlier one, which several share.
    base: Arc<[(SiteId, u64)]>,
    /// The stacks that have changed since then, in order.
    changed: Arc<[(SiteId, u64)]>,
}

impl StepReading {
    /// Each stack that has live bytes, with those.
    pub fn stacks(&self) -> impl Iterator<Item = (SiteId, u64)> {
        let has_changed = |stack| self.changed.binary_search_by_key(&stack, |it| it.0).is_ok();
        let unchanged = self.base.iter().filter(move |it| !has_changed(it.0));
        unchanged.chain(&*self.changed).copied().filter(|it| it.1 > 0)
    }
}

/// When it is full, every other reading is dropped, and half as many are taken from then on.
pub struct Log {
    pub readings: Vec<StepReading>,
    offered: u64,
    stride: u64,
    /// The stacks that have changed since the latest base.
    changed: Map<SiteId, u64>,
}

impl Log {
    pub const fn new() -> Self {
        Self { readings: Vec::new(), offered: 0, stride: 1, changed: new_map() }
    }

    pub fn offer(&mut self, at_ns: u64, levels: &Levels, moved: &[Moved]) {
        self.offered += 1;
        self.changed.extend(moved.iter().map(|it| (it.stack, clamp_to_u64(it.now))));
        if !(self.offered - 1).is_multiple_of(self.stride) {
            return;
        }
        let last_base = self.readings.last().map(|it| it.base.clone());
        let base =
            last_base.filter(|base| self.changed.len() <= base.len() / 4).unwrap_or_else(|| {
                self.changed = new_map();
                largest_stacks(levels)
            });
        let sharing = self.readings.chunk_by(|a, b| Arc::ptr_eq(&a.base, &b.base));
        let stored: usize = sharing
            .map(|run| run[0].base.len() + run.iter().map(|it| it.changed.len()).sum::<usize>())
            .sum();
        if self.readings.len() == MAX_READINGS || stored + MAX_STACKS_OF_A_READING > MAX_STACKS {
            self.readings = std::mem::take(&mut self.readings).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
        let mut domains =
            Vec::from_iter(levels.domains.iter().map(|(&id, &it)| (id, clamp_to_u64(it))));
        let mut changed =
            Vec::from_iter(self.changed.iter().map(|(&stack, &bytes)| (stack, bytes)));
        domains.sort_unstable();
        changed.sort_unstable();
        let may_read = !config::get().is_barred_by_sandbox();
        let resident_bytes = may_read.then(sys::resident_bytes).and_then(|(now, _)| now);
        self.readings.push(StepReading {
            at_ns,
            resident_bytes,
            domains,
            base,
            changed: changed.into(),
        });
    }
}

fn largest_stacks(levels: &Levels) -> Arc<[(SiteId, u64)]> {
    let mut stacks =
        Vec::from_iter(levels.stacks.iter().map(|(&stack, it)| (stack, clamp_to_u64(it.1))));
    if stacks.len() > MAX_STACKS_OF_A_READING {
        stacks.select_nth_unstable_by_key(MAX_STACKS_OF_A_READING, |&(site, bytes)| {
            (Reverse(bytes), site)
        });
        stacks.truncate(MAX_STACKS_OF_A_READING);
    }
    stacks.into()
}
