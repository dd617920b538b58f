//! What the launcher cannot see because of how the program was built.

use super::doubt::Doubt;
use crate::capture::owners;
use crate::debuginfo::{self, survey};
use crate::hash::Map;
use crate::ledger::ids::{DomainId, MALLOC_ID, SiteId};
use crate::ledger::{domains, sites, threads};
use crate::modules::{self, KnownModule, Role};
use crate::report::{MMAP, Mode};
use crate::settings::sources::{self, Source};
use crate::{config, sys};

/// An allocator maps at least this much. Rust's runtime maps less, for each thread's signal stack.
const MIN_ARENA_BYTES: i64 = 1 << 20;
/// How their messages start.
const KNOWN: [(&str, Doubt); 2] =
    [("mimalloc: ", Doubt::Mimalloc), ("<jemalloc>: ", Doubt::Jemalloc)];

/// Each site of the domain, as the module that made the call and the mean size of its blocks.
fn callers_in(domain: DomainId) -> Vec<(&'static KnownModule, i64)> {
    let sites = (0..).map(SiteId::from_index).zip(threads::site_totals());
    let of_domain = sites.filter(|&(id, _)| {
        sites::get(id).and_then(|it| it.place()).is_some_and(|it| it.domain == domain)
    });
    of_domain
        .filter_map(|(id, it)| {
            Some((
                modules::get(owners::calling_module(id)?)?,
                it.total.bytes.checked_div(it.total.blocks)?,
            ))
        })
        .collect()
}

/// The doubt to have, if blocks come from an allocator that is not `malloc`.
pub fn own_allocator() -> Option<Doubt> {
    let is_wanted = sources::parse(config::get().settings.capture)
        .map_or(true, |set| Source::Malloc.is_in(set));
    let uncaptured = if is_wanted { Doubt::OwnAllocator } else { Doubt::MallocTurnedOff };
    let found = debuginfo::can_read_names()
        .then(|| sys::on_side_stack(|| known_allocator().or_else(unknown_allocator)));
    let uncaptured = (!config::captures(Source::Malloc)).then_some(uncaptured);
    if is_wanted { found.flatten().or(uncaptured) } else { uncaptured }
}

/// An allocator that a module has linked, if that module has mapped memory as an allocator does.
fn known_allocator() -> Option<Doubt> {
    let mappings = callers_in(domains::hooked().find(|it| it.name == MMAP)?.id).into_iter();
    let large = mappings.filter(|(module, bytes)| {
        matches!(module.role, Role::Users | Role::Library) && *bytes >= MIN_ARENA_BYTES
    });
    let modules: Map<_, _> = large.map(|(module, _)| (module.number, module)).collect();
    let known = KNOWN
        .into_iter()
        .find(|(text, _)| modules.values().any(|module| survey::has_text(module, text)));
    known.map(|(_, doubt)| doubt)
}

/// A Rust program's runtime makes blocks of several sizes as it starts, through the global allocator. Of its
/// own accord it asks `malloc` for only one size, which is that of a thread's handle.
fn unknown_allocator() -> Option<Doubt> {
    let loaded = modules::loaded();
    let program = modules::users(&loaded).filter(|_| config::get().mode() == Mode::Full)?;
    let is_rusts =
        |module: &KnownModule| module.role == Role::Users || module.path.contains("/libstd-");
    let mut sizes = callers_in(MALLOC_ID).into_iter().filter(|it| is_rusts(it.0)).map(|it| it.1);
    let has_several = sizes.next().is_some_and(|first| sizes.any(|size| size != first));
    let has_default = || {
        !survey::functions(program, |name| name.contains("__rdl_dealloc").then_some(())).is_empty()
    };
    (!has_several && survey::is_rust(program) && !has_default()).then_some(Doubt::OwnAllocator)
}

/// Whether the code at `address` is Rust's, and was built with `panic = "abort"`.
pub fn aborts_on_panic(address: usize) -> bool {
    let is_so = |module: &KnownModule| {
        let can_be = matches!(module.role, Role::Users | Role::Library);
        can_be
            && !survey::has_import(module, "_Unwind_RaiseException")
            && survey::has_text(module, "RUST_BACKTRACE")
    };
    debuginfo::can_read_names() && modules::permanent_at(address).is_some_and(is_so)
}
