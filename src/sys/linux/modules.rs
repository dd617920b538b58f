//! The program and its libraries, as the loader knows them.

use super::image::{self, FoundModule};
use super::weak::weak_function;
use crate::sys::LoadedModule;
use libc::{Elf64_Phdr, dl_phdr_info};
use std::ffi::{CStr, c_int, c_void};
use std::ops::{ControlFlow, Range};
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

fn describe(info: &dl_phdr_info, headers: &[Elf64_Phdr]) -> FoundModule {
    let index = headers.iter().find(|header| header.p_type == libc::PT_GNU_EH_FRAME);
    FoundModule {
        addresses: span(info, headers),
        bias: info.dlpi_addr as usize,
        unwind_tables: index.map_or(0, |header| addresses(info, header).start),
        name: info.dlpi_name,
    }
}

/// An address in each module that is never unloaded: this code's, the program and the C library.
pub fn in_permanent_modules() -> [usize; 3] {
    // SAFETY: `getauxval` has no preconditions.
    let program = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
    [in_permanent_modules as *const () as usize, program, libc::getauxval as *const () as usize]
}

type Visitor<'a> = &'a mut dyn FnMut(&dl_phdr_info, &[Elf64_Phdr]) -> ControlFlow<()>;

pub fn each_module(mut visit: Visitor<'_>) {
    unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer given below.
        let (info, visit) = unsafe { (&*info, &mut *visit.cast::<Visitor<'_>>()) };
        if info.dlpi_phdr.is_null() {
            return 0;
        }
        // SAFETY: the description says how many headers there are.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        visit(info, headers).is_break().into()
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

pub fn addresses(info: &dl_phdr_info, header: &Elf64_Phdr) -> Range<usize> {
    let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
    start..start.saturating_add(header.p_memsz as usize)
}

pub fn span(info: &dl_phdr_info, headers: &[Elf64_Phdr]) -> Range<usize> {
    let loaded = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
    let ranges = loaded.map(|header| addresses(info, header));
    ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or(0..0)
}

pub fn loaded_modules() -> Vec<LoadedModule> {
    let mut modules = Vec::new();
    each_module(&mut |info, headers| {
        let module = describe(info, headers);
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let build_id = of_type(libc::PT_NOTE).find_map(|header| {
            let range = addresses(info, header);
            // SAFETY: note segments are loaded, and stay so while the loader's lock is held.
            let notes =
                unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
            image::build_id_in(notes, (header.p_align as usize).max(4))
        });
        let tls_start = info.dlpi_tls_data.addr();
        let tls_bytes = of_type(libc::PT_TLS).map(|header| header.p_memsz as usize).sum::<usize>();
        // SAFETY: the loader's lock is held.
        let (path, head) = unsafe { (module.path(), module.head()) };
        modules.push(LoadedModule {
            path: String::from_utf8_lossy(path).into_owned(),
            build_id: build_id.map(<[u8]>::to_vec),
            identity: image::identity(head),
            bias: module.bias,
            addresses: module.addresses,
            thread_locals: if tls_start == 0 { 0..0 } else { tls_start..tls_start + tls_bytes },
        });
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
    let path = std::env::current_exe().ok().filter(|_| loader != 0);
    let path =
        path.map(|it| it.to_string_lossy().into_owned()).or_else(|| mapped_path(entry as usize))?;
    Some(path.strip_suffix(" (deleted)").unwrap_or(&path).into())
}

/// The present path of the file that is mapped at `address`.
pub fn mapped_path(address: usize) -> Option<String> {
    let maps = std::fs::read("/proc/thread-self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let mut bounds = line.split([' ', '-']).map(|hex| usize::from_str_radix(hex, 16).ok());
        (bounds.next()??..bounds.next()??)
            .contains(&address)
            .then(|| Some(line[line.find('/')?..].into()))?
    })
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
    let (dlopen, dlsym) = DLOPEN.zip(DLSYM).filter(|_| is_loaded)?;
    // SAFETY: with `RTLD_NOLOAD`, no code is loaded or run.
    let library =
        NonNull::new(unsafe { dlopen(VDSO.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })?;
    // SAFETY: the library is open, and the name is a C string.
    NonNull::new(unsafe { dlsym(library.as_ptr(), name.as_ptr()) })
}

pub fn keep_loaded() {
    let here = keep_loaded as *const () as usize;
    let mut name = None;
    each_module(&mut |info, headers| {
        if span(info, headers).contains(&here) && !info.dlpi_name.is_null() {
            name = Some(info.dlpi_name);
        }
        ControlFlow::Continue(())
    });
    // SAFETY: it is the C string that names this very module. The program's own is empty.
    if let (Some(name), Some(dlopen)) = (name.filter(|&name| unsafe { *name } != 0), DLOPEN) {
        // SAFETY: with `RTLD_NOLOAD`, no code is loaded or run.
        unsafe { dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

pub fn program_headers() -> &'static [Elf64_Phdr] {
    // SAFETY: `getauxval` has no preconditions.
    let [first, count] =
        [libc::AT_PHDR, libc::AT_PHNUM].map(|key| unsafe { libc::getauxval(key) } as usize);
    // SAFETY: the kernel says where the program's headers are, and how many.
    if first == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first as _, count) } }
}

pub fn offset_in_program(address: usize) -> Option<usize> {
    let headers = program_headers();
    let own = headers.iter().find(|header| header.p_type == libc::PT_PHDR);
    let bias =
        own.map_or(0, |header| headers.as_ptr().addr().wrapping_sub(header.p_vaddr as usize));
    let offset = address.checked_sub(bias)? as u64;
    headers
        .iter()
        .any(|header| offset.wrapping_sub(header.p_vaddr) < header.p_memsz)
        .then_some(offset as usize)
}
