//! Values to and from JSON text.
//!
//! serde_json is not used: its `PartialEq<Value>` impls for numbers break type inference of
//! `assert_eq!(numbers, [])` in every program that links it.

use jsonc_parser::ParseOptions;
use jsonc_parser::errors::ParseError;
use ser_write_json::ser::Error;
use ser_write_json::ser_write::SerWrite;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, Write};

const STRICT: ParseOptions = ParseOptions {
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    jsonc_parser::parse_to_serde_value(text, &STRICT)
}

/// A finite number that is written with a fraction even if it is whole, as `5.0`.
#[cfg(feature = "formats")]
pub(super) struct Float(pub f64);

#[cfg(feature = "formats")]
impl Serialize for Float {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        // This module's `write` emits byte strings verbatim, without quotes.
        out.serialize_bytes(format!("{:?}", self.0).as_bytes())
    }
}

struct Sink<W>(W);

impl<W: Write> SerWrite for Sink<W> {
    type Error = io::Error;

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }
}

pub(crate) fn write(out: impl Write, value: &impl Serialize) -> io::Result<()> {
    ser_write_json::to_writer_pass_bytes(Sink(out), value).map_err(|error| match error {
        Error::Writer(error) => error,
        error => io::Error::other(error),
    })
}
