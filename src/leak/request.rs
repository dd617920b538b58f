//! What a check is asked to do.

use crate::ledger::ids::ThreadTag;
use crate::ledger::threads::ancestry::{Selection, Standing};

/// The program's innermost frame on this thread, where the scan of its stack starts.
#[derive(Clone, Copy, Default)]
pub struct Start(#[cfg(leak_scan)] pub(super) Option<crate::sys::caller_frame::Caller>);

impl Start {
    /// At the caller of the function that owns `local`.
    #[cfg_attr(not(leak_scan), expect(unused_variables))]
    pub fn here<T>(local: &T) -> Self {
        Self(
            #[cfg(leak_scan)]
            crate::sys::caller_frame::above(std::ptr::from_ref(std::hint::black_box(local)).addr()),
        )
    }

    /// At the caller of `exit`.
    pub fn at_exit() -> Self {
        Self(
            #[cfg(leak_scan)]
            crate::sys::caller_frame::of_exit(),
        )
    }
}

/// What a scan is for.
#[derive(Clone, Copy, Default, PartialEq)]
#[cfg_attr(not(leak_scan), expect(dead_code))]
pub enum Purpose {
    #[default]
    Verdict,
    Holders,
    Both,
}

#[derive(Clone, Copy, Default)]
#[cfg_attr(not(leak_scan), expect(dead_code))]
pub struct Request {
    pub purpose: Purpose,
    pub start: Start,
    pub at_exit: bool,
    /// A signal is ending the program, so it had no chance to free its keyed blocks.
    pub killed: bool,
    /// Only the blocks that one closure may have made.
    pub only: Option<Selection>,
}

impl Request {
    pub(super) fn standing_of(&self, thread_tag: ThreadTag, born_ms: u32) -> Standing {
        self.only.map_or(Standing::Selected, |only| only.standing_of(thread_tag.number(), born_ms))
    }

    pub(super) fn selects(&self, thread_tag: ThreadTag, born_ms: u32) -> bool {
        self.standing_of(thread_tag, born_ms) == Standing::Selected
    }
}
