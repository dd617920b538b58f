//! Reads and writes reports, with progress messages when that is slow.

use clap::{Args, ValueEnum};
use memledger::{Error, Format, Report, Show};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Reading a file this large prints a progress message.
const LARGE_BYTES: u64 = 32 << 20;
const TIMEOUT: Duration = Duration::from_secs(1);

/// Where a report goes.
#[derive(Args)]
pub struct Output {
    /// Write to this file, in the format of its ending: .txt .json .html .pb.gz .dhat.json .folded
    /// .holders.folded .trace.json .csv .events.csv. May be repeated
    #[arg(short, long, visible_alias = "out", value_name = "FILE")]
    output: Vec<PathBuf>,
    /// Write to standard output in this format [default: text]
    #[arg(short, long, ignore_case = true, conflicts_with = "output")]
    format: Option<FormatName>,
    /// In the summary, also list the sites of reachable memory
    #[arg(long, conflicts_with_all = ["output", "format"])]
    reachable: bool,
    /// In the summary, print each listed site's whole stack
    #[arg(long, conflicts_with_all = ["output", "format"])]
    stacks: bool,
    /// In the summary, also list the lines that allocate most, with what would help
    #[arg(long, conflicts_with_all = ["output", "format"])]
    churn: bool,
    /// In the summary, also list memory by crate or by type. May be repeated
    #[arg(long, value_name = "GROUP", conflicts_with_all = ["output", "format"])]
    by: Vec<Group>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    Crate,
    Type,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Text,
    Json,
    Html,
    Pprof,
    Dhat,
    Folded,
    HoldersFolded,
    Trace,
    Csv,
    EventsCsv,
}

impl From<FormatName> for Format {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Text => Self::Text,
            FormatName::Json => Self::Json,
            FormatName::Html => Self::Html,
            FormatName::Pprof => Self::Pprof,
            FormatName::Dhat => Self::Dhat,
            FormatName::Folded => Self::Folded,
            FormatName::HoldersFolded => Self::HoldersFolded,
            FormatName::Trace => Self::Trace,
            FormatName::Csv => Self::Csv,
            FormatName::EventsCsv => Self::EventsCsv,
        }
    }
}

impl Output {
    /// Rejects an unknown file extension before any work is done.
    pub fn validate(&self) -> Result<(), Error> {
        self.output.iter().try_for_each(|path| Format::from_path(path).map(drop))
    }
}

pub struct Files {
    started: Instant,
    slow: bool,
}

impl Files {
    pub fn new() -> Self {
        Self { started: Instant::now(), slow: false }
    }

    pub fn load(&mut self, path: &Path) -> Result<Report, Error> {
        if path == Path::new("-") {
            return Report::read(io::stdin().lock());
        }
        self.slow |= path.metadata().is_ok_and(|about| about.len() >= LARGE_BYTES);
        self.announce("reading", path);
        Report::load(path)
    }

    pub fn write(&self, report: &Report, to: &Output) -> crate::Outcome<()> {
        for path in &to.output {
            self.announce("writing", path);
            report.save(path)?;
        }
        let show = Show::new().reachable(to.reachable).stacks(to.stacks).churn(to.churn);
        let show = show.crates(to.by.contains(&Group::Crate)).types(to.by.contains(&Group::Type));
        if show != Show::new() {
            print(&report.summary(show))?;
        } else if to.output.is_empty() {
            match report.write(to.format.map_or(Format::Text, Format::from), io::stdout().lock()) {
                Err(error) if error.io_error_kind() == Some(ErrorKind::BrokenPipe) => {}
                written => written?,
            }
        }
        Ok(())
    }

    fn announce(&self, doing: &str, path: &Path) {
        if self.slow || self.started.elapsed() > TIMEOUT {
            let _ = writeln!(io::stderr(), "memledger: {doing} {path:?}");
        }
    }
}

/// Writes to standard output. A closed pipe, as with `head`, is not an error.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
