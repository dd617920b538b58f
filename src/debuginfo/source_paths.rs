//! Paths for inlined functions, which have none with `debug = "line-tables-only"`.
//!
//! The file gives the crate and the module. If the source is at hand, its indentation gives the
//! `mod`, `impl` and `fn` around the line.

use super::Function;
use crate::hash::Map;
use crate::report::paths;
use std::io::Read;

const MAX_SOURCE_BYTES: u64 = 4 << 20;
const TARGET_FOLDERS: [&str; 4] = ["/src/bin/", "/examples/", "/tests/", "/benches/"];

#[derive(Default)]
pub struct Sources {
    /// The crates of files and of the folders that are crates' roots, where some symbol has told.
    crates: Map<String, String>,
    texts: Map<String, Vec<String>>,
}

/// The root of the crate that a file is in, that crate's likely name, and the file's modules.
fn locate(file: &str) -> Option<(&str, String, Vec<&str>)> {
    let stem = file.strip_suffix(".rs")?;
    let folders = TARGET_FOLDERS.into_iter().chain(["/src/"]);
    let at = stem.rfind("/src/").filter(|&at| !stem[..at].ends_with("/registry"));
    let (root, folder) = match at {
        Some(at) => (at, folders.clone().find(|folder| stem[at..].starts_with(folder))?),
        None => folders.filter_map(|folder| Some((stem.rfind(folder)?, folder))).max()?,
    };
    let mut modules: Vec<_> = stem[root + folder.len()..].split('/').collect();
    let (root, name) = if folder == "/src/" {
        let package = stem[..root].rsplit('/').next()?;
        let is_version = |at: &usize| {
            package[at + 1..].split_once('.').is_some_and(|it| it.0.parse::<u32>().is_ok())
        };
        let version = package.match_indices('-').map(|(at, _)| at).find(is_version);
        (&stem[..root], &package[..version.unwrap_or(package.len())])
    } else {
        (&stem[..root + folder.len() + modules[0].len()], modules.remove(0))
    };
    if matches!(modules[..], [.., "mod"] | ["lib" | "main"]) {
        modules.pop();
    }
    Some((root, name.replace('-', "_"), modules))
}

/// What a line declares, if that is part of the paths inside it.
fn declared(line: &str) -> Option<&str> {
    const QUALIFIERS: [&str; 7] = ["pub", "async", "const", "unsafe", "extern", "default", "\""];
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let words = paths::split(line, " ");
    let mut words =
        words.into_iter().skip_while(|word| QUALIFIERS.iter().any(|it| word.starts_with(it)));
    let name = match words.next()? {
        "fn" | "mod" | "trait" => words.next()?,
        first if first == "impl" || first.starts_with("impl<") => {
            let owner =
                words.take_while(|&word| word != "where" && !word.starts_with('{')).last()?;
            owner.split('<').next()?.rsplit(|c| !is_word(c)).next()?
        }
        _ => return None,
    };
    name.split(|c| !is_word(c)).next().filter(|name| !name.is_empty())
}

/// The items around the last of `lines`, outermost first.
fn enclosing(lines: &[String]) -> Vec<&str> {
    let (mut items, mut indent) = (Vec::new(), usize::MAX);
    for line in lines.iter().rev() {
        let code = line.trim_start();
        // These continue a signature, or say nothing of the nesting.
        let is_aside = code.is_empty()
            || ["//", "#", ")", ">", "{", "where"].iter().any(|it| code.starts_with(it));
        let depth = line.len() - code.len();
        if depth < indent && (!is_aside || indent == usize::MAX) {
            items.extend(declared(code));
            // A closing brace is as deep as the line that opened it.
            indent =
                depth + usize::from(indent == usize::MAX && (is_aside || code.starts_with('}')));
        }
    }
    items.reverse();
    items
}

impl Sources {
    /// Notes that a function with this whole path is in `file`.
    pub fn learn_crate(&mut self, file: &str, function: &str) {
        let name = paths::crate_of(function).filter(|name| function.starts_with(name));
        if let (Some(name), false) = (name, self.crates.contains_key(file)) {
            self.crates.insert(file.into(), name.into());
            // A package's program may have another name than its library.
            if !file.ends_with("/src/main.rs")
                && let Some((root, ..)) = locate(file)
            {
                self.crates.entry(root.into()).or_insert_with(|| name.into());
            }
        }
    }

    pub fn complete(&mut self, function: &mut Function) {
        let (Some(name), Some(file)) = (&function.name, &function.file) else { return };
        let Some((root, likely_crate, modules)) = locate(file) else { return };
        let name = paths::generic_arguments(name).0;
        let lines =
            self.texts.entry(file.clone()).or_insert_with(|| read_lines(file).unwrap_or_default());
        let mut items =
            enclosing(lines.get(..function.line.unwrap_or(0) as usize).unwrap_or_default());
        if name.starts_with('{') {
            items.push("{{closure}}");
        } else if items.last() != Some(&name) {
            // The source is missing or has changed, or a macro wrote the function.
            items = vec![name];
        }
        let known_crate = self.crates.get(file).or_else(|| self.crates.get(root));
        let start = std::iter::once(&**known_crate.unwrap_or(&likely_crate));
        function.name = Some(start.chain(modules).chain(items).collect::<Vec<_>>().join("::"));
    }
}

fn read_lines(path: &str) -> Option<Vec<String>> {
    std::fs::metadata(path).ok().filter(std::fs::Metadata::is_file)?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(crate::encoding::decode(&bytes).0.lines().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_its_crate_and_modules() {
        for (file, expected) in [
            ("/a/registry/src/index/md-5-0.10.6/src/deep/mod.rs", "md_5 deep"),
            ("/rustc/0a/library/alloc/src/vec/mod.rs", "alloc vec"),
            ("/src/my-app/src/db/pool.rs", "my_app db pool"),
            ("/app/src/main.rs", "app"),
            ("/app/src/bin/tool.rs", "tool"),
            ("/app/tests/api/main.rs", "api"),
            ("/app/tests/api/slow.rs", "api slow"),
        ] {
            let (_, name, modules) = locate(file).unwrap();
            assert_eq!([&[&*name], &modules[..]].concat().join(" "), expected);
        }
    }

    #[test]
    fn indentation_gives_the_items_around_a_line() {
        let source = "mod db {\n  fn other() {}\n  impl<T: Fn() -> u8> Load for Cache<T> {\n    \
            pub(crate) async fn fill(\n      a: u8,\n    ) -> u8\n    where\n      T: Copy,\n    {\n\n      \
            if a {\n        here\n      }\n    }\n    fn short() { here }";
        let lines: Vec<_> = source.lines().map(str::to_owned).collect();
        for (line, last) in [(12, "fill"), (13, "fill"), (14, "fill"), (15, "short")] {
            assert_eq!(enclosing(&lines[..line]), ["db", "Cache", last], "{line}");
        }
    }
}
