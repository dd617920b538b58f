//! The program and its libraries.

use super::image::FoundModule;
use super::{keeping_last_error, memory::region_at};
use crate::sys::LoadedModule;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use windows_sys::Win32::Foundation::{FreeLibrary, HMODULE};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS as FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN,
    GetModuleFileNameW, GetModuleHandleExW, GetModuleHandleW,
};
use windows_sys::Win32::System::Memory::MEM_IMAGE;
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::Threading::GetCurrentProcess;
use windows_sys::w;

/// kernel32 and ntdll, once [`keep_loaded`] has looked them up.
static SYSTEM: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// The base of the module that this code is in.
pub(super) fn own_base() -> usize {
    unsafe extern "C" {
        static __ImageBase: u8;
    }
    (&raw const __ImageBase).expose_provenance()
}

/// These are the modules' bases.
pub fn in_permanent_modules() -> [usize; 3] {
    // SAFETY: without a name, this only reads the program's base.
    let program = unsafe { GetModuleHandleW(null()) }.expose_provenance();
    [own_base(), program, SYSTEM[1].load(Relaxed)]
}

pub fn is_in_executable() -> bool {
    in_permanent_modules()[1] == own_base()
}

/// The module that holds `address`, which must not be unloaded during the call. It takes no lock.
pub fn search_modules(address: usize) -> Option<FoundModule> {
    // SAFETY: it is called with the bases of modules that stay loaded. An image's allocation starts there.
    let at = |base| unsafe { FoundModule::at(base) };
    let bases = in_permanent_modules().into_iter().chain([SYSTEM[0].load(Relaxed)]);
    let mut permanent = bases.filter(|&base| base != 0).map(at);
    let image = || region_at(address).filter(|region| region.Type == MEM_IMAGE);
    permanent
        .find(|it| it.addresses.contains(&address))
        .or_else(|| Some(at(image()?.AllocationBase.addr())))
}

pub fn loaded_modules() -> Vec<LoadedModule> {
    let (mut handles, mut bytes) = (vec![null_mut(); 4096], 0);
    // SAFETY: the size is that of the array.
    unsafe {
        let room = size_of_val(&*handles) as u32;
        K32EnumProcessModules(GetCurrentProcess(), handles.as_mut_ptr(), room, &mut bytes)
    };
    handles.into_iter().take(bytes as usize / size_of::<HMODULE>()).filter_map(describe).collect()
}

fn describe(listed: HMODULE) -> Option<LoadedModule> {
    let (mut handle, mut path) = (null_mut(), vec![0; 1024]);
    // SAFETY: the module is read while a reference keeps it loaded.
    unsafe {
        (GetModuleHandleExW(FROM_ADDRESS, listed.cast(), &mut handle) != 0).then_some(())?;
        let module = FoundModule::at(handle.addr()).describe();
        let length = GetModuleFileNameW(handle, path.as_mut_ptr(), path.len() as u32);
        FreeLibrary(handle);
        Some(LoadedModule { path: String::from_utf16_lossy(&path[..length as usize]), ..module })
    }
}

pub fn program_path() -> Option<String> {
    Some(std::env::current_exe().ok()?.to_string_lossy().into_owned())
}

pub fn keep_loaded() {
    // SAFETY: the names are null or strings that end in 0, and the address is in this module.
    keeping_last_error(|| unsafe {
        let flags = FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
        GetModuleHandleExW(flags, own_base() as _, &mut null_mut());
        for (base, name) in SYSTEM.iter().zip([w!("kernel32.dll"), w!("ntdll.dll")]) {
            base.store(GetModuleHandleW(name).expose_provenance(), Relaxed);
        }
        super::late_bound::look_up();
    });
}
