//! Turning capture on, at the first captured call that can be recorded.

use super::switch::HAS_STARTED;
use super::{imports, libc, note_missing, room, wanted};
use crate::config;
use crate::internal::route::InnerCall;
use crate::internal::{self, ArenaKind};
use crate::ledger::{domains, hook_blocks};
use crate::settings::sources::Source;
use crate::sys::symbols;
use std::sync::atomic::Ordering::Relaxed;

/// Starts capture, unless it has started.
pub fn start() {
    if HAS_STARTED.swap(true, Relaxed) {
        return;
    }
    if Source::Malloc.is_in(config::get().settings.installed.sources) && symbols::has_loader() {
        libc::cpp::find_operators();
    }
    let _uncaptured = InnerCall::begin();
    internal::with_arena(ArenaKind::Unscanned, || {
        let mut set = wanted();
        if set == 0 {
            return;
        } else if !symbols::has_loader() {
            return note_missing(set, "that needs Linux with glibc, linked dynamically");
        } else if !config::get().host.can_interpose() {
            return note_missing(set, "that works only in an executable, and this is a library");
        }
        if Source::Malloc.is_in(set) && !libc::malloc::is_first_definition() {
            note_missing(Source::Malloc as u8, "the program has another definition of `malloc`");
            set &= !(Source::Malloc as u8);
        }
        if Source::Malloc.is_in(set) {
            hook_blocks::ensure(&domains::MALLOC);
        }
        room::prepare();
        config::set_captured(set);
        imports::redirect_new();
    });
}
