//! Names through `backtrace`, which reads Mach-O files and PDB files as well as ELF.

use super::{Function, Names};
use crate::report::paths;
use crate::sys::LoadedModule;

pub fn read_functions(module: &LoadedModule, offsets: &[usize]) -> Result<Names, String> {
    let at = |offset: &usize| {
        let mut functions = Vec::new();
        // `backtrace` takes a return address, and looks at the byte before it.
        let address = module.bias.wrapping_add(*offset).wrapping_add(1);
        backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
            let name = symbol.name().map(|name| paths::tidy(&format!("{name:#}")));
            let last = |name: &str| paths::split(name, "::").last().map(|&last| last.to_owned());
            let mangled = symbol.name().and_then(|name| name.as_str());
            // Only C++'s names have parameters.
            let is_cpp = |it: &&str| {
                it.starts_with("_Z") && name.as_ref().is_some_and(|it| it.contains('('))
            };
            functions.push(Function {
                symbol: mangled.filter(is_cpp).map(str::to_owned),
                instance: name.as_deref().and_then(last),
                name,
                file: symbol.filename().map(|file| file.to_string_lossy().into_owned()),
                line: symbol.lineno().filter(|&line| line > 0),
            });
        });
        functions.into()
    };
    Ok(Names { functions: offsets.iter().map(at).collect(), unread: None })
}

/// `backtrace` names no variables.
#[cfg(leak_scan)]
pub fn variables_at(
    _: &LoadedModule,
    offsets: &[usize],
    _is_thread_local: bool,
) -> Vec<Option<String>> {
    vec![None; offsets.len()]
}
