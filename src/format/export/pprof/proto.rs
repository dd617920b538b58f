//! The messages of pprof's `profile.proto`, with the fields that a heap profile uses.
//!
//! Every name is an index into [`Profile::string_table`]. Ids start at 1.

use gimli::leb128::write::Leb128;
use std::io::{Result, Write};

/// The wire types, which are the low three bits of a field's tag.
const VARINT: u64 = 0;
const WITH_LENGTH: u64 = 2;

pub(super) trait Field {
    fn write(&self, number: u64, out: &mut Vec<u8>) -> Result<()>;
}

fn write_varints(values: &[u64], out: &mut Vec<u8>) -> Result<()> {
    values.iter().try_for_each(|&value| out.write_all(Leb128::unsigned(value).bytes()))
}

fn write_bytes(number: u64, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    write_varints(&[number << 3 | WITH_LENGTH, bytes.len() as u64], out)?;
    out.extend_from_slice(bytes);
    Ok(())
}

/// Declares messages. Each field is followed by its number.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = $number:literal,)* })*) => {$(
        #[derive(Default)]
        pub(super) struct $name { $(pub $field: $type,)* }

        impl $name {
            pub fn encode(&self) -> Result<Vec<u8>> {
                let mut bytes = Vec::new();
                $(self.$field.write($number, &mut bytes)?;)*
                Ok(bytes)
            }
        }

        impl Field for $name {
            fn write(&self, number: u64, out: &mut Vec<u8>) -> Result<()> {
                write_bytes(number, &self.encode()?, out)
            }
        }
    )*};
}

messages! {
    Profile {
        sample_type: Vec<ValueType> = 1,
        sample: Vec<Sample> = 2,
        mapping: Vec<Mapping> = 3,
        location: Vec<Location> = 4,
        function: Vec<Function> = 5,
        string_table: Vec<String> = 6,
        time_nanos: u64 = 9,
        period_type: ValueType = 11,
        period: u64 = 12,
        comment: Packed = 13,
    }
    ValueType {
        name: u64 = 1,
        unit: u64 = 2,
    }
    Sample {
        location_id: Packed = 1,
        value: Packed = 2,
        label: Vec<Label> = 3,
    }
    Label {
        key: u64 = 1,
        text: u64 = 2,
    }
    Mapping {
        id: u64 = 1,
        filename: u64 = 5,
        build_id: u64 = 6,
        has_functions: u64 = 7,
    }
    Location {
        id: u64 = 1,
        mapping_id: u64 = 2,
        address: u64 = 3,
        line: Vec<Line> = 4,
    }
    Line {
        function_id: u64 = 1,
        line: u64 = 2,
    }
    Function {
        id: u64 = 1,
        name: u64 = 2,
        filename: u64 = 4,
    }
}

/// A repeated number.
#[derive(Default)]
pub(super) struct Packed(pub Vec<u64>);

impl Field for Packed {
    fn write(&self, number: u64, out: &mut Vec<u8>) -> Result<()> {
        let mut bytes = Vec::new();
        write_varints(&self.0, &mut bytes)?;
        if bytes.is_empty() { Ok(()) } else { write_bytes(number, &bytes, out) }
    }
}

/// Also used for `bool` and non-negative `int64`, which have the same wire encoding.
impl Field for u64 {
    fn write(&self, number: u64, out: &mut Vec<u8>) -> Result<()> {
        match *self {
            0 => Ok(()),
            value => write_varints(&[number << 3 | VARINT, value], out),
        }
    }
}

impl Field for String {
    fn write(&self, number: u64, out: &mut Vec<u8>) -> Result<()> {
        write_bytes(number, self.as_bytes(), out)
    }
}

impl<T: Field> Field for Vec<T> {
    fn write(&self, number: u64, out: &mut Vec<u8>) -> Result<()> {
        self.iter().try_for_each(|item| item.write(number, out))
    }
}
