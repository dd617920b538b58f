//! Where reports and warnings go: the files that settings name, and standard error.
//!
//! Paths are settled before `main`, so that a later change of directory does not move them.

#![deny(unsafe_code)]

use crate::format::text::{self, TextOptions};
use crate::format::{Format, printable};
use crate::leak::suppressions;
use crate::ledger::config;
use crate::own::{self, Pool};
use crate::report::Report;
use crate::settings::Settings;
use crate::sys;
use once_cell::race::OnceBox;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Complaints about more lines of a suppressions file than this are counted, not shown.
const MOST_COMPLAINTS: usize = 10;

#[derive(Default)]
struct Prepared {
    folder: PathBuf,
    files: Vec<&'static str>,
    suppressions: Vec<String>,
    warnings: Vec<String>,
}

static PREPARED: OnceBox<Prepared> = OnceBox::new();

fn prepared() -> &'static Prepared {
    PREPARED.get_or_init(|| {
        own::within(Pool::Tables, || Box::new(Prepared::new(&config::get().settings)))
    })
}

/// Settles the paths. Warnings wait if the program may turn out not to use the tracker at all.
pub fn prepare() {
    prepared();
    if config::get().shim.is_some() {
        show_warnings();
    }
}

pub fn warn(text: &str) {
    sys::write_stderr(&format!("memledger: {}\n", printable(text)));
}

/// Shows them the first time.
pub fn show_warnings() {
    static SHOWN: AtomicBool = AtomicBool::new(false);
    if !SHOWN.swap(true, Relaxed) {
        config::get().warnings.iter().chain(&prepared().warnings).for_each(|warning| warn(warning));
    }
}

pub fn suppressions() -> &'static [String] {
    &prepared().suppressions
}

/// The files that this process writes. A forked child leaves its parent's alone.
pub fn paths() -> Vec<PathBuf> {
    let prepared = prepared();
    let own =
        prepared.files.iter().filter(|name| config::fork_generation() == 0 || name.contains("%p"));
    own.map(|name| prepared.folder.join(name.replace("%p", &std::process::id().to_string())))
        .collect()
}

/// The error is the warning to give.
pub fn save(report: &Report, path: &Path) -> Result<(), String> {
    sys::with_write_signals_ignored(|| report.save(path))
        .map_err(|error| format!("MEMLEDGER_OUT: {error}"))
}

pub fn show_summary(report: &Report) {
    let settings = &config::get().settings;
    if settings.summary {
        let options = TextOptions { color: wants_color(), list_reachable: settings.show_reachable };
        sys::write_stderr(&text::summary(report, &options));
    }
}

fn wants_color() -> bool {
    anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never
}

impl Prepared {
    fn new(settings: &Settings) -> Self {
        let mut prepared = Self::default();
        for name in settings.out.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            match Format::from_path(Path::new(name)) {
                Ok(_) => prepared.files.push(name),
                Err(error) => prepared.warnings.push(format!("MEMLEDGER_OUT: {error}")),
            }
        }
        if !prepared.files.is_empty() {
            prepared.folder = std::env::current_dir().unwrap_or_default();
        }
        if !settings.suppressions.is_empty() {
            prepared.read_suppressions(settings.suppressions);
        }
        if !sys::is_privileged() {
            prepared.warnings.extend(unknown_variables());
        }
        prepared
    }

    fn read_suppressions(&mut self, path: &str) {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(suppressions::MOST_FILE_BYTES + 1).read_to_end(&mut bytes));
        let mut complaints = match read {
            Err(error) => vec![format!("cannot be read: {error}")],
            Ok(count) if count as u64 > suppressions::MOST_FILE_BYTES => {
                vec!["is ignored: it is larger than 16 MiB".into()]
            }
            Ok(_) => {
                let complaints;
                (self.suppressions, complaints) = suppressions::parse(&bytes);
                complaints
            }
        };
        if complaints.len() > MOST_COMPLAINTS {
            complaints[MOST_COMPLAINTS] =
                format!("has {} more bad lines", complaints.len() - MOST_COMPLAINTS);
            complaints.truncate(MOST_COMPLAINTS + 1);
        }
        self.warnings.extend(
            complaints
                .iter()
                .map(|complaint| format!("MEMLEDGER_SUPPRESSIONS: {path} {complaint}")),
        );
    }
}

/// A misspelt variable would otherwise do nothing, silently.
fn unknown_variables() -> impl Iterator<Item = String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let ours = names
        .filter(|name| name.starts_with("MEMLEDGER_") && !name.starts_with("MEMLEDGER_BUILD_"));
    ours.filter(|name| !Settings::VARIABLES.contains(&name.as_str())).map(|name| {
        let known: Vec<_> = Settings::VARIABLES
            .iter()
            .filter_map(|known| known.strip_prefix("MEMLEDGER_"))
            .collect();
        format!("{name} is ignored: the settings are MEMLEDGER_ and then {}", known.join(", "))
    })
}
