//! What the Linux kernel and any ELF loader offer. Nothing here needs one particular C library.

pub mod errno;
pub mod futex;
pub mod signals;

#[cfg(linux_native)]
pub mod caller_frame;
#[cfg(linux_native)]
pub mod claims;
#[cfg(linux_native)]
pub mod clock;
#[cfg(linux_native)]
pub mod file_view;
#[cfg(linux_native)]
pub mod image;
#[cfg(linux_native)]
pub mod kernel_words;
#[cfg(can_capture)]
pub mod mapped_file;
#[cfg(linux_native)]
pub mod maps;
#[cfg(linux_native)]
pub mod memory;
#[cfg(linux_native)]
pub mod modules;
#[cfg(linux_native)]
mod proc_file;
#[cfg(linux_native)]
pub mod process;
#[cfg(linux_native)]
pub mod read_memory;
#[cfg(linux_native)]
pub mod sandbox;
#[cfg(linux_native)]
pub mod side_stack;
#[cfg(linux_native)]
pub mod signal_mask;
#[cfg(linux_native)]
pub mod stop;
#[cfg(linux_native)]
mod tasks;
#[cfg(linux_native)]
pub mod thread;
#[cfg(linux_native)]
pub mod weak;
