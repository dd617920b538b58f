//! Starting a program with the tracker preloaded.

mod cargo;
mod collection;
#[expect(unsafe_code)]
mod signals;
mod start;

pub use cargo::{cargo, runner};

use crate::Outcome;
use collection::Collection;
use memledger::__private::launcher::Launch;
use std::ffi::OsString;
use std::process::ExitCode;

/// `memledger run`. Unless it has reports to merge, this process becomes the program.
pub fn run(command: &[OsString], children: bool) -> Outcome<ExitCode> {
    if !children {
        return Err(start::exec(&mut start::tracked(command, &start::in_place())?));
    }
    let collection = Collection::new()?;
    let launch =
        Launch { is_collected: true, folder: collection.folder().into(), ..Launch::default() };
    let ended = signals::run_to_its_end(&mut start::tracked(command, &launch)?)?;
    let gate = collection.present(|program, pid| format!("{program} ({pid})"))?;
    Ok(signals::end_like(ended, gate.exit_code))
}
