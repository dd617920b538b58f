//! Terminal layout. All text passes through here, which escapes control characters.

use super::Show;
use crate::format::words::{bytes, counted, joined, marked, printable, width};

pub(super) const WIDTH: usize = 100;

/// The escape sequences that start it on a terminal.
pub(super) type Style = &'static str;

pub(super) const PLAIN: Style = "";
pub(super) const STRONG: Style = "\x1b[1m";
pub(super) const FAINT: Style = "\x1b[2m";
pub(super) const BAD: Style = "\x1b[1m\x1b[31m";
pub(super) const WARN: Style = "\x1b[1m\x1b[33m";
pub(super) const GOOD: Style = "\x1b[1m\x1b[32m";
const NOTE: Style = "\x1b[36m";

pub(super) struct Page {
    text: String,
    pub(super) show: Show,
    column: usize,
    /// Whether any stack frame was printed. Only then is the hint on missing debug info shown.
    pub(super) shows_frames: bool,
}

impl Page {
    pub(super) fn new(show: Show) -> Self {
        Self { text: String::new(), show, column: 0, shows_frames: false }
    }

    pub(super) fn finish(mut self) -> String {
        self.text.truncate(self.text.trim_end().len());
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.text
    }

    pub(super) fn put(&mut self, style: Style, text: &str) {
        self.column += width(text);
        let text = printable(text);
        if self.show.color && !text.is_empty() && style != PLAIN {
            self.text += &format!("{style}{text}\x1b[0m");
        } else {
            self.text += &text;
        }
    }

    pub(super) fn pad_to(&mut self, column: usize) {
        self.put(PLAIN, &" ".repeat(column.saturating_sub(self.column)));
    }

    /// Writes `text` right-aligned to `column`.
    pub(super) fn put_right(&mut self, column: usize, style: Style, text: &str) {
        self.pad_to(column.saturating_sub(width(text)));
        self.put(style, text);
    }

    /// Puts `text` whole after `separator`, or at `indent` on the next line if it does not fit.
    pub(super) fn flow(&mut self, indent: usize, separator: &str, style: Style, text: &str) {
        if self.column > indent && self.column + width(separator) + width(text) > WIDTH {
            self.end_line();
        }
        if self.column > indent {
            self.put(PLAIN, separator)
        } else {
            self.pad_to(indent)
        }
        self.put(style, text);
    }

    /// Writes `[one, two]` with word wrap, if there are any tags.
    pub(super) fn tags(&mut self, indent: usize, tags: impl IntoIterator<Item = String>) {
        if let Some(tags) = joined(tags, ", ") {
            self.flow(indent, "  ", NOTE, &format!("[{tags}]"));
        }
    }

    /// Writes word-wrapped text from the current column. Continuation lines start at `indent`.
    pub(super) fn wrap(&mut self, indent: usize, text: &str) {
        let mut words = text.split(' ').filter(|word| !word.is_empty()).peekable();
        while let Some(word) = words.next() {
            // A figure stays on one line with its unit.
            match words.next_if(|_| word.parse::<f64>().is_ok()) {
                Some(unit) => self.flow(indent, " ", PLAIN, &format!("{word} {unit}")),
                None => self.flow(indent, " ", PLAIN, word),
            }
        }
        self.end_line();
    }

    pub(super) fn end_line(&mut self) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
        self.column = 0;
    }

    /// Writes a blank line. Consecutive calls write only one.
    pub(super) fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.end_line();
        }
    }

    pub(super) fn heading(&mut self, style: Style, title: &str, rest: &str) {
        self.put(style, title);
        self.wrap(2, rest);
    }

    pub(super) fn paragraph(&mut self, text: &str) {
        self.wrap(0, text);
    }

    /// Says how many of `rows` a limit of `shown` left out, if any.
    pub(super) fn left_out(&mut self, rows: usize, shown: usize, noun: &str) {
        if rows > shown {
            let rest = counted((rows - shown) as u64, &format!("more {noun}"));
            self.put(FAINT, &format!("  and {rest}"));
            self.end_line();
        }
    }

    /// The line that sums up the `count` rows which a list of sizes leaves out, if any.
    pub(super) fn rest(&mut self, total: u64, estimated: bool, count: usize, noun: &str) {
        if count > 0 {
            self.put_right(12, FAINT, &marked(bytes(total), estimated));
            self.put(FAINT, &format!("  in {}", counted(count as u64, noun)));
            self.end_line();
        }
    }

    /// A line of less weight in a list of sizes, unless its size is 0.
    pub(super) fn faint_figure(&mut self, size: u64, words: &str) {
        if size > 0 {
            self.put_right(12, FAINT, &bytes(size));
            self.put(FAINT, &format!("  {words}"));
            self.end_line();
        }
    }

    /// The first row is the header. The first `names` columns are text and the rest are figures.
    /// A column with nothing under its header is left out.
    pub(super) fn table(&mut self, names: usize, rows: &[Vec<String>]) {
        let widths: Vec<_> = (0..rows[0].len())
            .filter(|&column| rows[1..].iter().any(|row| !row[column].is_empty()))
            .map(|column| (column, rows.iter().map(|row| width(&row[column])).max().unwrap_or(0)))
            .collect();
        if widths.is_empty() {
            return;
        }
        for (index, row) in rows.iter().enumerate() {
            let style = if index == 0 { STRONG } else { PLAIN };
            let mut start = 0;
            for &(column, width) in &widths {
                if column < names {
                    self.pad_to(start);
                    self.put(style, &row[column]);
                } else {
                    self.put_right(start + width, style, &row[column]);
                }
                start += width + 2;
            }
            self.end_line();
        }
    }
}
