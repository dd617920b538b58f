//! Running on a stack of the tracker's own: reading debug info needs more than a small thread has.

use super::memory::{map, page_bytes, unmap};
use std::arch::naked_asm;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const STACK_BYTES: usize = 1 << 20;

/// The addresses of each side stack in use, or 0, so that a leak scan can exclude them: the start, plus
/// the size in units of `UNIT_BYTES`. If the table is full, further ones are scanned like any memory.
static IN_USE: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];
const UNIT_BYTES: usize = 4096;

/// The side stacks in use. Each thread has pushed its callee-saved registers on its original stack,
/// and stored that stack's pointer in the side stack's top word.
pub fn side_stacks() -> impl Iterator<Item = Range<usize>> {
    IN_USE.iter().map(|place| place.load(SeqCst)).filter(|&entry| entry != 0).map(|entry| {
        let (start, units) = (entry - entry % UNIT_BYTES, entry % UNIT_BYTES);
        start..start + units * UNIT_BYTES
    })
}

/// The return address, stack pointer and frame pointer with which a thread left its original stack.
/// `left_at` is the pointer in the side stack's top word.
pub fn frame_left_at(
    left_at: usize,
    mut read: impl FnMut(usize) -> Option<usize>,
) -> Option<[usize; 3]> {
    let [pc, sp, fp] = if cfg!(target_arch = "x86_64") { [48, 56, 40] } else { [8, 160, 0] };
    Some([read(left_at + pc)?, left_at + sp, read(left_at + fp)?])
}

type Work<'a> = &'a mut dyn FnMut();

pub fn on_side_stack<R>(work: impl FnOnce() -> R) -> R {
    let page = page_bytes();
    let Some(stack) = map(STACK_BYTES, page, None) else { return work() };
    // SAFETY: the page is the lowest of the new mapping. It becomes the guard.
    unsafe { libc::mprotect(stack.as_ptr().cast(), page, libc::PROT_NONE) };
    let (mut work, mut result) = (Some(work), None);
    let mut once = || {
        result = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
    };
    let bottom = stack.addr().get();
    // SAFETY: the stack is mapped and unused, and `once` does not unwind. Then nothing runs on it.
    unsafe {
        on_spare_stack(bottom..bottom + STACK_BYTES, &mut once);
        unmap(stack, STACK_BYTES, page);
    }
    match result {
        Some(Ok(value)) => value,
        Some(Err(panic)) => resume_unwind(panic),
        None => unreachable!("`call_on` calls its function"),
    }
}

/// Runs `work` on `stack`, which counts as a side stack meanwhile.
///
/// # Safety
/// The stack is whole pages, under 16 MiB, that nothing else uses. `work` fits in it, and does not unwind.
pub unsafe fn on_spare_stack(stack: Range<usize>, mut work: Work<'_>) {
    extern "C" fn run(work: &mut Work<'_>) {
        work();
    }
    let entry = stack.start + (stack.end - stack.start) / UNIT_BYTES;
    // A plain loop keeps an unoptimised build's frames small. The stack may have little room.
    let mut index = 0;
    while index < IN_USE.len() && IN_USE[index].compare_exchange(0, entry, SeqCst, SeqCst).is_err()
    {
        index += 1;
    }
    // SAFETY: the caller's promise.
    unsafe { call_on(&mut work, run, stack.end) };
    if index < IN_USE.len() {
        IN_USE[index].store(0, SeqCst);
    }
}

/// Calls `run(work)` with the stack pointer at `top`. Unwinders see the new stack end here.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn call_on(work: &mut Work<'_>, run: extern "C" fn(&mut Work<'_>), top: usize) {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined rip",
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "mov [rdx - 8], rsp",
        "lea rsp, [rdx - 16]",
        "call rsi",
        "mov rsp, [rsp + 8]",
        "add rsp, 48",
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
        "stp x29, x30, [sp, #-160]!",
        "stp x19, x20, [sp, #16]; stp x21, x22, [sp, #32]; stp x23, x24, [sp, #48]",
        "stp x25, x26, [sp, #64]; stp x27, x28, [sp, #80]; stp d8, d9, [sp, #96]",
        "stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]",
        "mov x29, sp",
        "str x29, [x2, #-8]",
        "sub sp, x2, #16",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], #160",
        "ret",
        ".cfi_endproc",
    )
}
