//! `dlclose`, which is how the cache of rules learns that a library's addresses may go to another. It is a
//! weak definition, which passes each call on.

use super::rule_cache;
use crate::host::Host;
use crate::sys::symbols;
use crate::{config, modules};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

std::arch::global_asm!(
    crate::__define_symbols!(@start dlclose),
    "3:",
    crate::__instruction!(jump),
    ".popsection\n.pushsection .data.memledger_dlclose,\"aw\"\n.balign 8",
    ".weak {stub}\n.hidden {stub}\n{stub}: .8byte 3b\n.popsection",
    function = sym dlclose,
    stub = sym STUB,
);

unsafe extern "C" {
    /// The address of the definition above. The name `dlclose` may be the program's own function.
    #[link_name = concat!("memledger_dlclose_", env!("CARGO_PKG_VERSION"))]
    safe static STUB: usize;
}

type Close = unsafe extern "C" fn(*mut c_void) -> c_int;

/// A lookup changes what `dlerror` gives, so it is made at the start, unless a constructor is sooner.
fn next() -> Option<Close> {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if NEXT.load(Relaxed).is_null() && symbols::has_loader() {
        // An earlier definition may pass its calls on to this one, unless this is a library's own.
        let next = match Host::find() {
            Host::Library => symbols::next_definition(c"dlclose"),
            // SAFETY: the handle is allowed.
            _ => unsafe { symbols::lookup(libc::RTLD_NEXT, c"dlclose") },
        };
        NEXT.store(next, Relaxed);
    }
    // SAFETY: it is null or `dlclose`.
    unsafe { std::mem::transmute::<*mut c_void, Option<Close>>(NEXT.load(Relaxed)) }
}

/// Lets the rules of closable libraries be cached, if every library's `dlclose` leads here.
#[inline(never)]
pub fn watch_for_closings() {
    if next().is_some() && config::get().host.can_interpose() {
        // SAFETY: the handle is allowed.
        let first = unsafe { symbols::lookup(libc::RTLD_DEFAULT, c"dlclose") };
        rule_cache::SEES_CLOSINGS.store(first.addr() == STUB, Relaxed);
    }
}

unsafe extern "C" fn dlclose(library: *mut c_void) -> c_int {
    modules::while_closing(|| {
        rule_cache::forget_closable();
        // SAFETY: the caller's promise.
        next().map_or(0, |close| unsafe { close(library) })
    })
}
