//! What a module's file says of how it was built, for a tracker that was built apart from it.

use super::files::{Elf, Stash};
use crate::sys::LoadedModule;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::ops::Range;

/// The answer is the default if the file cannot be read.
fn ask<R: Default>(module: &LoadedModule, question: impl FnOnce(&Elf) -> R) -> R {
    Stash::default().open_module(module).map(|file| question(&file)).unwrap_or_default()
}

/// Whether the text is among the module's constants, which even a stripped one has.
pub fn has_text(module: &LoadedModule, text: &str) -> bool {
    ask(module, |file| {
        let constants = file.section_by_name(".rodata").and_then(|it| it.data().ok());
        memchr::memmem::find(constants.unwrap_or_default(), text.as_bytes()).is_some()
    })
}

/// Whether it has Rust's standard library, or links it.
pub fn is_rust(module: &LoadedModule) -> bool {
    has_text(module, "RUST_BACKTRACE") || has_import(module, "lang_start")
}

/// Whether the name of a symbol that it takes from another module has this part.
pub fn has_import(module: &LoadedModule, part: &str) -> bool {
    ask(module, |file| {
        file.dynamic_symbols()
            .any(|it| it.is_undefined() && it.name().is_ok_and(|name| name.contains(part)))
    })
}

/// The addresses of the functions for whose mangled name `choose` has something.
pub fn functions<T>(
    module: &LoadedModule,
    choose: impl Fn(&str) -> Option<T>,
) -> Vec<(Range<usize>, T)> {
    ask(module, |file| {
        let functions =
            file.symbols().filter(|it| it.kind() == SymbolKind::Text && !it.is_undefined());
        let chosen = functions.filter_map(|function| {
            let start = module.bias.wrapping_add(function.address() as usize);
            Some((
                start..start.saturating_add(function.size() as usize),
                choose(function.name().ok()?)?,
            ))
        });
        chosen.collect()
    })
}
