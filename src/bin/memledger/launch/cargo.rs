//! `cargo memledger`. Cargo builds as ever, and starts each program through this command as its runner.

use super::collection::Collection;
use super::{signals, start};
use crate::Outcome;
use memledger::__private::launcher::{Launch, target_of};
use serde::Deserialize;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

/// Tells the runner where reports are collected.
const FOLDER_VARIABLE: &str = "_MEMLEDGER_COLLECT";
const TARGET: &str = env!("MEMLEDGER_BUILD_TARGET");

/// Cargo's variable for the runner of this kind of program. nextest reads it too.
fn runner_variable() -> String {
    format!("CARGO_TARGET_{}_RUNNER", TARGET.to_uppercase().replace(['-', '.'], "_"))
}

/// The value of one of Cargo's options. What follows `--` is the program's.
fn option<'a>(arguments: &'a [OsString], name: &str) -> Option<&'a OsStr> {
    let own = arguments.split(|it| it == "--").next()?;
    let joined = own
        .iter()
        .find_map(|it| it.to_str()?.strip_prefix(name)?.strip_prefix('='))
        .map(OsStr::new);
    joined.or_else(|| Some(&own.windows(2).find(|pair| pair[0] == name)?[1]))
}

fn target_folder(cargo: &OsStr, arguments: &[OsString]) -> Outcome<PathBuf> {
    #[derive(Deserialize)]
    struct Metadata {
        target_directory: PathBuf,
    }
    let manifest =
        option(arguments, "--manifest-path").map(|path| ["--manifest-path".as_ref(), path]);
    let mut command = Command::new(cargo);
    command
        .args(["metadata", "--no-deps", "--format-version=1"])
        .args(manifest.into_iter().flatten());
    let answer = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("cannot run {cargo:?}: {error}"))?;
    if !answer.status.success() {
        return Err("Cargo cannot read the project".into());
    }
    let metadata: Metadata = jsonc_parser::parse_to_serde_value(
        &String::from_utf8_lossy(&answer.stdout),
        &Default::default(),
    )?;
    Ok(metadata.target_directory)
}

/// The options that give every profile the debug info that names need. They go with a folder of their
/// own, so that the user's builds stay as they are.
fn build_options(
    cargo: &OsStr,
    arguments: &[OsString],
    profile_option: &str,
) -> Outcome<Vec<OsString>> {
    let named = option(arguments, profile_option).and_then(OsStr::to_str);
    let profiles = ["dev", "release", "test", "bench"].into_iter().chain(named);
    // Fields need types, which make a build much larger.
    let holders =
        std::env::var("MEMLEDGER_HOLDERS").unwrap_or_default().trim().to_ascii_lowercase();
    let wants_types = ["on", "1", "true", "yes"].contains(&&*holders);
    let debug: &[_] =
        if wants_types { &["debug='full'", "split-debuginfo='off'"] } else { &["debug='limited'"] };
    let settings = profiles.flat_map(|name| {
        debug.iter().chain(&["strip='none'"]).map(move |it| format!("profile.{name}.{it}"))
    });
    let mut options: Vec<_> =
        settings.flat_map(|setting| ["--config".into(), setting.into()]).collect();
    if option(arguments, "--target-dir").is_none() {
        options.extend([
            "--target-dir".into(),
            target_folder(cargo, arguments)?.join("memledger").into(),
        ]);
    }
    Ok(options)
}

pub fn cargo(arguments: &[OsString]) -> Outcome<ExitCode> {
    let words: Vec<_> =
        arguments.iter().take(2).map(|it| it.to_str().unwrap_or_default()).collect();
    let (length, profile_option) = match words[..] {
        ["run" | "r" | "test" | "t" | "bench", ..] => (1, "--profile"),
        ["nextest", "run" | "r"] => (2, "--cargo-profile"),
        _ => {
            return Err(format!(
                "expected run, test, bench or `nextest run`, and not {:?}",
                arguments[0]
            )
            .into());
        }
    };
    let (subcommand, rest) = arguments.split_at(length);
    let cargo = std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    // Cargo splits the runner at spaces. The library lies beside this command, and its path has none.
    let runner = format!("{} runner", start::library()?.with_file_name("memledger").display());
    let mut command = start::plain(std::slice::from_ref(&cargo));
    command.args(subcommand).args(build_options(&cargo, rest, profile_option)?);
    // The runner of another target's programs says why it cannot track them.
    command.args(["--config", &format!("target.'cfg(all())'.runner={runner:?}")]);
    command.args(rest).env(runner_variable(), runner);
    if words[0].starts_with('r') {
        return Err(start::exec(command.env_remove(FOLDER_VARIABLE)));
    }
    let collection = Collection::new()?;
    // The file is for the whole run, and not for a program that a test starts.
    command.env(FOLDER_VARIABLE, collection.folder()).env_remove("MEMLEDGER_OUT");
    let ended = signals::run_to_its_end(&mut command)?;
    if collection.is_empty() {
        drop(collection);
        return Ok(signals::end_like(ended, 0));
    }
    let gate = collection.present(|program, _| target_of(program).unwrap_or(program).into())?;
    Ok(signals::end_like(ended, gate.exit_code.max((!gate.has_passed).into())))
}

/// Starts one program for Cargo.
pub fn runner(command: &[OsString]) -> Outcome<ExitCode> {
    let folder = std::env::var_os(FOLDER_VARIABLE);
    // Documentation tests are programs that rustdoc has put together, and nextest first asks for a list.
    if Path::new(&command[0]).file_name() == Some("rust_out".as_ref()) {
        // Without a runner rustdoc sets this itself, and each test then gets a process.
        return Err(start::exec(
            start::plain(command).env("RUSTDOC_DOCTEST_BIN_PATH", &command[0]),
        ));
    }
    let mut started = match folder {
        None => start::tracked(command, &start::in_place())?,
        Some(_) if command.iter().any(|it| it == "--list") => start::plain(command),
        Some(folder) => {
            let launch = Launch {
                is_collected: true,
                counts_tests: true,
                folder: folder.into(),
                ..start::in_place()
            };
            start::tracked(command, &launch)?
        }
    };
    // A Cargo that the program starts is not to track anything.
    Err(start::exec(started.env_remove(FOLDER_VARIABLE).env_remove(runner_variable())))
}
