//! `dlclose`, which is how the cache of rules learns that a library's addresses may go to another. It is a
//! weak definition, which passes each call on.

use super::rule_cache;
use crate::sys::symbols;
use crate::{config, modules};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

crate::__define_symbols!(@jump dlclose dlclose);

type Close = unsafe extern "C" fn(*mut c_void) -> c_int;

/// A lookup changes what `dlerror` gives, so it is made at the start, unless a constructor is sooner.
fn next() -> Option<Close> {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if NEXT.load(Relaxed).is_null() && symbols::has_loader() {
        NEXT.store(symbols::next_definition(c"dlclose"), Relaxed);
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
        rule_cache::SEES_CLOSINGS.store(symbols::are_in_one_module(first, dlclose as _), Relaxed);
    }
}

unsafe extern "C" fn dlclose(library: *mut c_void) -> c_int {
    modules::while_closing(|| {
        rule_cache::forget_closable();
        // SAFETY: the caller's promise.
        next().map_or(0, |close| unsafe { close(library) })
    })
}
