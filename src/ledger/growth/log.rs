//! The largest sites and the resident size at each reading, in bounded space.

use crate::ledger::ids::{DomainId, SiteId};
use crate::sync::clamp_to_u64;
use crate::{config, sys};

const MAX_READINGS: usize = 128;
const SITES_OF_A_DOMAIN: usize = 8;

#[derive(Clone)]
pub struct StepReading {
    pub at_ns: u64,
    pub resident_bytes: Option<u64>,
    /// `None` stands for the rest of the domain.
    pub sites: Vec<(DomainId, Option<SiteId>, u64)>,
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

    /// `sites` has the live bytes of each.
    pub fn offer(&mut self, sites: impl Iterator<Item = (DomainId, SiteId, i64)>) {
        self.offered += 1;
        if !(self.offered - 1).is_multiple_of(self.stride) {
            return;
        }
        if self.readings.len() == MAX_READINGS {
            self.readings = std::mem::take(&mut self.readings).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
        let mut all: Vec<_> =
            sites.map(|(domain, site, bytes)| (domain, Some(site), clamp_to_u64(bytes))).collect();
        all.sort_by_cached_key(|&(domain, site, bytes)| (domain.0, std::cmp::Reverse(bytes), site));
        let mut sites = Vec::new();
        for of_domain in all.chunk_by(|a, b| a.0 == b.0) {
            let (largest, rest) = of_domain.split_at(SITES_OF_A_DOMAIN.min(of_domain.len()));
            sites.extend(largest);
            let rest_bytes = rest.iter().map(|it| it.2).fold(0, u64::saturating_add);
            sites.push((largest[0].0, None, rest_bytes));
        }
        let may_read = !config::get().is_barred_by_sandbox();
        let resident_bytes = may_read.then(sys::resident_bytes).and_then(|(now, _)| now);
        self.readings.push(StepReading { at_ns: config::now_ns(), resident_bytes, sites });
    }
}
