//! No figure contradicts another. The rules are checked in the text that a reader sees.

use crate::support::program;
use memledger::report::{LeakStatus, Mode};
use memledger::{Domain, Kind, Report, Show};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::json;
use std::hint::black_box;

/// A size as it is printed, and the most by which rounding has changed it.
#[derive(Clone, Copy, Debug)]
struct Size(f64, f64);

/// The sizes on a line, each with the word before it.
fn sizes(line: &str) -> Vec<(&str, Size)> {
    let words: Vec<_> = [""].into_iter().chain(line.split_whitespace()).collect();
    let sizes = words.windows(3).filter_map(|words| {
        let power = ["B", "KiB", "MiB", "GiB"]
            .iter()
            .position(|it| words[2].trim_end_matches(',') == *it)?;
        let (count, unit) = (
            words[1].trim_start_matches(['~', '±']).parse::<f64>().ok()?,
            1024_f64.powi(power as i32),
        );
        let before = if words[1].starts_with('±') { "±" } else { words[0] };
        Some((before, Size(count * unit, if power == 0 { 0.0 } else { unit / 20.0 })))
    });
    sizes.collect()
}

/// The live bytes of a row of the table of domains, and the ends of its peak's range.
fn live_and_peak(row: &str) -> [Size; 3] {
    match sizes(row)[..] {
        [(_, live), (_, low), ("to", high), ..] => [live, low, high],
        [(_, live), (_, peak), ("±", error), ..] => [
            live,
            Size(peak.0 - error.0, peak.1 + error.1),
            Size(peak.0 + error.0, peak.1 + error.1),
        ],
        [(_, live), (_, peak), ..] => [live, peak, peak],
        _ => panic!("{row}"),
    }
}

fn is_at_most(a: Size, b: Size) -> bool {
    a.0 - a.1 <= b.0 + b.1
}

/// The rows under a heading, with the line for the rest, add up to the heading's figure.
fn assert_adds_up(summary: &str, heading: &str) {
    let mut lines = summary.lines().skip_while(|line| !line.starts_with(heading));
    let Some(whole) = lines.next().map(|line| sizes(line)[0].1) else { return };
    let rows = lines
        .take_while(|line| line.starts_with(' '))
        .filter(|line| line.get(12..14) == Some("  "));
    let parts = rows.filter_map(|line| Some(sizes(&line[..12]).first()?.1));
    let sum = parts.fold(Size(0.0, 0.0), |sum, part| Size(sum.0 + part.0, sum.1 + part.1));
    assert!(
        is_at_most(sum, whole) && is_at_most(whole, sum),
        "{heading}: {sum:?} of {whole:?}\n{summary}"
    );
}

fn assert_rules(report: &Report) {
    let summary = report.summary(Show::new().churn(true));
    let table = summary.lines().skip_while(|line| !line.starts_with("Domain")).skip(1);
    let rows: Vec<_> = table.take(report.domains.len() + 1).map(live_and_peak).collect();
    let (&[_, total_low, _], domains) = rows.split_last().unwrap();
    for &[live, low, high] in &rows {
        assert!(
            is_at_most(live, low) && is_at_most(low, high),
            "a peak is under what is live:\n{summary}"
        );
    }
    assert!(
        domains.iter().all(|it| is_at_most(it[1], total_low)),
        "a peak is over the total's:\n{summary}"
    );
    ["Lost:", "Indirectly lost:", "Growing:"]
        .into_iter()
        .for_each(|heading| assert_adds_up(&summary, heading));
    // Nothing is both lost and held.
    for row in summary
        .split(" a step  ")
        .skip(1)
        .filter(|row| row.lines().next().unwrap().contains("::lose"))
    {
        let below = row.lines().skip(1).take_while(|line| line.starts_with(&" ".repeat(14)));
        assert!(!below.collect::<String>().contains("held by"), "{summary}");
    }
    if report.leaks.status == LeakStatus::NotRun {
        assert_eq!(report.leaks.leaked_bytes(), None);
        assert!(
            !["Leaked", "no leaks", "Reachable", "Lost"].iter().any(|word| summary.contains(word)),
            "{summary}"
        );
    }
}

/// Makes the sizes that a seed's program keeps, loses and holds on a device in each step, and its threads.
fn plan(seed: u64) -> [u64; 4] {
    let mixed = (seed + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    [4096 + mixed % 50_000, 64 + (mixed >> 20) % 3000, 1 + (mixed >> 40) % 100_000, 1 + seed % 3]
}

#[inline(never)]
fn lose(bytes: u64) {
    std::mem::forget(black_box(vec![1u8; bytes as usize]));
}

const STEPS: u64 = 20;

pub fn works_at_random() {
    let [kept_bytes, lost_bytes, device_bytes, threads] =
        plan(std::env::var("SEED").unwrap().parse().unwrap());
    let (gpu, mut kept) = (Domain::new("gpu", Kind::Device), Vec::with_capacity(STEPS as usize));
    for step in 0..STEPS {
        std::thread::scope(|scope| {
            let work =
                |_| scope.spawn(|| drop(black_box(vec![1u8; (step * 7919 % 90_000) as usize])));
            (0..threads)
                .map(work)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|it| it.join().unwrap());
            scope.spawn(|| lose(lost_bytes)).join().unwrap();
        });
        kept.push((vec![1u8; kept_bytes as usize], gpu.track(device_bytes)));
        memledger::step();
    }
    memledger::keep_forever(kept);
}

pub fn real_runs_keep_the_rules() {
    for (seed, mode) in (0..6).zip(["full", "full", "sampled"].into_iter().cycle()) {
        let settings =
            program("works_at_random").env("SEED", seed.to_string()).env("MEMLEDGER_MODE", mode);
        let report = settings.env("MEMLEDGER_HOLDERS", "on").run().succeeded().report();
        let (total, leaks, [kept_bytes, lost_bytes, device_bytes, _]) =
            (report.total.unwrap(), &report.leaks, plan(seed));
        // Samples can grow by less than their domain, which then has a row that overlaps theirs.
        if report.domain_growth.is_empty() {
            assert_rules(&report);
        }
        assert_eq!(
            report.domains.iter().map(|it| it.current_bytes).sum::<u64>(),
            total.current_bytes
        );
        assert!(report.domains.iter().all(|it| it.peak_bytes <= total.peak_bytes));
        for sizes in report.domains.iter().flat_map(|it| &it.sizes) {
            assert!((sizes.least_bytes..=sizes.greatest_bytes).contains(&sizes.mean_bytes));
        }
        if report.process.mode == Mode::Full {
            let rates: u64 = report.growth.iter().map(|it| it.bytes_per_step).sum();
            assert_eq!(rates, kept_bytes + lost_bytes + device_bytes, "{report}");
            assert_eq!(leaks.leaked_bytes(), Some(STEPS * lost_bytes), "seed {seed}\n{report}");
            assert_eq!(leaks.suspect_bytes() + leaks.reachable_bytes.unwrap(), total.current_bytes);
            assert_eq!(
                report.sites.iter().map(|it| it.current_bytes).sum::<u64>(),
                total.current_bytes
            );
        }
    }
}

/// A site's line, its domain, its live bytes, whether they are lost, and its rise in a step.
type Made = (u32, usize, u64, bool, u64);

/// `peaks` has how far each domain's peak, and then the total's, lies over its live bytes, and its error.
fn generated(sites: &[Made], peaks: [(u64, u64); 3], is_checked: bool) -> Report {
    const NAMES: [&str; 2] = ["heap", "gpu"];
    let is_lost = |site: &Made| site.0.is_multiple_of(3) && is_checked && site.3;
    let live = |is_counted: &dyn Fn(&Made) -> bool| {
        sites.iter().filter(|it| is_counted(it)).map(|it| it.2).sum::<u64>()
    };
    let usage = |name: &str, live: u64, (over, error): (u64, u64)| json!({"name": name, "counts_in_total": true, "current_bytes": live, "peak_bytes": live + over, "peak_error_bytes": error});
    let numbered = || sites.iter().enumerate();
    let frames = (0..12).map(|line| json!({"function": format!("app::f{line}"), "file": "a.rs", "line": line, "origin": "user"}));
    let rows = sites.iter().map(
        |it| json!({"domain": NAMES[it.1], "stack": [it.0, it.2 % 12], "current_bytes": it.2}),
    );
    let groups = numbered()
        .filter(|it| is_lost(it.1))
        .map(|(site, it)| json!({"class": "lost", "site": site, "bytes": it.2}));
    let growth = numbered()
        .filter(|it| it.1.4 > 0)
        .map(|(site, it)| json!({"site": site, "bytes_per_step": it.4, "current_bytes": it.2}));
    let verdict = json!({"status": "complete", "lost_bytes": live(&is_lost), "groups": groups.collect::<Vec<_>>()});
    let report = json!({
        "format_version": 1, "process": {"shim_installed": true},
        "domains": [usage("heap", live(&|it| it.1 == 0), peaks[0]), usage("gpu", live(&|it| it.1 == 1), peaks[1])],
        "total": usage("", live(&|_| true), peaks[2]),
        "leaks": if is_checked { verdict } else { json!({}) },
        "growth": growth.collect::<Vec<_>>(), "sites": rows.collect::<Vec<_>>(), "frames": frames.collect::<Vec<_>>(),
    });
    Report::read(report.to_string().as_bytes()).unwrap()
}

pub fn generated_reports_keep_the_rules() {
    let size = || prop_oneof![0..1000_u64, 0..4_000_000_u64];
    let sites =
        prop::collection::vec((0..12_u32, 0..2_usize, size(), any::<bool>(), size()), 1..40);
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let reports = (sites, prop::array::uniform3((size(), size())), any::<bool>());
    let check = |(sites, peaks, is_checked): (Vec<Made>, _, _)| {
        assert_rules(&generated(&sites, peaks, is_checked));
        Ok(())
    };
    TestRunner::new(config).run(&reports, check).unwrap();
}
