//! Twice opens the library that it is given, calls a function of it on a thread, and closes it. The thread ends,
//! and the process forks and exits, after that.

use std::cell::Cell;
use std::ffi::{CString, c_void};

thread_local! {
    /// This stays behind in the stack of the thread that has ended, where it must hold nothing.
    static RESULT: Cell<usize> = const { Cell::new(0) };
}

fn main() {
    let path = CString::new(std::env::args().nth(1).unwrap()).unwrap();
    let name = CString::new(std::env::args().nth(2).unwrap_or("leak".into())).unwrap();
    // SAFETY: the library is `plugin`, whose functions have this type.
    let use_once = || unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        let leak = libc::dlsym(library, name.as_ptr());
        RESULT.set(std::mem::transmute::<*mut c_void, extern "C" fn() -> usize>(leak)());
        assert_eq!(libc::dlclose(library), 0);
    };
    for _ in 0..2 {
        std::thread::scope(|scope| scope.spawn(use_once).join().unwrap());
    }
    let mut status = 0;
    // SAFETY: there is one thread.
    unsafe {
        if libc::fork() == 0 {
            libc::exit(7);
        }
        libc::wait(&mut status);
    }
    assert_eq!(status, 7 << 8);
}
