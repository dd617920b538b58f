//! Formatting of numbers and user-supplied text for display.

use crate::findings::peaks::Peak;
use std::borrow::Cow;

/// `text` with every character that could move a cursor or reorder a line spelled as an escape.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let hazard = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(hazard) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if hazard(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    Cow::Owned(safe)
}

/// `1.5 MiB`
pub(crate) fn bytes(count: u64) -> String {
    bytesize::ByteSize(count).display().iec().to_string()
}

/// `~1.5 MiB` for an estimate.
pub(super) fn marked(figure: String, estimated: bool) -> String {
    if estimated { format!("~{}", figure.trim_start_matches(['<', '>'])) } else { figure }
}

/// `1.5 MiB ±64.0 KiB`, or a range if the peak cannot lie that far off to both sides.
pub(super) fn peak(peak: Peak) -> String {
    let (below, above) = (peak.bytes - peak.least, peak.most - peak.bytes);
    let text = match (bytes(peak.least), bytes(peak.most)) {
        _ if below == 0 && above == 0 => bytes(peak.bytes),
        _ if below == above && peak.least > 0 => format!("{} ±{}", bytes(peak.bytes), bytes(above)),
        (least, most) if least == most => {
            format!("{} ±{}", bytes(peak.bytes), bytes(above.max(below)))
        }
        (least, most) => format!("{least} to {most}"),
    };
    marked(text, peak.estimated)
}

/// `37%`. Only all is 100%, and only nothing is 0%.
pub(super) fn percent(part: u64, whole: u64) -> String {
    match (part as f64 * 100.0 / whole.max(1) as f64).round() {
        0.0 if part > 0 => "<1%".into(),
        100.0 if part < whole => ">99%".into(),
        share => format!("{share}%"),
    }
}

/// `1,234,567`
pub(super) fn number(count: u64) -> String {
    let mut digits = count.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// `1 block`, `2 blocks`
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `12.3 ms`
pub(super) fn duration(ns: u64) -> String {
    let units = [(3600e9, "h"), (60e9, "min"), (1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    match units.into_iter().find(|&(size, _)| ns as f64 >= size) {
        Some((size, unit)) => format!("{:.1} {unit}", ns as f64 / size),
        None => format!("{ns} ns"),
    }
}

/// `None` if there are no parts.
pub(super) fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> Option<String> {
    parts.into_iter().reduce(|all, part| all + separator + &part)
}

/// The columns that the text takes.
pub(super) fn width(text: &str) -> usize {
    printable(text).chars().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_as_people_write_them() {
        assert_eq!([0, 999, 1000, 1234567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([999, 1500, 90_000_000_000].map(duration), ["999 ns", "1.5 µs", "1.5 min"]);
        assert_eq!([1023, 1536, u64::MAX].map(bytes), ["1023 B", "1.5 KiB", "16.0 EiB"]);
    }

    #[test]
    fn control_and_bidi_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é\\"), r"a\u{1b}[2J\n\u{202e}é\");
    }
}
