//! Redirecting the calls that go past the executable's symbols. Those are all calls of a linked GPU
//! driver, those of a library that was opened with `RTLD_DEEPBIND`, and those of a preloaded allocator's
//! `new` and `delete`, which the executable need not export.

use super::gpu::bindings;
use super::libc::{cpp, malloc, mmap, next};
use crate::settings::sources::Source;
use crate::sync::SpinLock;
use crate::sys::imports::{self, Generation, Import};
use crate::sys::{self, symbols};
use crate::{config, modules};
use std::ffi::CStr;

/// The modules that have been gone through: which there were, and how many.
static DONE: SpinLock<(Generation, usize)> =
    SpinLock::new((Generation { loads: 0, unloads: 0 }, 0));

/// Capture's own function for one of the C library's, and the source that it belongs to.
fn own_function(name: &CStr) -> Option<(usize, Source)> {
    macro_rules! find {
        ($source:ident $module:ident: $($function:ident)*) => {$(
            if name.to_bytes() == stringify!($function).as_bytes() && config::captures(Source::$source) {
                return Some(($module::$function as *const () as usize, Source::$source));
            }
        )*};
    }
    find!(Malloc malloc: malloc calloc realloc free posix_memalign aligned_alloc memalign valloc pvalloc
        malloc_usable_size);
    find!(Mmap mmap: mmap mmap64 munmap mremap mprotect);
    None
}

fn is_wanted(name: &CStr) -> bool {
    match name.to_bytes() {
        [b'c', b'u', ..] | [b'v', b'k', ..] => bindings::is_captured(name),
        [b'_', b'Z', b'n' | b'd', ..] => {
            config::captures(Source::Malloc) && cpp::in_place_of_allocators(name).is_some()
        }
        [b'_', ..] => false,
        _ => own_function(name).is_some(),
    }
}

/// The function that is to be called in the place of an import, if any. `all` are its module's imports.
///
/// An import that the loader has not bound yet may be meant for an allocator of the library's own. It
/// goes the way of its bound siblings, so that a block is never made seen and freed unseen.
fn replacement(import: &Import, all: &[Import]) -> Option<usize> {
    let name = &*import.name;
    let is_lazy = import.target.is_none() && !import.is_own;
    if let Some((own, source)) = own_function(name) {
        let goes_past = |it: &Import| {
            own_function(&it.name).is_some_and(|(_, its_source)| its_source == source)
                && next::named(&it.name).is_some_and(|next| it.target == Some(next.addr()))
        };
        return (goes_past(import) || is_lazy && all.iter().any(goes_past)).then_some(own);
    }
    if let Some(own) = cpp::in_place_of_allocators(name) {
        let goes_past = |it: &Import| it.target == Some(symbols::next_definition(&it.name).addr());
        let goes_elsewhere = |it: &Import| {
            let own = cpp::in_place_of_allocators(&it.name);
            own.is_some() && it.target.is_some() && it.target != own && !goes_past(it)
        };
        return (goes_past(import) || is_lazy && !all.iter().any(goes_elsewhere)).then_some(own);
    }
    if import.is_own || modules::is_driver(&import.module) {
        return None;
    }
    bindings::for_import(name, import.target)
}

/// The modules as they are now, and how many of them have been gone through. `None` if all have.
fn new_modules() -> Option<(Generation, usize)> {
    // In a forked child, a thread that is gone may hold the loader's lock.
    if config::fork_generation() > 0 || sys::is_unannounced_child() {
        return None;
    }
    // If the lock is busy, all modules are gone through again, which does no harm.
    let (done, count) = DONE.try_lock().map(|done| *done).unwrap_or_default();
    let now = Generation::now();
    // New modules are added at the end of the list.
    (now != done).then_some((now, if now.unloads == done.unloads { count } else { 0 }))
}

/// Goes through the modules that were loaded since the last call. It changes what `dlerror` gives. The
/// thread must be inside the tracker.
pub fn redirect_new() {
    /// A try fails only if another thread opens or closes a library meanwhile.
    const TRIES: usize = 4;
    for _ in 0..TRIES {
        let Some((now, skipped)) = new_modules() else { return };
        // A lookup waits until a `dlopen` on another thread has relocated its modules.
        symbols::next_definition(c"free");
        let Some((imports, count)) = imports::list(now, skipped, &is_wanted) else { continue };
        let changes: Vec<_> = imports
            .chunk_by(|a, b| a.module == b.module)
            .flat_map(|all| all.iter().filter_map(|it| Some((it, replacement(it, all)?))))
            .collect();
        symbols::clear_error();
        // SAFETY: the loader had finished with the modules, and each replacement passes its calls on.
        if unsafe { imports::redirect(now, &changes) } {
            if let Some(mut done) = DONE.try_lock() {
                *done = (now, count);
            }
            return;
        }
    }
}

/// The path of a library that links a GPU driver, and has not been gone through.
pub fn missed_library() -> Option<String> {
    let (now, skipped) = new_modules()?;
    let (imports, _) = imports::list(now, skipped, &bindings::is_captured)?;
    let own = modules::permanent_at(sys::in_permanent_modules()[0])?;
    let is_direct = |it: &Import| it.target.is_none_or(|target| !own.addresses.contains(&target));
    // The executable, which has no name here, was gone through at the start.
    let is_missed = |it: &Import| !it.is_own && !it.module.is_empty() && is_direct(it);
    let mut missed = imports.into_iter().filter(is_missed);
    missed.find(|it| !modules::is_driver(&it.module)).map(|it| it.module)
}
