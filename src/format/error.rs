//! Why a report could not be written or read.

use super::words::{bytes, printable};
use crate::report::FORMAT_VERSION;
use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A report could not be written or read. It displays as one line with the file and the cause.
///
/// ```
/// let error = memledger::Report::read(&b"{\"format_version\": 1, "[..]).unwrap_err();
/// assert!(error.to_string().contains("cut short"));
/// ```
#[derive(Debug)]
pub struct Error {
    path: Option<PathBuf>,
    cause: Cause,
}

#[derive(Debug)]
pub(super) enum Cause {
    Ending { valid: String },
    FeatureOff,
    Write(io::Error),
    Read(io::Error),
    Empty,
    Truncated,
    Foreign(&'static str),
    Newer(u64),
    TooLarge { limit: u64 },
    TooDeep { limit: usize },
    Damaged(String),
}

impl Error {
    /// The kind of the I/O error behind this one, if there is one.
    pub fn io_error_kind(&self) -> Option<io::ErrorKind> {
        match &self.cause {
            Cause::Write(error) | Cause::Read(error) => Some(error.kind()),
            _ => None,
        }
    }

    pub(super) fn at(self, path: &Path) -> Self {
        Self { path: Some(path.to_owned()), ..self }
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self { path: None, cause }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let writing =
            matches!(self.cause, Cause::Ending { .. } | Cause::FeatureOff | Cause::Write(_));
        let verb = if writing { "write" } else { "read" };
        let what = self.path.as_deref().map_or("the report".into(), Path::to_string_lossy);
        write!(f, "cannot {verb} {}: {}", printable(&what), printable(&self.cause.to_string()))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ending { valid } => write!(f, "its ending names no format; use one of {valid}"),
            Self::FeatureOff => {
                f.write_str("this format needs memledger's default cargo feature `formats`")
            }
            Self::Write(error) | Self::Read(error) => error.fmt(f),
            Self::Empty => f.write_str("it is empty"),
            Self::Truncated => f.write_str("it is cut short: the JSON is truncated"),
            Self::Foreign(what) => write!(f, "it is not a memledger JSON report ({what})"),
            Self::Newer(version) => write!(
                f,
                "its format version {version} is newer than {FORMAT_VERSION}, which this release \
                 reads; upgrade memledger"
            ),
            Self::TooLarge { limit } => write!(f, "it is over the size limit of {}", bytes(*limit)),
            Self::TooDeep { limit } => write!(f, "it is past the nesting limit of {limit} levels"),
            Self::Damaged(what) => write!(f, "it is damaged: {what}"),
        }
    }
}

// No `source`: the cause is part of the message, and reporters would print it twice.
impl std::error::Error for Error {}
