//! Finds the program's innermost frame on this thread's stack, and its callee-saved registers.

use super::Registers;
use std::ptr::null_mut;
use windows_sys::Win32::System::Diagnostics::Debug::{
    RtlCaptureContext, RtlLookupFunctionEntry, RtlVirtualUnwind, UNW_FLAG_NHANDLER,
};

pub use super::Caller;

impl Caller {
    /// Its return address, stack pointer and frame pointer.
    pub fn frame(&self) -> [usize; 3] {
        [self.return_address, self.stack_pointer, self.registers[0]]
    }
}

#[inline(never)]
pub fn above(local: usize) -> Option<Caller> {
    let context = &mut Registers::default();
    let context = &mut context.0;
    // SAFETY: the context is aligned, and each frame that is unwound is live on this stack.
    let vectors = unsafe {
        RtlCaptureContext(context);
        while context.Rsp as usize <= local {
            let mut base = 0;
            let entry = RtlLookupFunctionEntry(context.Rip, &mut base, null_mut()).as_ref()?;
            let (kind, at, mut data) = (UNW_FLAG_NHANDLER, context.Rip, null_mut());
            RtlVirtualUnwind(kind, base, at, entry, context, &mut data, &mut 0, null_mut());
        }
        context.Anonymous.FltSave.XmmRegisters
    };
    let it = &*context;
    let integers = [it.Rbp, it.Rbx, it.Rsi, it.Rdi, it.R12, it.R13, it.R14, it.R15];
    let mut words =
        integers.into_iter().chain(vectors[6..].iter().flat_map(|it| [it.Low, it.High as u64]));
    let registers = std::array::from_fn(|_| words.next().unwrap_or(0) as usize);
    let (return_address, stack_pointer) = (it.Rip as usize, it.Rsp as usize);
    Some(Caller { return_address, stack_pointer, registers, exits: false })
}

pub fn is_in_signal_handler() -> bool {
    false
}

/// Notes that the caller of the function with a local at `local` is ending the process.
pub(super) fn note_exit(local: usize, exits: bool) {
    let noted = &crate::sys::local::get().exit_caller;
    if !noted.get().0
        && let Some(caller) = above(local)
    {
        noted.set((true, Caller { exits, ..caller }));
    }
}

/// The caller of `exit` or `ExitProcess`. If the C runtime is linked statically, this very frame.
pub fn of_exit() -> Option<Caller> {
    let local = 0u8;
    match crate::sys::local::get().exit_caller.get() {
        (true, caller) => Some(caller),
        _ => above(std::ptr::from_ref(std::hint::black_box(&local)).addr()),
    }
}
