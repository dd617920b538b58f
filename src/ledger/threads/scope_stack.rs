//! The scopes that one thread has entered.

use crate::internal;
use crate::ledger::ids::{NO_SCOPE, ScopeId};
use crate::ledger::{logs, scopes};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub struct ScopeStack {
    /// Each entry's ticket and scope, outermost first.
    entries: Vec<(u64, ScopeId)>,
    last_ticket: u64,
    /// A direct-mapped cache of `[scope key, scope id]`, which avoids the registry's lock.
    known: Option<Box<[[u64; 2]; 256]>>,
}

impl ScopeStack {
    #[inline]
    pub fn current(&self) -> ScopeId {
        self.entries.last().map_or(NO_SCOPE, |entry| entry.1)
    }

    /// The scope `name` inside `parent`.
    #[inline]
    pub fn child(&mut self, parent: ScopeId, name: &str) -> ScopeId {
        if self.known.is_none() {
            self.known = internal::zeroed();
        }
        let Some(known) = &mut self.known else { return parent };
        let key = scopes::key(parent, name);
        let entry = &mut known[(key >> 56) as usize];
        if entry[0] != key {
            *entry = [key, scopes::find_or_add(parent, name).0.into()];
        }
        ScopeId(entry[1] as u32)
    }

    /// Pushes `scope`. Returns a nonzero ticket to pass to [`Self::leave`].
    #[inline]
    pub fn enter(&mut self, scope: ScopeId) -> u64 {
        self.last_ticket += 1;
        if internal::reserve(&mut self.entries, 1) {
            self.entries.push((self.last_ticket, scope));
        }
        self.last_ticket
    }

    /// Removes the entry with this ticket. Entries pushed after it stay.
    #[inline]
    pub fn leave(&mut self, ticket: u64) {
        match self.entries.iter().rposition(|entry| entry.0 == ticket) {
            Some(index) if index + 1 == self.entries.len() => self.entries.truncate(index),
            Some(index) => {
                self.entries.remove(index);
                note_disorder();
            }
            None => {}
        }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }
}

#[cold]
fn note_disorder() {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    if !IS_NOTED.swap(true, Relaxed) {
        logs::note(format_args!(
            "scopes were left out of order; if a guard was held across an `await`, other tasks' memory \
             counts in its scope, and `memledger::scoped` keeps them apart"
        ));
    }
}
