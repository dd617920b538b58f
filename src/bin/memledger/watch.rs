//! Follows a running program, or its reports, in the terminal.

use crate::Outcome;
use crate::running::{Question, Running};
use clap::Args;
use memledger::Report;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

const POLL: Duration = Duration::from_millis(200);
const BETWEEN_QUESTIONS: Duration = Duration::from_secs(1);
const MIN_PATIENCE: Duration = Duration::from_secs(3);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct Watch {
    /// A process id. Or a JSON report, named as in MEMLEDGER_OUT: %n and %p stand for any number, and the newest counts
    #[arg(value_name = "PID|FILE")]
    file: PathBuf,
    /// Stop after this many reports [default: at the program's exit]
    #[arg(long, value_name = "N")]
    count: Option<std::num::NonZero<u64>>,
}

/// Whether `name` is `pattern` with digits in place of each `%n` and `%p`.
fn matches<'a>(pattern: &str, name: &'a str) -> bool {
    let pattern = pattern.replace("%p", "%n");
    let mut pieces = pattern.split("%n");
    let rest = name.strip_prefix(pieces.next().unwrap_or_default());
    let after_number = |rest: &'a str, piece| {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        if after.len() < rest.len() { after.strip_prefix(piece) } else { None }
    };
    rest.and_then(|rest| pieces.try_fold(rest, after_number)) == Some("")
}

/// The process that wrote the latest report.
struct Writer {
    pid: u32,
    /// False if it was not running here when the report was read. It may be in a container.
    is_local: bool,
    /// When to say that no report has come, and the time that will then have passed.
    overdue: Option<(Instant, Duration)>,
}

impl Writer {
    fn of(report: &Report) -> Option<Self> {
        let pid = report.process.pid?;
        let interval = Duration::from_nanos(report.step_interval_ns.unwrap_or(0));
        let patience = MIN_PATIENCE.max(interval.saturating_mul(3));
        let name = std::fs::read_link(format!("/proc/{pid}/exe")).ok();
        let name = name.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy());
        let is_local = name.is_some() && name.as_deref() == report.process.program.as_deref();
        Some(Self {
            pid,
            is_local,
            overdue: Instant::now().checked_add(patience).map(|due| (due, patience)),
        })
    }

    /// A process that has ended but is not yet waited for has no program any more.
    fn has_gone(&self) -> bool {
        self.is_local && std::fs::read_link(format!("/proc/{}/exe", self.pid)).is_err()
    }

    fn complain_if_late(&mut self) {
        if let Some((_, patience)) = self.overdue.take_if(|(due, _)| Instant::now() > *due) {
            let why = if self.is_local { "is still running" } else { "may have been killed" };
            eprintln!(
                "memledger: no new report for {} s; process {} {why}",
                patience.as_secs(),
                self.pid
            );
        }
    }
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
        match self.file.to_str().and_then(|pid| pid.parse().ok()) {
            Some(pid) if !self.file.is_file() => self.follow_process(&Running::find(pid)?),
            _ => self.follow_files(),
        }
    }

    fn follow_process(&self, process: &Running) -> Outcome<()> {
        let mut screen = Screen::default();
        loop {
            let report = match process.ask(Question::Snapshot) {
                Err(_) if process.has_ended() => {
                    eprintln!("memledger: process {} has ended", process.pid);
                    return Ok(());
                }
                answer => answer?,
            };
            if !screen.show(report, self.count)? {
                return Ok(());
            }
            std::thread::sleep(BETWEEN_QUESTIONS);
        }
    }

    fn follow_files(&self) -> Outcome<()> {
        let (mut screen, mut seen) = (Screen::default(), None);
        let mut writer = None::<Writer>;
        if self.newest()?.is_none() {
            eprintln!("memledger: waiting for {:?}", self.file);
        }
        loop {
            // This is asked first, since a program writes its last report before it goes.
            let has_gone = writer.as_ref().is_some_and(Writer::has_gone);
            let Some(newest) = self.newest()?.filter(|newest| Some(newest) != seen.as_ref()) else {
                if let (Some(writer), true) = (&writer, has_gone) {
                    eprintln!(
                        "memledger: process {} has ended without a report at exit",
                        writer.pid
                    );
                    return Ok(());
                }
                writer.iter_mut().for_each(Writer::complain_if_late);
                std::thread::sleep(POLL);
                continue;
            };
            let report = match Report::load(&seen.insert(newest).1) {
                // A numbered report may be deleted at any moment.
                Err(error) if error.io_error_kind() == Some(ErrorKind::NotFound) => continue,
                loaded => loaded?,
            };
            writer = Writer::of(&report);
            if !screen.show(report, self.count)? {
                return Ok(());
            }
        }
    }
}

#[derive(Default)]
struct Screen {
    /// The first report of the run, with which the others are compared.
    first: Option<Report>,
    shown: u64,
}

impl Screen {
    /// Returns whether to go on.
    fn show(&mut self, report: Report, count: Option<std::num::NonZero<u64>>) -> io::Result<bool> {
        let run = |it: &Report| (it.process.pid, it.process.started_unix_ms);
        self.first.take_if(|first| run(first) != run(&report));
        let start = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        match writeln!(io::stdout(), "{start}{}", report.status(self.first.as_ref())) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(false),
            written => written?,
        }
        self.shown += 1;
        let is_last = report.process.at_exit || count.is_some_and(|it| self.shown >= it.get());
        self.first.get_or_insert(report);
        Ok(!is_last)
    }
}
