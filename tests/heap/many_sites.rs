//! What a great many stacks cost to keep and to report.

use crate::support::{assert_says, program};
use memledger::report::SiteRole;
use std::hint::black_box;

const LEVELS: u32 = 10;
const PATHS: usize = 1 << LEVELS;

/// Each `path` has a stack of its own, with no call twice. Its lowest bit chooses the outermost frame.
fn descend(path: usize, levels: u32, work: &mut dyn FnMut()) {
    #[inline(never)]
    fn level<const LEVEL: usize, const BIT: usize>(path: usize, work: &mut dyn FnMut()) {
        match LEVEL.checked_sub(1) {
            Some(next) => FUNCTIONS[next][path % 2](path / 2, work),
            None => work(),
        }
        black_box([LEVEL, BIT]);
    }
    type Level = fn(usize, &mut dyn FnMut());
    macro_rules! levels {
        ($($level:literal)*) => { [$([level::<$level, 0>, level::<$level, 1>]),*] };
    }
    static FUNCTIONS: [[Level; 2]; 11] = levels!(0 1 2 3 4 5 6 7 8 9 10);
    FUNCTIONS[levels as usize][0](path, work);
}

#[inline(never)]
fn forget_bytes(count: usize) {
    std::mem::forget(black_box(vec![1u8; count]));
}

pub fn has_a_thousand_sites() {
    let mut kept = Vec::with_capacity(PATHS);
    for path in 0..PATHS {
        descend(path, LEVELS, &mut || kept.push(vec![0u8; 1000 + path]));
    }
    memledger::keep_forever(kept);
    std::thread::spawn(|| forget_bytes(77)).join().unwrap();
}

pub fn past_the_limit_the_smallest_sites_are_added_up() {
    let run = |limit| program("has_a_thousand_sites").env("MEMLEDGER_MAX_SITES", limit).run();
    let (whole, cut) = (run("0").succeeded().report(), run("100").succeeded().report());
    assert!(whole.sites.len() > PATHS && whole.notes.is_empty(), "{:?}", whole.notes);
    // The 100 largest blocks keep their sites too.
    let (lines, stacks): (Vec<_>, Vec<_>) =
        cut.sites.iter().partition(|site| site.role == SiteRole::Overflow);
    assert!((100..=200).contains(&stacks.len()), "{}", stacks.len());
    let left_out = whole.sites.len() - stacks.len();
    assert_says(&cut.notes[0], &[&format!("the {left_out} smallest"), "MEMLEDGER_MAX_SITES=0"]);
    // All but a few of those are of one line.
    let most = lines.iter().map(|site| site.current_blocks).max().unwrap();
    assert!(lines.len() < 30 && most >= (PATHS as u64 - 200) / 8, "{lines:#?}");

    let live = cut.sites.iter().map(|site| site.current_bytes);
    assert_eq!(live.clone().sum::<u64>(), cut.domain("heap").unwrap().current_bytes);
    assert!(live.clone().any(|bytes| bytes == 1000 + PATHS as u64 - 1));
    // A leak is listed however small it is.
    if cfg!(leak_scan) {
        let leak = &cut.sites[cut.leaks.groups[0].site as usize];
        assert_eq!((leak.current_bytes, leak.role), (77, SiteRole::Stack));
    }
}

/// Runs `work` under 50 frames, of which no two are the same.
fn under(work: &mut dyn FnMut()) {
    #[inline(never)]
    fn twice<const NUMBER: usize>(work: &mut dyn FnMut()) {
        work();
        black_box(NUMBER);
    }
    macro_rules! nested {
        () => { work() };
        ($first:literal $($rest:literal)*) => { twice::<$first>(&mut || { nested!($($rest)*); black_box($first); }) };
    }
    nested!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24);
}

/// Each stack parts from the one before at once, 50 frames above where most part from each other.
pub fn stacks_share_their_outer_frames_in_any_order() {
    let own_bytes = || memledger::counters().process.tracker_bytes.unwrap();
    let before = own_bytes();
    for path in 0..PATHS {
        let innermost = &mut || descend(path / 2, LEVELS - 1, &mut || drop(black_box(vec![1u8])));
        if path % 2 == 0 { under(innermost) } else { black_box(under)(innermost) }
    }
    // Without sharing, those 50 frames alone would take 1,200 bytes for each.
    let each = (own_bytes() - before) / PATHS as u64;
    assert!(each < 800, "{each}");
}

pub fn a_reports_figures_include_making_it() {
    let before = memledger::counters().process.tracker_bytes.unwrap();
    has_a_thousand_sites();
    let (between, report) = (memledger::counters(), memledger::snapshot());
    let stacks = report.sites.iter().map(|site| size_of_val(&site.stack[..]) as u64).sum::<u64>();
    assert!(between.process.tracker_bytes.unwrap() > before);
    assert!(
        report.process.tracker_bytes.unwrap() > between.process.tracker_bytes.unwrap() + stacks
    );
}

/// A parser of nested values, with one function for each of ten kinds. The digits of `input` choose the kinds.
#[inline(never)]
fn parse_value(input: u64, depth: u32) {
    #[inline(never)]
    fn parse_kind<const KIND: u64>(input: u64, depth: u32) {
        parse_value(input, depth);
        black_box(KIND);
    }
    #[inline(never)]
    fn parse_rare(input: u64, depth: u32) {
        parse_value(black_box(input), depth);
        black_box(depth);
    }
    const KINDS: [fn(u64, u32); 10] = [
        parse_rare,
        parse_kind::<1>,
        parse_kind::<2>,
        parse_kind::<3>,
        parse_kind::<4>,
        parse_kind::<5>,
        parse_kind::<6>,
        parse_kind::<7>,
        parse_kind::<8>,
        parse_kind::<9>,
    ];
    match depth.checked_sub(1) {
        Some(depth) => KINDS[input as usize % 10](input / 10, depth),
        None => forget_bytes(100),
    }
    black_box(depth);
}

/// Five digits make 100,000 stacks, and `INPUTS` of those are parsed.
pub fn parses() {
    let inputs: u64 = std::env::var("INPUTS").unwrap().parse().unwrap();
    let parse = move || (0..inputs).for_each(|input| parse_value(input * 7919 % 100_000, 5));
    std::thread::spawn(parse).join().unwrap();
}

pub fn a_recursions_sites_follow_the_code_and_not_the_input() {
    let parses = |inputs| program("parses").env("INPUTS", inputs);
    let (few, many) = (parses("3").run().succeeded(), parses("20000").run().succeeded().report());
    let sites = crate::support::sites_in(&many, "parse_value");
    assert!(sites.len() < 2100 && sites.iter().all(|site| site.folded), "{}", sites.len());
    assert_eq!(sites.iter().map(|site| site.total_blocks).sum::<u64>(), 20_000);
    let lead = |site| many.lead_frame(site).unwrap().function.clone().unwrap();
    assert!(sites.into_iter().all(|site| lead(site).contains("forget_bytes")));
    assert_says(&few.stderr, &["recursion folded"]);

    let diff = many.diff(&few.report());
    let changes = Vec::from_iter(diff.sites.iter().map(|it| it.total_blocks).filter(|&it| it != 0));
    assert_eq!(changes, [19_997], "{diff}");
}

#[cfg(leak_scan)]
pub fn a_suppression_matches_a_call_inside_a_recursion() {
    let program = program("parses").env("INPUTS", "20000").file("known.supp", "leak:parse_rare");
    let leaks =
        program.env("MEMLEDGER_SUPPRESSIONS", "known.supp").run().succeeded().report().leaks;
    let has_a_zero = |input: &u64| format!("{:05}", input * 7919 % 100_000).contains('0');
    assert_eq!(leaks.suppressed_bytes, 100 * (0..20_000).filter(has_a_zero).count() as u64);
}

pub fn allocates_in_a_loop() {
    (0..1_000_000).for_each(|_| drop(black_box(Box::new(1u8))));
}

pub fn a_run_that_the_build_has_slowed_gets_the_line_for_cargo_toml() {
    let line = "[profile.dev.package.memledger]";
    let busy = program("allocates_in_a_loop").run().succeeded();
    let is_slowed = busy.report().process.elapsed_ns < 10_000_000_000 && !cfg!(optimised);
    assert_eq!(busy.stderr.contains(line), is_slowed, "{}", busy.stderr);
    assert!(!program("parses").env("INPUTS", "3").run().stderr.contains(line));
}

#[cfg(linux_sys)]
pub fn a_report_adds_little_to_the_resident_size() {
    let peak = || memledger::snapshot().process.peak_resident_bytes.unwrap();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let before_kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    let (before, _block) = (before_kib.parse::<u64>().unwrap() << 10, black_box(vec![1u8; 1000]));
    assert!(peak() - before < 16 << 20, "{before} {}", peak());

    drop(black_box(vec![1u8; 64 << 20]));
    let process = memledger::snapshot().process;
    let own = process.program_peak_resident_bytes.unwrap();
    assert!((60 << 20..process.peak_resident_bytes.unwrap()).contains(&own), "{own}");
}
