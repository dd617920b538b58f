//! `cargo memledger`. The `memledger` command beside this one does the work.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let own = std::env::current_exe().unwrap_or_default();
    let mut command = Command::new(own.with_file_name("memledger"));
    // Cargo passes the subcommand's name first.
    let mut arguments = std::env::args_os().skip(1).peekable();
    arguments.next_if(|first| first == "memledger");
    command.arg("cargo").args(arguments);
    #[cfg(unix)]
    let ended =
        Err::<std::process::ExitStatus, _>(std::os::unix::process::CommandExt::exec(&mut command));
    #[cfg(not(unix))]
    let ended = command.status();
    if let Err(error) = &ended {
        eprintln!("memledger: cannot run {:?}: {error}", command.get_program());
    }
    ExitCode::from(ended.ok().and_then(|status| status.code()).unwrap_or(2) as u8)
}
