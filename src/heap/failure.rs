//! A failed heap allocation.

#![deny(unsafe_code)]

use super::oom_note;
use crate::ledger::accounts::{HEAP, HEAP_ID};
use crate::ledger::book::{Block, Book};
use crate::ledger::config;
use crate::ledger::inside::Inside;
use crate::own::{self, Pool};
use crate::report::SiteRole;
use crate::stack::Registers;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[cold]
pub fn record_from(inside: &mut Inside, size: usize, start: &Registers) {
    let site = inside.site(HEAP_ID, SiteRole::Stack, *start);
    record(inside, size, site);
}

#[cold]
pub fn record(inside: &mut Inside, size: usize, site: u32) {
    static NOTED: AtomicBool = AtomicBool::new(false);
    inside.thread.counters.publish_if_changed();
    let wanted =
        Block { size: size as u64, site, maker: inside.thread.maker(), ..Block::default() };
    own::within(Pool::Tables, || Book::fail(&HEAP, &wanted, true));
    let settings = &config::get().settings;
    if (settings.oom_note || settings.heap_limit > 0) && !NOTED.swap(true, Relaxed) {
        oom_note::write(size, site);
    }
}
