//! A call that zeroes its callee's frames afterwards. Unoptimised Rust copies each pointer to slots that
//! it has no way to clear, and optimised C would take those for its own dead stack.

use std::arch::naked_asm;

/// The frames of an unoptimised captured call, down to where it wipes for itself.
const WIPED_BYTES: usize = 2304;

/// Calls the function in `r11` with the arguments that are in registers. It may unwind.
///
/// # Safety
/// Only a symbol's stub may jump here.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn call_and_wipe() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "call r11",
        "mov ecx, {words}",
        "2: push 0; dec ecx; jnz 2b",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        words = const WIPED_BYTES / 8,
    )
}

/// Calls the function in `x9` with the arguments that are in registers. It may unwind.
///
/// # Safety
/// Only a symbol's stub may jump here.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn call_and_wipe() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "blr x9",
        "mov x9, #{pairs}",
        "2: stp xzr, xzr, [sp, #-16]!; subs x9, x9, #1; b.ne 2b",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30",
        "ret",
        ".cfi_endproc",
        pairs = const WIPED_BYTES / 16,
    )
}

/// Whether a frame with this address is that of [`call_and_wipe`].
pub fn is_its_frame(address: usize) -> bool {
    const CODE_BYTES: usize = 16;
    address.wrapping_sub(call_and_wipe as *const () as usize) < CODE_BYTES
}
