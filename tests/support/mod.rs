//! Runs tests in processes of their own, since the tracker's state belongs to the process.
//!
//! A test binary is declared with `harness = false` and ends in [`main!`]. It then serves as the
//! test runner, and also, started again with a name in its environment, as each program under test.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

#[cfg(unix)]
pub mod started;

#[cfg(all(unix, target_arch = "x86_64"))]
pub mod leftovers;

use libtest_mimic::{Arguments, Trial};
use memledger::Report;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const PROGRAM_VARIABLE: &str = "TEST_PROGRAM";
/// A command to start programs with, such as an emulator.
const RUNNER_VARIABLE: &str = "TEST_RUNNER";
/// Makes a run fail if no test passed. Checks that pick tests by name set it.
const MUST_RUN_VARIABLE: &str = "TEST_MUST_RUN";
/// A program that takes longer has hung.
const PATIENCE: Duration = Duration::from_secs(180);

/// Defines `main`. Each list holds names of `fn()`s:
///
/// - `programs` are started by [`program`], and are not tests.
/// - `tests` run in the runner, and start programs.
/// - `isolated` are tests that each get a process, with one thread and default settings.
/// - `ignored` are `tests` that need an outside program, which each names.
macro_rules! main {
    (
        $(programs: [$($(#[$program_on:meta])* $program:ident),* $(,)?],)?
        $(tests: [$($(#[$test_on:meta])* $test:ident),* $(,)?],)?
        $(isolated: [$($(#[$isolated_on:meta])* $isolated:ident),* $(,)?],)?
        $(ignored: [$($(#[$ignored_on:meta])* $ignored:ident = $needs:literal),* $(,)?],)?
    ) => {
        fn main() {
            $crate::support::dispatch(
                &[$($($(#[$program_on])* (stringify!($program), $program as fn())),*)?],
                &[$($($(#[$test_on])* (stringify!($test), $test as fn())),*)?],
                &[$($($(#[$isolated_on])* (stringify!($isolated), $isolated as fn())),*)?],
                &[$($($(#[$ignored_on])* (concat!(stringify!($ignored), " (", $needs, ")"), $ignored as fn())),*)?],
            )
        }
    };
}
pub(crate) use main;

pub type Variables = &'static [(&'static str, &'static str)];
type Named = (&'static str, fn());

/// A frame of its own, so that no stale pointer to the name stays under the program.
#[inline(never)]
fn chosen<'a>(mut programs: impl Iterator<Item = &'a Named>) -> Option<fn()> {
    let name = std::env::var(PROGRAM_VARIABLE).ok()?;
    Some(programs.find(|program| program.0 == name).expect("the program is listed in `main!`").1)
}

pub fn dispatch(programs: &[Named], tests: &[Named], isolated: &[Named], ignored: &[Named]) {
    if let Some(program) = chosen(programs.iter().chain(isolated)) {
        return program();
    }
    let in_runner = |&(name, test): &Named| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let in_process = |&(name, _): &Named| {
        Trial::test(name, move || {
            program(name).run().succeeded();
            Ok(())
        })
    };
    let ignored = ignored.iter().map(|test| in_runner(test).with_ignored_flag(true));
    let trials = tests.iter().map(in_runner).chain(isolated.iter().map(in_process)).chain(ignored);
    let outcome = libtest_mimic::run(&Arguments::from_args(), trials.collect());
    let is_empty = outcome.num_passed == 0 && std::env::var_os(MUST_RUN_VARIABLE).is_some();
    let failed = outcome.has_failed() || is_empty;
    std::io::stdout().flush().unwrap();
    #[cfg(windows)]
    {
        unsafe extern "system" {
            safe fn TerminateProcess(process: isize, status: u32) -> i32;
        }
        // There `_exit` gives a report too. -1 is this process.
        TerminateProcess(-1, if failed { 101 } else { 0 });
    }
    // SAFETY: nothing is left to do. This skips the runner's own report.
    unsafe { libc::_exit(if failed { 101 } else { 0 }) }
}

/// A program that is about to be run, in an empty folder, with `MEMLEDGER_OUT=report.json`.
pub struct Program {
    pub command: Command,
    pub folder: TempDir,
}

pub fn program(name: &str) -> Program {
    program_under(&std::env::var(RUNNER_VARIABLE).unwrap_or_default(), name)
}

/// The same, started by `runner`: a command and its arguments, apart by spaces.
pub fn program_under(runner: &str, name: &str) -> Program {
    let (this, folder) = (std::env::current_exe().unwrap(), TempDir::new().unwrap());
    let mut words = runner.split_whitespace().map(OsStr::new).chain([this.as_os_str()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(&folder).stdin(Stdio::null());
    command.stdout(File::create(folder.path().join("stdout")).unwrap());
    command.stderr(File::create(folder.path().join("stderr")).unwrap());
    for (variable, _) in std::env::vars().filter(|(name, _)| name.starts_with("MEMLEDGER_")) {
        command.env_remove(variable);
    }
    command
        .env_remove("RUST_BACKTRACE")
        .env(PROGRAM_VARIABLE, name)
        .env("MEMLEDGER_OUT", "report.json");
    Program { command, folder }
}

impl Program {
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn envs(mut self, variables: Variables) -> Self {
        self.command.envs(variables.iter().copied());
        self
    }

    /// Puts a file in its folder.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.folder.path().join(name), contents).unwrap();
        self
    }

    /// Waits for it to end, and fails if it hangs.
    pub fn run(mut self) -> Run {
        let (mut child, start) = (self.command.spawn().unwrap(), Instant::now());
        let status = loop {
            if let Some(status) = child.try_wait().unwrap() {
                break status;
            } else if start.elapsed() > PATIENCE {
                child.kill().and_then(|()| child.wait()).unwrap();
                panic!("{:?} hung", self.command);
            }
            std::thread::sleep(Duration::from_millis(2));
        };
        let read = |name| {
            String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap()).into()
        };
        Run { status, stdout: read("stdout"), stderr: read("stderr"), folder: self.folder }
    }
}

/// A program that has ended.
pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub folder: TempDir,
}

impl Run {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        let loaded = Report::load(self.folder.path().join("report.json"));
        loaded.unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.status, self.stderr))
    }
}

/// Overwrites the dead stack, where the test's own frames have left copies of addresses.
#[inline(never)]
pub fn scrub() {
    std::hint::black_box(&mut [0usize; 4096]);
}

/// The sites that have a function on their stack whose name contains `function`.
pub fn sites_in<'a>(report: &'a Report, function: &str) -> Vec<&'a memledger::report::Site> {
    let is_it = |frame: &memledger::report::Frame| {
        frame.function.as_ref().is_some_and(|name| name.contains(function))
    };
    report.sites.iter().filter(|site| report.stack(site).any(is_it)).collect()
}

/// What a report calls a thread of that name. The portable code cannot tell.
pub fn thread_called(name: &str) -> &str {
    if cfg!(any(linux_sys, windows)) { name } else { "unnamed" }
}

/// Fails unless `text` has each phrase, however its lines are wrapped and padded.
#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    let flowed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(flowed.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
