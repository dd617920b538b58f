//! Running on a stack of the tracker's own: reading debug info needs more than a small thread has.

use super::memory::{map, page_bytes, unmap};
use std::arch::naked_asm;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

const STACK_BYTES: usize = 1 << 20;

type Work<'a> = &'a mut dyn FnMut();

/// Runs `work` on a fresh stack, or on the caller's if there is no memory for one.
pub fn on_roomy_stack<R>(work: impl FnOnce() -> R) -> R {
    with_side_stack(|_| work())
}

/// Like [`on_roomy_stack`], and tells `work` where its stack is, if it got a fresh one.
pub fn with_side_stack<R>(work: impl FnOnce(Range<usize>) -> R) -> R {
    extern "C" fn run(work: &mut Work<'_>) {
        work();
    }

    let page = page_bytes();
    let Some(stack) = map(STACK_BYTES, page) else { return work(0..0) };
    // SAFETY: the page is the lowest of the new mapping. It becomes the guard.
    unsafe { libc::mprotect(stack.as_ptr().cast(), page, libc::PROT_NONE) };
    let bounds = stack.addr().get()..stack.addr().get() + STACK_BYTES;

    let (mut work, mut result) = (Some(work), None);
    let mut once = || {
        result = work.take().map(|work| catch_unwind(AssertUnwindSafe(|| work(bounds.clone()))));
    };
    // SAFETY: the stack is mapped, aligned and unused, and `once` does not unwind.
    unsafe { call_on(&mut (&mut once as Work<'_>), run, bounds.end) };
    // SAFETY: nothing runs on it any more.
    unsafe { unmap(stack, STACK_BYTES, page) };
    match result {
        Some(Ok(value)) => value,
        Some(Err(panic)) => resume_unwind(panic),
        None => unreachable!("`call_on` calls its function"),
    }
}

/// Calls `run(work)` with the stack pointer at `top`. Unwinders see the new stack end here.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn call_on(work: &mut Work<'_>, run: extern "C" fn(&mut Work<'_>), top: usize) {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "push rbp",
        "mov rbp, rsp",
        "mov rsp, rdx",
        "call rsi",
        "mov rsp, rbp",
        "pop rbp",
        "ret",
        ".cfi_endproc",
    )
}

/// Calls `run(work)` with the stack pointer at `top`. Unwinders see the new stack end here.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn call_on(work: &mut Work<'_>, run: extern "C" fn(&mut Work<'_>), top: usize) {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined x30",
        "stp x29, x30, [sp, #-16]!",
        "mov x29, sp",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        "ret",
        ".cfi_endproc",
    )
}
