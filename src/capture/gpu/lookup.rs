//! The ways in which a program first reaches a driver: by `dlsym`, or by linking it.

#![expect(
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function it stands for"
)]

use super::{Handler, cuda, thunks, vulkan};
use crate::capture::activation::is_on;
use crate::capture::imports;
use crate::config;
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

fn handler_for(name: &CStr) -> Option<Handler> {
    match name.to_bytes() {
        name @ [b'c', b'u', ..] if config::captures(Source::Cuda) => cuda::handler_for_symbol(name),
        name @ [b'v', b'k', ..] if config::captures(Source::Vulkan) => vulkan::handler_for(name),
        _ => None,
    }
}

/// Whether `name` is a driver's function that capture has to see.
pub(in crate::capture) fn is_captured(name: &CStr) -> bool {
    handler_for(name).is_some()
}

/// Finds the other functions that the handlers call. False if `real` is not to be captured.
fn prepare(name: &CStr, real: *mut c_void, look_up: &dyn Fn(&CStr) -> *mut c_void) -> bool {
    if name.to_bytes().starts_with(b"cu") {
        cuda::prepare(look_up);
        return true;
    }
    // The loader looks up the same names in layers and drivers.
    let is_loader = symbols::is_in_module_named(real, "libvulkan.so");
    is_loader.then(|| vulkan::prepare(look_up)).is_some()
}

/// What a module that links the driver is to call for `name`. `target` is what it calls now, if the
/// loader has looked that up.
pub(in crate::capture) fn for_import(name: &CStr, target: Option<usize>) -> Option<usize> {
    let driver =
        if name.to_bytes().starts_with(b"vk") { c"libvulkan.so.1" } else { c"libcuda.so.1" };
    let look_up = |name: &CStr| match (symbols::next_definition(name), target) {
        (global, _) if !global.is_null() => global,
        // The driver was loaded for a plug-in alone.
        (_, Some(target)) => symbols::near(target as *const c_void, name),
        (_, None) => symbols::in_loaded_library(driver, name),
    };
    if target.is_some_and(|target| target == 0 || thunks::is_thunk(target as *mut c_void)) {
        return None;
    }
    let (handler, real) = (handler_for(name)?, look_up(name));
    let is_the_drivers = !real.is_null() && target.is_none_or(|target| target == real.addr());
    (is_the_drivers && prepare(name, real, &look_up)).then(|| thunks::bind(real, handler).addr())
}
