//! The program and its libraries, as the loader knows them.

use super::image::{FoundModule, ProgramHeader, addresses, segments, span};
use super::weak::weak_function;
use crate::sys::LoadedModule;
use libc::dl_phdr_info;
use std::ffi::{CStr, c_int, c_void};
use std::ops::ControlFlow;
use std::ptr::NonNull;

const VDSO: &CStr = c"linux-vdso.so.1";

/// The module that holds `address`. Takes the loader's lock.
pub fn search_modules(address: usize) -> Option<FoundModule> {
    let mut found = None;
    each_module(&mut |info, headers| {
        found = Some(describe(info, headers)).filter(|it| it.addresses.contains(&address));
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    found
}

fn describe(info: &dl_phdr_info, headers: &[ProgramHeader]) -> FoundModule {
    let (bias, index) = (info.dlpi_addr as usize, segments(headers, libc::PT_GNU_EH_FRAME).next());
    let unwind_tables = index.map_or(0, |header| addresses(header, bias).start);
    FoundModule { addresses: span(headers, bias), bias, unwind_tables, name: info.dlpi_name }
}

pub fn in_permanent_modules() -> [usize; 3] {
    // SAFETY: `getauxval` has no preconditions.
    let program = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
    [in_permanent_modules as *const () as usize, program, libc::getauxval as *const () as usize]
}

type ModuleVisitor<'a> = &'a mut dyn FnMut(&dl_phdr_info, &[ProgramHeader]) -> ControlFlow<()>;

pub fn each_module(mut visit: ModuleVisitor<'_>) {
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer given below.
        let (info, visit) = unsafe { (&*info, &mut *visit.cast::<ModuleVisitor<'_>>()) };
        if info.dlpi_phdr.is_null() {
            return 0;
        }
        // SAFETY: the description says how many headers there are.
        let headers =
            unsafe { std::slice::from_raw_parts(info.dlpi_phdr.cast(), info.dlpi_phnum.into()) };
        visit(info, headers).is_break().into()
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

pub fn loaded_modules() -> Vec<LoadedModule> {
    let mut modules = Vec::new();
    each_module(&mut |info, headers| {
        // SAFETY: the loader's lock is held.
        let mut module = unsafe { describe(info, headers).describe_by(headers) };
        if let (start @ 1.., Some(header)) =
            (info.dlpi_tls_data.addr(), segments(headers, libc::PT_TLS).next())
        {
            module.thread_locals = start..start + addresses(header, 0).len();
        }
        modules.push(module);
        ControlFlow::Continue(())
    });
    if let Some(program) = modules.first_mut() {
        // Without `/proc`, as after `chroot`, this is all that is known of it.
        let as_started = || std::env::args_os().next().map(|it| it.to_string_lossy().into_owned());
        program.path = program_path().or_else(as_started).unwrap_or_default();
    }
    modules
}

pub fn program_path() -> Option<String> {
    // SAFETY: `getauxval` has no preconditions.
    let [loader, entry] =
        [libc::AT_BASE, libc::AT_ENTRY].map(|key| unsafe { libc::getauxval(key) });
    // If the loader was run by name, it is the kernel's executable, and has no loader of its own.
    let path = match std::env::current_exe() {
        Ok(path) if loader != 0 => path.to_string_lossy().into_owned(),
        _ => super::maps::path_at(entry as usize)?,
    };
    Some(path.strip_suffix(" (deleted)").unwrap_or(&path).into())
}

// Weak, so that a static program is not linked with a loader.
weak_function!(
    DLOPEN = "dlopen" as unsafe extern "C" fn(*const libc::c_char, c_int) -> *mut c_void
);

weak_function!(
    DLSYM = "dlsym" as unsafe extern "C" fn(*mut c_void, *const libc::c_char) -> *mut c_void
);

/// Looks up a function in the vDSO. Takes the loader's lock.
pub(super) fn kernel_function(name: &CStr) -> Option<NonNull<c_void>> {
    // `dlopen` of a library that is not loaded would search the disk and set `dlerror`.
    let mut is_loaded = false;
    each_module(&mut |info, _| {
        // SAFETY: a name that is not null is a C string.
        is_loaded |= !info.dlpi_name.is_null() && unsafe { CStr::from_ptr(info.dlpi_name) } == VDSO;
        ControlFlow::Continue(())
    });
    let (true, Some(dlopen), Some(dlsym)) = (is_loaded, DLOPEN, DLSYM) else { return None };
    // SAFETY: with `RTLD_NOLOAD`, no code is loaded or run.
    let library =
        NonNull::new(unsafe { dlopen(VDSO.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })?;
    // SAFETY: the library is open, and the name is a C string.
    NonNull::new(unsafe { dlsym(library.as_ptr(), name.as_ptr()) })
}

pub fn keep_loaded() {
    if !is_in_executable()
        && let Some((own, dlopen)) = search_modules(keep_loaded as *const () as usize).zip(DLOPEN)
    {
        // SAFETY: the name is this very module's. With `RTLD_NOLOAD`, no code is loaded or run.
        unsafe { dlopen(own.name, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

pub fn program_headers() -> &'static [ProgramHeader] {
    // SAFETY: `getauxval` has no preconditions.
    let [first, count] =
        [libc::AT_PHDR, libc::AT_PHNUM].map(|key| unsafe { libc::getauxval(key) } as usize);
    // SAFETY: the kernel says where the program's headers are, and how many.
    if first == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first as _, count) } }
}

pub fn is_in_executable() -> bool {
    let headers = program_headers();
    // Only a program that has no loader, and so no libraries, can lack this segment.
    segments(headers, libc::PT_PHDR).next().is_none_or(|own| {
        let bias = headers.as_ptr().addr().wrapping_sub(addresses(own, 0).start);
        span(headers, bias).contains(&(is_in_executable as *const () as usize))
    })
}
