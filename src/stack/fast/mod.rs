//! The walker that follows cached rules from the unwind tables.

#[cfg(can_capture)]
pub mod closing;
mod cursor;
pub mod other_thread;
mod registers;
mod rule;
mod rule_cache;
mod slot_reader;
pub mod system_unwinder;
#[cfg_attr(unix, path = "eh_frame.rs")]
#[cfg_attr(windows, path = "pe_unwind.rs")]
mod tables;
mod walker;

pub use registers::Registers;
pub use walker::Walker;
