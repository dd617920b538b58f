//! The part of the contract that POSIX is enough for.

pub mod fork;
pub mod pages;
mod stderr;
pub(super) mod stderr_file;

pub use fork::{announce_process, is_privileged, is_unannounced_child, without_cancellation};
pub use stderr::{with_write_signals_ignored, write_stderr, write_stderr_plainly};
pub use stderr_file::note_stderr;
