//! 64 threads that pass blocks around, while another one looks on.
//!
//! For a longer soak, start this binary with `TEST_PROGRAM=soaks SOAK_SECONDS=600`.

use crate::recording::assert_records_agree;
use crate::support::program;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

const THREADS: u64 = 64;
const STEPS: usize = 2000;

static SHELF: [Mutex<Vec<u8>>; 4096] = [const { Mutex::new(Vec::new()) }; 4096];

fn work(seed: u64) {
    let mut state = seed;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let _scope = seed.is_multiple_of(2).then(|| memledger::scope("even"));
    let mut own = vec![Vec::<u8>::new(); 64];
    for _ in 0..STEPS {
        let block = &mut own[below(64)];
        let size = if below(100) == 0 { below(1 << 20) } else { below(300) };
        match below(6) {
            0 => *block = Vec::with_capacity(size),
            1 => *block = vec![0; size % 300],
            2 => block.reserve_exact(size),
            3 => block.shrink_to(size),
            // Near the front, so that a block is often still in its maker's buffer when it is freed.
            4 => std::mem::swap(block, &mut SHELF[below(16)].lock().unwrap()),
            _ => std::mem::swap(block, &mut SHELF[below(SHELF.len())].lock().unwrap()),
        }
    }
}

pub fn soaks() {
    let seconds = std::env::var("SOAK_SECONDS").map_or(1, |text| text.parse().unwrap());
    let (start, mut rounds, mut calls) = (Instant::now(), 0, 0);
    while rounds < 2 || start.elapsed() < Duration::from_secs(seconds) {
        let spawn = |index| thread::spawn(move || work(rounds * THREADS + index));
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        let report = memledger::check_leaks();
        let is_checked = cfg!(leak_scan) && report.process.mode == memledger::Mode::Full;
        // Under Memcheck, whose own records point to every block, there is no whole verdict.
        let is_clean = is_checked && std::env::var_os("UNDER_MEMCHECK").is_none();
        assert_eq!(
            (report.leaks.is_clean(), report.leaks.suspect_bytes()),
            (is_clean, 0),
            "{report}"
        );
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        (rounds, calls) = (rounds + 1, assert_records_agree());
    }
    SHELF.iter().for_each(|block| *block.lock().unwrap() = Vec::new());
    let report = memledger::counters();
    let scope = report.scope("even", "heap").unwrap();
    if report.process.mode == memledger::Mode::Full {
        assert_eq!(scope.current_bytes, Some(0));
    }
    println!("the books agreed after each of {rounds} rounds, and {calls} calls");
}

pub fn the_counts_agree_after_a_soak() {
    for mode in ["full", "sampled", "counters"] {
        let run = program("soaks").env("MEMLEDGER_MODE", mode).env("MEMLEDGER_OUT", "").run();
        assert!(run.succeeded().stdout.starts_with("the books agreed"));
    }
}
