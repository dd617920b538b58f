//! Names for addresses: functions, files and lines, variables, and the types that sites allocate.
//!
//! A module's file is opened for one batch of addresses and closed again, so that its debug info
//! does not stay in memory. Call these on a side stack.

#[cfg(linux_sys)]
mod elf;
mod origin;
#[cfg(not(linux_sys))]
mod portable;
mod safety;
#[cfg(linux_sys)]
mod source_paths;
pub mod type_names;
#[cfg(leak_scan)]
pub mod types;

#[cfg(linux_sys)]
pub use elf::{read_functions, survey, typed, variables_at};
pub use origin::{Classifier, Owner};
#[cfg(not(linux_sys))]
pub use portable::read_functions;
#[cfg(all(not(linux_sys), leak_scan))]
pub use portable::variables_at;
pub use safety::{can_read_names, loader_is_usable, may_use_loader, skip_names};

use crate::hash::{self, Map};
use crate::sync::SpinLock;
use crate::sys::LoadedModule;
use std::sync::Arc;

/// One function at an address.
#[derive(Clone, Default)]
pub struct Function {
    /// Its path.
    pub name: Option<String>,
    /// For a C++ function, its mangled name.
    pub symbol: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// For the functions that tell a site's type: the last part of the path, with generic arguments.
    pub instance: Option<String>,
}

/// The functions at one address: those that were inlined, and last the one that they are in.
pub type Functions = Arc<[Function]>;

/// What a module's files say of some offsets.
#[derive(Default)]
pub struct Names {
    /// For each offset.
    pub functions: Vec<Functions>,
    /// Why some of the debug info could not be read.
    pub unread: Option<String>,
}

/// The cache stops growing at about 4 MiB.
const MAX_CACHED_FUNCTIONS: usize = 14_000;

struct Cache {
    /// By module and offset.
    functions: Map<(u64, usize), Functions>,
    count: usize,
    /// Each report repeats why a module's names are not whole.
    unread: Map<u64, String>,
}

/// It is only ever tried, so a forked child that inherits it locked goes without.
static CACHE: SpinLock<Cache> =
    SpinLock::new(Cache { functions: hash::new_map(), count: 0, unread: hash::new_map() });

/// The functions at each offset from the module's load address, or why there are none.
pub fn functions_at(module: &LoadedModule, offsets: &[usize]) -> Result<Names, String> {
    let key = |offset: &usize| (module.identity, *offset);
    let cache = CACHE.try_lock();
    let known: Vec<_> =
        offsets.iter().map(|it| cache.as_ref()?.functions.get(&key(it)).cloned()).collect();
    let was_unread = cache.as_ref().and_then(|it| it.unread.get(&module.identity).cloned());
    drop(cache);
    let missing = offsets.iter().zip(&known).filter(|(_, known)| known.is_none());
    let missing: Vec<_> = missing.map(|(&offset, _)| offset).collect();
    let Names { functions, unread } =
        if missing.is_empty() { Names::default() } else { read_functions(module, &missing)? };
    let mut read = missing.iter().zip(functions);
    let mut cache = CACHE.try_lock();
    if let (Some(cache), Some(why)) = (&mut cache, &unread) {
        cache.unread.insert(module.identity, why.clone());
    }
    let mut next_read = || {
        let (offset, functions) = read.next()?;
        if let Some(cache) = cache.as_deref_mut().filter(|it| it.count < MAX_CACHED_FUNCTIONS) {
            cache.count += functions.len();
            cache.functions.insert(key(offset), functions.clone());
        }
        Some(functions)
    };
    let functions =
        known.into_iter().map(|known| known.or_else(&mut next_read).unwrap_or_default());
    Ok(Names { functions: functions.collect(), unread: unread.or(was_unread) })
}
