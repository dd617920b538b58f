//! The three registers that a walk needs.

use std::arch::asm;

#[derive(Clone, Copy)]
pub struct Registers {
    /// Just past an instruction of the frame's function, as a return address is.
    pub(super) pc: usize,
    pub(super) sp: usize,
    pub(super) fp: usize,
}

impl Registers {
    /// The calling function's registers. They are valid for a walk until it returns.
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, fp);
        // SAFETY: it only copies registers. Without `nostack`, it comes after the prologue.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            asm!("lea rsi, [rip]", "mov rdx, rsp", "mov rcx, rbp",
                out("rsi") pc, out("rdx") sp, out("rcx") fp, options(preserves_flags));
        }
        // SAFETY: as above. Naming `lr` makes the function save it.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            asm!("mov x10, sp", "mov x11, x29", "adr x9, .",
                out("x9") pc, out("x10") sp, out("x11") fp, out("lr") _, options(preserves_flags));
        }
        Self { pc, sp, fp }
    }

    /// Strips the aarch64 pointer authentication code from a saved return address.
    #[inline(always)]
    pub(super) fn plain(return_address: usize) -> usize {
        #[cfg(target_arch = "aarch64")]
        {
            let mut address = return_address;
            // SAFETY: this is `xpaclri`, which only clears those bits of `lr`. Where the code lies
            // depends on the kernel's address size. Processors without the feature do nothing.
            unsafe {
                asm!("hint #7", inout("lr") address, options(nomem, nostack, pure, preserves_flags));
            }
            address
        }
        #[cfg(not(target_arch = "aarch64"))]
        return_address
    }
}
