//! Follows a running program's reports in the terminal.

use crate::Outcome;
use clap::Args;
use memledger::Report;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const POLL: Duration = Duration::from_millis(200);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct Watch {
    /// A JSON report, named as in MEMLEDGER_OUT: %n and %p stand for any number, and the newest counts
    file: PathBuf,
    /// Stop after this many reports [default: at the program's exit]
    #[arg(long, value_name = "N")]
    count: Option<std::num::NonZero<u64>>,
}

/// Whether `name` is `pattern` with digits in place of each `%n` and `%p`.
fn matches(pattern: &str, name: &str) -> bool {
    let pattern = pattern.replace("%p", "%n");
    let mut pieces = pattern.split("%n");
    let rest = name.strip_prefix(pieces.next().unwrap_or_default());
    let after_number = |rest: &'_ str, piece| {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        if after.len() < rest.len() { after.strip_prefix(piece).map(str::to_owned) } else { None }
    };
    rest.and_then(|rest| pieces.try_fold(rest.to_owned(), |rest, piece| after_number(&rest, piece)))
        .is_some_and(|it| it.is_empty())
}

impl Watch {
    fn newest(&self) -> Outcome<Option<(SystemTime, PathBuf)>> {
        let folder =
            self.file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let pattern = self.file.file_name().unwrap_or_default().to_string_lossy();
        let entries = folder.read_dir().map_err(|error| format!("{folder:?}: {error}"))?.flatten();
        let found = entries.filter(|entry| matches(&pattern, &entry.file_name().to_string_lossy()));
        Ok(found
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .max())
    }

    pub fn run(&self) -> Outcome<()> {
        let (mut first, mut seen, mut shown) = (None::<Report>, self.newest()?, 0);
        if seen.take().is_none() {
            eprintln!("memledger: waiting for {:?}", self.file);
        }
        loop {
            let Some(newest) = self.newest()?.filter(|newest| Some(newest) != seen.as_ref()) else {
                std::thread::sleep(POLL);
                continue;
            };
            let report = match Report::load(&seen.insert(newest).1) {
                // A numbered report may be deleted at any moment.
                Err(error) if error.io_error_kind() == Some(ErrorKind::NotFound) => continue,
                loaded => loaded?,
            };
            let run = |it: &Report| (it.process.pid, it.process.started_unix_ms);
            first.take_if(|first| run(first) != run(&report));
            let start = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
            match writeln!(io::stdout(), "{start}{}", report.status(first.as_ref())) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                written => written?,
            }
            shown += 1;
            if report.process.at_exit || self.count.is_some_and(|count| shown >= count.get()) {
                return Ok(());
            }
            first.get_or_insert(report);
        }
    }
}
