//! Where reports and warnings go: the files that settings name, and standard error.
//!
//! Paths are resolved before `main`, so that a later `chdir` does not affect them.

use super::startup_files::StartupFiles;
use crate::findings::topics;
use crate::format::printable;
use crate::format::text::Show;
use crate::internal::{self, ArenaKind};
use crate::leak::Verdict;
use crate::report::Report;
use crate::snapshot::{self, Naming};
use crate::{config, sys};
use once_cell::race::OnceBox;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

static PREPARED: OnceBox<StartupFiles> = OnceBox::new();

fn prepared() -> &'static StartupFiles {
    PREPARED.get_or_init(|| {
        internal::with_arena(ArenaKind::Unscanned, || Box::new(StartupFiles::new(config::get())))
    })
}

/// Resolves the paths. Warnings are deferred if the program may never use the tracker.
pub fn prepare() {
    prepared();
    if config::get().shim.is_some() {
        show_warnings();
    }
}

pub fn warn(text: &str) {
    sys::write_stderr(&format!("memledger: {}\n", printable(text)));
}

/// Prints the start-up warnings, on the first call only.
pub fn show_warnings() {
    static SHOWN: AtomicBool = AtomicBool::new(false);
    if !SHOWN.swap(true, Relaxed) {
        config::get().warnings.iter().chain(&prepared().warnings).for_each(|warning| warn(warning));
    }
}

pub fn suppressions() -> &'static [String] {
    &prepared().suppressions
}

/// The names of the files that this process writes. A forked child leaves its parent's alone.
fn own_files() -> impl Iterator<Item = &'static String> {
    prepared().files.iter().filter(|name| config::fork_generation() == 0 || name.contains("%p"))
}

pub fn has_paths() -> bool {
    own_files().next().is_some()
}

fn path_of(name: &str, number: u32) -> PathBuf {
    let name = name.replace("%p", &std::process::id().to_string());
    prepared().folder.join(name.replace("%n", &format!("{number:04}")))
}

/// A report for the files and the summary. It names only the frames that those need.
pub fn report_for(verdict: Verdict) -> Report {
    let settings = &config::get().settings;
    let naming = match settings.summary {
        _ if has_paths() || settings.show_crates || settings.show_types || settings.show_churn => {
            Naming::All
        }
        true if !settings.quiet => Naming::ForSummary,
        true => Naming::ForFindings,
        false => Naming::LeaksOnly,
    };
    snapshot::full(verdict, naming, suppressions())
}

/// Writes each file while `is_wanted`, and returns a warning for each failure.
pub fn save_all(report: &Report, is_wanted: impl Fn() -> bool) -> Vec<String> {
    static SAVED: AtomicU32 = AtomicU32::new(0);
    let _work = internal::footprint::OwnWork::begin();
    let (number, kept) =
        (SAVED.fetch_add(1, Relaxed).wrapping_add(1), config::get().settings.keep_dumps);
    let save_one = |name: &String| {
        let path = path_of(name, number);
        sys::with_write_signals_ignored(|| report.save(&path))
            .map_err(|error| format!("MEMLEDGER_OUT: {error}"))?;
        if name.contains("%n") && (1..number).contains(&kept) {
            let _ = std::fs::remove_file(path_of(name, number - kept));
        }
        Ok(())
    };
    own_files().take_while(|_| is_wanted()).filter_map(|name| save_one(name).err()).collect()
}

pub fn show_summary(report: &Report) {
    let settings = &config::get().settings;
    let is_quiet =
        settings.quiet && report.process.at_exit && topics::are_harmless(&topics::of(report));
    if settings.summary && !is_quiet {
        let show = Show::new().reachable(settings.show_reachable).stacks(settings.show_stacks);
        let show =
            show.crates(settings.show_crates).types(settings.show_types).churn(settings.show_churn);
        sys::write_stderr(&report.summary(Show { color: wants_color(), ..show }));
    }
}

fn wants_color() -> bool {
    use anstyle_query::{clicolor, clicolor_force, no_color, term_supports_color, windows};
    let is_shown_well = || {
        std::io::stderr().is_terminal()
            && clicolor().unwrap_or_else(term_supports_color)
            && windows::enable_ansi_colors() != Some(false)
    };
    !no_color() && (clicolor_force() || is_shown_well())
}
