//! Loses 3 MiB and 5 MiB of device memory through a library that links the driver. The library is
//! linked too, or with an argument it is opened as a local plug-in. Vulkan's loader is linked for the
//! one function that ash's `linked` feature imports.

use std::ffi::{CStr, CString, c_char, c_void};

memledger::install!(capture = all);

#[link(name = "vulkan")]
unsafe extern "C" {
    fn vkGetInstanceProcAddr(instance: usize, name: *const c_char) -> *const c_void;
}

fn main() {
    let plugin = std::env::args().nth(1).map(|path| CString::new(path).unwrap());
    // SAFETY: the library's functions have this type.
    let work = move || unsafe {
        assert!(!vkGetInstanceProcAddr(0, c"vkCreateInstance".as_ptr()).is_null());
        let library = match plugin {
            Some(path) => libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL),
            None => libc::RTLD_DEFAULT,
        };
        let lose = |name: &CStr, bytes: usize| {
            let function = libc::dlsym(library, name.as_ptr());
            assert!(!function.is_null());
            std::mem::transmute::<*mut c_void, extern "C" fn(usize) -> i32>(function)(bytes)
        };
        assert_eq!((lose(c"lose_by_import", 3 << 20), lose(c"lose_by_lookup", 5 << 20)), (0, 0));
    };
    std::thread::spawn(work).join().unwrap();
}
