//! The functions that the launcher's own definitions pass their calls on to.

use crate::sys::symbols;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub type Strings = *const *const c_char;
pub type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

/// `F` is its type, a function pointer.
pub struct Next<F>(&'static CStr, AtomicPtr<c_void>, PhantomData<F>);

impl<F> Next<F> {
    pub fn get(&self) -> F {
        if self.1.load(Relaxed).is_null() {
            self.1.store(symbols::next_definition(self.0), Relaxed);
        }
        // SAFETY: every glibc has the function, which is of that type.
        unsafe { std::mem::transmute_copy(&self.1.load(Relaxed)) }
    }
}

macro_rules! functions {
    ($($slot:ident = $name:literal ($($argument:ty),*) -> $result:ty;)*) => {
        $(pub static $slot: Next<unsafe extern "C-unwind" fn($($argument),*) -> $result> =
            Next($name, AtomicPtr::new(std::ptr::null_mut()), PhantomData);)*

        /// A lookup cannot wait for a call, which may come between `fork` and `exec`.
        pub fn find_all() {
            $($slot.get();)*
        }
    };
}

functions! {
    CLOSE = c"close"(c_int) -> c_int;
    FCLOSE = c"fclose"(*mut libc::FILE) -> c_int;
    EXECVE = c"execve"(*const c_char, Strings, Strings) -> c_int;
    EXECVPE = c"execvpe"(*const c_char, Strings, Strings) -> c_int;
    FEXECVE = c"fexecve"(c_int, Strings, Strings) -> c_int;
    EXIT = c"_exit"(c_int) -> !;
    QUICK_EXIT = c"quick_exit"(c_int) -> !;
    CREATE = c"pthread_create"(*mut libc::pthread_t, *const c_void, Routine, *mut c_void) -> c_int;
    SET_NAME = c"pthread_setname_np"(libc::pthread_t, *const c_char) -> c_int;
}
