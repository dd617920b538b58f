//! What the Linux kernel and any ELF loader offer. Nothing here needs one particular C library.

pub mod caller_frame;
pub mod claims;
pub mod clock;
pub mod copy;
pub mod descriptors;
pub mod file_view;
pub mod hidden_socket;
pub mod image;
pub mod kernel_words;
#[cfg(can_capture)]
pub mod mapped_file;
pub mod maps;
pub mod memory;
pub mod memory_limit;
pub mod modules;
mod proc_file;
pub mod process;
pub mod read_memory;
pub mod sandbox;
pub mod side_stack;
pub mod signal_mask;
pub mod stop;
pub mod tasks;
pub mod thread;
pub mod weak;

use super::any_linux::{errno, futex};
