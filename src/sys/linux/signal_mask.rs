//! The calling thread's signal mask and signal stack.

use std::ops::Range;

/// Sets the mask, if one is given, and returns the one before. Signal `n` is bit `n - 1`.
fn swap_mask(new: Option<&u64>) -> u64 {
    let (new, mut old) = (new.map_or(std::ptr::null(), std::ptr::from_ref), 0u64);
    // SAFETY: the pointers are null or to masks of the kernel's size.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, new, &raw mut old, 8usize)
    };
    old
}

/// Blocks all signals until dropped. While other threads are stopped, a handler could deadlock on a
/// lock that one of them holds.
pub struct SignalsHeld(u64);

impl SignalsHeld {
    pub fn new() -> Self {
        Self(swap_mask(Some(&u64::MAX)))
    }

    /// Lets through the two signals that glibc keeps for itself, so that a scan can stop the thread.
    #[cfg(can_capture)]
    pub fn of_program() -> Self {
        Self(swap_mask(Some(&!(0b11 << 31))))
    }
}

impl Drop for SignalsHeld {
    fn drop(&mut self) {
        swap_mask(Some(&self.0));
    }
}

/// True if any signal is blocked, since a handler normally runs with its own signal blocked. The
/// tracker's own threads block them all, and run no handler.
pub fn may_be_in_handler() -> bool {
    !crate::sys::local::get().is_own_thread.get() && swap_mask(None) != 0
}

/// This thread's signal stack. It is empty if there is none.
pub fn signal_stack() -> Range<usize> {
    let mut stack =
        libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::sigaltstack(std::ptr::null(), &mut stack) };
    let start = stack.ss_sp.addr();
    if stack.ss_flags & libc::SS_DISABLE == 0 {
        start..start.saturating_add(stack.ss_size)
    } else {
        0..0
    }
}

/// For a thread that has blocked all signals and moved off its signal stack, where a handler's frames are
/// still live. The kernel takes that stack for idle, and would put the next handler on top of them.
#[cfg(can_capture)]
pub fn without_signal_stack(work: &mut dyn FnMut()) {
    let none =
        libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    let mut old = none;
    // SAFETY: the pointers are valid for the call.
    unsafe { libc::sigaltstack(&none, &mut old) };
    let stoppable = SignalsHeld::of_program();
    work();
    drop(stoppable);
    // SAFETY: as above. It is the stack that the thread had.
    unsafe { libc::sigaltstack(&old, std::ptr::null_mut()) };
}
