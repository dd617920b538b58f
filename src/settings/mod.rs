//! Settings: given in code, and overridden by `MEMLEDGER_*` variables.

mod parse;
#[cfg(test)]
mod properties;
pub mod sources;

use crate::report::Mode;
use std::ffi::{CStr, OsString};
use std::time::Duration;

/// A setting's field type, or its stored value. `as Option` marks one with no fixed default.
macro_rules! stored {
    (type $type:ty) => { $type };
    (type $type:ty, Option) => { Option<$type> };
    ($value:ident) => { $value };
    ($value:ident, Option) => { Some($value) };
}

/// Declares each setting once: its builder method, type, default, variable and parser.
macro_rules! settings {
    ($($(#[doc = $doc:literal])* $name:ident: $type:ty $(as $option:ident)? = $default:expr, $variable:literal, $parser:expr;)*) => {
        /// How the tracker behaves. Each setting has a `MEMLEDGER_*` variable, which wins.
        ///
        /// ```
        /// use memledger::{Mode, Settings};
        ///
        /// memledger::install!(settings = Settings::new().mode(Mode::Sampled).summary(false));
        /// # fn main() {}
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[must_use]
        pub struct Settings {
            $(pub(crate) $name: stored!(type $type $(, $option)?),)*
            /// The sources whose symbols `install!` has defined.
            pub(crate) installed: sources::Installed,
        }

        impl Settings {
            /// The defaults.
            pub const fn new() -> Self {
                Self { $($name: $default,)* installed: sources::Installed { sources: 0, start: || {} } }
            }

            $(
                $(#[doc = $doc])*
                #[doc = concat!("\nVariable: `", $variable, "`.")]
                pub const fn $name(mut self, value: $type) -> Self {
                    self.$name = stored!(value $(, $option)?);
                    self
                }
            )*

            pub(crate) const VARIABLES: &[&str] = &[$($variable),*];

            /// Applies the variables that `lookup` finds. Returns a warning for each invalid one.
            pub(crate) fn override_from(&mut self, lookup: impl Fn(&CStr) -> Option<OsString>) -> Vec<String> {
                let mut warnings = Vec::new();
                $(
                    let name = CStr::from_bytes_with_nul(concat!($variable, "\0").as_bytes());
                    if let Some(value) = name.ok().and_then(&lookup) {
                        warnings.extend(parse::apply($variable, &value, $parser, &mut self.$name));
                    }
                )*
                warnings
            }
        }
    };
}

settings! {
    /// How much is recorded about the heap. Default: [`Mode::Full`].
    mode: Mode = Mode::Full, "MEMLEDGER_MODE", parse::mode;
    /// Which of the sources that `install!(capture = ..)` named are captured: a list such as
    /// `"malloc,cuda"`, or `"off"`. Default: all of them.
    capture: &'static str = "all", "MEMLEDGER_CAPTURE", |text| sources::parse(text).and_then(|_| parse::text(text));
    /// Comma-separated files to write at exit, each in the format of its ending. `%p` stands for
    /// the process id, and `%n` for the report's number. Default: none.
    out: &'static str = "", "MEMLEDGER_OUT", parse::text;
    /// Whether a summary goes to standard error at exit. Default: on.
    summary: bool = true, "MEMLEDGER_SUMMARY", parse::switch;
    /// Whether the summary at exit is left out if it has found nothing. Default: off.
    quiet: bool = false, "MEMLEDGER_QUIET", parse::switch;
    /// How many of the latest reports to keep of a file with `%n` in its name. 0 keeps all.
    /// Default: 10.
    keep_dumps: u32 = 10, "MEMLEDGER_KEEP_DUMPS", parse::whole::<u32, 0, { u32::MAX as u64 }>;
    /// Whether reports say what holds the memory, as it stood near the peak. The program's threads
    /// are then stopped for a scan each time its live bytes have risen by a fifth. In
    /// [`Mode::Sampled`] there is one scan, at exit. Default: off.
    holders: bool = false, "MEMLEDGER_HOLDERS", parse::switch;
    /// Rewrites the [`out`](Self::out) files this often, on a thread of the tracker's, so that a
    /// process that is killed leaves a recent report. If the program marks no steps, growth is
    /// measured over these intervals. Default: 0, for never.
    interval: Duration = Duration::ZERO, "MEMLEDGER_INTERVAL", parse::duration;
    /// Whether `memledger inspect` and `memledger watch` can ask the running program, if they are run by
    /// its own user or root. Linux only. Default: off.
    listen: bool = false, "MEMLEDGER_LISTEN", parse::switch;
    /// A signal that makes a report with a verdict and holders, after which the program goes on: `USR1`,
    /// `USR2`, `HUP` or `QUIT`. Linux only. Default: none.
    dump_signal: &'static str = "", "MEMLEDGER_DUMP_SIGNAL", parse::text;
    /// Whether a `SIGINT` or `SIGTERM` that kills the process makes a report first. Linux only.
    /// Default: off.
    report_on_kill: bool = false, "MEMLEDGER_REPORT_ON_KILL", parse::switch;
    /// The most frames kept of a stack, from 1 to 1024. Default: 128.
    max_depth: u16 = 128, "MEMLEDGER_MAX_DEPTH", parse::whole::<u16, 1, 1024>;
    /// The most sites that a report lists for their size. The smallest of the rest are added up as
    /// one site for each domain and scope. 0 lists all. Default: 20,000.
    max_sites: u32 = 20_000, "MEMLEDGER_MAX_SITES", parse::whole::<u32, 0, { u32::MAX as u64 }>;
    /// Counts in shared counters, so that peaks are exact across threads. Threads that allocate
    /// at once then slow each other down. Default: off.
    exact_peak: bool = false, "MEMLEDGER_EXACT_PEAK", parse::switch;
    /// The mean bytes between samples in [`Mode::Sampled`]. Default: 512 KiB.
    sample_period: u64 = 512 << 10, "MEMLEDGER_SAMPLE_PERIOD", parse::positive_size;
    /// Makes sampling repeatable. Default: 0, which takes a seed from the clock.
    sample_seed: u64 = 0, "MEMLEDGER_SAMPLE_SEED", parse::whole::<u64, 0, { u64::MAX }>;
    /// Whether leaks are looked for. When off, no thread is stopped and no memory is scanned or
    /// wiped. Default: on.
    leak_check: bool = true, "MEMLEDGER_LEAK_CHECK", parse::switch;
    /// How long the leak scan may take before it leaves the rest unjudged. Default: 10 s, and a
    /// minute for each GiB that is resident; four times that with debug assertions.
    leak_timeout: Duration as Option = None, "MEMLEDGER_LEAK_TIMEOUT", |text| parse::duration(text).map(Some);
    /// Whether to check for leaks and report at exit even after the program has installed a seccomp
    /// filter, which must then allow the tracker's system calls. Default: off.
    in_sandbox: bool = false, "MEMLEDGER_IN_SANDBOX", parse::switch;
    /// Suppresses the leaks of a site if, with what they keep alive, they come to fewer bytes
    /// than this. Default: 0.
    leak_threshold: u64 = 0, "MEMLEDGER_LEAK_THRESHOLD", parse::size;
    /// A file of leaks to suppress, in LeakSanitizer's format. Default: none.
    suppressions: &'static str = "", "MEMLEDGER_SUPPRESSIONS", parse::text;
    /// Whether the summary lists reachable memory by site. Default: off.
    show_reachable: bool = false, "MEMLEDGER_SHOW_REACHABLE", parse::switch;
    /// Whether the summary has each listed site's whole stack. Default: off.
    show_stacks: bool = false, "MEMLEDGER_SHOW_STACKS", parse::switch;
    /// Whether the summary lists memory by the crate that allocated it. Default: off.
    show_crates: bool = false, "MEMLEDGER_SHOW_CRATES", parse::switch;
    /// Whether the summary lists memory by type. Default: off.
    show_types: bool = false, "MEMLEDGER_SHOW_TYPES", parse::switch;
    /// Whether the summary lists the lines that allocate most, with what would help. Default: off.
    show_churn: bool = false, "MEMLEDGER_SHOW_CHURN", parse::switch;
    /// The exit status that replaces 0 if there are leaks or the leak check was partial.
    /// Default: 0, which never changes the status.
    exit_code: u8 = 0, "MEMLEDGER_EXIT_CODE", parse::whole::<u8, 0, 255>;
    /// The number of initial steps that growth detection ignores. Default: 3.
    warmup_steps: u32 = 3, "MEMLEDGER_WARMUP_STEPS", parse::whole::<u32, 0, { u32::MAX as u64 }>;
    /// Makes an allocation fail if the heap would pass this many bytes. Default: 0, for no limit.
    heap_limit: u64 = 0, "MEMLEDGER_HEAP_LIMIT", parse::size;
    /// Whether the first failed heap allocation writes a note to standard error, and the
    /// report files. Default: off, but always on with a heap limit.
    oom_note: bool = false, "MEMLEDGER_OOM_NOTE", parse::switch;
    /// How many of the latest single allocations and frees to keep. Default: 0.
    event_log: u32 = 0, "MEMLEDGER_EVENT_LOG", parse::whole::<u32, 0, 10_000_000>;
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> (Settings, Vec<String>) {
        let mut settings = Settings::new().max_depth(9);
        let lookup = |name: &CStr| {
            pairs.iter().find(|pair| pair.0.as_bytes() == name.to_bytes()).map(|pair| pair.1.into())
        };
        let warnings = settings.override_from(lookup);
        (settings, warnings)
    }

    #[test]
    fn variables_win_in_any_case_and_with_spaces() {
        let (settings, warnings) = read(&[
            ("MEMLEDGER_MODE", " Counters\t"),
            ("MEMLEDGER_MAX_DEPTH", "32 "),
            ("MEMLEDGER_HEAP_LIMIT", " 1.5 gib"),
            ("MEMLEDGER_SUMMARY", "OFF"),
            ("MEMLEDGER_LEAK_TIMEOUT", ""),
        ]);
        let expected =
            Settings::new().mode(Mode::Counters).max_depth(32).heap_limit(3 << 29).summary(false);
        assert_eq!((settings, warnings), (expected, vec![]));
    }

    #[test]
    fn the_manual_has_a_row_for_every_setting() {
        let rows = include_str!("../../docs/settings.md").lines();
        let mut listed: Vec<_> =
            rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
        listed.retain(|name| name.starts_with("MEMLEDGER_"));
        let mut declared = Settings::VARIABLES.to_vec();
        listed.sort_unstable();
        declared.sort_unstable();
        assert_eq!(listed, declared);
    }

    #[test]
    fn a_wrong_value_is_named_and_the_setting_stays() {
        let (settings, warnings) = read(&[("MEMLEDGER_MAX_DEPTH", "deep\n\x1b[2J")]);
        assert_eq!(settings.max_depth, 9);
        assert_eq!(
            warnings,
            [
                r#"MEMLEDGER_MAX_DEPTH="deep\n\u{1b}[2J" is ignored: expected a whole number from 1 to 1024"#
            ]
        );
    }
}
