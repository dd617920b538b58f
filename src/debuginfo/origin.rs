//! Classifying a frame's origin: by source file if there is debug info, else by function name.

use super::Function;
use crate::modules::{KnownModule, Role, file_name};
use crate::report::Origin;
use crate::report::paths::crate_of;

pub const RUNTIME_CRATES: [&str; 8] =
    ["std", "core", "alloc", "hashbrown", "test", "__rustc", "backtrace", "__gnu_cxx"];
const RUNTIME_FOLDERS: [&str; 7] = [
    "/include/c++/",
    "/mingw-w64-crt/",
    "/vcstartup/",
    "/rustc/",
    "/rust/deps/",
    "/lib/rustlib/src/",
    "/backtrace-0.",
];
const LIBRARY_FOLDERS: [&str; 3] = ["/registry/src/", "/git/checkouts/", "/vendor/"];
/// Where packages put libraries. Their debug info, if it is installed, has paths that could be anyone's.
const PACKAGE_FOLDERS: [&str; 7] = [
    "/usr/lib",
    "/usr/local/lib",
    "/lib/x86_64-",
    "/lib/aarch64-",
    "/lib64/",
    "/nix/store/",
    "/site-packages/",
];
/// Where glibc and musl start a program or a thread.
const C_ENTRIES: [&str; 6] =
    ["main", "start_thread", "clone", "clone3", "start", "libc_start_main_stage2"];
const ALLOCATOR_ENTRIES: [&str; 3] = ["__rust_alloc", "__rust_alloc_zeroed", "__rust_realloc"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Tracker,
    Code(Origin),
}

fn is_in(path: &str, folders: &[&str]) -> bool {
    folders.iter().any(|folder| path.contains(folder))
}

/// Whose a source file is, by its folder.
pub fn origin_of_file(file: &str) -> Origin {
    match (is_in(file, &RUNTIME_FOLDERS), is_in(file, &LIBRARY_FOLDERS)) {
        (true, _) => Origin::Runtime,
        (_, true) => Origin::Library,
        _ => Origin::User,
    }
}

pub struct Classifier {
    /// The crate that the user's module is probably built from.
    program_crate: String,
    /// What the folder of the tracker's own sources may be called in debug info.
    own_folders: Vec<String>,
}

impl Classifier {
    /// `path` is that of the user's module.
    pub fn new(path: &str) -> Self {
        let (stem, ending) = file_name(path).split_once('.').unwrap_or((file_name(path), ""));
        let stem =
            if ending.starts_with("so") { stem.strip_prefix("lib").unwrap_or(stem) } else { stem };
        // Cargo puts a hash after the name of a test or a benchmark.
        let stem = stem
            .rsplit_once('-')
            .filter(|(_, hash)| hash.len() == 16)
            .map_or(stem, |(name, _)| name);
        // `file!` is remapped as debug info is, but is relative in the tracker's own workspace.
        let compiled_as =
            file!().replace('\\', "/").strip_suffix("debuginfo/origin.rs").map(str::to_owned);
        let on_disk = concat!(env!("CARGO_MANIFEST_DIR"), "/src/").replace('\\', "/");
        let own_folders =
            compiled_as.into_iter().filter(|it| it != "src/").chain([on_disk]).collect();
        Self { program_crate: stem.replace('-', "_"), own_folders }
    }

    pub fn owner(&self, frame: &Function, module: &KnownModule) -> Owner {
        let function = frame.name.as_deref().unwrap_or_default();
        let file = frame.file.as_ref().map(|file| file.replace('\\', "/"));
        let is_in_own_folder = |file: &String| self.own_folders.iter().any(|it| file.contains(it));
        // Without debug info, only their names tell the hooks for C.
        let is_c_hook =
            file.is_none() && function.starts_with("memledger_") && !function.contains("::");
        // A program may be called memledger too, as the command is.
        let is_own = module.role == Role::Tracker
            || is_c_hook
            || file.as_ref().is_some_and(is_in_own_folder)
            || crate_of(function) == Some("memledger") && self.program_crate != "memledger";
        if is_own || ALLOCATOR_ENTRIES.iter().any(|entry| function.ends_with(entry)) {
            return Owner::Tracker;
        }
        // A Python extension is installed even while it is being written, and Rust's paths tell whose they are.
        let is_extension = module.path.contains("-packages/")
            && file.as_ref().is_some_and(|it| it.ends_with(".rs"));
        let is_packaged =
            module.role != Role::Users && !is_extension && is_in(&module.path, &PACKAGE_FOLDERS);
        Owner::Code(match (file, crate_of(function)) {
            _ if matches!(module.role, Role::Runtime | Role::Loader | Role::Interpreter) => {
                Origin::Runtime
            }
            (Some(file), _) => match origin_of_file(&file) {
                Origin::User if is_packaged => Origin::Library,
                origin => origin,
            },
            (None, Some(name)) if RUNTIME_CRATES.contains(&name) => Origin::Runtime,
            (None, Some(name)) if name == self.program_crate => Origin::User,
            (None, None) if function.is_empty() => Origin::Unknown,
            (None, None) if function.starts_with('_') || C_ENTRIES.contains(&function) => {
                Origin::Runtime
            }
            (None, _) => Origin::Library,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_told_apart_with_and_without_files() {
        let mut classifier = Classifier::new("my-app-0123456789abcdef");
        classifier.own_folders = vec!["/deps/memledger/src/".into()];
        for (function, file, owner) in [
            ("my_app::load", None, Owner::Code(Origin::User)),
            ("<my_app::Cache as core::clone::Clone>::clone", None, Owner::Code(Origin::User)),
            (
                "<u8 as alloc::vec::spec_from_elem::SpecFromElem>::from_elem",
                None,
                Owner::Code(Origin::Runtime),
            ),
            ("<[u8]>::to_vec", None, Owner::Code(Origin::Runtime)),
            ("serde_json::de::from_str", None, Owner::Code(Origin::Library)),
            ("memledger::heap::fast_full::allocated", None, Owner::Tracker),
            ("memledger_alloc", None, Owner::Tracker),
            ("memledger_demo::load", None, Owner::Code(Origin::Library)),
            ("memledger_demo", Some("/app/demo.c"), Owner::Code(Origin::User)),
            ("__rustc::__rust_alloc", Some("/app/src/main.rs"), Owner::Tracker),
            ("allocate", Some("/deps/memledger/src/heap/shim.rs"), Owner::Tracker),
            (
                "push<u8>",
                Some("/rustc/0a1b/library/alloc/src/vec/mod.rs"),
                Owner::Code(Origin::Runtime),
            ),
            (
                "parse",
                Some(r"C:\me\.cargo\registry\src\index\syn-2\src\lib.rs"),
                Owner::Code(Origin::Library),
            ),
            ("load", Some("/app/src/main.rs"), Owner::Code(Origin::User)),
        ] {
            let frame = Function {
                name: Some(function.into()),
                file: file.map(Into::into),
                ..Function::default()
            };
            assert_eq!(classifier.owner(&frame, &KnownModule::default()), owner, "{function}");
        }
    }
}
