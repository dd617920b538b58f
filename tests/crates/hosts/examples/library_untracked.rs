//! Opens one of `tests/native/libraries`, and has it work. With a second argument it loses memory too.

pub fn main() {
    let mut arguments = std::env::args().skip(1);
    let path = std::ffi::CString::new(arguments.next().unwrap()).unwrap();
    let leaks = arguments.next().is_some();
    // SAFETY: each library's `work` has this type.
    let work = unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
        assert!(!library.is_null(), "{:?}", std::ffi::CStr::from_ptr(libc::dlerror()));
        let work = libc::dlsym(library, c"work".as_ptr());
        std::mem::transmute::<*mut std::ffi::c_void, extern "C" fn(bool)>(work)
    };
    work(leaks);
}
