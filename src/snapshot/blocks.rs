//! The largest live blocks, and live bytes by thread.

use crate::ledger::blocks::{self, Record};
use crate::ledger::ids::{HEAP_ID, HEAPS, SiteId, ThreadTag};
use crate::ledger::{domains, hook_blocks, sites, threads};
use crate::order::OrderBy;
use crate::report::{Block, Key, Mode, Report};
use crate::{config, sys};
use std::cmp::Reverse;

/// Most blocks listed per domain.
const MAX_BLOCKS: usize = 100;

/// Keeps the `MAX_BLOCKS` largest items offered, in bounded space.
struct Largest<T> {
    kept: Vec<(u64, T)>,
    /// Items of this size or less can no longer be among the largest.
    floor: Option<u64>,
}

impl<T> Largest<T> {
    fn new() -> Self {
        Self { kept: Vec::with_capacity(2 * MAX_BLOCKS), floor: None }
    }

    fn offer(&mut self, size: u64, item: T) {
        if Some(size) > self.floor {
            self.kept.push((size, item));
            if self.kept.len() == 2 * MAX_BLOCKS {
                self.trim();
                self.floor = self.kept.last().map(|last| last.0);
            }
        }
    }

    fn trim(&mut self) {
        self.kept.sort_unstable_by_key(|entry| Reverse(entry.0));
        self.kept.truncate(MAX_BLOCKS);
    }

    fn into_items(mut self) -> impl Iterator<Item = T> {
        self.trim();
        self.kept.into_iter().map(|entry| entry.1)
    }
}

/// Sets the threads' live bytes, and returns the largest blocks.
pub fn add(report: &mut Report) -> Vec<(SiteId, Block)> {
    let (names, mut listed) = (threads::names(), Vec::new());
    let describe = |domain: &str, size_bytes, thread_tag: ThreadTag, born_ms: u32| Block {
        domain: domain.into(),
        size_bytes,
        thread: names.get(thread_tag.name()).map(|row| row.name()),
        thread_number: thread_tag.number(),
        age_ns: u64::from(sys::coarse_ms().wrapping_sub(born_ms)) * 1_000_000,
        ..Block::default()
    };
    let mode = config::get().mode();
    if config::get().tracks_heap() && mode != Mode::Counters {
        let mut largest = [(); HEAPS].map(|()| Largest::<(Key, Record)>::new());
        let mut by_name = vec![0; ThreadTag::NAMES];
        let has_c_blocks = domains::heaps().count() > 1;
        blocks::each(|address, record| {
            let place = has_c_blocks.then(|| sites::get(record.site())?.place()).flatten();
            // In `sampled` mode, C's blocks all have records, but most have no stack.
            if place.is_some_and(sites::Place::is_unsampled) {
                return;
            }
            let heap = place.map_or(HEAP_ID, |place| place.domain);
            by_name[record.tag().name()] += if heap == HEAP_ID { record.size() } else { 0 };
            largest[heap.0 as usize].offer(record.size(), (Key::new(address as u64), record));
        });
        for (heap, largest) in domains::heaps().zip(largest) {
            for (key, record) in largest.into_items() {
                let row = describe(&heap.name, record.size(), record.tag(), record.born_ms());
                listed.push((record.site(), Block { key: Some(key), ..row }));
            }
        }
        for (row, bytes) in report.threads.iter_mut().zip(by_name) {
            row.current_bytes = (mode == Mode::Full).then_some(bytes);
        }
    }
    for domain in domains::hooked() {
        let Some(hooked) = hook_blocks::of(domain).map(|hooked| hooked.lock()) else { continue };
        let mut largest = Largest::new();
        hooked.blocks.iter().for_each(|entry| largest.offer(entry.1.size, entry));
        for (id, block) in largest.into_items() {
            let (key, label) =
                (id.key().or(block.address), block.label.as_deref().map(str::to_owned));
            let row = describe(&domain.name, block.size, block.thread_tag, block.born_ms);
            listed
                .push((block.site, Block { key, label, estimated: block.flags.estimated, ..row }));
        }
    }
    listed.order_by(|(_, block)| Reverse(block.size_bytes));
    listed
}
