//! Turning a file's bytes into text.

use std::borrow::Cow;

/// Decodes UTF-8, or UTF-16 after a byte order mark. Also returns a message if bytes were invalid.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, Option<String>) {
    let (text, encoding, had_errors) = encoding_rs::UTF_8.decode(bytes);
    let fault = had_errors.then(|| match text.find(char::REPLACEMENT_CHARACTER) {
        Some(at) if encoding == encoding_rs::UTF_8 => {
            format!("byte {at} is not UTF-8; save it as UTF-8 or UTF-16")
        }
        _ => format!("it is not valid {}", encoding.name()),
    });
    (text, fault)
}
