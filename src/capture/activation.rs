//! Turning capture on, at the first captured call that can be recorded.

use super::{imports, libc, note_missing, room, wanted};
use crate::config;
use crate::internal::route::{self, InnerCall};
use crate::internal::{self, ArenaKind};
use crate::ledger::system_code;
use crate::ledger::{domains, hook_blocks};
use crate::settings::sources::Source;
use crate::sys::{self, symbols};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Whether this thread's call is to be recorded.
#[inline(always)]
pub fn is_on(source: Source) -> bool {
    !InnerCall::is_under_way() && (config::captures(source) || starts_with(source))
}

#[cold]
fn starts_with(source: Source) -> bool {
    if !HAS_STARTED.load(Relaxed) && symbols::is_libc_ready() && !route::get().is_inside() {
        start();
    }
    config::captures(source)
}

/// Libraries' constructors allocate before the tracker's own has run, so either may call this.
pub fn start() {
    if HAS_STARTED.swap(true, Relaxed) {
        return;
    }
    if Source::Malloc.is_in(config::get().settings.installed_sources) && symbols::has_loader() {
        libc::cpp::find_operators();
    }
    let _uncaptured = InnerCall::begin();
    internal::with_arena(ArenaKind::Unscanned, || {
        let mut set = wanted();
        if set == 0 {
            return;
        } else if !symbols::has_loader() {
            return note_missing(set, "that needs Linux with glibc, linked dynamically");
        } else if sys::offset_in_program(start as *const () as usize).is_none() {
            return note_missing(set, "that works only in an executable, and this is a library");
        }
        if Source::Malloc.is_in(set) && !libc::malloc::is_first_definition() {
            note_missing(Source::Malloc as u8, "the program has another definition of `malloc`");
            set &= !(Source::Malloc as u8);
        }
        if Source::Malloc.is_in(set) {
            hook_blocks::ensure(&domains::MALLOC);
        }
        system_code::set_allocator(libc::next::MALLOC.address().addr());
        room::prepare();
        config::set_captured(set);
        imports::redirect_new();
    });
}
