//! `dlsym`, by which most programs first reach a driver.

#![expect(
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function it stands for"
)]

use super::bindings::{handler_for, prepare};
use super::thunks;
use crate::capture::imports;
use crate::capture::switch::is_on;
use crate::internal::route::{self, InnerCall};
use crate::internal::{self, ArenaKind};
use crate::settings::sources::Source;
use crate::sys::{self, symbols};
use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The `dlsym` that the program would have without this one.
static NEXT_DLSYM: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// What `RTLD_NEXT` and `RTLD_DEFAULT` mean depends on the return address. So any lookup that
/// `intercept` does not answer leaves by a jump.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        ".cfi_startproc",
        "mov rdx, [rsp]",
        "push rdi; push rsi; push rax",
        ".cfi_adjust_cfa_offset 24",
        "call {intercept}",
        "pop rcx; pop rsi; pop rdi",
        ".cfi_adjust_cfa_offset -24",
        "test rax, rax",
        "jz 2f",
        "ret",
        "2: jmp rdx",
        ".cfi_endproc",
        intercept = sym intercept,
    )
}

/// As above.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-32]!",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset x29, -32",
        ".cfi_offset x30, -24",
        "stp x0, x1, [sp, #16]",
        "mov x2, x30",
        "bl {intercept}",
        "mov x16, x1",
        "ldp x2, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "cbz x0, 2f",
        "ret",
        "2: mov x0, x2",
        "br x16",
        ".cfi_endproc",
        intercept = sym intercept,
    )
}

/// Returned in two registers.
#[repr(C)]
struct Interception {
    /// The answer, or null to pass the lookup on.
    function: *mut c_void,
    next_dlsym: *mut c_void,
}

unsafe extern "C" fn intercept(
    library: *mut c_void,
    name: *const c_char,
    caller: *const c_void,
) -> Interception {
    if NEXT_DLSYM.load(Relaxed).is_null() {
        NEXT_DLSYM.store(symbols::next_definition(c"dlsym"), Relaxed);
    }
    let next_dlsym = NEXT_DLSYM.load(Relaxed);
    let mut answer = Interception { function: null_mut(), next_dlsym };
    if name.is_null() || route::get().is_inside() || !Source::ALL.into_iter().any(is_on) {
        return answer;
    }
    // A library that has just been opened is asked for a function before it is used.
    sys::keeping_errno(|| {
        // A lookup frees the last error's message, which is a captured block.
        symbols::next_definition(c"free");
        let _uncaptured = InnerCall::begin();
        internal::with_arena(ArenaKind::Unscanned, imports::redirect_new);
    });
    // SAFETY: `dlsym` takes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    let Some(handler) = handler_for(name) else { return answer };
    if library == libc::RTLD_NEXT {
        return answer;
    }
    let look_up = |name: &CStr| {
        let arguments =
            [library.expose_provenance(), name.as_ptr().expose_provenance(), 0, 0, 0, 0];
        // SAFETY: the handle is the one that the program gave to `dlsym`.
        match unsafe { super::invoke(next_dlsym, arguments) } {
            // For a plug-in, the default includes the libraries that were loaded for it alone.
            0 if library == libc::RTLD_DEFAULT => symbols::near(caller, name),
            function => function as *mut c_void,
        }
    };
    let real = look_up(name);
    if !real.is_null() && !thunks::is_thunk(real) && prepare(name, real, &look_up) {
        // Again, so that `dlerror` tells of this lookup and not of a helper's.
        answer.function = thunks::bind(look_up(name), handler);
    }
    answer
}
