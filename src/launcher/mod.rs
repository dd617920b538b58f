//! What `memledger run` needs beyond the tracker: the functions that its library defines so as to follow a
//! program to its end, and what the command itself asks of this crate.

#![expect(
    missing_docs,
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function of its name"
)]

mod environment;
pub mod exec;
pub mod guests;
mod next;
pub mod programs;
pub mod stderr;
pub mod threads;

pub use _exit as _Exit;
pub use outputs::show_warnings;

use crate::config;
use crate::internal::{self, ArenaKind, route::InnerCall};
use crate::lifecycle::exit::{passes_the_gate, report_without_handlers};
use crate::lifecycle::outputs;
use crate::report::Report;
use std::ffi::c_int;

/// The preloaded library's constructor.
pub extern "C" fn before_main() {
    // The settings are read before their variables go.
    config::get();
    let _uncaptured = InnerCall::begin();
    internal::with_arena(ArenaKind::Unscanned, || {
        next::find_all();
        // An executable's own tracker has yet to read the variables, and says when it has.
        if !crate::sys::preloaded::program_has_shim() {
            environment::take_out();
        }
    });
}

/// This and `quick_exit` end a process and run no destructors. Shells end by these.
pub unsafe extern "C-unwind" fn _exit(status: c_int) -> ! {
    let marker = 0u8;
    // SAFETY: the caller's promise.
    unsafe { next::EXIT.get()(report_without_handlers(&marker, status)) }
}

pub unsafe extern "C-unwind" fn quick_exit(status: c_int) -> ! {
    let marker = 0u8;
    // SAFETY: the caller's promise.
    unsafe { next::QUICK_EXIT.get()(report_without_handlers(&marker, status)) }
}

/// What the merged report means for the exit status.
#[derive(Debug)]
pub struct Gate {
    pub has_passed: bool,
    /// `MEMLEDGER_EXIT_CODE` if it has not, and else 0.
    pub exit_code: u8,
}

/// Writes and shows a merged report as the settings ask.
pub fn present(report: &Report) -> Gate {
    outputs::save_all(report, || true).iter().for_each(|failure| outputs::warn(failure));
    outputs::show_summary(report);
    let has_passed = passes_the_gate(&report.leaks);
    Gate { has_passed, exit_code: if has_passed { 0 } else { config::get().settings.exit_code } }
}
