//! Lookups in NVIDIA's own driver and runtime. Those load without a GPU, and then refuse every call.

use crate::support::program;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

/// Each base name, and the symbol that a program of today links.
const CAPTURED: &[(&CStr, &CStr)] = &[
    (c"cuMemAlloc", c"cuMemAlloc_v2"),
    (c"cuMemFree", c"cuMemFree_v2"),
    (c"cuMemAllocPitch", c"cuMemAllocPitch_v2"),
    (c"cuMemAllocHost", c"cuMemAllocHost_v2"),
    (c"cuMemHostRegister", c"cuMemHostRegister_v2"),
    (c"cuMemAllocAsync", c"cuMemAllocAsync_ptsz"),
    (c"cuMemFreeAsync", c"cuMemFreeAsync_ptsz"),
    (c"cuMemAllocFromPoolAsync", c"cuMemAllocFromPoolAsync"),
    (c"cuMemAllocManaged", c"cuMemAllocManaged"),
    (c"cuMemHostAlloc", c"cuMemHostAlloc"),
    (c"cuMemFreeHost", c"cuMemFreeHost"),
    (c"cuMemCreate", c"cuMemCreate"),
    (c"cuMemRelease", c"cuMemRelease"),
    (c"cuMemMap", c"cuMemMap"),
    (c"cuMemUnmap", c"cuMemUnmap"),
    (c"cuMemAddressReserve", c"cuMemAddressReserve"),
    (c"cuMemPoolCreate", c"cuMemPoolCreate"),
    (c"cuDeviceGetDefaultMemPool", c"cuDeviceGetDefaultMemPool"),
    (c"cuCtxDestroy", c"cuCtxDestroy_v2"),
    (c"cuDevicePrimaryCtxRelease", c"cuDevicePrimaryCtxRelease_v2"),
];

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> c_int;
type Lookup =
    unsafe extern "C" fn(*const c_char, &mut *mut c_void, c_int, u64, &mut c_int) -> c_int;

fn open(variable: &str) -> *mut c_void {
    let path = CString::new(std::env::var(variable).expect(variable)).unwrap();
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null(), "{path:?}");
    library
}

/// Prints whether the function is the driver's own, and what it returns for null arguments.
fn describe(how: &str, function: *mut c_void) {
    let mut place: libc::Dl_info = unsafe { std::mem::zeroed() };
    assert_ne!(unsafe { libc::dladdr(function, &mut place) }, 0, "{how}");
    let is_drivers =
        unsafe { CStr::from_ptr(place.dli_fname) }.to_string_lossy().contains("libcuda");
    let function = unsafe { std::mem::transmute::<*mut c_void, Function>(function) };
    let result = unsafe { function(0, 0, 0, 0, 0, 0) };
    println!("{how} gives {result} in the {}", if is_drivers { "driver" } else { "tracker" });
}

pub fn asks_nvidias_driver() {
    let driver = open("NVIDIA_DRIVER");
    let by_symbol = |name: &CStr| unsafe { libc::dlsym(driver, name.as_ptr()) };
    let lookup = by_symbol(c"cuGetProcAddress_v2");
    let ask = |lookup: *mut c_void, name: &CStr, version, flags| {
        let lookup = unsafe { std::mem::transmute::<*mut c_void, Lookup>(lookup) };
        let (mut function, mut status) = (null_mut(), -1);
        let result = unsafe { lookup(name.as_ptr(), &mut function, version, flags, &mut status) };
        assert_eq!((result, status == 0), (0, !function.is_null()), "{name:?}");
        function
    };
    // The runtime gets the lookup itself from the lookup.
    let lookup = ask(lookup, c"cuGetProcAddress", 12000, 0);
    assert!(ask(lookup, c"cuNoSuchFunction", 12000, 0).is_null());
    for &(base, symbol) in CAPTURED {
        describe(&format!("captured {symbol:?}"), by_symbol(symbol));
        for (version, flags) in [(11030, 0), (12080, 0), (12080, 2), (13020, 0)] {
            describe(
                &format!("captured {base:?} {version} {flags}"),
                ask(lookup, base, version, flags),
            );
        }
    }
    describe("cuMemAlloc with 32-bit sizes", ask(lookup, c"cuMemAlloc", 3010, 0));
    describe("cuInit", ask(lookup, c"cuInit", 12000, 0));
    let allocate = unsafe { libc::dlsym(open("NVIDIA_RUNTIME"), c"cudaMalloc".as_ptr()) };
    let allocate = unsafe { std::mem::transmute::<*mut c_void, Function>(allocate) };
    let mut address = 0usize;
    println!("cudaMalloc gives {}", unsafe { allocate(&raw mut address as usize, 64, 0, 0, 0, 0) });
}

pub fn nvidias_lookups_are_captured_and_give_the_drivers_answers() {
    let run = |capture| program("asks_nvidias_driver").env("MEMLEDGER_CAPTURE", capture).run();
    let (with, without) = (run("all").succeeded(), run("off").succeeded());
    assert_eq!(with.stdout.replace("tracker", "driver"), without.stdout);
    assert!(!without.stdout.contains("tracker"));
    for line in with.stdout.lines() {
        assert_eq!(line.starts_with("captured"), line.ends_with("tracker"), "{line}");
    }
    assert!(with.report().leaks.is_clean(), "{}", with.stderr);
}
