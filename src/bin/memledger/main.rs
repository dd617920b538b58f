//! The `memledger` command: tracks programs that have no line, asks running ones, and prints, converts, compares, merges and checks saved reports.

#![deny(unsafe_code)]

mod check;
mod files;
mod filter;
#[cfg_attr(has_launcher, path = "launch/mod.rs")]
#[cfg_attr(not(has_launcher), path = "launch/unsupported.rs")]
mod launch;
mod merge;
mod running;
mod sites;
mod watch;

use clap::{Parser, Subcommand};
use files::{Files, Output};
use filter::Filter;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// Tracks a program's memory, and works on the JSON reports that MEMLEDGER_OUT=report.json writes.
///
/// Exit status: 0 on success, 1 if `check` fails, 2 on any error, and for `run` the program's own. A FILE of `-` is standard input.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Track a program as it is. The MEMLEDGER_* variables are its settings
    Run {
        /// Track the processes that it starts too, and merge their reports
        #[arg(long)]
        children: bool,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        command: Vec<OsString>,
    },
    /// Run, test or benchmark a Cargo project with its programs tracked; the same as `cargo memledger`
    #[command(
        override_usage = "cargo memledger <run|test|bench|nextest run> [CARGO'S ARGUMENTS]..."
    )]
    Cargo {
        /// Cargo's subcommand and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// What Cargo starts each program through
    #[command(hide = true)]
    Runner {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Print a report's summary, or convert it to other formats
    Report {
        /// A JSON report
        file: PathBuf,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        output: Output,
    },
    /// Ask a running program, which has MEMLEDGER_LISTEN=on, for its leaks, holders and growth
    Inspect {
        /// Its process id
        pid: u32,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        output: Output,
    },
    /// Show what grew between two reports, which may be of different builds
    Diff {
        /// The report to start from
        earlier: PathBuf,
        /// The report to compare with it
        later: PathBuf,
        #[command(flatten)]
        filter: Filter,
        /// Print every change as JSON
        #[arg(long)]
        json: bool,
    },
    /// Join the reports of many processes or ranks; a peak is then the highest of any one of them
    Merge {
        /// JSON reports
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Fail on leaks, on a peak over a limit, or on growth or churn over a baseline
    Check(check::Check),
    /// Follow a running program: one that has MEMLEDGER_LISTEN=on, or the reports that MEMLEDGER_INTERVAL writes
    Watch(watch::Watch),
}

fn main() -> ExitCode {
    run(Arguments::parse().command).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "memledger: {error}");
        ExitCode::from(2)
    })
}

fn run(command: Command) -> Outcome<ExitCode> {
    let mut files = Files::new();
    match command {
        Command::Run { children, command } => return launch::run(&command, children),
        Command::Cargo { arguments } => return launch::cargo(&arguments),
        Command::Runner { command } => return launch::runner(&command),
        Command::Report { file, filter, output } => {
            output.validate()?;
            let mut report = files.load(&file)?;
            filter.validate(&[&report])?;
            filter.apply(&mut report);
            files.write(&report, &output)?;
        }
        Command::Inspect { pid, filter, output } => {
            output.validate()?;
            let mut report = running::Running::find(pid)?.ask(running::Question::Inspect)?;
            filter.validate(&[&report])?;
            filter.apply(&mut report);
            Files::new().write(&report, &output)?;
        }
        Command::Diff { earlier, later, filter, json } => {
            let (mut earlier, mut later) = (files.load(&earlier)?, files.load(&later)?);
            filter.validate(&[&earlier, &later])?;
            filter.apply(&mut earlier);
            filter.apply(&mut later);
            let diff = later.diff(&earlier);
            files::print(&if json {
                ser_write_json::to_string(&diff)? + "\n"
            } else {
                diff.to_string()
            })?;
        }
        Command::Merge { files: paths, output } => {
            output.validate()?;
            let mut merger = merge::Merger::default();
            for path in &paths {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                merger.add(files.load(path)?, &name);
            }
            files.write(&merger.finish(), &output)?;
        }
        Command::Check(check) => return check.run(&mut files),
        Command::Watch(watch) => watch.run()?,
    }
    Ok(ExitCode::SUCCESS)
}
