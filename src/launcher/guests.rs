//! What the preloaded copy does for other copies of the tracker in the process.

use super::environment;
use crate::api::scope;
use crate::device::handed_over;
use crate::host::guest::Call;
use crate::internal::{self, ArenaKind};
use crate::ledger::ids::ScopeId;
use crate::sys::{self, symbols};
use crate::{config, mark, step};
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;

pub extern "C" fn memledger_launcher_malloc() -> *mut c_void {
    sys::MALLOC_BEHIND_CAPTURE.load(Relaxed)
}

pub unsafe extern "C" fn memledger_launcher_next(name: *const c_char) -> *mut c_void {
    // SAFETY: the caller gives a C string.
    symbols::next_definition(unsafe { CStr::from_ptr(name) })
}

pub unsafe extern "C" fn memledger_launcher_call_1(call: *const c_void) -> u64 {
    // SAFETY: the caller gives a `Call`.
    match unsafe { call.cast::<Call<'_>>().read() } {
        Call::IsTracking => return (!config::get().stands_down).into(),
        Call::HasReadVariables => internal::with_arena(ArenaKind::Unscanned, environment::take_out),
        Call::Step => step(),
        Call::Mark(name) => mark(name.get()),
        Call::CurrentScope => return scope::current().0.into(),
        Call::ChildScope(parent, name) => {
            return scope::child(ScopeId(parent), name.get())
                .map_or(parent, |child| child.0)
                .into();
        }
        Call::EnterScope(id) => return scope::enter(ScopeId(id)),
        Call::LeaveScope(ticket) => scope::leave(ticket),
        Call::Time(id, duration_ns) => {
            scope::end(ScopeId(id), config::now_ns().saturating_sub(duration_ns))
        }
        hook => return handed_over::take(hook).unwrap_or(0),
    }
    0
}
