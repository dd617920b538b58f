//! The allocator shim, and what it does for each call.
//!
//! `shim` picks a path by the thread's route: `fast_counters` in `counters` and `sampled` mode,
//! `fast_full` in `full` mode, and `slow_path` for anything rarer. `c_blocks` is the same for C's
//! `malloc`. `record` writes the blocks of both to the ledger.

#[cfg(can_capture)]
pub mod c_blocks;
pub mod dirty_lines;
mod failure;
mod fast_counters;
mod fast_full;
mod limit;
mod oom_note;
mod realloc;
pub mod record;
mod reentrant;
mod sampler;
#[allow(unsafe_code)]
mod shim;
#[allow(unsafe_code)]
mod slow_path;
#[allow(unsafe_code)]
mod uncaptured;
#[allow(unsafe_code)]
pub mod wipe;

pub use failure::on_failure;
pub use shim::Tracker;
pub use uncaptured::Uncaptured;
