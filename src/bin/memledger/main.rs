//! The `memledger` command: prints, converts, compares, merges and checks saved reports.

#![deny(unsafe_code)]

mod check;
mod files;
mod filter;
mod merge;
mod sites;
mod watch;

use clap::{Parser, Subcommand};
use files::{Files, Output};
use filter::Filter;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// Works on the JSON reports that a program writes with MEMLEDGER_OUT=report.json.
///
/// Exit status: 0 on success, 1 if `check` fails, 2 on any error. A FILE of `-` is standard input.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a report's summary, or convert it to other formats
    Report {
        /// A JSON report
        file: PathBuf,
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
    /// Follow the reports of a running program, as MEMLEDGER_INTERVAL writes them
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
        Command::Report { file, filter, output } => {
            output.validate()?;
            let mut report = files.load(&file)?;
            filter.validate(&[&report])?;
            filter.apply(&mut report);
            files.write(&report, &output)?;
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
