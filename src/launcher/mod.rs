//! What `memledger run` needs beyond the tracker: the functions that its library defines so as to follow a
//! program to its end, and what the command itself asks of this crate.

#![expect(
    missing_docs,
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function of its name"
)]

mod environment;
pub mod exec;
pub mod exit;
pub mod guests;
mod next;
pub mod programs;
pub mod stderr;
pub mod threads;

use crate::config;
use crate::internal::{self, ArenaKind, route::InnerCall};
use crate::lifecycle::{self, outputs};
use crate::report::Report;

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

/// Shows what is wrong with the settings, for a launcher that collects the reports.
pub fn show_warnings() {
    outputs::show_warnings();
}

/// Writes and shows a merged report as the settings ask. Returns whether it passes the gate, and the
/// status that `MEMLEDGER_EXIT_CODE` gives for one that does not.
pub fn present(report: &Report) -> (bool, u8) {
    outputs::save_all(report, || true).iter().for_each(|failure| outputs::warn(failure));
    outputs::show_summary(report);
    (lifecycle::exit::passes_the_gate(&report.leaks), config::get().settings.exit_code)
}
