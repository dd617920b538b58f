//! The lines that allocate most.

use crate::support::{assert_says, program, sites_in};
use memledger::{Domain, Kind, Report, Show};
use std::hint::black_box;

#[inline(never)]
fn scratch() {
    black_box(vec![1u8; 100]);
}

/// `push` starts with room for 4, and doubles that 8 times.
#[inline(never)]
fn collect_row() -> Vec<u32> {
    let mut row = Vec::new();
    (0..1024).for_each(|cell| black_box(&mut row).push(cell));
    row
}

#[derive(Clone)]
struct Table(#[expect(dead_code)] Vec<u8>);

#[inline(never)]
fn copy_table(table: &Table) {
    black_box(table.clone());
}

pub fn has_habits() {
    let (table, mut rows) = (Table(vec![1; 1 << 20]), Vec::with_capacity(200));
    (0..30_000).for_each(|_| scratch());
    rows.extend((0..200).map(|_| collect_row()));
    (0..50).for_each(|_| copy_table(&table));
}

fn churn_of(report: &Report) -> String {
    let summary = report.summary(Show::new().churn(true));
    summary.split("\n\n").find(|part| part.starts_with("Churn:")).unwrap().into()
}

pub fn churn_names_each_habit_with_its_cure() {
    let run = program("has_habits").env("MEMLEDGER_SHOW_CHURN", "on").run().succeeded();
    let (report, churn) = (run.report(), churn_of(&run.report()));
    assert!(run.stderr.contains(&churn) && !report.to_string().contains("Churn"));
    let (by_count, by_bytes) = churn.split_once("Most bytes:").unwrap();
    let rows: Vec<_> = by_count.split(" findings::churn::").collect();
    assert_says(rows[0], &["30,000 2.9 MiB"]);
    assert_says(
        rows[1],
        &["scratch at", "temporary few are live at once: reuse one buffer 1,800 1.6 MiB"],
    );
    let growth = [
        "collect_row",
        "Vec<u32>",
        "1,600 reallocs that end at 4.0 KiB",
        "reserve about 1,024 items",
    ];
    assert_says(rows[2], &growth);
    assert!(!rows[2].contains("reuse"), "{churn}");
    assert_says(rows[3], &["copy_table at", "a clone or copy"]);
    assert_says(by_bytes.lines().nth(1).unwrap(), &["50 50.0 MiB findings::churn::copy_table"]);
    let reallocs: Option<u64> = report.sites.iter().map(|site| site.reallocs).sum();
    assert_eq!(reallocs, Some(report.domain("heap").unwrap().reallocs));
}

pub fn sampled_churn_is_an_estimate_of_the_same() {
    let sampled = &[
        ("MEMLEDGER_MODE", "sampled"),
        ("MEMLEDGER_SAMPLE_PERIOD", "1k"),
        ("MEMLEDGER_SAMPLE_SEED", "1"),
    ];
    let report = program("has_habits").envs(sampled).run().succeeded().report();
    let reallocs: u64 =
        sites_in(&report, "collect_row").iter().flat_map(|site| site.reallocs).sum();
    // The smallest of a row's reallocs is sampled once in 32 times, which makes a deviation of about 110.
    assert!(reallocs.abs_diff(1600) < 450, "{reallocs}");
    let phrases =
        ["Churn: ~", "churn::scratch", "reallocs that end at ~4.0 KiB", "reserve about 1,02"];
    assert_says(&churn_of(&report), &phrases);
    let counted =
        program("has_habits").env("MEMLEDGER_MODE", "counters").run().succeeded().report();
    assert_eq!(churn_of(&counted), "Churn: it needs full or sampled mode.");
}

pub fn a_hooks_resize_is_a_realloc() {
    let gpu = Domain::new("gpu", Kind::Device);
    gpu.alloc(1, 100);
    (2..=10).for_each(|step| gpu.resize(1, 100 * step));
    let report = memledger::snapshot();
    let sites: Vec<_> = report.sites.iter().filter(|site| site.domain == "gpu").collect();
    let sum = |figure: fn(&memledger::report::Site) -> u64| {
        sites.iter().map(|it| figure(it)).sum::<u64>()
    };
    assert_eq!(
        [sum(|it| it.reallocs.unwrap()), sum(|it| it.resized_blocks), sum(|it| it.resized_bytes)],
        [9, 9, 4500]
    );
    gpu.free(1);
}

pub fn reading_text_is_not_called_formatting() {
    for _ in 0..100 {
        black_box(std::io::read_to_string(&[b'x'; 30][..]).unwrap());
        black_box(black_box(1234_u32).to_string());
    }
    let churn = churn_of(&memledger::snapshot());
    assert_eq!(
        ["reuse one buffer", "a new string"].map(|it| churn.matches(it).count()),
        [1, 1],
        "{churn}"
    );
}

/// Its blocks are short-lived, but all are live together.
pub fn a_structure_is_not_told_to_reuse_a_buffer() {
    for _ in 0..30 {
        black_box((0..500).map(|_| Box::new([0u8; 2000])).collect::<Vec<_>>());
    }
    let churn = churn_of(&memledger::snapshot());
    let first = churn.split(" at ").nth(1).unwrap();
    assert!(churn.contains(" 15,030 ") && !first.contains("reuse one"), "{churn}");
}
