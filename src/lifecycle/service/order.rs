//! What the signal handlers and the service thread share.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Pid of the process with the service thread, or 0. A forked child inherits only the handlers.
pub static OWNER: AtomicU32 = AtomicU32::new(0);

/// What a signal requests. Each variant holds the signal's name.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub enum Order {
    Dump(&'static str),
    Die(&'static str),
}

pub fn is_owner() -> bool {
    matches!(OWNER.load(SeqCst), owner @ 1.. if owner == std::process::id())
}
