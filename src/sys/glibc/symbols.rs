//! Looking symbols up past the program's own definitions.

use super::preloaded;
use crate::sys::linux::{image, modules};
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// glibc's own `dlsym`, though the program defines one.
///
/// # Safety
/// The handle is an open library's, `RTLD_DEFAULT` or `RTLD_NEXT`.
pub unsafe fn lookup(handle: *mut c_void, name: &CStr) -> *mut c_void {
    /// Every glibc has its first version.
    const VERSION: &CStr =
        if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    static DLSYM: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    if DLSYM.load(Relaxed).is_null() {
        // SAFETY: both names are C strings.
        DLSYM.store(
            unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), VERSION.as_ptr()) },
            Relaxed,
        );
    }
    // SAFETY: it is null or `dlsym`.
    let dlsym = unsafe { std::mem::transmute::<*mut c_void, Option<Dlsym>>(DLSYM.load(Relaxed)) };
    // SAFETY: the caller's promise. `black_box` rules out a tail call, since `RTLD_NEXT` counts from
    // the module of the return address.
    std::hint::black_box(dlsym.map_or(null_mut(), |dlsym| unsafe { dlsym(handle, name.as_ptr()) }))
}

/// The definition that the process would use if this module had none, and nothing of memledger's were
/// preloaded. Null if there is none.
pub fn next_definition(name: &CStr) -> *mut c_void {
    // SAFETY: both handles are allowed.
    let next = unsafe {
        // In a library that was opened later, the first definition is ahead of this module's. Ahead of a
        // preloaded one is only the executable, whose definition or stub may lead back here.
        let first =
            if preloaded::is_this() { null_mut() } else { lookup(libc::RTLD_DEFAULT, name) };
        if first.is_null() || are_in_one_module(first, next_definition as _) {
            lookup(libc::RTLD_NEXT, name)
        } else {
            first
        }
    };
    match preloaded::lookup_behind() {
        // SAFETY: it takes a C string.
        Some(behind) if are_in_one_module(next, behind as _) => unsafe { behind(name.as_ptr()) },
        _ => next,
    }
}

fn describe(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: all zeros is a description, and `dladdr` takes any address.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(info)
    }
}

pub fn is_in_a_module(address: *const c_void) -> bool {
    describe(address).is_some()
}

pub fn are_in_one_module(one: *const c_void, other: *const c_void) -> bool {
    describe(one).zip(describe(other)).is_some_and(|(one, other)| one.dli_fbase == other.dli_fbase)
}

/// Whether `address` is in a loaded module whose file's name starts with `prefix`.
pub fn is_in_module_named(address: *const c_void, prefix: &str) -> bool {
    let path = describe(address).map(|info| info.dli_fname).filter(|path| !path.is_null());
    // SAFETY: it is a C string that lives as long as the module.
    let path = path.map_or(&[][..], |path| unsafe { CStr::from_ptr(path) }.to_bytes());
    path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(prefix.as_bytes()))
}

/// False in a program that is linked statically, whatever this crate was compiled for.
pub fn has_loader() -> bool {
    image::segments(modules::program_headers(), libc::PT_INTERP).next().is_some()
}

/// Whether glibc has run its own constructor. The loader calls `malloc` before that.
pub fn is_libc_ready() -> bool {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // SAFETY: only the pointer itself is read.
    !unsafe { (&raw const environ).read_volatile() }.is_null()
}

/// A symbol of a library that is loaded, even if only for a plugin. Else null.
pub fn in_loaded_library(library: &CStr, name: &CStr) -> *mut c_void {
    // SAFETY: with `RTLD_NOLOAD` nothing is loaded, and the program's own handle keeps the library.
    unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return library;
        }
        let symbol = lookup(library, name);
        libc::dlclose(library);
        symbol
    }
}

/// A symbol of the library that holds `address`, or of one that it links. Else null.
pub fn near(address: *const c_void, name: &CStr) -> *mut c_void {
    match describe(address).map(|info| info.dli_fname) {
        // SAFETY: it is a C string that lives as long as the module.
        Some(path) if !path.is_null() => in_loaded_library(unsafe { CStr::from_ptr(path) }, name),
        _ => null_mut(),
    }
}

/// Keeps a failed lookup of the tracker's out of the program's next `dlerror`, by one that succeeds.
/// `dlerror` itself takes the locale's lock, which a caller of `malloc` may hold.
pub fn clear_error() {
    // SAFETY: the handle is allowed.
    unsafe { lookup(libc::RTLD_DEFAULT, c"free") };
}
