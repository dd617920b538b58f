//! Wrappers for single CPU instructions.

/// Asks the processor to start loading `address`, which need not be mapped.
#[inline(always)]
pub fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: it is only a hint, and every x86-64 processor has SSE.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Keeps the compiler from dropping stores to a block that is about to be freed.
#[inline(always)]
pub fn keep_stores(block: *mut u8) {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: it has no instructions.
    unsafe {
        std::arch::asm!("/* {} */", in(reg) block, options(nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    std::hint::black_box(block);
}

/// Zeroes memory that is never read again. A call of `memset` would have the caller push registers.
///
/// # Safety
/// That many bytes at `start` can be written.
#[inline(always)]
pub unsafe fn zero_without_a_call<const BYTES: usize>(start: *mut u8) {
    const { assert!(BYTES > 0 && BYTES.is_multiple_of(128)) };
    // SAFETY: the caller's promise.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "xorps xmm0, xmm0",
            "2:", ".irp offset, 0, 16, 32, 48, 64, 80, 96, 112", "movups [rcx + \\offset], xmm0", ".endr",
            "sub rcx, -128", "cmp rcx, rdx", "jb 2b",
            inout("rcx") start => _, in("rdx") start.add(BYTES), out("xmm0") _, options(nostack),
        );
    }
    // SAFETY: the caller's promise.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "movi v0.2d, #0",
            "2:", ".rept 4", "stp q0, q0, [x9], #32", ".endr", "cmp x9, x10", "b.lo 2b",
            inout("x9") start => _, in("x10") start.add(BYTES), out("v0") _, options(nostack),
        );
    }
    // No leak scan runs on other processors.
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = start;
}

/// Loads a word with inline assembly, so that uninitialised or racing memory is not UB to read.
///
/// # Safety
/// The address is mapped and readable.
#[cfg(any(linux_sys, windows_sys, frame_pointers))]
#[inline(always)]
pub unsafe fn load_word(address: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { load_word_below::<0>(address) }
}

/// The same for the word that many bytes below, which on x86-64 is still one instruction.
///
/// # Safety
/// That word is mapped and readable.
#[cfg(any(linux_sys, windows_sys, frame_pointers))]
#[inline(always)]
pub unsafe fn load_word_below<const BYTES: usize>(address: usize) -> usize {
    use std::arch::asm;
    let value;
    // SAFETY: the caller's promise.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("mov {}, [{} - {}]", lateout(reg) value, in(reg) address, const BYTES, options(nostack, readonly, pure, preserves_flags));
    }
    // SAFETY: the caller's promise.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("ldr {}, [{}]", lateout(reg) value, in(reg) address - BYTES, options(nostack, readonly, pure, preserves_flags));
    }
    value
}

/// The calling function's frame pointer.
#[cfg(frame_pointers)]
#[inline(always)]
pub fn frame_pointer() -> usize {
    let value;
    // SAFETY: it only copies a register.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, rbp", out(reg) value, options(nomem, preserves_flags))
    };
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("mov {}, x29", out(reg) value, options(nomem, preserves_flags))
    };
    value
}
