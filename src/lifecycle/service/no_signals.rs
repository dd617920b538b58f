//! Without signal support, the service thread only makes interval reports.

use super::order::Order;
use crate::lifecycle::outputs;
use crate::settings::Settings;
use std::time::Duration;

pub struct Plan;

impl Plan {
    pub fn new(settings: &Settings) -> Self {
        if !settings.dump_signal.is_empty() {
            outputs::warn("MEMLEDGER_DUMP_SIGNAL is ignored: it needs Linux");
        }
        if settings.report_on_kill {
            outputs::warn("MEMLEDGER_REPORT_ON_KILL is ignored: it needs Linux");
        }
        Self
    }

    pub fn is_empty(&self) -> bool {
        true
    }

    pub fn start(self, serve: fn()) -> bool {
        #[cfg(has_fork)]
        return crate::sys::spawn_detached(serve);
        #[cfg(not(has_fork))]
        return std::thread::Builder::new().spawn(serve).is_ok();
    }
}

pub(super) fn wait(most: Duration) -> Option<Order> {
    std::thread::sleep(most);
    None
}

pub fn die_if_killed() {}
