//! Leaks, growth and peaks of a parser, whose lines each have hundreds of stacks.

use crate::support::started::eventually;
use crate::support::{assert_says, program};
use memledger::Report;
use std::hint::black_box;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const STEPS: usize = 23;
const DOCUMENTS: usize = 40;

static SYMBOLS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

#[inline(never)]
fn intern() {
    let symbol = vec![1u8; 4096];
    black_box(&SYMBOLS).lock().unwrap().push(symbol);
}

#[inline(never)]
fn forget_span() {
    std::mem::forget(black_box(vec![1u8; 100]));
}

#[inline(never)]
fn token() {
    black_box(vec![1u8; 3000]);
}

/// Each document has a stack of its own, so no stack grows by more than one block. No call repeats, so none is folded.
#[inline(never)]
fn parse<const DEPTH: usize, const RULE: usize>(document: usize) {
    macro_rules! rules {
        ($($depth:literal)*) => { [$([parse::<$depth, 0>, parse::<$depth, 1>]),*] };
    }
    type Rule = fn(usize);
    static RULES: [[Rule; 2]; 10] = rules!(1 2 3 4 5 6 7 8 9 10);
    match RULES.get(DEPTH) {
        // The flame graph has a box for each line.
        Some([even, _]) if document.is_multiple_of(2) => even(document / 2),
        Some([_, odd]) => odd(document / 2),
        None => (intern(), forget_span(), (0..5).for_each(|_| token())).0,
    }
    black_box(RULE);
}

pub fn parses() {
    SYMBOLS.lock().unwrap().reserve(STEPS * DOCUMENTS);
    // This is the largest stack, and the second largest line.
    memledger::keep_forever(vec![1u8; 1 << 20]);
    let parse_all = || {
        for step in 0..STEPS {
            (0..DOCUMENTS).for_each(|document| parse::<0, 0>(step * DOCUMENTS + document));
            memledger::step();
        }
    };
    std::thread::spawn(parse_all).join().unwrap();
}

/// 920 documents lose 100 bytes each and keep 4 KiB, of which 40 fall in each step.
const ROWS: [&str; 4] = [
    "160.0 KiB a step findings::lines::intern",
    "89.8 KiB 920 blocks findings::lines::forget_span",
    "3.6 MiB 920 blocks findings::lines::intern",
    "4,600 13.2 MiB findings::lines::token",
];

pub fn a_recursive_line_is_one_row_in_every_list() {
    let run = program("parses")
        .envs(&[("MEMLEDGER_SHOW_CHURN", "on"), ("MEMLEDGER_HOLDERS", "on")])
        .run()
        .succeeded();
    assert_says(&run.stderr, &ROWS);
    assert_says(&run.stderr, &["held by static findings::lines::SYMBOLS", "most of it has leaked"]);
    let report = run.report();
    assert!(
        run.stderr.lines().nth(2).unwrap().starts_with("Growing: by 163.9 KiB a step"),
        "{}",
        run.stderr
    );
    assert!(report.domain_growth.is_empty());
    let last = &report.timeline.readings.last().unwrap().sites;
    // `keep_forever` also boxes the vector itself.
    assert_eq!([last[0].bytes, last[1].bytes], [920 * 4096, (1 << 20) + 24]);
}

pub fn lines_keep_their_figures_past_the_limit_on_sites() {
    let run = program("parses")
        .envs(&[("MEMLEDGER_SHOW_CHURN", "on"), ("MEMLEDGER_MAX_SITES", "50")])
        .run()
        .succeeded();
    assert!(run.report().sites.len() < 200);
    assert_says(&run.stderr, &ROWS);
}

#[cfg(feature = "cli")]
pub fn the_page_leads_with_the_summarys_rows() {
    use std::process::Command;
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let full = &[("MEMLEDGER_HOLDERS", "on")][..];
    for (name, settings) in [
        ("full", full),
        ("twin", full),
        ("sampled", &[("MEMLEDGER_MODE", "sampled"), ("MEMLEDGER_SAMPLE_PERIOD", "4k")]),
    ] {
        program("parses")
            .envs(settings)
            .run()
            .succeeded()
            .report()
            .save(path(&format!("{name}.json")))
            .unwrap();
    }
    let mut merge = Command::new(env!("CARGO_BIN_EXE_memledger"));
    merge.args(["merge", "full.json", "twin.json", "-o", "merged.json"]).current_dir(&folder);
    assert!(merge.status().unwrap().success());
    for name in ["full", "sampled", "merged"] {
        let report = Report::load(path(&format!("{name}.json"))).unwrap();
        report.save(path(&format!("{name}.html"))).unwrap();
        std::fs::write(
            path(&format!("{name}.txt")),
            report.summary(memledger::Show::new().churn(true)),
        )
        .unwrap();
    }
    let mut node = Command::new("node");
    node.arg("rows.test.js")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/browser"));
    let run = node.env("REPORTS", folder.path()).output().expect("node is on PATH");
    assert!(
        run.status.success(),
        "{}",
        String::from_utf8_lossy(&[run.stdout, run.stderr].concat())
    );
}

/// It serves until a file called `stop` is there.
pub fn serves_and_idles() {
    SYMBOLS.lock().unwrap().reserve(1 << 20);
    println!("ready");
    while !std::path::Path::new("stop").exists() {
        intern();
        std::thread::sleep(Duration::from_millis(2));
    }
    if std::env::var_os("FREES").is_some() {
        SYMBOLS.lock().unwrap().clear();
    }
    loop {
        std::thread::park();
    }
}

pub fn growth_is_reported_after_the_load_stops() {
    for (variable, is_kept) in [("KEEPS", true), ("FREES", false)] {
        let started = program("serves_and_idles")
            .env("MEMLEDGER_INTERVAL", "20ms")
            .env(variable, "1")
            .start();
        eventually(|| started.report().filter(|it| !it.growth.is_empty()));
        std::fs::write(started.folder().join("stop"), "").unwrap();
        let is_idle = |report: &Report| {
            let live =
                |it: &memledger::report::Reading| it.sites.iter().map(|it| it.bytes).sum::<u64>();
            let readings = &report.timeline.readings;
            let flat =
                readings.iter().rev().take_while(|it| live(it) == live(readings.last().unwrap()));
            flat.count() > readings.len() * 2 / 3
        };
        let report = eventually(|| started.report().filter(is_idle));
        assert_eq!(report.growth.len(), usize::from(is_kept), "{report}");
        if is_kept {
            assert_says(
                &report.to_string(),
                &["Grew: by", "until the program went idle", "lines::intern"],
            );
        }
    }
}

/// It gains 4 KiB in each millisecond by the clock, however seldom it gets to run.
pub fn is_slow_to_report() {
    SYMBOLS.lock().unwrap().reserve(1 << 20);
    let start = Instant::now();
    println!("ready");
    for count in 0.. {
        std::thread::sleep(Duration::from_millis(count).saturating_sub(start.elapsed()));
        intern();
    }
}

/// No report is written in a millisecond, so every reading is late.
pub fn a_rate_goes_by_the_clock() {
    let started = program("is_slow_to_report").env("MEMLEDGER_INTERVAL", "1ms").start();
    let is_long = |it: &Report| it.growth.first().is_some_and(|it| it.steps > 2000);
    let report = eventually(|| started.report().filter(is_long));
    assert!(report.growth[0].bytes_per_step.abs_diff(4096) < 1024, "{report}");
}

struct Node {
    _child: Option<Box<Node>>,
    /// It stands for a stale copy of a pointer in some padding.
    _stale: usize,
}

#[inline(never)]
fn forget_tree() {
    let mut root = Box::new(Node { _child: None, _stale: 0 });
    root._child = Some(Box::new(Node { _child: None, _stale: (&raw const *root).addr() }));
    std::mem::forget(black_box(root));
}

/// The blocks of the list and of the box are made first, and one of them is blamed.
#[inline(never)]
fn forget_cycle() {
    #[expect(clippy::vec_box)]
    struct Scope(std::cell::RefCell<Vec<Box<Option<std::rc::Rc<Scope>>>>>);
    let list = vec![Box::new(None)];
    let scope = std::rc::Rc::new(Scope(list.into()));
    *black_box(&scope).0.borrow_mut()[0] = Some(scope.clone());
}

pub fn forgets_a_tree() {
    std::thread::spawn(|| (forget_tree(), forget_cycle())).join().unwrap();
}

pub fn only_counted_references_make_a_cycle() {
    let report = program("forgets_a_tree").run().succeeded().report();
    let lost =
        report.leaks.groups.iter().filter(|it| it.class == memledger::report::LeakClass::Lost);
    let name = |site: u32| {
        report.lead_frame(&report.sites[site as usize]).unwrap().function.as_deref().unwrap()
    };
    let mut cycles: Vec<_> = lost.map(|it| (name(it.site), it.cycle)).collect();
    cycles.sort_unstable();
    assert_eq!(
        cycles,
        [("findings::lines::forget_cycle", true), ("findings::lines::forget_tree", false)]
    );
}
