//! The command that starts a program with the tracker in it.

use super::signals;
use crate::Outcome;
use memledger::__private::launcher::{Launch, programs};
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

/// `cargo install` puts the library beside this command.
pub fn library() -> Outcome<PathBuf> {
    let library = std::env::current_exe()?.with_file_name("memledger-preload");
    if !library.is_file() {
        return Err(format!(
            "{library:?} is missing: it is installed with this command, and must stay beside it"
        )
        .into());
    }
    if library.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
        return Err(format!("the loader cannot preload {library:?}, since its path has a space or a colon: install memledger elsewhere").into());
    }
    Ok(library)
}

/// For a program that takes this process's place, and reports for itself.
pub fn in_place() -> Launch {
    let folder = std::env::current_dir().unwrap_or_default();
    Launch { pid: Some(std::process::id()), folder, ..Launch::default() }
}

/// `words` are a program and its arguments.
pub fn plain(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    signals::restore_in(command.args(&words[1..]));
    command
}

pub fn tracked(words: &[OsString], launch: &Launch) -> Outcome<Command> {
    let path = programs::find(&words[0])
        .ok_or_else(|| format!("there is no program {:?} on PATH", words[0]))?;
    programs::check(&path).map_err(|why| format!("cannot track this: {why}"))?;
    let mut preloaded = library()?.into_os_string();
    if let Some(others) = std::env::var_os("LD_PRELOAD") {
        preloaded.extend([OsStr::new(":"), &others]);
    }
    let mut command = plain(words);
    command
        .env("LD_PRELOAD", preloaded)
        .env(OsStr::from_bytes(Launch::VARIABLE.to_bytes()), launch.to_value());
    Ok(command)
}

/// Returns only if the program could not be started.
pub fn exec(command: &mut Command) -> Box<dyn Error> {
    let error = command.exec();
    format!("cannot run {:?}: {error}", command.get_program()).into()
}
