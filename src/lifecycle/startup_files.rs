//! Start-up work on the settings: checking output paths, reading suppressions, noting warnings.

use crate::config::Config;
use crate::format::Format;
use crate::host::Launch;
use crate::leak::suppressions;
use crate::settings::Settings;
use crate::sys;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Most bad lines of a suppressions file to warn about singly. The rest are only counted.
const MAX_COMPLAINTS: usize = 10;

#[derive(Default)]
pub struct StartupFiles {
    pub folder: PathBuf,
    pub files: Vec<String>,
    pub suppressions: Vec<String>,
    pub warnings: Vec<String>,
}

impl StartupFiles {
    pub fn new(config: &Config) -> Self {
        let (mut prepared, settings) = (Self::default(), &config.settings);
        if config.stands_down {
            return prepared;
        }
        let collected = config.launch.as_ref().filter(|launch| launch.is_collected);
        let names = settings.out.split(',').map(str::trim);
        for name in names.filter(|name| !name.is_empty() && collected.is_none()) {
            match Format::from_path(Path::new(name)) {
                Ok(_) => prepared.files.push(name.into()),
                Err(error) => prepared.warnings.push(format!("MEMLEDGER_OUT: {error}")),
            }
        }
        if !prepared.files.is_empty() {
            let launchers = config.launch.as_ref().map(|launch| launch.folder.clone());
            prepared.folder =
                launchers.or_else(|| std::env::current_dir().ok()).unwrap_or_default();
            #[cfg(linux_sys)]
            prepared.keep_apart_from_ancestors();
        }
        if !settings.suppressions.is_empty() {
            prepared.read_suppressions(settings.suppressions);
        }
        if !sys::is_privileged() && !cfg!(bare_wasm) {
            prepared.warnings.extend(unknown_variables());
        }
        collected.into_iter().for_each(|launch| prepared.report_to(launch));
        prepared
    }

    /// Writes the one report for the launcher, which has shown the warnings. A file says that it is to come.
    fn report_to(&mut self, launch: &Launch) {
        let (pid, program) = (std::process::id(), sys::program_path().unwrap_or_default());
        // An earlier process may have had this id.
        let file = |ending: &str| launch.folder.join(format!("{pid}{ending}.json"));
        let mut free = (1..).map(|count| file(&format!("-{count}"))).filter(|it| !it.exists());
        if file("").exists() {
            let _ = std::fs::rename(file(""), free.next().unwrap_or_default());
        }
        let _ = std::fs::write(launch.folder.join(format!("{pid}.{}", Launch::STARTED)), program);
        // Only a name with `%p` is written by forked children too.
        let name = launch.pid.map_or("%p.json".into(), |pid| format!("{pid}.json"));
        (self.folder, self.files, self.warnings) = (launch.folder.clone(), vec![name], Vec::new());
    }

    /// A program that a tracked one starts inherits its variables. It writes `run.json` as
    /// `run-1234.json`, so that neither file replaces the other.
    #[cfg(linux_sys)]
    fn keep_apart_from_ancestors(&mut self) {
        for name in self.files.iter_mut().filter(|name| !name.contains("%p")) {
            let key =
                crate::hash::of_bytes(0, self.folder.join(&name).as_os_str().as_encoded_bytes());
            if sys::claims::is_claimed_by_an_ancestor(key) {
                let file_at = name.rfind('/').map_or(0, |slash| slash + 1);
                let mut dots = name[file_at..].rmatch_indices('.').map(|dot| file_at + dot.0);
                let format = Format::from_path(Path::new(name)).ok();
                let keeps_format = |&at: &usize| {
                    Format::from_path(Path::new(&format!("name{}", &name[at..]))).ok() == format
                };
                let ending_at = dots.find(keeps_format).unwrap_or(file_at);
                name.insert_str(ending_at, "-%p");
            } else {
                sys::claims::claim(key);
            }
        }
    }

    fn read_suppressions(&mut self, path: &str) {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(suppressions::MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        let mut complaints = match read {
            Err(error) => vec![format!("cannot be read: {error}")],
            Ok(count) if count as u64 > suppressions::MAX_FILE_BYTES => {
                vec!["is ignored: it is larger than 16 MiB".into()]
            }
            Ok(_) => {
                let complaints;
                (self.suppressions, complaints) = suppressions::parse(&bytes);
                complaints
            }
        };
        if complaints.len() > MAX_COMPLAINTS {
            complaints[MAX_COMPLAINTS] =
                format!("has {} more bad lines", complaints.len() - MAX_COMPLAINTS);
            complaints.truncate(MAX_COMPLAINTS + 1);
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
