//! The type that a site allocates, from the generic arguments of std's functions on its stack.

use super::Function;
use crate::report::paths::{self, generic_arguments};

/// What a source file of std's implements.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Box,
    Arc,
    Rc,
    /// The buffer under `Vec`, `VecDeque` and `String`.
    Buffer,
    Vec,
    VecDeque,
    Text,
    Table,
}

const FILES: [(&str, Family); 11] = [
    ("alloc/src/boxed", Family::Box),
    ("alloc/src/sync.rs", Family::Arc),
    ("alloc/src/rc.rs", Family::Rc),
    ("alloc/src/raw_vec", Family::Buffer),
    ("alloc/src/vec/", Family::Vec),
    ("alloc/src/slice.rs", Family::Vec),
    ("alloc/src/collections/vec_deque/", Family::VecDeque),
    ("alloc/src/string.rs", Family::Text),
    ("alloc/src/str.rs", Family::Text),
    ("alloc/src/fmt.rs", Family::Text),
    ("/hashbrown", Family::Table),
];

fn family(file: &str) -> Option<Family> {
    let file = file.replace('\\', "/");
    let found = FILES.iter().find(|(part, _)| file.contains(part))?.1;
    (found != Family::Table || file.contains("/src/raw")).then_some(found)
}

/// Whether a function in this file may tell a site's type.
#[cfg(linux_sys)]
pub fn may_tell(file: &str) -> bool {
    family(file).is_some()
}

/// `stack` is the functions inside the first that is not std's, innermost first.
pub fn of<'a>(stack: impl Iterator<Item = &'a Function>) -> Option<String> {
    let mut calls = stack.filter_map(|function| {
        let (name, arguments) = generic_arguments(function.instance.as_deref().unwrap_or_default());
        // Functions that know only the allocator, or a closure, tell nothing.
        let is_contents = |it: &&str| !it.ends_with("::Global") && !it.ends_with("::System");
        Some((
            family(function.file.as_deref()?)?,
            name,
            arguments.first().copied().filter(is_contents),
        ))
    });
    let (family, name, contents) = calls.find(|it| it.2.is_some() || it.0 == Family::Text)?;
    let contents = contents.unwrap_or_default();
    let whole = match family {
        Family::Text => "String".into(),
        Family::Box if name.contains("slice") => format!("Box<[{contents}]>"),
        Family::Box => boxed(contents),
        Family::Arc | Family::Rc => {
            let pointer = if family == Family::Arc { "Arc" } else { "Rc" };
            format!("{pointer}<{contents}>")
        }
        Family::Table => {
            match paths::split(contents.strip_prefix('(')?.strip_suffix(')')?, ", ")[..] {
                [key, "()"] => format!("HashSet<{key}>"),
                [key, value] => format!("HashMap<{key}, {value}>"),
                _ => return None,
            }
        }
        Family::Buffer | Family::Vec | Family::VecDeque => {
            // The compiler merges the buffer's functions for types of one size, so ask its owner.
            let owner = (family == Family::Buffer)
                .then(|| calls.find(|it| it.0 != Family::Buffer))
                .flatten();
            let (family, contents) =
                owner.map_or((family, contents), |it| (it.0, it.2.unwrap_or(contents)));
            let mut outer =
                calls.skip_while(|it| it.0 == Family::Vec && it.2.is_none_or(|it| it == "u8"));
            match family {
                Family::VecDeque => format!("VecDeque<{contents}>"),
                Family::Text => "String".into(),
                _ if contents == "u8" && outer.next().is_some_and(|it| it.0 == Family::Text) => {
                    "String".into()
                }
                _ => format!("Vec<{contents}>"),
            }
        }
    };
    Some(tidy(&whole))
}

/// Names a box by what it is the insides of.
fn boxed(contents: &str) -> String {
    let (path, arguments) = generic_arguments(contents);
    match (path.rsplit("::").next().unwrap_or(path), &arguments[..]) {
        ("MaybeUninit", [inner]) => boxed(inner),
        ("ArcInner", [inner]) => format!("Arc<{inner}>"),
        ("RcInner" | "RcBox", [inner]) => format!("Rc<{inner}>"),
        ("LeafNode" | "InternalNode", [key, value]) => format!("BTreeMap<{key}, {value}>"),
        ("Cell", [future, _]) if path.starts_with("tokio::") => format!("tokio task<{future}>"),
        _ => format!("Box<{contents}>"),
    }
}

/// Drops std's modules and default arguments.
pub fn tidy(name: &str) -> String {
    let name =
        name.replace(", alloc::alloc::Global", "").replace(", std::hash::random::RandomState", "");
    paths::without_modules(&name.replace("_env#", "#"), |first| paths::STD.contains(&first))
}
