//! Makes a block at each of more sites than the tracker keeps apart.

use memledger::report::SiteRole;
use std::hint::black_box;

memledger::install!(settings = memledger::Settings::new().summary(false).max_sites(0));

const STACKS: usize = 520_000;
const MOST_SITES: usize = 500_000;

/// The stacks differ only in their middles. Each has this many frames in common at either end.
const COMMON_LEVELS: usize = 20;
const LEVELS: usize = 50;

type Way = fn(u128) -> Box<u64>;

macro_rules! ways {
    ($($level:literal)*) => {
        [$([branch::<$level, 0>, branch::<$level, 1>, branch::<$level, 2>, branch::<$level, 3>]),*]
    };
}

/// Each level has four functions of its own, so that no stack is folded as recursion.
static WAYS: [[Way; 4]; LEVELS] = ways!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24
    25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49
);

/// Goes down through one of four functions for each digit of `path`.
#[inline(never)]
fn branch<const LEVEL: usize, const DIGIT: u8>(path: u128) -> Box<u64> {
    let block = match black_box(&WAYS).get(LEVEL + 1) {
        Some(ways) => ways[(path % 4) as usize](path / 4),
        None => Box::new(0),
    };
    black_box((LEVEL, DIGIT));
    block
}

fn main() {
    let mut blocks = Vec::with_capacity(STACKS);
    while black_box(blocks.len()) < STACKS {
        blocks.push(branch::<0, 0>((blocks.len() as u128) << (2 * COMMON_LEVELS)));
    }
    let report = memledger::snapshot();
    let overflow: Vec<_> = report.sites.iter().filter(|it| it.role == SiteRole::Overflow).collect();
    assert_eq!((overflow.len(), report.sites.len()), (1, MOST_SITES + 1));
    // The runtime has a few sites of its own.
    assert!((20_000..20_010).contains(&overflow[0].current_blocks));
    assert!(!overflow[0].stack.is_empty(), "the blocks past the limit have lost their line");
    let in_sites: u64 = report.sites.iter().map(|site| site.current_bytes).sum();
    assert_eq!(in_sites, report.domain("heap").unwrap().current_bytes);
    assert!(report.notes.iter().any(|note| note.contains("stacks past the first 500000")));
    drop(blocks);
}
