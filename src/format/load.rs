//! Reads a JSON report, even one that an editor or a shell has reformatted or re-encoded.
//!
//! The parser is large, and few programs read reports. So the functions that lead to it are
//! `#[inline]`, which has them compiled only in a crate that calls them.

use super::error::Cause;
use super::json;
use crate::encoding;
use crate::report::{FORMAT_VERSION, Report};
use jsonc_parser::ParseStringErrorKind::UnterminatedStringLiteral;
use jsonc_parser::errors::{ParseError, ParseErrorKind};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 1 << 30;
const MAX_DEPTH: usize = 64;
/// A row takes hundreds of bytes of memory, however few fields the file gives it. So past this many,
/// rows must have about as much text as real ones: those in the report's own lists, and all.
const FREE_ROWS: usize = 50_000;
const MIN_ROW_BYTES: [usize; 2] = [64, 16];
/// Bytes checked first, to reject another file type without reading all of it.
const HEAD_BYTES: u64 = 1 << 20;
/// However a report's fields are ordered, its head has one of these.
const OWN_FIELDS: [&str; 4] =
    ["\"format_version\"", "\"current_bytes\"", "\"size_bytes\"", "\"at_ns\""];

const DHAT: &str = "it is a DHAT profile";
const TRACE: &str = "it holds trace events";
const NO_VERSION: &str = "it has no `format_version`";

#[inline]
pub(super) fn file(path: &Path) -> Result<Report, Cause> {
    let mut file = File::open(path).map_err(Cause::Read)?;
    if file.metadata().is_ok_and(|about| about.len() > MAX_BYTES) {
        return Err(Cause::TooLarge { limit: MAX_BYTES });
    }
    stream(&mut file)
}

#[inline]
pub(super) fn stream(input: &mut dyn Read) -> Result<Report, Cause> {
    let mut raw = Vec::new();
    input.take(HEAD_BYTES).read_to_end(&mut raw).map_err(Cause::Read)?;
    check_head(&raw)?;
    input.take(MAX_BYTES + 1 - raw.len() as u64).read_to_end(&mut raw).map_err(Cause::Read)?;
    if raw.len() as u64 > MAX_BYTES {
        return Err(Cause::TooLarge { limit: MAX_BYTES });
    }
    let (text, fault) = encoding::decode(&raw);
    match (parse(&text), fault) {
        // A file cut in the middle of a character is reported as truncated, not as bad encoding.
        (result, None) | (result @ Err(Cause::Truncated), _) => result,
        (_, Some(fault)) => Err(Cause::Damaged(fault)),
    }
}

fn check_head(head: &[u8]) -> Result<(), Cause> {
    let text = encoding::decode(head).0;
    let is_strange =
        head.len() as u64 == HEAD_BYTES && !OWN_FIELDS.iter().any(|it| text.contains(it));
    match text.trim_start().chars().next() {
        Some('{') if is_strange && text.contains("\"dhatFileVersion\"") => {
            Err(Cause::Foreign(DHAT))
        }
        Some('{') if is_strange && text.contains("\"traceEvents\"") => Err(Cause::Foreign(TRACE)),
        Some('{') if is_strange => {
            Err(Cause::Foreign("its first MiB has none of a report's fields"))
        }
        Some('{') | None => Ok(()),
        Some('\x1f') => Err(Cause::Foreign("it is compressed, as a pprof profile is")),
        Some('<') => Err(Cause::Foreign("it looks like HTML")),
        _ => Err(Cause::Foreign("it does not start with `{`")),
    }
}

/// The fields that identify a report. Parsed first, as a newer version may not fit [`Report`].
#[derive(Deserialize)]
struct Identity {
    format_version: Option<u64>,
    domains: Option<IgnoredAny>,
    #[serde(rename = "dhatFileVersion")]
    dhat: Option<IgnoredAny>,
    #[serde(rename = "traceEvents")]
    trace: Option<IgnoredAny>,
}

#[inline]
fn parse(text: &str) -> Result<Report, Cause> {
    if text.trim().is_empty() {
        return Err(Cause::Empty);
    }
    let is_left_open = check_shape(text)?;
    let explain = |error: ParseError| {
        if is_left_open && is_at_end(&error, text) {
            return Cause::Truncated;
        }
        let (line, column) = (error.line_display(), error.column_display());
        Cause::Damaged(format!("{} at line {line} column {column}", error.kind()))
    };
    match json::parse(text).map_err(explain)? {
        Identity { format_version: Some(version), .. } if version > FORMAT_VERSION.into() => {
            Err(Cause::Newer(version))
        }
        Identity { format_version: Some(_), domains: Some(_), .. } => {
            json::parse(text).map_err(explain)
        }
        Identity { format_version: Some(_), .. } => Err(Cause::Foreign("it has no `domains`")),
        Identity { dhat: Some(_), .. } => Err(Cause::Foreign(DHAT)),
        Identity { trace: Some(_), .. } => Err(Cause::Foreign(TRACE)),
        Identity { .. } => Err(Cause::Foreign(NO_VERSION)),
    }
}

/// Whether the parse error is at the end of the input, which suggests truncation.
fn is_at_end(error: &ParseError, text: &str) -> bool {
    use ParseErrorKind::{Custom, String, UnterminatedArray, UnterminatedObject};
    match error.kind() {
        UnterminatedArray | UnterminatedObject | String(UnterminatedStringLiteral) => true,
        Custom(what) => what == "unexpected end of input",
        _ => !text.bytes().skip(error.range().start).any(|byte| b",]}".contains(&byte)),
    }
}

/// Rejects nesting that could overflow the parser's stack, and rows that could exhaust memory.
/// Returns whether a bracket is left open.
fn check_shape(text: &str) -> Result<bool, Cause> {
    let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
    let mut rows = [0; 2];
    for byte in text.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'"' => quoted = !quoted,
            b'\\' => escaped = quoted,
            _ if quoted => {}
            b'{' | b'[' if depth == MAX_DEPTH => return Err(Cause::TooDeep { limit: MAX_DEPTH }),
            b'{' | b'[' => {
                // serde also reads a row from an array.
                (rows, depth) = ([rows[0] + usize::from(depth == 2), rows[1] + 1], depth + 1);
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    if rows.iter().zip(MIN_ROW_BYTES).any(|(&rows, bytes)| rows > FREE_ROWS + text.len() / bytes) {
        return Err(match text.contains(OWN_FIELDS[0]) {
            true => Cause::Damaged("its rows lack most of their fields".into()),
            false => Cause::Foreign(NO_VERSION),
        });
    }
    Ok(depth > 0)
}
