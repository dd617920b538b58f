//! Names from a module's ELF file: DWARF for files, lines and inlining, and symbols for whole paths.

mod calls;
mod dwarf;
mod files;
#[cfg_attr(not(has_launcher), allow(dead_code, reason = "only the launcher asks most of this"))]
pub mod survey;
pub mod typed;

use super::source_paths::Sources;
use super::{Function, Names};
use crate::config;
use crate::report::paths;
use crate::sys::LoadedModule;
use dwarf::Dwarf;
use files::{Elf, Stash};
use object::{Object, ObjectSymbol, SymbolKind};
use std::path::{Path, PathBuf};

/// The module's file, or the separate one that has its debug info, with its path.
fn open<'a>(stash: &'a Stash, module: &LoadedModule) -> Result<(Elf<'a>, PathBuf), String> {
    let (file, path) = (stash.open_module(module)?, Path::new(&module.path));
    let separate = if files::has_dwarf(&file) { None } else { stash.open_debug_file(&file, path) };
    // A system's programs and libraries name files that few users have installed, or need.
    if let (false, None, Some(link)) =
        (files::has_dwarf(&file), &separate, files::debug_link(&file))
        && module.addresses.contains(&config::get().host.in_users_module())
        && !["/usr/bin/", "/usr/sbin/", "/usr/lib"].iter().any(|it| module.path.starts_with(it))
    {
        stash.note_unread(|| {
            format!("it is in {}, which is missing or of another build", link.display())
        });
    }
    Ok(separate.unwrap_or((file, path.into())))
}

/// For each of the sorted `offsets`, the names of the symbols of that kind which cover it.
fn symbols_at<'a>(
    stash: &Stash,
    file: &Elf<'a>,
    kind: SymbolKind,
    offsets: &[usize],
) -> Vec<Vec<&'a str>> {
    let mut names = vec![Vec::new(); offsets.len()];
    for (index, symbol) in file.symbols().chain(file.dynamic_symbols()).enumerate() {
        stash.touch(usize::from(index % 2048 == 0));
        let start = symbol.address() as usize;
        let first = offsets.partition_point(|&offset| offset < start);
        let count =
            offsets[first..].partition_point(|&offset| offset - start < symbol.size() as usize);
        if count > 0 && symbol.kind() == kind && !symbol.is_undefined() {
            stash.touch(1);
            names[first..first + count].iter_mut().for_each(|names| names.extend(symbol.name()));
        }
    }
    names
}

fn demangle(name: &str) -> Option<String> {
    Some(paths::tidy(&format!("{:#}", rustc_demangle::try_demangle(name).ok()?)))
}

/// Rust's legacy names are valid C++ names too, so try this second.
fn demangle_cpp(name: &str) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(name.starts_with("_Z").then_some(name)?).ok()?;
    let (mut text, options) = (ShortText::default(), cpp_demangle::DemangleOptions::new());
    symbol.structured_demangle(&mut text, &options.no_return_type()).ok().map(|()| text.0)
}

/// Text that refuses to get long. A C++ symbol can refer to its own parts, and so stand for gigabytes.
#[derive(Default)]
struct ShortText(String);

impl std::fmt::Write for ShortText {
    fn write_str(&mut self, more: &str) -> std::fmt::Result {
        const MAX_BYTES: usize = 16 << 10;
        self.0.push_str(more);
        if self.0.len() > MAX_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// `offsets` are sorted.
pub fn read_functions(module: &LoadedModule, offsets: &[usize]) -> Result<Names, String> {
    let stash = Stash::default();
    // Unpacking the C library's debug info takes longer than all the rest, and tells a user little.
    let is_libc = ["/libc.so", "/ld-linux"].iter().any(|name| module.path.contains(name));
    let (file, path) = open(&stash, module)?;
    // A stripped library still names the file that its debug info shared.
    let dwarf = (!is_libc && files::has_dwarf(&file))
        .then(|| Dwarf::new(&stash, &file, &path, &module.path))
        .flatten();
    let (mut all, mut sources, mut pathless) = (Vec::new(), Sources::default(), Vec::new());
    let found = dwarf
        .map_or_else(|| vec![Vec::new(); offsets.len()], |it| calls::functions_at(&it, offsets));
    for (mut functions, symbols) in
        found.into_iter().zip(symbols_at(&stash, &file, SymbolKind::Text, offsets))
    {
        stash.touch(1);
        if functions.is_empty() && !symbols.is_empty() {
            functions.push(Function::default());
        }
        let count = functions.len();
        for (index, function) in functions.iter_mut().enumerate() {
            let symbols = if index + 1 == count { &symbols[..] } else { &[] };
            if !give_path(function, symbols) {
                pathless.push((all.len(), index));
            } else if let (Some(name), Some(file)) = (&function.name, &function.file) {
                sources.learn_crate(file, name);
            }
        }
        all.push(functions);
    }
    pathless.into_iter().for_each(|(at, index)| sources.complete(&mut all[at][index]));
    Ok(Names { functions: all.into_iter().map(Into::into).collect(), unread: stash.unread() })
}

/// Demangles its name, or else takes one from `symbols`. False if it still lacks a path.
fn give_path(function: &mut Function, symbols: &[&str]) -> bool {
    let short = function.name.as_deref().map(|name| paths::generic_arguments(name).0);
    // Functions with the same code are merged, and then have several symbols.
    let fitting = symbols.iter().find(|symbol| short.is_some_and(|short| symbol.contains(short)));
    let symbol = fitting.or(symbols.first()).copied();
    let whole = function.name.as_deref().and_then(demangle).or_else(|| demangle(symbol?));
    let mut mangled = function.name.as_deref().into_iter().chain(symbol);
    let cpp = if whole.is_none() {
        mangled.find_map(|it| Some((demangle_cpp(it)?, it.to_owned())))
    } else {
        None
    };
    let (cpp, mangled) = cpp.unzip();
    let whole = whole.or(cpp);
    let has_path = whole.is_some() || symbol.is_some();
    function.symbol = mangled;
    function.name = whole.or(function.name.take()).or(symbol.map(str::to_owned));
    has_path
}

/// The path of the static, or else the thread-local, at each of the sorted `offsets`.
pub fn variables_at(
    module: &LoadedModule,
    offsets: &[usize],
    is_thread_local: bool,
) -> Vec<Option<String>> {
    let stash = Stash::default();
    let Ok((file, _)) = open(&stash, module) else { return vec![None; offsets.len()] };
    let kind = if is_thread_local { SymbolKind::Tls } else { SymbolKind::Data };
    symbols_at(&stash, &file, kind, offsets)
        .iter()
        .map(|it| Some(variable_name(it.first()?)))
        .collect()
}

/// The path that the user wrote for the variable with that symbol.
fn variable_name(symbol: &str) -> String {
    /// What std's and lazy_static's macros add to it.
    const MACRO_PARTS: [&str; 5] = [
        "::{{constant}}",
        "::{K#",
        "::{constant#",
        "::__getit",
        " as core::ops::deref::Deref>::deref::__stability",
    ];
    let name = demangle(symbol).or_else(|| demangle_cpp(symbol)).unwrap_or_else(|| symbol.into());
    // The compiler may split a variable into pieces, called `NAME.0` and so on.
    let end = MACRO_PARTS
        .iter()
        .find_map(|part| name.rfind(part))
        .or_else(|| name.find('.').filter(|&at| at > 0));
    end.map_or(&*name, |end| name[..end].trim_start_matches('<')).into()
}

#[cfg(test)]
mod tests {
    use super::demangle_cpp;

    #[test]
    fn a_cpp_name_that_doubles_with_each_parameter_stays_mangled() {
        let doubled = |times: usize| {
            let earlier = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().take(times);
            format!(
                "_Z1f1PIiE{}",
                earlier.map(|it| format!("S_IS{it}_S{it}_E")).collect::<String>()
            )
        };
        assert_eq!(demangle_cpp(&doubled(1)).unwrap(), "f(P<int>, P<P<int>, P<int> >)");
        assert_eq!(demangle_cpp(&doubled(36)), None);
    }
}
