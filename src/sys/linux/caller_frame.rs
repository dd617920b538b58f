//! Finds the program's innermost frame on this thread's stack, and its callee-saved registers.
//!
//! Frames below that point are the tracker's or libc's. Their unwritten slots still hold whatever
//! earlier calls left there, so a scan that included them would overlook leaks.

use std::ffi::{c_int, c_void};

/// DWARF numbers of the callee-saved registers.
#[cfg(target_arch = "x86_64")]
pub const PRESERVED: [c_int; 6] = [3, 6, 12, 13, 14, 15];
#[cfg(target_arch = "aarch64")]
pub const PRESERVED: [c_int; 19] =
    [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 72, 73, 74, 75, 76, 77, 78, 79];

pub const STACK_POINTER: u16 = if cfg!(target_arch = "x86_64") { 7 } else { 31 };

/// A frame's stack pointer and callee-saved registers.
#[derive(Clone, Copy)]
pub struct Caller {
    pub return_address: usize,
    pub stack_pointer: usize,
    pub registers: [usize; PRESERVED.len()],
    /// Whether it called `std::process::exit`.
    pub exits: bool,
    /// Whether a signal interrupted it.
    was_interrupted: bool,
}

impl Caller {
    /// Its return address, stack pointer and frame pointer.
    pub fn frame(&self) -> [usize; 3] {
        let frame_pointer = self.registers[if cfg!(target_arch = "x86_64") { 1 } else { 10 }];
        [self.return_address, self.stack_pointer, frame_pointer]
    }
}

unsafe extern "C" {
    fn _Unwind_GetIPInfo(context: *mut c_void, was_interrupted: &mut c_int) -> usize;
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        argument: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
    fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> usize;
    fn _Unwind_GetRegionStart(context: *mut c_void) -> usize;
}

/// Called with each frame and its function's address. Returns false to stop unwinding.
type Visitor<'a> = &'a mut dyn FnMut(Caller, usize) -> bool;

fn each_frame(mut visit: Visitor<'_>) {
    unsafe extern "C" fn each(context: *mut c_void, visit: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 4;
        // SAFETY: the context is the unwinder's, which knows every preserved register.
        let (caller, function) = unsafe {
            let registers = PRESERVED.map(|register| _Unwind_GetGR(context, register));
            let mut was_interrupted = 0;
            (
                Caller {
                    return_address: _Unwind_GetIPInfo(context, &mut was_interrupted),
                    was_interrupted: was_interrupted != 0,
                    stack_pointer: _Unwind_GetCFA(context),
                    registers,
                    exits: false,
                },
                _Unwind_GetRegionStart(context),
            )
        };
        // SAFETY: it is the pointer given below.
        if unsafe { (*visit.cast::<Visitor<'_>>())(caller, function) } { GO_ON } else { STOP }
    }
    // SAFETY: `visit` outlives the call.
    unsafe { _Unwind_Backtrace(each, (&raw mut visit).cast()) };
}

/// The caller of the function that has a local at `local`.
pub fn above(local: usize) -> Option<Caller> {
    let mut found = None;
    each_frame(&mut |caller, _| {
        found = (caller.stack_pointer > local).then_some(caller);
        found.is_none()
    });
    found
}

/// Whether this code may be running in a signal handler. Call it on the thread's own stack.
pub fn is_in_signal_handler() -> bool {
    if !super::signal_mask::may_be_in_handler() {
        return false;
    }
    // A program that waits for its signals blocks them too, so the frames have to tell. Those of
    // musl cannot.
    let mut is_found = !cfg!(glibc);
    each_frame(&mut |caller, _| {
        is_found |= caller.was_interrupted;
        !is_found
    });
    is_found
}

/// The caller of `std::process::exit` or, failing that, of C's `exit`.
#[cfg(target_env = "gnu")]
pub fn of_exit() -> Option<Caller> {
    /// Upper bound on std's frames between `process::exit` and C's `exit`.
    const STD_FRAMES: u32 = 4;
    let exits = [libc::exit as *const () as usize, std::process::exit as *const () as usize];
    let (mut found, mut callee, mut frames_past) = (None, 0, 0);
    each_frame(&mut |caller, function| {
        if exits.contains(&callee) {
            found = Some(Caller { exits: callee == exits[1], ..caller });
        }
        callee = function;
        frames_past += u32::from(found.is_some());
        frames_past <= STD_FRAMES
    });
    found
}

/// musl has no unwind tables, so this is the last frame before its `exit`: the tracker's outermost.
#[cfg(target_env = "musl")]
pub fn of_exit() -> Option<Caller> {
    /// Upper bounds on the words of musl's and std's frames in between, and on the code's size.
    const WORDS: usize = 48;
    const CODE_BYTES: usize = 128;
    let mut last = None;
    each_frame(&mut |caller, _| {
        last.replace(caller).is_none_or(|inner| inner.stack_pointer < caller.stack_pointer)
    });
    let exit = std::process::exit as *const () as usize;
    let returns_into_exit = |address: usize| {
        // SAFETY: the word was found readable.
        let read = || unsafe { crate::sys::cpu::load_word(address) };
        super::read_memory::is_readable(address) && read().wrapping_sub(exit + 1) < CODE_BYTES
    };
    last.map(|caller| Caller {
        exits: (0..WORDS).any(|word| returns_into_exit(caller.stack_pointer + 8 * word)),
        ..caller
    })
}
