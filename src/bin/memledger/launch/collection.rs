//! Gathering the reports of many processes, and presenting them as one.

use crate::Outcome;
use crate::merge::Merger;
use memledger::__private::launcher::{self, Gate, Launch};
use memledger::Report;
use memledger::report::LeakStatus;
use std::collections::BTreeSet;
use std::path::Path;
use tempfile::TempDir;

const NAMED_SILENT: usize = 3;

pub struct Collection(TempDir);

impl Collection {
    pub fn new() -> Outcome<Self> {
        launcher::show_warnings();
        let folder = tempfile::Builder::new().prefix("memledger-").tempdir();
        Ok(Self(folder.map_err(|error| format!("cannot make a folder for the reports: {error}"))?))
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Whether no process was tracked.
    pub fn is_empty(&self) -> bool {
        self.folder().read_dir().is_ok_and(|mut files| files.next().is_none())
    }

    /// Writes the merged report and its summary, as the settings ask. `label` names a process by its
    /// program and its id.
    pub fn present(self, label: impl Fn(&str, u32) -> String) -> Outcome<Gate> {
        let files = self.folder().read_dir()?.flatten();
        // A file is called after its process's id, with a count if another process has had that since.
        let process = |stem: &str| Some((stem.split('-').next()?.parse().ok()?, stem.to_owned()));
        let pids: BTreeSet<(u32, String)> =
            files.filter_map(|it| process(it.path().file_stem()?.to_str()?)).collect();
        let (mut merger, mut silent) = (Merger::default(), Vec::new());
        for &(pid, ref stem) in &pids {
            let path = self.folder().join(format!("{stem}.json"));
            // One that is not from the exit is an interval's, of a process that was killed or still runs.
            let report = path.exists().then(|| Report::load(&path)).transpose()?;
            if report.as_ref().is_none_or(|it| !it.process.at_exit) {
                let program =
                    std::fs::read(path.with_extension(Launch::STARTED)).unwrap_or_default();
                silent.push(label(
                    String::from_utf8_lossy(&program).rsplit('/').next().unwrap_or_default(),
                    pid,
                ));
            }
            if let Some(report) = report {
                let name = label(report.process.program.as_deref().unwrap_or_default(), pid);
                merger.add(report, &name);
            }
        }
        let mut report = merger.finish();
        if !silent.is_empty() || pids.is_empty() {
            add_doubt(&mut report, &silent);
        }
        Ok(launcher::present(&report))
    }
}

fn add_doubt(report: &mut Report, silent: &[String]) {
    let (named, others) = silent.split_at(silent.len().min(NAMED_SILENT));
    let others =
        if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    let reason = match named {
        [] => "no process was tracked".into(),
        _ => format!(
            "no report at exit came from {}{others}: a process that is killed or still runs has none",
            named.join(", ")
        ),
    };
    if report.members.is_empty() {
        // Nothing is known of the heap, and the summary is not to say that it lacked the line.
        (report.process.shim_installed, report.notes) = (true, Vec::new());
    }
    let leaks = &mut report.leaks;
    if leaks.turned_off == Some(true) {
        report.notes.push(reason);
    } else {
        leaks.reason =
            Some(leaks.reason.take().map_or(reason.clone(), |known| format!("{known}; {reason}")));
        if leaks.status != LeakStatus::NotRun {
            leaks.status = LeakStatus::Partial;
        }
    }
}
