//! Windows 10 and later, on x86-64. Its modules have the same items as those of `linux`.

pub mod c_library;
pub mod caller_frame;
pub mod clock;
pub mod exit;
pub mod image;
mod late_bound;
pub mod maps;
pub mod memory;
pub mod modules;
pub mod process;
pub mod read_memory;
pub mod side_stack;
pub mod stop;
pub mod thread;

use windows_sys::Win32::Foundation::{GetLastError, SetLastError};
use windows_sys::Win32::System::Diagnostics::Debug::CONTEXT;

/// Runs `work` and leaves the thread's last error as it was, since the program may be about to read it.
fn keeping_last_error<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: this has no preconditions.
    let saved = unsafe { GetLastError() };
    let result = work();
    // SAFETY: as above.
    unsafe { SetLastError(saved) };
    result
}

/// The system needs this alignment, which the binding lacks.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
struct Registers(CONTEXT);

/// A frame's stack pointer and callee-saved registers: 8 of integers, and 10 of two words.
#[derive(Clone, Copy)]
pub struct Caller {
    pub return_address: usize,
    pub stack_pointer: usize,
    pub registers: [usize; 28],
    pub exits: bool,
}

/// Windows does not show a process the words that it keeps for it.
pub mod kernel_words {
    pub fn each(_visit: impl FnMut(usize)) {}

    pub fn rings() -> crate::sys::mapping::Rings {
        crate::sys::mapping::Rings::Idle
    }
}

/// Windows has no signals that interrupt a thread.
pub mod signal_mask {
    pub struct SignalsHeld;

    impl SignalsHeld {
        pub fn new() -> Self {
            Self
        }
    }

    pub fn signal_stack() -> std::ops::Range<usize> {
        0..0
    }
}
