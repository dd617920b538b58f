//! The table of modules: the program, and each library that has been seen, with what it is to the tracker.
//!
//! A row is never removed. So a stored frame still names its library after that has been closed, and
//! another has taken its addresses.

#![cfg_attr(not(can_capture), allow(dead_code, reason = "each platform uses its own part"))]

use crate::config;
use crate::host::Host;
use crate::internal::{self, ArenaKind, Table};
use crate::sys::{self, LoadedModule};
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// The module that the [`Host`] says is the user's.
    Users,
    #[default]
    Library,
    /// The C library, or that of C++ or Rust.
    Runtime,
    Loader,
    /// A GPU's driver.
    Driver,
    /// A preloaded `malloc`.
    Allocator,
    /// Python itself, under the launcher.
    Interpreter,
    /// The launcher's library.
    Tracker,
}

/// Libraries whose memory is a GPU driver's own, by a part of their file's name.
const DRIVERS: [&str; 13] = [
    "libvulkan",
    "libVkLayer",
    "libvk_swiftshader",
    "amdvlk",
    "libcuda.so",
    "libnvidia-",
    "libEGL",
    "libGLX",
    "libGL.so",
    "libGLdispatch",
    "libgallium",
    "_dri.so",
    "libdrm",
];

const RUNTIME_MODULES: [&str; 11] = [
    "libstdc++.so",
    "libc++.so",
    "libc.so",
    "libpthread.so",
    "libstd-",
    "libgcc_s",
    "ntdll.dll",
    "kernel32.dll",
    "kernelbase.dll",
    "msvcrt.dll",
    "ucrtbase.dll",
];

#[derive(Clone, Default)]
pub struct KnownModule {
    /// 1 more than the index of its row.
    pub number: u32,
    pub role: Role,
    /// Whether it is known to stay loaded for good.
    pub is_permanent: bool,
    module: LoadedModule,
}

impl std::ops::Deref for KnownModule {
    type Target = LoadedModule;

    fn deref(&self) -> &LoadedModule {
        &self.module
    }
}

static MODULES: Table<OnceBox<KnownModule>, 64, 256> = Table::new();
static MAY_LOCK_LOADER: AtomicBool = AtomicBool::new(true);

pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or_default()
}

pub fn is_driver(path: &str) -> bool {
    DRIVERS.iter().any(|driver| file_name(path).contains(driver))
}

fn role_of(module: &LoadedModule) -> Role {
    let name = file_name(&module.path).to_ascii_lowercase();
    let (config, [own, ..]) = (config::get(), sys::in_permanent_modules());
    let is_users = module.addresses.contains(&config.host.in_users_module());
    match module.addresses.clone() {
        _ if config.is_python && (is_users || name.starts_with("libpython")) => Role::Interpreter,
        _ if is_users => Role::Users,
        it if it.contains(&own) && config.host == Host::Preloaded => Role::Tracker,
        _ if is_driver(&module.path) => Role::Driver,
        _ if name.starts_with("ld-linux") || name.starts_with("ld-2.") => Role::Loader,
        _ if RUNTIME_MODULES.iter().any(|runtime| name.contains(runtime)) => Role::Runtime,
        #[cfg(can_capture)]
        it if it.contains(&sys::malloc_address().addr()) => Role::Allocator,
        _ => Role::Library,
    }
}

pub fn get(number: u32) -> Option<&'static KnownModule> {
    MODULES.get(number.checked_sub(1)?)?.get()
}

pub fn role(number: u32) -> Role {
    get(number).map_or(Role::Library, |module| module.role)
}

fn rows() -> impl Iterator<Item = &'static KnownModule> {
    MODULES.iter().filter_map(|(_, row)| row.get())
}

/// The row of the build with that identity that is loaded with that bias.
fn find(build: (u64, usize)) -> Option<&'static KnownModule> {
    rows().find(|it| (it.identity, it.bias) == build)
}

/// Threads that race may each add a row.
fn find_or_add(
    build: (u64, usize),
    was_loaded_at_start: bool,
    describe: impl FnOnce() -> LoadedModule,
) -> Option<&'static KnownModule> {
    find(build).or_else(|| {
        let (index, row) = MODULES.push()?;
        let known = internal::with_arena(ArenaKind::Unscanned, || {
            let module = describe();
            let is_permanent = was_loaded_at_start
                || sys::in_permanent_modules().iter().any(|it| module.addresses.contains(it));
            let role = role_of(&module);
            Box::new(KnownModule { number: index + 1, role, is_permanent, module })
        });
        Some(row.get_or_init(|| known))
    })
}

/// The modules that are loaded now, the program first, with their paths and this thread's thread-locals.
/// Takes the loader's lock.
pub fn loaded() -> Vec<KnownModule> {
    let listed = sys::loaded_modules();
    // The loader lists itself among the modules that it loaded at the start, and any later one after them.
    let loader_at = listed.iter().position(|it| role_of(it) == Role::Loader).unwrap_or(0);
    let mut modules = Vec::new();
    for (index, module) in listed.into_iter().enumerate() {
        let row =
            find_or_add((module.identity, module.bias), index <= loader_at, || module.clone());
        if let Some(&KnownModule { number, is_permanent, .. }) = row {
            modules.push(KnownModule { number, role: role_of(&module), is_permanent, module });
        }
    }
    modules
}

pub fn users(modules: &[KnownModule]) -> Option<&KnownModule> {
    modules.iter().find(|module| module.role == Role::Users)
}

/// The modules that are known to stay loaded. It takes no lock.
pub fn permanent() -> impl Iterator<Item = &'static KnownModule> {
    rows().filter(|module| module.is_permanent)
}

pub fn permanent_at(address: usize) -> Option<&'static KnownModule> {
    permanent().find(|module| module.addresses.contains(&address))
}

/// The module that holds `address`. Before glibc 2.35, finding one that can be closed takes the loader's lock.
///
/// # Safety
/// That module stays loaded during the call, as it does if this thread has a frame in it.
#[cfg(fast_unwind)]
pub unsafe fn at(address: usize) -> Option<&'static KnownModule> {
    permanent_at(address).or_else(|| {
        let found = sys::find_module(address, may_lock_loader())?;
        // SAFETY: the caller's promise.
        let build = (sys::image::identity(unsafe { found.head() }), found.bias);
        if internal::allowance::exhausted() {
            return find(build);
        }
        // SAFETY: the caller's promise.
        find_or_add(build, false, || unsafe { found.describe() })
    })
}

/// Whether another module has been seen at this address of `module`'s.
pub fn has_had_other(module: &KnownModule, address: usize) -> bool {
    let is_other = |it: &KnownModule| (it.identity, it.bias) != (module.identity, module.bias);
    rows().any(|it| it.addresses.contains(&address) && is_other(it))
}

pub fn may_lock_loader() -> bool {
    MAY_LOCK_LOADER.load(Relaxed)
}

/// For a forked child, in which the loader's lock may be held for ever.
pub fn avoid_loader_lock() {
    MAY_LOCK_LOADER.store(false, Relaxed);
}

/// How many calls of `dlclose` have begun, in bits 32-63, and how many are under way, in bits 0-31.
static CLOSINGS: AtomicU64 = AtomicU64::new(0);

/// A number that stays the same for as long as no module is closed. `None` while one may be closing.
pub fn generation() -> Option<u32> {
    let closings = CLOSINGS.load(SeqCst);
    (closings as u32 == 0).then_some((closings >> 32) as u32)
}

/// Starts a new generation, and runs `close`, which may unload modules.
pub fn while_closing<R>(close: impl FnOnce() -> R) -> R {
    CLOSINGS.fetch_add(1 << 32 | 1, SeqCst);
    let result = close();
    CLOSINGS.fetch_sub(1, SeqCst);
    result
}
