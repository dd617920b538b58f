//! Code that runs by itself: before `main`, around `fork`, on a timer or signal, and at exit.

pub mod exit;
#[cfg(has_fork)]
#[allow(unsafe_code)]
mod fork;
#[cfg(linux_sys)]
mod listener;
mod out_of_memory;
pub mod outputs;
mod readiness;
mod service;
mod startup_files;

use crate::host::{Host, guest};
use crate::internal::{self, ArenaKind};
use crate::ledger::{domains, hook_blocks, locks};
use crate::report::Mode;
use crate::{config, sys};

#[used]
#[allow(unsafe_code)]
#[cfg_attr(all(unix, not(target_vendor = "apple")), unsafe(link_section = ".init_array"))]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static BEFORE_MAIN: extern "C" fn() = before_main;

/// The lowest priority runs last: after thread-local destructors, `atexit` handlers and the
/// program's own destructors.
#[cfg(linux_sys)]
#[used]
#[allow(unsafe_code)]
#[unsafe(link_section = ".fini_array.00000")]
static AT_EXIT: extern "C" fn() = exit::after_own_destructors;

/// The initialisation that is not safe to do inside an allocator call.
extern "C" fn before_main() {
    let config = config::get();
    sys::note_inherited_sandbox();
    sys::announce_process();
    crate::capture::start();
    #[cfg(linux_sys)]
    if config.can_scan() {
        sys::keeping_errno(sys::reserve_round_addresses);
    }
    internal::with_arena(ArenaKind::Unscanned, || {
        sys::note_stderr();
        outputs::prepare();
        if config.tracks_heap() {
            // These are needed when an allocation fails, which is too late to allocate them.
            hook_blocks::ensure(&domains::HEAP);
            locks::create_all();
            crate::heap::on_failure(out_of_memory::report);
        }
        if config.tracks_heap() && config.mode() == Mode::Full {
            sys::use_vdso_clock();
            internal::stamp::advance();
        }
        if config.host == Host::Executable && config.launch.is_some() {
            guest::release_variables();
        }
        sys::keep_loaded();
        // This notes the libraries that were loaded at the start, whose frames are the quickest to unwind.
        if cfg!(linux_sys) && !config.is_off() {
            crate::modules::loaded();
        }
        #[cfg(linux_sys)]
        crate::ledger::tests::prepare();
        #[cfg(can_capture)]
        crate::stack::watch_for_closings();
    });
    // A child starts its listener with `malloc`. An allocator registers its own fork handlers at its first call,
    // and they have to run before the tracker's.
    if config.settings.listen {
        let _uncaptured = internal::route::InnerCall::begin();
        sys::malloc_has_room_for(1);
    }
    #[cfg(has_fork)]
    sys::at_fork(fork::before, fork::in_parent, fork::in_child);
    #[cfg(not(linux_sys))]
    sys::report_at_exit(exit::report);
    #[cfg(windows_sys)]
    sys::when_others_are_gone(crate::ledger::threads::guard::abandon);
    internal::with_arena(ArenaKind::Unscanned, service::start);
    if config.settings.listen {
        #[cfg(linux_sys)]
        listener::start();
        #[cfg(not(linux_sys))]
        internal::with_arena(ArenaKind::Unscanned, || {
            outputs::warn("MEMLEDGER_LISTEN is ignored: it needs Linux")
        });
    }
}
