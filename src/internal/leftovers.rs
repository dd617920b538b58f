//! Keeping addresses off the dead stack. One that the tracker left there would hide its block's leak,
//! once a later frame covered it without writing it.
//!
//! An address is never disguised for this, since a scan may stop the thread at any instruction.

use std::cell::Cell;
use std::mem::MaybeUninit;

/// Zeroes that much of the stack below the caller's frame.
#[inline(never)]
pub fn wipe_dead_frames<const BYTES: usize>() {
    let mut dead = MaybeUninit::<[u8; BYTES]>::uninit();
    // SAFETY: the array has that many bytes.
    unsafe { crate::sys::cpu::zero_without_a_call::<BYTES>(dead.as_mut_ptr().cast()) };
}

/// The one place in a frame where a pointer waits during calls. Otherwise the compiler would spill it
/// to a place of its own, or keep it in a register that each callee pushes.
pub struct Waiting<T>(Cell<*mut T>);

impl<T> Waiting<T> {
    #[inline(always)]
    pub fn new(pointer: *mut T) -> Self {
        Self(Cell::new(pointer))
    }

    #[inline(always)]
    pub fn set(&self, pointer: *mut T) {
        // SAFETY: the cell is valid, and no other thread has it.
        unsafe { self.0.as_ptr().write_volatile(pointer) };
    }

    #[inline(always)]
    pub fn get(&self) -> *mut T {
        // SAFETY: as above.
        unsafe { self.0.as_ptr().read_volatile() }
    }

    /// Empties the place.
    #[inline(always)]
    pub fn take(&self) -> *mut T {
        let pointer = self.get();
        self.set(std::ptr::null_mut());
        pointer
    }
}
