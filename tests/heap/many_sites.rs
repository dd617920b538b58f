//! What a great many stacks cost to keep and to report.

use crate::support::{assert_says, program};
use memledger::report::SiteRole;
use std::hint::black_box;

const LEVELS: u32 = 10;
const PATHS: usize = 1 << LEVELS;

/// Each `path` has a stack of its own. Its lowest bit chooses the outermost frame.
#[inline(never)]
fn descend<const BIT: usize>(path: usize, levels: u32, work: &mut dyn FnMut()) {
    match (levels, path % 2) {
        (0, _) => work(),
        (_, 0) => descend::<0>(path / 2, levels - 1, work),
        _ => descend::<1>(path / 2, levels - 1, work),
    }
    black_box(BIT);
}

#[inline(never)]
fn forget_bytes(count: usize) {
    std::mem::forget(black_box(vec![1u8; count]));
}

pub fn has_a_thousand_sites() {
    let mut kept = Vec::with_capacity(PATHS);
    for path in 0..PATHS {
        descend::<0>(path, LEVELS, &mut || kept.push(vec![0u8; 1000 + path]));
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

#[inline(never)]
fn under(frames: u32, work: &mut dyn FnMut()) {
    if frames == 0 {
        work()
    } else {
        under(frames - 1, work)
    }
    black_box(frames);
}

/// Each stack parts from the one before at once, 50 frames above where most part from each other.
pub fn stacks_share_their_outer_frames_in_any_order() {
    let own_bytes = || memledger::counters().process.tracker_bytes.unwrap();
    let before = own_bytes();
    for path in 0..PATHS {
        let innermost =
            &mut || descend::<0>(path / 2, LEVELS - 1, &mut || drop(black_box(vec![1u8])));
        descend::<0>(path, 1, &mut || under(50, innermost));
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
