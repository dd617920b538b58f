//! The summary says what the report holds, and no more.

use crate::fixtures;

use fixtures::{KIB, MIB, assert_says, awkward, from_json, heap_of, trainer};
use memledger::Report;
use memledger::report::{Failure, LeakStatus};
use serde_json::json;

#[test]
fn leaks_come_first_with_what_they_hold() {
    let text = trainer().to_string();
    assert_says(
        &text,
        &[
            "Leaked 514.0 MiB in 4 blocks",
            "Lost: 2.0 KiB",
            "trainer::graph::link at src/graph.rs:41 keeps 512.0 MiB alive, in a cycle",
            "512.0 MiB 1 block trainer::graph::Node::new at src/graph.rs:18 [cuda:0, \"weights\"]",
            "held by a heap block from trainer::graph::link",
            "Unfreed: 2.0 MiB",
            "Reachable: 129.0 MiB",
            "100 B 1 block leak:libvendor.so",
            "1 thread could not be stopped",
            "1.0 MiB a step trainer::model::remember",
            "heap host 1.0 MiB 6.0 MiB ±64.0 KiB 20.0 MiB 203",
            "cuda:0/cache in use 8.0 MiB 48.0 MiB",
            "reserved 128.0 MiB 128.0 MiB requested 7.0 MiB 46.0 MiB",
            "total 643.0 MiB",
            "60.0 MiB is unattributed",
            "2 unknown or double frees, 1 missed free",
            "At the peak of heap",
            "6.0 MiB 60 blocks trainer::data::load at src/data.rs:77 [scope load]",
            "tracker's own 3.0 MiB",
        ],
    );
    assert!(!text.contains("RawVec") && !text.contains("no leaks"), "{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
}

#[test]
fn no_leaks_is_said_only_of_a_complete_check() {
    let mut report = from_json(&heap_of(3));
    assert_says(&report.to_string(), &["no leaks"]);
    report.leaks.reason = Some("time ran out".into());
    report.leaks.unjudged_bytes = 6 * KIB;
    for status in [LeakStatus::Partial, LeakStatus::NotRun] {
        report.leaks.status = status;
        let text = report.to_string();
        assert!(!text.contains("no leaks"), "{text}");
        assert_says(
            &text,
            &["time ran out", "Unjudged: 6.0 KiB", "3.0 KiB 1 block app::f2", "Domain"],
        );
    }
}

fn all_of_class(sites: u64, class: &str) -> Report {
    let mut json = heap_of(sites);
    let groups =
        (0..sites).map(|n| json!({"class": class, "site": n, "bytes": (n + 1) * KIB, "blocks": 1}));
    json["leaks"]["groups"] = groups.collect();
    json["leaks"][format!("{class}_bytes")] = json["total"]["current_bytes"].clone();
    from_json(&json)
}

#[test]
fn a_thousand_leaks_fit_a_screen_and_the_rest_are_counted() {
    let text = all_of_class(1000, "lost").to_string();
    // 1 + 2 + ... + 990 KiB is 479.05 MiB.
    assert_says(&text, &["app::f999 ", "app::f990 ", "479.0 MiB in 990 more sites"]);
    assert!(text.lines().count() <= 40, "{text}");
}

#[test]
fn reachable_sites_are_listed_on_request() {
    let report = all_of_class(2, "reachable");
    assert_says(&format!("{report}"), &["not a leak Domain"]);
    assert_says(&format!("{report:#}"), &["not a leak 2.0 KiB 1 block app::f1"]);
}

#[test]
fn rows_that_read_the_same_are_merged_and_nameless_ones_are_only_counted() {
    let mut json = heap_of(4);
    json["sites"][1]["stack"][0] = json!(2);
    json["sites"][3]["stack"] = json!([]);
    let text = from_json(&json).to_string();
    assert_says(
        &text,
        &["5.0 KiB 2 blocks app::f2", "1.0 KiB 1 block app::f0", "4.0 KiB in 1 more site"],
    );
}

#[test]
fn sites_behind_one_allocating_function_are_told_apart_by_caller() {
    let mut json = heap_of(2);
    json["sites"][1]["stack"][0] = json!(0);
    let text = from_json(&json).to_string();
    assert_says(
        &text,
        &["2.0 KiB 1 block app::f0", "called by app::caller9", "called by app::caller8"],
    );
}

#[test]
fn a_line_grew_until_the_last_of_its_stacks_stopped() {
    let mut report = trainer();
    let (mut early, mut late) = (report.growth[0].clone(), report.growth[0].clone());
    (early.until_ns, late.until_ns) = (Some(2_000_000_000), Some(7_000_000_000));
    (early.site, early.bytes_per_step) = (report.sites.len() as u32, late.bytes_per_step / 2);
    report.sites.push(report.sites[late.site as usize].clone());
    report.growth = vec![late, early];
    let text = report.to_string();
    assert!(text.contains("until 7.0 s") && !text.contains("until 2.0 s"), "{text}");
}

fn failing(change: impl FnOnce(&mut Failure)) -> String {
    let mut report = trainer();
    report.growth.clear();
    change(report.domains[2].first_failure.as_mut().unwrap());
    report.to_string()
}

#[test]
fn a_failure_gets_five_answers() {
    assert_says(
        &trainer().to_string(),
        &[
            "Out of memory in cuda:0/cache",
            "What failed? A request for 32.0 MiB (\"activations\") by trainer::model::forward",
            "Who held the memory? 48.0 MiB",
            "40.0 MiB 2 blocks trainer::model::forward",
            "Fragmented: 80.0 MiB was free in 2 segments, but the largest gap was 20.0 MiB",
            "is pinned by 4.0 MiB in 4 blocks",
            "A leak: trainer::model::remember",
            "What can't the tracker see?",
            "60.0 MiB is unattributed",
        ],
    );
}

#[test]
fn the_diagnosis_follows_the_figures() {
    // 80 MiB is free in segments, and 16 MiB on the device.
    assert_says(&failing(|it| it.size_bytes = 96 * MIB), &["Fragmented:", "A spike"]);
    assert_says(&failing(|it| it.size_bytes = 97 * MIB), &["Full: only 80.0 MiB"]);
    assert_says(&failing(|it| it.size_bytes = 20 * MIB), &["Cached: the pool had a free gap"]);
    let empty =
        |it: &mut Failure| it.fragmentation.as_mut().unwrap().empty_segment_bytes = 16 * MIB;
    assert_says(&failing(empty), &["Cached: 16.0 MiB lay in empty segments"]);
    assert_says(&failing(|it| it.fragmentation = None), &["Cached or fragmented: 80.0 MiB"]);
    assert_says(&failing(|it| it.last_step_bytes = None), &["no steps were marked"]);
}

#[test]
fn a_heap_failure_without_holders_is_one_line() {
    let mut json = heap_of(1);
    json["domains"][0]["first_failure"] = json!({"size_bytes": 5 * MIB, "current_bytes": 10});
    let text = from_json(&json).to_string();
    assert!(text.contains("\nOut of memory in heap: 5.0 MiB, with 10 B live\n\n"), "{text}");
}

#[test]
fn missing_setup_is_named_with_its_remedy() {
    let mut report = from_json(&heap_of(1));
    let text = report.to_string();
    assert!(!text.contains("install!") && !text.contains("Cargo.toml"), "{text}");
    report.process.shim_installed = false;
    report.frames.iter_mut().for_each(|frame| frame.line = None);
    let remedies =
        ["memledger::install!();", "`debug = \"line-tables-only\"` under `[profile.release]`"];
    assert_says(&report.to_string(), &remedies);
}

#[test]
fn estimates_are_marked() {
    let mut report = trainer();
    report.sites[2].estimated = true;
    report.scopes[0].estimated = true;
    let marked =
        ["~6.0 MiB ~60 blocks", "load heap ~1.0 MiB ~6.0 MiB 20.0 MiB", "~ marks an estimate"];
    assert_says(&report.to_string(), &marked);
}

#[test]
fn names_cannot_drive_the_terminal() {
    let text = awkward().to_string();
    assert!(text.contains(r"\u{1b}[2J\n\u{202e}é"), "{text}");
    assert!(!text.contains(['\u{1b}', '\u{202e}']));
}
