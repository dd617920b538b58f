//! Memory usage as reported by a device driver.

use super::calls;
use super::domain::Domain;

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
    in_use: Option<u64>,
    reserved: Option<u64>,
    capacity: Option<u64>,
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
        calls::set_gauges(self.id, [gauges.in_use, gauges.reserved, gauges.capacity]);
    }
}
