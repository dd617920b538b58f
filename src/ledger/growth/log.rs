//! The live bytes of each stack, and the resident size, at each reading, in bounded space.
//!
//! Many stacks can belong to one line, which is not known until they have names. So all but the very
//! smallest are kept, and there are fewer readings if there are many stacks.

use crate::ledger::ids::{DomainId, SiteId};
use crate::order::{grouped, sum};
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
    pub stacks: Arc<[(SiteId, u64)]>,
}

/// When it is full, every other reading is dropped, and half as many are taken from then on.
pub struct Log {
    pub readings: Vec<StepReading>,
    offered: u64,
    stride: u64,
}

impl Log {
    pub const fn new() -> Self {
        Self { readings: Vec::new(), offered: 0, stride: 1 }
    }

    /// `stacks` has the live bytes of each.
    pub fn offer(&mut self, at_ns: u64, stacks: impl Iterator<Item = (DomainId, SiteId, i64)>) {
        self.offered += 1;
        if !(self.offered - 1).is_multiple_of(self.stride) {
            return;
        }
        let stored: usize = self.readings.iter().map(|it| it.stacks.len()).sum();
        if self.readings.len() == MAX_READINGS || stored + MAX_STACKS_OF_A_READING > MAX_STACKS {
            self.readings = std::mem::take(&mut self.readings).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
        let by_domain = stacks.map(|(domain, site, bytes)| (domain.0, (site, clamp_to_u64(bytes))));
        let (mut domains, mut stacks) = (Vec::new(), Vec::new());
        for (domain, of_domain) in grouped(by_domain.collect()) {
            domains.push((DomainId(domain), sum(of_domain.iter().map(|it| it.1))));
            stacks.extend(of_domain);
        }
        if stacks.len() > MAX_STACKS_OF_A_READING {
            stacks.select_nth_unstable_by_key(MAX_STACKS_OF_A_READING, |&(site, bytes)| {
                (Reverse(bytes), site)
            });
            stacks.truncate(MAX_STACKS_OF_A_READING);
        }
        let may_read = !config::get().is_barred_by_sandbox();
        let resident_bytes = may_read.then(sys::resident_bytes).and_then(|(now, _)| now);
        self.readings.push(StepReading { at_ns, resident_bytes, domains, stacks: stacks.into() });
    }
}
