//! The launcher, on a system where no library can be preloaded.

use crate::Outcome;
use std::ffi::OsString;
use std::process::ExitCode;

pub use runner as cargo;

pub fn run(command: &[OsString], _children: bool) -> Outcome<ExitCode> {
    runner(command)
}

pub fn runner(_command: &[OsString]) -> Outcome<ExitCode> {
    Err("tracking a program as it is needs Linux with glibc, on x86-64 or aarch64, and a memledger that is \
         linked dynamically; here, write `memledger::install!();` in the program's main.rs"
        .into())
}
