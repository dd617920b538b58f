//! The first line of each kind of finding.

use super::page::{self, Page};
use super::{growth, resident};
use crate::findings::topics::{self, Topic};
use crate::format::words::{bytes, counted};
use crate::order::sum;
use crate::report::{LeakClass, LeakStatus, Leaks, Report};

/// The finding's title, and the rest of its first line.
pub(in crate::format) fn words(report: &Report, topic: Topic) -> (String, String) {
    let leaks = &report.leaks;
    match topic {
        Topic::OutOfMemory => {
            let failed =
                report.domains.iter().filter_map(|it| Some((it.first_failure.as_ref()?, &it.name)));
            let first = failed.min_by_key(|(failure, _)| failure.at_ns);
            (format!("Out of memory in {}", first.map_or("", |it| it.1)), String::new())
        }
        Topic::Leaks => leaked(leaks),
        Topic::Growth => growth::overall(report).unwrap_or_default(),
        Topic::Resident => ("Resident size:".into(), resident::advice(report).unwrap_or_default()),
        Topic::Untracked => ("Not tracked:".into(), resident::advice(report).unwrap_or_default()),
        Topic::Incomplete => {
            ("Leak check incomplete:".into(), leaks.reason.clone().unwrap_or_default())
        }
    }
}

/// Writes a finding that is no more than its first line.
pub(super) fn write(page: &mut Page, report: &Report, topic: Topic) {
    let (title, rest) = words(report, topic);
    page.gap();
    page.heading(page::WARN, &title, &rest);
}

fn leaked(leaks: &Leaks) -> (String, String) {
    let blocks_where = |is_counted: fn(LeakClass) -> bool| {
        sum(leaks.groups.iter().filter(|it| is_counted(it.class)).map(|it| it.blocks))
    };
    let (sure_blocks, possible_bytes) =
        (blocks_where(LeakClass::is_leak), leaks.possibly_lost_bytes.unwrap_or(0));
    let is_sure = sure_blocks > 0 || leaks.found_bytes().is_some();
    let (title, blocks) = if is_sure {
        (format!("Leaked {}", bytes(leaks.found_bytes().unwrap_or(0))), sure_blocks)
    } else {
        (format!("Possibly leaked {}", bytes(possible_bytes)), blocks_where(LeakClass::may_be_leak))
    };
    let parts = [
        (blocks > 0).then(|| format!("in {}", counted(blocks, "block"))),
        (is_sure && possible_bytes > 0)
            .then(|| format!("and possibly {} more", bytes(possible_bytes))),
        (leaks.status == LeakStatus::Partial).then(|| "(the check is incomplete)".into()),
    ];
    (title, parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

/// What has to be said after "no leaks", which may be nothing. `None` if the verdict is not clean.
pub(in crate::format) fn all_clear(report: &Report, topics: &[Topic]) -> Option<String> {
    if !report.leaks.is_clean() || topics.contains(&Topic::Leaks) {
        return None;
    }
    let but = match topics {
        _ if report.leaks.suppressed_bytes > 0 => "other than those suppressed",
        _ if topics::are_harmless(topics) => "",
        _ if topics.contains(&Topic::Growth) => {
            "in the strict sense: nothing was lost, but memory grows"
        }
        _ if topics.contains(&Topic::Untracked) => "in the memory that was tracked",
        _ => "in the strict sense: nothing was lost",
    };
    let has_steps = report.steps > 0 || report.step_interval_ns.is_some();
    let growth = match report.growth_checked.unwrap_or(has_steps) {
        true => "",
        false if topics.contains(&Topic::Growth) => "",
        false if report.is_of_tests() => "(growth was not looked at)",
        false if has_steps => "(growth was not looked at: too few steps or intervals)",
        false if report.process.build.is_unknown() => {
            "(growth was not looked at: set MEMLEDGER_INTERVAL)"
        }
        false => "(growth was not looked at: call `step()`, or set MEMLEDGER_INTERVAL)",
    };
    Some(format!("{but} {growth}").trim().into())
}
