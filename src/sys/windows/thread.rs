//! The calling thread's name, stack and sleep, and a callback for its exit.

use super::{keeping_last_error, late_bound};
use crate::sys::ThreadName;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::AcqRel, Ordering::Acquire};
use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::System::Threading::{
    FLS_OUT_OF_INDEXES, FlsAlloc, FlsFree, FlsSetValue, GetCurrentThreadId,
    GetCurrentThreadStackLimits,
};

/// The first thread that the tracker sees is the main one.
pub fn thread_name() -> ThreadName {
    static FIRST: AtomicU32 = AtomicU32::new(0);
    let mut name = [0; 16];
    // SAFETY: this has no preconditions.
    let id = unsafe { GetCurrentThreadId() };
    if FIRST.compare_exchange(0, id, AcqRel, Acquire).err().is_none_or(|first| first == id) {
        name[..4].copy_from_slice(b"main");
        return name;
    }
    // SAFETY: the description is a string that ends in 0, and is the caller's to free.
    keeping_last_error(|| unsafe {
        if let Some(wide) = late_bound::thread_description() {
            let units = (0..).map(|index| wide.add(index).read()).take_while(|&unit| unit != 0);
            char::decode_utf16(units).flatten().try_fold(0, |length, c| {
                Some(
                    length
                        + c.encode_utf8(name[..15].get_mut(length..length + c.len_utf8())?).len(),
                )
            });
            LocalFree(wide.cast());
        }
    });
    if name[0] == 0 {
        name[..7].copy_from_slice(b"unnamed");
    }
    name
}

pub fn sleep(duration: std::time::Duration) {
    keeping_last_error(|| std::thread::sleep(duration));
}

/// The system frees a thread's stack when it ends, so there is none to remember.
pub fn stack_bounds() -> (Range<usize>, bool) {
    let mut stack = 0..0;
    // SAFETY: the pointers are valid for the call.
    unsafe { GetCurrentThreadStackLimits(&mut stack.start, &mut stack.end) };
    (stack, true)
}

/// Wine frees an ended thread's stack only when the next thread ends, so clear its newest part.
#[inline(never)]
pub fn wipe_dead_stack(_stack: Range<usize>) {
    std::hint::black_box(&mut [0u8; 16 << 10]);
}

/// Uses a fiber-local slot, whose callback runs as the thread ends.
pub fn at_thread_exit(handler: fn()) -> bool {
    static SLOT: AtomicU32 = AtomicU32::new(FLS_OUT_OF_INDEXES);

    unsafe extern "system" fn run(handler: *const c_void) {
        // The callback also runs as the process ends, when a lock may be held by a thread that is gone.
        if super::exit::are_others_gone() || late_bound::is_shutting_down() {
            super::exit::on_shutdown();
        } else if !handler.is_null() {
            // SAFETY: the slot's only values are `fn()`s, set below.
            (unsafe { std::mem::transmute::<*const c_void, fn()>(handler) })();
        }
    }

    // SAFETY: the callback is a function of a module that stays loaded. No other thread has seen a
    // slot that is freed.
    keeping_last_error(|| unsafe {
        if SLOT.load(Acquire) == FLS_OUT_OF_INDEXES {
            let slot = FlsAlloc(Some(run));
            if SLOT.compare_exchange(FLS_OUT_OF_INDEXES, slot, AcqRel, Acquire).is_err() {
                FlsFree(slot);
            }
        }
        FlsSetValue(SLOT.load(Acquire), handler as *const c_void) != 0
    })
}

/// Windows keeps no stack for a later thread, so there is nothing to mark.
pub fn leave_mark(_stack: &Range<usize>, _mark_at: fn(usize) -> u32) -> Option<usize> {
    None
}
