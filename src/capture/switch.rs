//! Whether a call is to be recorded.

#![deny(unsafe_code)]

use crate::config;
use crate::internal::route::{self, InnerCall};
use crate::settings::sources::Source;
use crate::sys::symbols;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub static HAS_STARTED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn is_on(source: Source) -> bool {
    !InnerCall::is_under_way() && (config::captures(source) || starts_with(source))
}

/// Libraries' constructors allocate before the tracker's own has run, so their first call starts capture.
#[cold]
fn starts_with(source: Source) -> bool {
    if !HAS_STARTED.load(Relaxed) && symbols::is_libc_ready() && !route::get().is_inside() {
        (config::get().settings.installed.start)();
    }
    config::captures(source)
}
