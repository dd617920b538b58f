//! Memory usage as reported by a device driver.

use super::calls;
use super::domain::Domain;
use crate::config;
use crate::host::guest::{Call, hand_over};
use crate::ledger::domains;

/// A driver's readings for a domain, for [`Domain::set_gauges`]. A gauge that is not set keeps its
/// previous value.
///
/// ```
/// use memledger::{Domain, Gauges, Kind};
///
/// # let (free, total) = (1 << 30, 8 << 30);
/// let gpu = Domain::new("cuda:0", Kind::Device);
/// gpu.set_gauges(Gauges::new().in_use(total - free).capacity(total));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Gauges {
    pub(super) in_use: Option<u64>,
    pub(super) reserved: Option<u64>,
    pub(super) capacity: Option<u64>,
}

impl Gauges {
    /// No gauges set.
    pub const fn new() -> Self {
        Self { in_use: None, reserved: None, capacity: None }
    }

    /// Bytes in use.
    pub const fn in_use(self, bytes: u64) -> Self {
        Self { in_use: Some(bytes), ..self }
    }

    /// Bytes that the driver holds, in use or not.
    pub const fn reserved(self, bytes: u64) -> Self {
        Self { reserved: Some(bytes), ..self }
    }

    /// The size of the device.
    pub const fn capacity(self, bytes: u64) -> Self {
        Self { capacity: Some(bytes), ..self }
    }
}

impl Domain {
    /// Records the driver's readings. Bytes in use beyond the tracked bytes are reported as
    /// unattributed.
    pub fn set_gauges(self, gauges: Gauges) {
        let figures = [gauges.in_use, gauges.reserved, gauges.capacity];
        hand_over(|| Call::SetGauges(domains::launchers_id(self.id), figures.map(Into::into)));
        calls::with_driver(self.id, |driver, tracked| {
            if let Some(in_use) = gauges.in_use {
                driver.in_use_bytes = Some(in_use);
                driver.peak_in_use_bytes = driver.peak_in_use_bytes.max(Some(in_use));
                driver.unattributed_bytes =
                    Some(i64::try_from(in_use).unwrap_or(i64::MAX).saturating_sub(tracked));
            }
            driver.reserved_bytes = gauges.reserved.or(driver.reserved_bytes);
            driver.capacity_bytes = gauges.capacity.or(driver.capacity_bytes);
            driver.at_ns = config::now_ns();
        });
    }
}
