//! Whether the loader would preload the tracker into a program.

use crate::sys::FileView;
use object::read::elf::{FileHeader as _, ProgramHeader as _};
use object::{NativeEndian, elf};
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The kernel follows no more scripts' interpreters than this.
const MAX_SCRIPTS: usize = 4;
const ADD_THE_LINE: &str =
    "a Rust program can have `memledger::install!();` in its main.rs instead";

/// The file that a shell would run for `name`.
pub fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let can_run = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&folders).map(|folder| folder.join(name)).find(can_run)
}

/// Why the program at `path` cannot be tracked, if that is so. A file that cannot be run at all passes, so
/// that the system gives its own error.
pub fn check(path: &Path) -> Result<(), String> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_SCRIPTS {
        let Some(about) = path.metadata().ok().filter(|about| about.is_file()) else { break };
        let view = FileView::open(&path);
        let contents = view.as_deref().unwrap_or_default();
        let Some(line) = contents.strip_prefix(b"#!") else {
            let why = privilege(&path, about.permissions().mode()).or_else(|| obstacle(contents));
            return why.map_or(Ok(()), |why| Err(format!("{path:?} {why}; {ADD_THE_LINE}")));
        };
        let interpreter = line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty());
        path = OsStr::from_bytes(interpreter.unwrap_or_default()).into();
    }
    Ok(())
}

fn privilege(path: &Path, mode: u32) -> Option<&'static str> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    // SAFETY: both names are C strings, and a size of 0 asks only for the value's length.
    let has_capabilities = || unsafe {
        libc::getuid() != 0
            && libc::getxattr(
                path.as_ptr(),
                c"security.capability".as_ptr(),
                std::ptr::null_mut(),
                0,
            ) > 0
    };
    if mode & libc::S_ISUID != 0 {
        Some("is setuid, and the loader preloads nothing into such a program")
    } else if mode & libc::S_ISGID != 0 {
        Some("is setgid, and the loader preloads nothing into such a program")
    } else {
        has_capabilities()
            .then_some("has file capabilities, and the loader preloads nothing into such a program")
    }
}

fn obstacle(contents: &[u8]) -> Option<&'static str> {
    const FOREIGN: &str = "is for another kind of processor than memledger's library";
    let own_machine = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };
    contents.starts_with(&elf::ELFMAG).then_some(())?;
    let Ok(header) = elf::FileHeader64::<NativeEndian>::parse(contents) else {
        return Some(FOREIGN);
    };
    let segments = header.program_headers(NativeEndian, contents).ok()?;
    let loader = segments.iter().find_map(|it| it.interpreter(NativeEndian, contents).ok()?);
    // The loader itself has no loader, and can be run with a program's name.
    let has_name = |segment: &elf::ProgramHeader64<_>| {
        let entries = segment.dynamic(NativeEndian, contents).ok().flatten().unwrap_or_default();
        entries.iter().any(|entry| entry.d_tag.get(NativeEndian) == elf::DT_SONAME)
    };
    match loader {
        _ if header.e_machine(NativeEndian) != own_machine => Some(FOREIGN),
        None if segments.iter().any(has_name) => None,
        None => Some("is linked statically, so no library can be preloaded into it"),
        Some(loader) if memchr::memmem::find(loader, b"ld-musl").is_some() => {
            Some("is linked with musl, and memledger's library needs glibc")
        }
        Some(_) => None,
    }
}
