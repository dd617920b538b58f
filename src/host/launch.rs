//! What `memledger run` asks of the tracker in the program that it starts. It says so in one variable.

use std::ffi::{CStr, OsStr, OsString};
use std::path::PathBuf;

/// The launcher's instructions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    /// The one process that is tracked, through every `exec`. `None` stands for all that have the variable.
    pub pid: Option<u32>,
    /// Whether the launcher merges the reports and presents them. Each process then only writes its JSON.
    pub is_collected: bool,
    /// Whether each test gets its own figures.
    pub counts_tests: bool,
    /// Where reports are collected, or else what the names in `MEMLEDGER_OUT` are relative to.
    pub folder: PathBuf,
}

impl Launch {
    /// It is no setting, so its name does not start as theirs do.
    pub const VARIABLE: &CStr = c"_MEMLEDGER_LAUNCH";
    /// The ending of the file by which a collected process says that it will write a report.
    pub const STARTED: &str = "started";

    /// The variable's value.
    #[cfg_attr(not(has_launcher), allow(dead_code))]
    pub fn to_value(&self) -> OsString {
        let [pid, is_collected, counts_tests] =
            [self.pid.unwrap_or(0), self.is_collected.into(), self.counts_tests.into()];
        let mut value = OsString::from(format!("{pid}:{is_collected}:{counts_tests}:"));
        value.push(&self.folder);
        value
    }

    #[cfg(unix)]
    pub(crate) fn from_value(value: &OsStr) -> Option<Self> {
        use std::os::unix::ffi::OsStrExt;
        let mut fields = value.as_bytes().splitn(4, |&byte| byte == b':');
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse::<u32>().ok();
        let (pid, is_collected, counts_tests) = (number()?, number()? != 0, number()? != 0);
        let folder = OsStr::from_bytes(fields.next()?).into();
        Some(Self { pid: (pid != 0).then_some(pid), is_collected, counts_tests, folder })
    }

    #[cfg(not(unix))]
    pub(crate) fn from_value(_value: &OsStr) -> Option<Self> {
        None
    }

    pub(crate) fn covers_this_process(&self) -> bool {
        self.pid.is_none() || self.pid == crate::sys::process_id()
    }
}
