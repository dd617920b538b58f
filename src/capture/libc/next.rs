//! The functions that captured calls are passed on to: the C library's, or a preloaded allocator's.

use crate::internal::route::InnerCall;
use crate::sys::{self, symbols};
use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

pub type Pointer = *mut c_void;

/// `F` is its type, a function pointer.
pub struct Next<F>(AtomicPtr<c_void>, PhantomData<F>);

impl<F> Next<F> {
    #[inline(always)]
    pub fn address(&self) -> Pointer {
        if self.0.load(Relaxed).is_null() {
            find_all();
        }
        self.0.load(Relaxed)
    }

    /// `None` during the lookup itself, whose own allocations may fail.
    #[inline(always)]
    pub fn get(&self) -> Option<F> {
        // SAFETY: it is null or a function of that type.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }

    /// The function, if it has been found and this call can go straight to it, as those that serve
    /// Rust's blocks can.
    #[inline(always)]
    pub fn for_inner_call(&self) -> Option<F> {
        if !InnerCall::is_under_way() {
            return None;
        }
        // SAFETY: it is null or a function of that type.
        unsafe { std::mem::transmute_copy(&self.0.load(Relaxed)) }
    }
}

macro_rules! functions {
    ($($slot:ident = $name:literal ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        $(pub static $slot: Next<unsafe extern "C" fn($($argument),*) $(-> $result)?> =
            Next(AtomicPtr::new(std::ptr::null_mut()), PhantomData);)*

        static ALL: &[(&CStr, &AtomicPtr<c_void>)] = &[$(($name, &$slot.0)),*];
    };
}

functions! {
    FREE = c"free"(Pointer);
    MALLOC = c"malloc"(usize) -> Pointer;
    CALLOC = c"calloc"(usize, usize) -> Pointer;
    REALLOC = c"realloc"(Pointer, usize) -> Pointer;
    POSIX_MEMALIGN = c"posix_memalign"(*mut Pointer, usize, usize) -> c_int;
    ALIGNED_ALLOC = c"aligned_alloc"(usize, usize) -> Pointer;
    MEMALIGN = c"memalign"(usize, usize) -> Pointer;
    VALLOC = c"valloc"(usize) -> Pointer;
    PVALLOC = c"pvalloc"(usize) -> Pointer;
    USABLE_SIZE = c"malloc_usable_size"(Pointer) -> usize;
    MMAP = c"mmap"(Pointer, usize, c_int, c_int, c_int, libc::off_t) -> Pointer;
    MUNMAP = c"munmap"(Pointer, usize) -> c_int;
    MREMAP = c"mremap"(Pointer, usize, usize, c_int, Pointer) -> Pointer;
    MPROTECT = c"mprotect"(Pointer, usize, c_int) -> c_int;
}

/// The function that calls of `name` are passed on to, if it is one of the above.
pub fn named(name: &CStr) -> Option<Pointer> {
    let name = if name == c"mmap64" { c"mmap" } else { name };
    ALL.iter().find(|known| known.0 == name).map(|known| known.1.load(Relaxed))
}

static KNOWS_USABLE_SIZE: AtomicBool = AtomicBool::new(false);

/// How much of a block can be used, if the allocator tells.
///
/// # Safety
/// The block is `malloc`'s, and live.
#[inline(always)]
pub unsafe fn usable_size(block: Pointer) -> Option<usize> {
    let usable_size = USABLE_SIZE.get()?;
    let _call = InnerCall::begin();
    // SAFETY: the caller's promise.
    KNOWS_USABLE_SIZE.load(Relaxed).then(|| unsafe { usable_size(block) })
}

/// All at once, as the process starts: a later lookup would clear the program's `dlerror`.
#[cold]
fn find_all() {
    let is_looking_up = &sys::local::get().is_looking_up;
    if !is_looking_up.replace(true) {
        ALL.iter().for_each(|(name, slot)| slot.store(symbols::next_definition(name), Relaxed));
        // An allocator that lacks this leaves glibc's, which would misread its blocks.
        let [malloc, usable_size] = [&MALLOC.0, &USABLE_SIZE.0].map(|it| it.load(Relaxed));
        KNOWS_USABLE_SIZE.store(symbols::are_in_one_module(malloc, usable_size), Relaxed);
        is_looking_up.set(false);
    }
}

/// Tells the leak scan whose `malloc` serves the process. Only capture's own `malloc` may call it.
#[cold]
pub fn announce_malloc() {
    sys::MALLOC_BEHIND_CAPTURE.store(MALLOC.address(), Relaxed);
}
