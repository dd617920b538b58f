//! The rule for each return address seen so far, shared by all threads without a lock.
//!
//! Keys are only ever added. A table that is a quarter full is replaced by a larger, empty one.
//!
//! The rules of libraries that can be closed are cached like any others, and emptied by each `dlclose`.
//! Where that call cannot be seen, or two libraries have had one address, the address alone does not settle
//! the rule. Each step through such a frame then looks at the library that is there now.

use super::rule::{Rule, SPARE_BIT, Shape};
use super::tables;
use crate::internal::{self, ArenaKind};
use crate::{modules, sys};
use once_cell::race::OnceBox;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

/// Set in the word of a rule whose library can be closed.
const CLOSABLE: u64 = SPARE_BIT;
/// The word of an address that does not settle the rule. It is not a plain shape.
const UNSETTLED: u64 = 0xf0;

/// The key of an empty entry. It is not 0, which can end a stack and so is looked up.
const NO_KEY: u64 = u64::MAX;

struct RuleEntry {
    key: AtomicU64,
    /// The rule's word, or 0 if none is stored. It points to nothing, so it needs no ordering.
    rule: AtomicU64,
}

impl RuleEntry {
    const fn empty() -> Self {
        Self { key: AtomicU64::new(NO_KEY), rule: AtomicU64::new(0) }
    }
}

struct RuleTable {
    entries: Vec<RuleEntry>,
    used: AtomicUsize,
}

/// Each is four times the size of the last. Old ones are never freed: they may have readers.
static TABLES: [OnceBox<RuleTable>; 6] = [const { OnceBox::new() }; 6];
static NEWEST: AtomicUsize = AtomicUsize::new(0);
/// Whether `dlclose` calls [`forget_closable`].
pub static SEES_CLOSINGS: AtomicBool = AtomicBool::new(false);

const FIRST_ENTRIES: usize = 4096;

/// Empties the rules of the libraries that can be closed, in every table that a thread may be reading.
pub fn forget_closable() {
    fence(SeqCst);
    let entries = TABLES.iter().filter_map(OnceBox::get).flat_map(|table| &table.entries);
    for entry in entries.filter(|entry| entry.rule.load(Relaxed) & CLOSABLE != 0) {
        entry.rule.store(0, Relaxed);
    }
}

/// One thread's view of the cache.
#[derive(Clone, Copy)]
pub struct Rules {
    /// Their number is a power of two, and at least one is always empty.
    entries: &'static [RuleEntry],
    /// The last entry's offset in bytes.
    mask: usize,
}

impl Default for Rules {
    fn default() -> Self {
        static NONE: [RuleEntry; 1] = [RuleEntry::empty()];
        Self::new(&NONE)
    }
}

impl Rules {
    fn new(entries: &'static [RuleEntry]) -> Self {
        Self { entries, mask: size_of_val(entries) - size_of::<RuleEntry>() }
    }

    /// Probes for the entry of `key`. `Err` has the empty one at which the search ended.
    #[inline(always)]
    fn entry(self, key: u64) -> Result<&'static RuleEntry, &'static RuleEntry> {
        // A multiplier that fits in an instruction leaves the unwind loop one more register.
        let mut offset = (key.wrapping_mul(0x61c8_8647) >> 16) as usize;
        loop {
            offset &= self.mask;
            // SAFETY: the mask leaves a multiple of an entry's size, within the table.
            let entry = unsafe { &*self.entries.as_ptr().byte_add(offset) };
            let found = entry.key.load(Relaxed);
            if found == key {
                return Ok(entry);
            }
            crate::sync::rarely();
            if found == NO_KEY {
                return Err(entry);
            }
            offset += size_of::<RuleEntry>();
        }
    }

    /// The shape of the frame that `pc` returns into. It is not plain unless a plain rule is cached.
    #[inline(always)]
    pub fn cached(self, pc: usize) -> Shape {
        Shape(self.entry(pc as u64).map_or(0, |entry| entry.rule.load(Relaxed)))
    }

    /// The rule of the frame that `pc` returns into, and a mark that tells apart the libraries which have
    /// had that address, or 0.
    ///
    /// # Safety
    /// The frame is on this thread's stack, so that its library stays loaded.
    pub unsafe fn get(&mut self, pc: usize) -> (Rule, u32) {
        // SAFETY: the caller's promise.
        unsafe {
            let cached = self.cached(pc).0;
            match if cached == 0 { self.learn(pc) } else { cached } {
                UNSETTLED => self.get_unsettled(pc),
                word => (Rule::from_bits(word), 0),
            }
        }
    }

    /// Works out the word for `pc`, and caches it if it can.
    ///
    /// # Safety
    /// As for [`Self::get`].
    #[cold]
    unsafe fn learn(&mut self, pc: usize) -> u64 {
        let Some(call) = pc.checked_sub(1) else { return Rule::Root.to_bits() };
        let generation = modules::generation();
        // SAFETY: the caller's promise.
        let module = unsafe { modules::at(call) }.filter(|it| it.unwind_tables != 0);
        let Some(module) = module else { return Rule::Unknown.to_bits() };
        // SAFETY: the caller's promise.
        let word = || unsafe { tables::rule_at(module.unwind_tables, call) }.to_bits();
        if module.is_permanent {
            return self.add(pc as u64, word);
        } else if !SEES_CLOSINGS.load(Relaxed) {
            return self.add(pc as u64, || UNSETTLED);
        } else if modules::has_had_other(module, call) {
            // The other library may have been closed unseen, as glibc closes its own.
            forget_closable();
            return self.add(pc as u64, || UNSETTLED);
        } else if generation.is_none() {
            return UNSETTLED;
        }
        let word = self.add(pc as u64, || word() | CLOSABLE);
        // A `dlclose` that began meanwhile may have passed this entry already.
        fence(SeqCst);
        if modules::generation() != generation {
            forget_closable();
        }
        word
    }

    /// # Safety
    /// As for [`Self::get`].
    unsafe fn get_unsettled(&mut self, pc: usize) -> (Rule, u32) {
        let found = sys::find_module(pc - 1, modules::may_lock_loader());
        let Some(module) = found.filter(|it| it.unwind_tables != 0) else {
            return (Rule::Unknown, 0);
        };
        // SAFETY: the caller's promise.
        unsafe {
            let build = tables::fingerprint(module.unwind_tables, pc - 1)
                ^ sys::image::identity(module.head());
            // The top bit keeps these keys apart from plain addresses.
            let key = (pc as u64 ^ build) | 1 << 63;
            let word = self.add(key, || tables::rule_at(module.unwind_tables, pc - 1).to_bits());
            (Rule::from_bits(word), build as u32)
        }
    }

    /// Switches to the newest table, and looks the word up there or inserts it.
    fn add(&mut self, key: u64, compute: impl FnOnce() -> u64) -> u64 {
        let index = NEWEST.load(Relaxed);
        let Some(table) = table(index) else { return compute() };
        *self = Self::new(&table.entries);
        if let word @ 1.. = self.cached(key as usize).0 {
            return word;
        }
        let word = compute();
        let entry = self.entry(key).or_else(|empty| {
            let used = table.used.fetch_add(1, Relaxed);
            if used > self.entries.len() / 4 && index + 1 < TABLES.len() {
                NEWEST.fetch_max(index + 1, Relaxed);
            }
            // If another thread takes the entry first, the rule is simply computed again next time.
            let is_taken = used < self.entries.len() / 2
                && empty.key.compare_exchange(NO_KEY, key, Relaxed, Relaxed).is_ok();
            if is_taken { Ok(empty) } else { Err(()) }
        });
        if let Ok(entry) = entry {
            entry.rule.store(word, Relaxed);
        }
        word
    }
}

fn table(index: usize) -> Option<&'static RuleTable> {
    let make = || {
        let mut entries = Vec::new();
        entries.try_reserve_exact(FIRST_ENTRIES << (2 * index)).map_err(drop)?;
        entries.resize_with(FIRST_ENTRIES << (2 * index), RuleEntry::empty);
        Ok::<_, ()>(Box::new(RuleTable { entries, used: AtomicUsize::new(0) }))
    };
    TABLES.get(index)?.get_or_try_init(|| internal::with_arena(ArenaKind::Unscanned, make)).ok()
}
