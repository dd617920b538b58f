//! The allocator shim, and what it does for each call.
//!
//! `shim` picks a path by the thread's route. `counting` is all of the usual path in `counters`
//! and `sampled` mode, and `full` of `full` mode. Everything rarer goes through `careful`.

mod careful;
mod counting;
mod failure;
mod full;
mod limit;
mod oom_note;
mod sampler;
mod shim;
mod stray;
mod wipe;

pub use shim::Tracker;
