//! Decides whether a report passes, for CI.

use crate::Outcome;
use crate::files::{self, Files};
use bytesize::ByteSize;
use clap::Args;
use memledger::report::{Leaks, Part};
use memledger::{Mode, Report};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Args)]
pub struct Check {
    /// A JSON report
    file: PathBuf,
    /// Fail if the total peak, or that of DOMAIN, is over SIZE (64k, "1.5 GiB"). May be repeated
    #[arg(long, value_name = "[DOMAIN=]SIZE", value_parser = limit)]
    max_peak: Vec<Limit>,
    /// Fail if the resident size without the tracker's, or PART of it (heap, malloc, allocator_free, mappings, files, stacks,
    /// tracker, other, or peak for its highest), is over SIZE. May be repeated
    #[arg(long, value_name = "[PART=]SIZE", value_parser = limit)]
    max_resident: Vec<Limit>,
    /// Compare with this report. Without --max-churn, fail if a domain or a test grew
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The growth over the baseline that still passes, such as 5% or 64k [default: 0]
    #[arg(long, value_name = "SIZE|PERCENT", value_parser = allowance, requires = "baseline")]
    max_growth: Option<Allowance>,
    /// Fail if the allocations or allocated bytes of a domain or a test rose by more than this over the baseline
    #[arg(long, value_name = "PERCENT", value_parser = percent, requires = "baseline")]
    max_churn: Option<f64>,
    /// Do not look at the leak verdict
    #[arg(long)]
    allow_leaks: bool,
}

#[derive(Clone)]
struct Limit {
    domain: Option<String>,
    bytes: u64,
}

#[derive(Clone, Copy)]
enum Allowance {
    Bytes(u64),
    Percent(f64),
}

/// A bare `k`, `m`, `g` or `t` is binary, as it is in the `MEMLEDGER_*` variables.
fn size(text: &str) -> Result<u64, String> {
    let mut text = text.trim().to_ascii_lowercase();
    if text.ends_with(['k', 'm', 'g', 't']) {
        text += "ib";
    }
    let size = text.parse::<ByteSize>().map(|size| size.as_u64());
    size.map_err(|_| "give a size such as 4096, 64k or \"1.5 GiB\"".into())
}

fn limit(text: &str) -> Result<Limit, String> {
    let (domain, bytes) =
        text.rsplit_once('=').map_or((None, text), |(name, size)| (Some(name), size));
    Ok(Limit { domain: domain.map(|name| name.trim().into()), bytes: size(bytes)? })
}

fn percent(text: &str) -> Result<f64, String> {
    match text.trim().strip_suffix('%').map(|number| number.trim().parse::<f64>()) {
        Some(Ok(percent)) if percent.is_finite() && percent >= 0.0 => Ok(percent),
        _ => Err("give a percentage such as 5% or 0.5%".into()),
    }
}

fn allowance(text: &str) -> Result<Allowance, String> {
    if text.trim().ends_with('%') {
        percent(text).map(Allowance::Percent)
    } else {
        size(text).map(Allowance::Bytes)
    }
}

/// Both rounded and exact, so that a size just over a limit does not print the same as it.
fn exactly(bytes: u64) -> String {
    let rounded = ByteSize(bytes).display().iec();
    if bytes < 1024 { rounded.to_string() } else { format!("{rounded} ({bytes} B)") }
}

/// Whether one condition held, and why.
struct Condition(bool, String);

impl Check {
    pub fn run(&self, files: &mut Files) -> Outcome<ExitCode> {
        let report = files.load(&self.file)?;
        let mut conditions = Vec::new();
        let mut text = String::new();
        if !self.allow_leaks {
            let reason = report.leaks.reason.as_deref().unwrap_or("no reason was recorded");
            let has_limits = !self.max_peak.is_empty()
                || !self.max_resident.is_empty()
                || self.baseline.is_some();
            let is_not_run = report.leaks.leaked_bytes().is_none();
            if is_not_run && !has_limits {
                return Err(
                    format!("nothing to check: the leak check was not run: {reason:?}").into()
                );
            } else if is_not_run && is_turned_off(&report) {
                text += &format!("warn  the leak check was not run: {reason:?}\n");
            } else {
                conditions.push(leaks(&report.leaks, reason));
            }
        }
        for limit in &self.max_peak {
            conditions.push(peak(&report, limit)?);
        }
        for limit in &self.max_resident {
            conditions.push(resident(&report, limit)?);
        }
        let mut evidence =
            if conditions.iter().all(|it| it.0) { String::new() } else { format!("{report}\n") };
        if let Some(baseline) = &self.baseline {
            let baseline = files.load(baseline)?;
            if report.domains.is_empty() {
                return Err("the report has no domain to compare: nothing was tracked".into());
            }
            let allowance =
                self.max_growth.or(self.max_churn.is_none().then_some(Allowance::Bytes(0)));
            let all = compared(&report, &baseline);
            let growth = allowance.map_or(Vec::new(), |it| growth(&all, it));
            let churn = self.max_churn.map_or(Vec::new(), |it| churn(&all, it));
            if growth.iter().any(|it| !it.0) {
                evidence += &format!("{}\n", report.diff(&baseline));
            } else if churn.iter().any(|it| !it.0) {
                let lines = report.diff(&baseline).churn_summary();
                let no_lines =
                    "To see the lines that rose, make both reports in full or sampled mode.\n";
                evidence += &format!("{}\n", if lines.is_empty() { no_lines } else { &lines });
            }
            conditions.extend(growth.into_iter().chain(churn));
        }
        if conditions.is_empty() {
            return Err(
                "nothing to check: with --allow-leaks, give --max-peak, --max-resident or --baseline".into()
            );
        }
        for Condition(passed, why) in &conditions {
            text += &format!("{}  {why}\n", if *passed { "ok  " } else { "FAIL" });
        }
        // The conditions go last, where the reader of a CI log looks first.
        files::print(&(evidence + &text))?;
        Ok(ExitCode::from(u8::from(conditions.iter().any(|it| !it.0))))
    }
}

/// Whether the user ruled the leak check out. Reports of earlier releases tell that only in words.
pub fn is_turned_off(report: &Report) -> bool {
    report.leaks.turned_off.unwrap_or_else(|| {
        let was_degraded = report.notes.iter().any(|note| note.contains("with counters alone"));
        report.process.mode != Mode::Full && !was_degraded
            || report.leaks.reason.as_deref() == Some("the leak check is turned off")
    })
}

fn leaks(leaks: &Leaks, reason: &str) -> Condition {
    let why = match (leaks.leaked_bytes(), leaks.possibly_lost_bytes) {
        _ if leaks.is_clean() => "no leaks".into(),
        (Some(leaked @ 1..), _) => format!("leaked {}", exactly(leaked)),
        (_, Some(possibly @ 1..)) => format!("possibly leaked {}", exactly(possibly)),
        (None, _) => format!("the leak check was not run: {reason:?}; --allow-leaks goes without"),
        _ => format!("the leak check is incomplete: {reason:?}"),
    };
    Condition(leaks.is_clean(), why)
}

fn within(limit: &Limit, bytes: u64, subject: String) -> Condition {
    let passed = bytes <= limit.bytes;
    let side = if passed { "within" } else { "over" };
    Condition(passed, format!("{subject}, is {side} {}", exactly(limit.bytes)))
}

fn peak(report: &Report, limit: &Limit) -> Result<Condition, String> {
    let (what, peak, error) = if let Some(name) = &limit.domain {
        let domain = report.domain(name).ok_or_else(|| {
            let known: Vec<_> = report.domains.iter().take(20).map(|it| &it.name).collect();
            format!("there is no domain {name:?}; the domains include {known:?}")
        })?;
        (format!("the peak of {name:?}"), domain.peak_bytes, domain.peak_error_bytes)
    } else {
        let total = report.total.ok_or("the report has no total; give --max-peak DOMAIN=SIZE")?;
        ("the total peak".into(), total.peak_bytes, total.peak_error_bytes)
    };
    let error = if error > 0 { format!(" ±{error} B") } else { String::new() };
    Ok(within(limit, peak, format!("{what}, {}{error}", exactly(peak))))
}

fn resident(report: &Report, limit: &Limit) -> Result<Condition, String> {
    let process = &report.process;
    let (what, bytes, mark) = match limit.domain.as_deref() {
        None => match process.resident.iter().find(|it| it.part == Part::Tracker) {
            Some(own) => {
                let bytes = process.resident_bytes.map(|all| all.saturating_sub(own.bytes));
                ("the resident size without the tracker's".into(), bytes, "")
            }
            None => ("the resident size".into(), process.resident_bytes, ""),
        },
        Some("peak") => match process.program_peak_resident_bytes {
            Some(bytes) => {
                ("the peak resident size without the tracker's".into(), Some(bytes), "~")
            }
            None => ("the peak resident size".into(), process.peak_resident_bytes, ""),
        },
        Some(name) => {
            let known: Vec<_> = process.resident.iter().map(|it| it.part.to_string()).collect();
            let part = known.iter().position(|it| it == name).map(|index| process.resident[index]);
            let part = part.ok_or_else(|| {
                format!("the report has no resident part {name:?}; it has {known:?}")
            })?;
            (
                format!("the resident part {name}"),
                Some(part.bytes),
                if part.estimated { "~" } else { "" },
            )
        }
    };
    let bytes = bytes.ok_or_else(|| format!("the report does not have {what}"))?;
    Ok(within(limit, bytes, format!("{what}, {mark}{}", exactly(bytes))))
}

/// A domain or a test, with its figures in the report and then in the baseline.
struct Compared {
    name: String,
    /// Allocations, and allocated bytes.
    churn: [[u64; 2]; 2],
    /// Each figure's name, its two values and their error.
    sizes: Vec<(&'static str, [u64; 2], u64)>,
}

/// Every domain of the report, and the tests that both have figures for.
fn compared(report: &Report, baseline: &Report) -> Vec<Compared> {
    let domains = report.domains.iter().map(|now| {
        let then = baseline.domain(&now.name).cloned().unwrap_or_default();
        // A rise within the two peaks' error bounds may be measurement error.
        let error = now.peak_error_bytes.saturating_add(then.peak_error_bytes);
        Compared {
            name: format!("{:?}", now.name),
            churn: [[now.total_blocks, then.total_blocks], [now.total_bytes, then.total_bytes]],
            sizes: vec![
                ("peak", [now.peak_bytes, then.peak_bytes], error),
                ("live bytes", [now.current_bytes, then.current_bytes], 0),
            ],
        }
    });
    let [now, then] = [report, baseline].map(tests_by_name);
    let tests = now.into_iter().filter_map(|(key @ (target, name), now)| {
        let then = then.get(&key)?;
        let [blocks, bytes, peak, leaked] = std::array::from_fn(|index| [now[index], then[index]]);
        let sizes = vec![("peak", peak, 0), ("leaked bytes", leaked, 0)];
        Some(Compared {
            name: format!("the test {name:?} in {target:?}"),
            churn: [blocks, bytes],
            sizes,
        })
    });
    domains.chain(tests).collect()
}

/// The allocations, bytes, peak and leaked bytes of each test. Two packages can have tests of one name, which are added up.
fn tests_by_name(report: &Report) -> BTreeMap<(&str, &str), [u64; 4]> {
    let mut tests = BTreeMap::<_, [u64; 4]>::new();
    for test in report.tests.iter().filter(|it| it.total_blocks.is_some()) {
        let sums = tests.entry((&*test.target, &*test.name)).or_default();
        let figures = [test.total_blocks, test.total_bytes, test.peak_bytes, test.leaked_bytes];
        *sums =
            std::array::from_fn(|index| sums[index].saturating_add(figures[index].unwrap_or(0)));
    }
    tests
}

fn churn(all: &[Compared], percent: f64) -> Vec<Condition> {
    let mut conditions = Vec::new();
    for Compared { name, churn: [blocks, bytes], .. } in all {
        let count: fn(u64) -> String = |count| count.to_string();
        for (what, &[later, earlier], write) in
            [("allocations", blocks, count), ("allocated bytes", bytes, exactly)]
        {
            let rise = later.saturating_sub(earlier) as f64 * 100.0;
            if rise > earlier as f64 * percent {
                let share = if earlier > 0 {
                    format!(" by {:.1}%", rise / earlier as f64)
                } else {
                    String::new()
                };
                let (earlier, later) = (write(earlier), write(later));
                let why = format!(
                    "the {what} of {name} rose{share} from {earlier} to {later}; {percent}% is allowed"
                );
                conditions.push(Condition(false, why));
            }
        }
    }
    if conditions.is_empty() {
        conditions.push(Condition(
            true,
            format!("no allocations or allocated bytes rose by more than {percent}%"),
        ));
    }
    conditions
}

fn growth(all: &[Compared], allowance: Allowance) -> Vec<Condition> {
    let mut conditions = Vec::new();
    for Compared { name, sizes, .. } in all {
        for &(what, [later, earlier], error) in sizes {
            let allowed = match allowance {
                Allowance::Bytes(bytes) => bytes,
                Allowance::Percent(percent) => (earlier as f64 * percent / 100.0) as u64,
            };
            let rise = later.saturating_sub(earlier);
            if rise.saturating_sub(error) > allowed {
                let [rise, earlier, allowed] = [rise, earlier, allowed].map(exactly);
                let why = format!(
                    "the {what} of {name} grew by {rise} from {earlier}; {allowed} is allowed"
                );
                conditions.push(Condition(false, why));
            }
        }
    }
    if conditions.is_empty() {
        conditions
            .push(Condition(true, "nothing grew past the baseline by more than is allowed".into()));
    }
    conditions
}
