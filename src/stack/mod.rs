//! Capturing call stacks, and keeping them.
//!
//! A [`Walker`] belongs to one thread. `walk` gives the stack's hash, which is all that a known
//! site needs; only for a new one does `keep` store the frames.

#[cfg(fast_unwind)]
mod cfi;
#[cfg(fast_unwind)]
mod cursor;
#[cfg(fast_unwind)]
mod registers;
#[cfg(fast_unwind)]
mod rule;
#[cfg(fast_unwind)]
mod rule_cache;
#[cfg(fast_unwind)]
mod unusual;
#[cfg(fast_unwind)]
mod walker;
#[cfg(fast_unwind)]
pub use {registers::Registers, rule_cache::avoid_loader_lock, walker::Walker};

#[cfg(not(fast_unwind))]
mod portable;
#[cfg(not(fast_unwind))]
pub use portable::*;

mod store;
pub use store::Stack;
