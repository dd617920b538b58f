//! What the programs under test have in common.

use memledger::Report;
use memledger::report::{LeakClass, LeakStatus, Site};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread::{self, JoinHandle};

/// False in the portable build, which has no leak scan.
pub const SCANS: bool = cfg!(leak_scan);
pub const PLANTED_BLOCKS: u64 = 10;

/// Threads that each repeat some work until they are stopped, or else until the process ends.
pub struct Load {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    /// Returns once each has done its work once.
    pub fn start(works: &[fn()]) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let started = Arc::new(Barrier::new(works.len() + 1));
        let spawn = |&work: &fn()| {
            let (stop, started) = (stop.clone(), started.clone());
            thread::spawn(move || {
                work();
                started.wait();
                while !stop.load(Relaxed) {
                    work();
                }
            })
        };
        let threads = works.iter().map(spawn).collect();
        started.wait();
        Self { stop, threads }
    }

    pub fn stop(self) {
        self.stop.store(true, Relaxed);
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}

/// Allocates, grows and frees more blocks than a thread's buffer holds. Some are unmapped on free.
pub fn churn() {
    let size = |index: usize| if index.is_multiple_of(499) { 40 << 20 } else { 1 + index % 300 };
    let mut blocks: Vec<Vec<u8>> = (0..2100).map(|index| Vec::with_capacity(size(index))).collect();
    blocks.iter_mut().step_by(7).for_each(|block| block.reserve(2000));
    black_box(blocks);
}

/// Uses a scope and a device, so that their locks are in play too.
pub fn churn_on_a_device() {
    let _scope = memledger::scope("device");
    let device = memledger::Domain::new("device", memledger::Kind::Device);
    black_box((1..50).map(|bytes| device.track(bytes)).collect::<Vec<_>>());
}

pub fn start_a_thread() {
    thread::spawn(|| black_box(vec![1u8; 64])).join().unwrap();
}

/// Leaks [`PLANTED_BLOCKS`] blocks, on a thread whose stack and registers are then gone.
pub fn plant<const BYTES: usize>() {
    thread::spawn(plant_here::<BYTES>).join().unwrap();
}

#[inline(never)]
pub fn plant_here<const BYTES: usize>() {
    // A loop that was unrolled would have a site for each block.
    (0..black_box(PLANTED_BLOCKS)).for_each(|_| _ = black_box(vec![1u8; BYTES].leak()));
}

/// Checks that the leaks are those that [`plant`] made, and no others.
#[track_caller]
pub fn assert_planted(report: &Report, bytes: u64) {
    let leaks = &report.leaks;
    let planted = (PLANTED_BLOCKS, PLANTED_BLOCKS * bytes);
    let is_it = |site: &Site| (site.current_blocks, site.current_bytes) == planted;
    assert!(report.sites.iter().any(is_it), "{report}");
    if !SCANS {
        assert_eq!((leaks.status, leaks.lost_bytes), (LeakStatus::NotRun, None));
        return assert!(leaks.unjudged_bytes >= PLANTED_BLOCKS * bytes);
    }
    assert_eq!(leaks.status, LeakStatus::Complete, "{:?}", leaks.reason);
    let lost = leaks.groups.iter().filter(|group| group.class == LeakClass::Lost);
    let blocks: u64 = lost.map(|group| group.blocks).sum();
    assert_eq!((blocks, leaks.suspect_bytes()), planted, "{report}");
}

pub fn summaries(stderr: &str) -> usize {
    stderr.lines().filter(|line| line.starts_with("memledger: ") && line.contains("pid")).count()
}

pub fn set_limit(resource: libc::__rlimit_resource_t, most: u64) {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: the pointer is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
}
