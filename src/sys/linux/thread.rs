//! The calling thread's id, name and stack, and a callback for its exit.

use super::{errno::keeping_errno, process};
use crate::sys::ThreadName;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::AcqRel, Ordering::Acquire};

pub(super) fn thread_id() -> i32 {
    // SAFETY: this has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

pub fn is_main_thread() -> bool {
    thread_id() as u32 == std::process::id()
}

pub fn thread_name() -> ThreadName {
    let mut name = [0; 16];
    if is_main_thread() {
        name[..4].copy_from_slice(b"main");
    } else {
        // SAFETY: the kernel writes at most 16 bytes.
        keeping_errno(|| unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) });
    }
    name
}

pub fn stack_bounds() -> (Range<usize>, bool) {
    keeping_errno(|| {
        let own = if is_main_thread() { Some((first_stack(), 0)) } else { pthread_stack() };
        // musl keeps the thread-locals and the descriptor above the stack, in the same mapping.
        let own = own.map(|(stack, guard)| match cfg!(target_env = "musl") && guard > 0 {
            true => (stack.start..crate::sys::c_library::thread_descriptor().end, guard),
            false => (stack, guard),
        });
        // The C library puts a guard page below the stacks that it allocates.
        own.map_or((0..0, true), |(stack, guard_bytes)| (stack, guard_bytes == 0))
    })
}

/// The main thread's stack, without `pthread_getattr_np`, which may read `/proc`. The kernel puts
/// the program's name at the top, and keeps other mappings below the stack's size limit.
fn first_stack() -> Range<usize> {
    const MAX_BYTES: usize = 128 << 20;
    // SAFETY: `getauxval` has no preconditions.
    let top = unsafe { libc::getauxval(libc::AT_EXECFN) } as usize & !7;
    let size = process::limit(libc::RLIMIT_STACK).unwrap_or(MAX_BYTES).min(MAX_BYTES);
    top.saturating_sub(size)..top
}

/// The stack, and the size of its guard.
pub fn pthread_stack() -> Option<(Range<usize>, usize)> {
    let mut attributes = MaybeUninit::uninit();
    // SAFETY: the pointer is valid, and the call initialises what it points to.
    if unsafe { libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) } != 0 {
        return None;
    }
    let (mut low, mut size, mut guard) = (std::ptr::null_mut(), 0, 0);
    // SAFETY: the attributes are initialised, and are not used after they are destroyed.
    unsafe {
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
        libc::pthread_attr_getguardsize(attributes.as_ptr(), &mut guard);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    Some((low.addr()..low.addr() + size, guard))
}

/// Zeroes an exiting thread's dead frames. The C library may reuse the stack uncleared for a new
/// thread, where stale pointers in unwritten slots would hide leaks.
pub fn wipe_dead_stack(stack: Range<usize>) {
    /// On x86-64, glibc gives the pages below these back to the system.
    const WIPED_BYTES: usize = 20 << 10;
    #[inline(never)]
    fn wipe<const BYTES: usize>() {
        std::hint::black_box(&mut [0u8; BYTES]);
    }
    // A signal's handler may need room below the wipe.
    let here = (&raw const stack).addr();
    match if stack.contains(&here) { (here - stack.start) >> 10 } else { 0 } {
        40.. => wipe::<WIPED_BYTES>(),
        20.. => wipe::<{ 8 << 10 }>(),
        8.. => wipe::<{ 2 << 10 }>(),
        _ => {}
    }
}

/// Has an exiting thread leave `mark_at(address)` in a thread-local that lies in its `stack`, and returns
/// that address. The mark goes when a new thread gets the stack.
///
/// A library that was opened at run time has its thread-locals on the heap. It borrows the C library's
/// `h_errno`, unless that holds an error which a later destructor may still read.
pub fn leave_mark(stack: &Range<usize>, mark_at: fn(usize) -> u32) -> Option<usize> {
    unsafe extern "C" {
        safe fn __h_errno_location() -> *mut u32;
    }
    let places = [crate::sys::local::get().tombstone.as_ptr(), __h_errno_location()];
    let place = places.into_iter().find(|place| stack.contains(&place.addr()))?;
    let mark = mark_at(place.addr());
    // SAFETY: the place is a thread-local of this thread's, since it lies in its stack.
    let is_free = [0, mark].contains(&unsafe { place.read() });
    is_free.then(|| {
        // SAFETY: as above.
        unsafe { place.write(mark) };
        place.addr()
    })
}

/// Uses a pthread key: registering a `thread_local!` destructor takes the loader's lock.
pub fn at_thread_exit(handler: fn()) -> bool {
    const NO_KEY: u32 = u32::MAX;
    static KEY: AtomicU32 = AtomicU32::new(NO_KEY);

    unsafe extern "C" fn run(handler: *mut c_void) {
        // SAFETY: the key's only values are `fn()`s, set below.
        (unsafe { std::mem::transmute::<*mut c_void, fn()>(handler) })();
    }

    let mut key = KEY.load(Acquire);
    if key == NO_KEY {
        // SAFETY: the pointer is valid for the call.
        if unsafe { libc::pthread_key_create(&mut key, Some(run)) } != 0 {
            return false;
        }
        if let Err(winner) = KEY.compare_exchange(NO_KEY, key, AcqRel, Acquire) {
            // SAFETY: no other thread has seen this key.
            unsafe { libc::pthread_key_delete(key) };
            key = winner;
        }
    }
    // SAFETY: the key exists.
    unsafe { libc::pthread_setspecific(key, handler as *const c_void) == 0 }
}
