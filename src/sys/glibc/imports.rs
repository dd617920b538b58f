//! The words through which modules call the functions that they import, and changing them.

use crate::sys::linux::image::{ProgramHeader, addresses, segments, span, writable_segments};
use crate::sys::linux::modules::each_module;
use crate::sys::page_bytes;
use libc::{Elf64_Sym, dl_phdr_info};
use std::ffi::{CStr, CString};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Relocations that hold a function's address: in data, in the table of offsets, and for a call.
#[cfg(target_arch = "x86_64")]
const KINDS: [u32; 3] = [1, 6, 7];
#[cfg(target_arch = "aarch64")]
const KINDS: [u32; 3] = [257, 1025, 1026];

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

#[repr(C)]
struct Relocation {
    offset: usize,
    /// The symbol's index in the high half, and the kind in the low one.
    info: u64,
    addend: i64,
}

/// Tells whether the list of modules is the same as at another time.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Generation {
    pub loads: u64,
    pub unloads: u64,
}

impl Generation {
    /// Takes the loader's lock.
    pub fn now() -> Self {
        let mut now = Self::default();
        each_module(&mut |info, _| {
            now = Self::of(info);
            ControlFlow::Break(())
        });
        now
    }

    fn of(info: &dl_phdr_info) -> Self {
        Self { loads: info.dlpi_adds, unloads: info.dlpi_subs }
    }
}

pub struct Import {
    pub name: CString,
    /// The path of the module that imports it.
    pub module: String,
    /// Whether the module defines it too.
    pub is_own: bool,
    /// Where it leads. `None` if the loader will look that up at the first call.
    pub target: Option<usize>,
    slot: usize,
    is_read_only: bool,
}

/// The `wanted` imports of all but the first `skipped` modules, and how many modules there are. `None`
/// if the modules are not those of `generation`. Takes the loader's lock, and allocates.
pub fn list(
    generation: Generation,
    skipped: usize,
    wanted: &dyn Fn(&CStr) -> bool,
) -> Option<(Vec<Import>, usize)> {
    let (mut imports, mut count, mut is_same) = (Vec::new(), 0, true);
    each_module(&mut |info, headers| {
        is_same &= Generation::of(info) == generation;
        count += 1;
        if is_same && count > skipped {
            // SAFETY: the loader's lock keeps the module loaded.
            unsafe { add_imports(info, headers, wanted, &mut imports) };
        }
        ControlFlow::Continue(())
    });
    is_same.then_some((imports, count))
}

/// # Safety
/// The module stays loaded during the call.
unsafe fn add_imports(
    info: &dl_phdr_info,
    headers: &[ProgramHeader],
    wanted: &dyn Fn(&CStr) -> bool,
    imports: &mut Vec<Import>,
) -> Option<()> {
    let bias = info.dlpi_addr as usize;
    let whole = span(headers, bias);
    let dynamic = addresses(segments(headers, libc::PT_DYNAMIC).next()?, bias);
    // SAFETY: the segment is loaded, and has pairs of a tag and a value.
    let entries: &[[usize; 2]] =
        unsafe { std::slice::from_raw_parts(dynamic.start as _, dynamic.len() / 16) };
    let value =
        |tag| entries.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag).map(|it| it[1]);
    // The loader has made these absolute, unless the segment is read-only.
    let table =
        |tag| value(tag).map(|at| if whole.contains(&at) { at } else { at.wrapping_add(bias) });
    let relocations = |start, bytes| -> &[Relocation] {
        let Some((start, bytes)) = table(start).zip(value(bytes)) else { return &[] };
        // SAFETY: the module's own entries say where the table is.
        unsafe { std::slice::from_raw_parts(start as _, bytes / size_of::<Relocation>()) }
    };
    let (symbols, names) = (table(DT_SYMTAB)? as *const Elf64_Sym, table(DT_STRTAB)?);
    // The loader protects the whole pages of this segment.
    let round = |address: usize| address - address % page_bytes();
    let read_only = segments(headers, libc::PT_GNU_RELRO).next().map_or(0..0, |header| {
        let range = addresses(header, bias);
        round(range.start)..round(range.end)
    });
    // The relocations that name no symbol come first.
    let others = relocations(DT_RELA, DT_RELASZ).iter().skip(value(DT_RELACOUNT).unwrap_or(0));
    for relocation in others.chain(relocations(DT_JMPREL, DT_PLTRELSZ)) {
        let (kind, slot) = (relocation.info as u32, bias.wrapping_add(relocation.offset));
        if !KINDS.contains(&kind) || relocation.addend != 0 || !slot.is_multiple_of(8) {
            continue;
        }
        // SAFETY: a relocation of these kinds has a symbol, whose name is a C string.
        let (symbol, name) = unsafe {
            let symbol = &*symbols.add((relocation.info >> 32) as usize);
            (symbol, CStr::from_ptr((names + symbol.st_name as usize) as _))
        };
        if wanted(name) && writable_segments(headers).any(|it| addresses(it, bias).contains(&slot))
        {
            // SAFETY: the word is aligned and loaded. The module's name is a C string.
            let (target, module) = unsafe {
                (AtomicUsize::from_ptr(slot as _).load(Relaxed), CStr::from_ptr(info.dlpi_name))
            };
            let is_own = symbol.st_shndx != 0;
            let is_lazy = kind == KINDS[2]
                && whole.contains(&target)
                && !(is_own && target == bias.wrapping_add(symbol.st_value as usize));
            imports.push(Import {
                name: name.into(),
                module: module.to_string_lossy().into_owned(),
                is_own,
                target: (!is_lazy).then_some(target),
                slot,
                is_read_only: read_only.contains(&slot),
            });
        }
    }
    Some(())
}

/// Makes each import lead to its new function. False if the modules are not those of `generation`.
///
/// # Safety
/// The imports were listed in that generation, once the loader had finished with its modules. Each
/// function can stand for the one that its import names.
pub unsafe fn redirect(generation: Generation, changes: &[(&Import, usize)]) -> bool {
    let mut is_same = false;
    // The loader's lock keeps the modules loaded, and other threads from protecting the same page.
    each_module(&mut |info, _| {
        is_same = Generation::of(info) == generation;
        for (import, function) in changes.iter().take_while(|_| is_same) {
            let page = import.slot - import.slot % page_bytes();
            // SAFETY: the page has only relocated data. The program may define `mprotect`.
            let protect = |access: i32| unsafe {
                !import.is_read_only
                    || libc::syscall(libc::SYS_mprotect, page, page_bytes(), access) == 0
            };
            if protect(libc::PROT_READ | libc::PROT_WRITE) {
                // SAFETY: the word is aligned and writable, and the caller's promise.
                unsafe { AtomicUsize::from_ptr(import.slot as _) }.store(*function, Relaxed);
                protect(libc::PROT_READ);
            }
        }
        ControlFlow::Break(())
    });
    is_same
}
