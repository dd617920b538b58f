//! The allocator shim, and what it does for each call.
//!
//! `shim` picks a path by the thread's route: `fast_counters` in `counters` and `sampled` mode,
//! `fast_full` in `full` mode, and `slow_path` for anything rarer. `record` writes to the ledger.

#[cfg(can_capture)]
pub mod c_blocks;
mod failure;
mod fast_counters;
mod fast_full;
mod limit;
mod oom_note;
mod realloc;
mod record;
mod reentrant;
mod sampler;
mod shim;
mod slow_path;
mod uncaptured;
pub mod unseen;
pub mod wipe;

pub use failure::on_failure;
pub use shim::Tracker;
pub use uncaptured::Uncaptured;
