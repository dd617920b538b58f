//! Reporting as the process ends, while its other threads still run.
//!
//! `ExitProcess`, which `process::exit` calls, runs no `atexit` handler, and ends the other threads
//! before it tells any module. So this module's own imports of it and of C's `exit` are pointed at
//! functions here, which also learn the status. If other code ends the process, the first
//! callback that runs afterwards makes what report it can.

use super::{caller_frame, image, modules};
use crate::sys::Deadline;
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};
use std::time::Duration;
use windows_sys::Win32::System::Memory::{PAGE_EXECUTE_READWRITE, PAGE_READWRITE, VirtualProtect};
use windows_sys::Win32::System::Threading::GetCurrentThreadId;

/// How long a second exiting thread waits for the report.
const TIMEOUT: Duration = Duration::from_secs(60);

static REPORT: AtomicUsize = AtomicUsize::new(0);
/// The thread that makes the report, or 0.
static REPORTER: AtomicU32 = AtomicU32::new(0);
static HAS_REPORTED: AtomicBool = AtomicBool::new(false);
static ARE_OTHERS_GONE: AtomicBool = AtomicBool::new(false);
static WHEN_OTHERS_ARE_GONE: OnceLock<fn()> = OnceLock::new();

/// The real functions, or 0 if they are not imported.
static EXIT: AtomicUsize = AtomicUsize::new(0);
static EXIT_PROCESS: AtomicUsize = AtomicUsize::new(0);
static EXITS_WITH_ZERO: AtomicBool = AtomicBool::new(false);
static REPLACEMENT: AtomicU8 = AtomicU8::new(0);

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> i32;
    fn fflush(stream: *mut c_void) -> i32;
}

pub fn report_at_exit(report: extern "C" fn()) {
    REPORT.store(report as usize, SeqCst);
    redirect(c"exit", on_exit as *const () as usize, &EXIT);
    redirect(c"ExitProcess", on_exit_process as *const () as usize, &EXIT_PROCESS);
    std::hint::black_box(&ON_DETACH);
    // SAFETY: the handler is a function of a module that stays loaded.
    unsafe { atexit(after_other_handlers) };
}

/// The functions here make a second thread wait.
pub fn at_next_exit(_handler: extern "C" fn()) {}

pub fn are_others_gone() -> bool {
    ARE_OTHERS_GONE.load(SeqCst)
}

pub fn when_others_are_gone(handler: fn()) {
    let _ = WHEN_OTHERS_ARE_GONE.set(handler);
}

/// Call it on the last thread, when the system has ended the others.
pub(super) fn on_shutdown() {
    if !ARE_OTHERS_GONE.swap(true, SeqCst) {
        report_once();
        if let Some(handler) = WHEN_OTHERS_ARE_GONE.get() {
            handler();
        }
    }
}

pub fn replace_zero_exit_status(status: u8) -> bool {
    REPLACEMENT.store(status, SeqCst);
    EXIT_PROCESS.load(SeqCst) != 0 && !are_others_gone()
}

fn report_once() {
    // SAFETY: this has no preconditions.
    let (thread, report) = (unsafe { GetCurrentThreadId() }, REPORT.load(SeqCst));
    match REPORTER.compare_exchange(0, thread, SeqCst, SeqCst) {
        Ok(_) if report != 0 => {
            // SAFETY: it is the function that `report_at_exit` was given.
            (unsafe { std::mem::transmute::<usize, extern "C" fn()>(report) })();
            HAS_REPORTED.store(true, SeqCst);
        }
        Err(reporter) if reporter != thread && !are_others_gone() => {
            let deadline = Deadline::after(TIMEOUT);
            while !HAS_REPORTED.load(SeqCst) && deadline.is_ahead() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        _ => {}
    }
}

/// # Safety
/// `function` holds a function that takes a status and ends the process.
unsafe fn leave_by(function: &AtomicUsize, status: u32) -> ! {
    // SAFETY: the caller's promise.
    (unsafe { std::mem::transmute::<usize, extern "system" fn(u32) -> !>(function.load(SeqCst)) })(
        status,
    )
}

extern "system" fn on_exit(status: u32) -> ! {
    let local = 0u8;
    caller_frame::note_exit(std::ptr::from_ref(std::hint::black_box(&local)).addr(), false);
    EXITS_WITH_ZERO.store(status == 0, SeqCst);
    // SAFETY: this is called only in its place.
    unsafe { leave_by(&EXIT, status) }
}

extern "system" fn on_exit_process(status: u32) -> ! {
    let local = 0u8;
    caller_frame::note_exit(std::ptr::from_ref(std::hint::black_box(&local)).addr(), true);
    report_once();
    // SAFETY: this is called only in its place.
    unsafe {
        leave_by(&EXIT_PROCESS, if status == 0 { REPLACEMENT.load(SeqCst).into() } else { status })
    }
}

/// It was registered first, so it runs last.
extern "C" fn after_other_handlers() {
    report_once();
    let status = REPLACEMENT.load(SeqCst);
    if EXITS_WITH_ZERO.load(SeqCst) && status != 0 && replace_zero_exit_status(status) {
        // SAFETY: null means all of C's streams. The function was found.
        unsafe {
            fflush(std::ptr::null_mut());
            leave_by(&EXIT_PROCESS, status.into())
        }
    }
}

/// Its section sorts before that of std's callback, which runs destructors that may free blocks.
#[used]
#[unsafe(link_section = ".CRT$XLAB")]
static ON_DETACH: extern "system" fn(*mut c_void, u32, *mut c_void) = {
    extern "system" fn on_event(_: *mut c_void, reason: u32, _: *mut c_void) {
        const PROCESS_DETACH: u32 = 0;
        if reason == PROCESS_DETACH {
            on_shutdown();
        }
    }
    on_event
};

/// Makes this module's calls of the import `name` go to `replacement`, and keeps the real function.
fn redirect(name: &CStr, replacement: usize, real: &AtomicUsize) {
    const BY_NUMBER: u64 = 1 << 63;
    let base = modules::own_base();
    // SAFETY: the directory has one row for each library, and ends with zeros. A row has the offsets
    // of two arrays that end with 0: where each name is, after a hint of 2 bytes, and each address.
    unsafe {
        let libraries =
            image::directory::<[u32; 5]>(base, image::IMPORTS).iter().take_while(|row| row[4] != 0);
        for &[names, _, _, _, addresses] in libraries.filter(|row| row[0] != 0) {
            let entries = (0..)
                .map(|index| ((base + names as usize) as *const u64).add(index).read_unaligned());
            let is_it = |entry: u64| {
                entry & BY_NUMBER == 0 && CStr::from_ptr((base + entry as usize + 2) as _) == name
            };
            let Some(index) = entries.take_while(|&entry| entry != 0).position(is_it) else {
                continue;
            };
            let (place, mut access) = (((base + addresses as usize) as *mut usize).add(index), 0);
            // A linker may put the table on a page with code.
            let is_code = super::memory::region_at(place.addr())
                .is_some_and(|region| region.Protect & 0xf0 != 0);
            if VirtualProtect(
                place.cast(),
                8,
                if is_code { PAGE_EXECUTE_READWRITE } else { PAGE_READWRITE },
                &mut access,
            ) != 0
            {
                real.store(place.read_unaligned(), SeqCst);
                place.write_unaligned(replacement);
                VirtualProtect(place.cast(), 8, access, &mut access);
            }
        }
    }
}
