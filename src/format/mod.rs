//! Turns a [`Report`] into output, and reads it back.
//!
//! Every format is a function of the report alone, so the formats of one run cannot disagree. A
//! report may come from a file that anyone wrote: nothing here trusts its indices, sums or text.

mod ending;
mod error;
mod fields;
mod holders;
pub(crate) mod json;
mod load;
mod names;
mod rows;
mod save;
pub(crate) mod text;
pub(crate) mod words;

#[cfg(feature = "formats")]
mod export {
    pub(super) mod csv;
    pub(super) mod dhat;
    pub(super) mod folded;
    pub(super) mod html;
    pub(super) mod pprof;
    mod retained;
    mod stacks;
    pub(super) mod trace;
}

pub use ending::Format;
pub use error::Error;
pub use text::Show;
pub(crate) use words::printable;

use crate::report::Report;
use error::Cause;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

impl Report {
    /// Writes the report to `out`, through a buffer of its own.
    ///
    /// # Errors
    ///
    /// If `out` fails, if the format needs the cargo feature `formats` and that is off, or if it
    /// is [`Format::EventsCsv`] and the report has no event log.
    ///
    /// ```
    /// # let report = memledger::Report::default();
    /// let mut json = Vec::new();
    /// report.write(memledger::Format::Json, &mut json)?;
    /// assert_eq!(memledger::Report::read(&json[..])?, report);
    /// # Ok::<(), memledger::Error>(())
    /// ```
    pub fn write(&self, format: Format, mut out: impl Write) -> Result<(), Error> {
        format.require_built()?;
        render(self, format, &mut out).map_err(|error| Cause::Write(error).into())
    }

    /// Writes the report to a file, in the [`Format`] that its ending names.
    ///
    /// The file is replaced in one step, so a reader never sees half of it. A device or a named
    /// pipe is written to instead.
    ///
    /// # Errors
    ///
    /// If the ending names no format or the file cannot be written. An earlier file then stays.
    ///
    /// ```
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let report = memledger::Report::default();
    /// let path = folder.path().join("run.json");
    /// report.save(&path)?;
    /// assert_eq!(memledger::Report::load(&path)?, report);
    /// # Ok::<(), memledger::Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let format = Format::from_path(path)?;
        save::replace(path, &|out| render(self, format, out))
            .map_err(|error| Error::from(Cause::Write(error)).at(path))
    }

    /// Reads a report that was saved as JSON. See [`Report::save`] for an example.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened, and as for [`Report::read`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        load::file(path).map_err(|cause| Error::from(cause).at(path))
    }

    /// Reads a JSON report, in UTF-8 or UTF-16. See [`Report::write`] for an example.
    ///
    /// # Errors
    ///
    /// If the input is cut short, is not a report, is of a newer format version, is over 1 GiB
    /// or nests deeper than 64 levels.
    pub fn read(mut input: impl Read) -> Result<Self, Error> {
        Ok(load::stream(&mut input)?)
    }
}

fn render(report: &Report, format: Format, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    match format {
        Format::Text => write!(out, "{report}")?,
        Format::Json => {
            json::write(&mut out, report)?;
            writeln!(out)?;
        }
        #[cfg(feature = "formats")]
        Format::Html => export::html::write(report, &mut out)?,
        #[cfg(feature = "formats")]
        Format::Pprof => export::pprof::write(report, &mut out)?,
        #[cfg(feature = "formats")]
        Format::Dhat => export::dhat::write(report, &mut out)?,
        #[cfg(feature = "formats")]
        Format::Folded => export::folded::write(report, &mut out)?,
        #[cfg(feature = "formats")]
        Format::HoldersFolded => export::folded::holders(report, &mut out)?,
        #[cfg(feature = "formats")]
        Format::Trace => export::trace::write(report, &mut out)?,
        #[cfg(feature = "formats")]
        Format::Csv => export::csv::timeline(report, &mut out)?,
        #[cfg(feature = "formats")]
        Format::EventsCsv => export::csv::events(report, &mut out)?,
        #[cfg(not(feature = "formats"))]
        _ => unreachable!("callers require that the format is built"),
    }
    out.flush()
}
