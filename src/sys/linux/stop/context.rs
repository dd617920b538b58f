//! The registers of a thread that a signal has interrupted.

use super::interrupted::IsInCLibrary;
use std::ops::Range;

/// A stopped thread's state, as the kernel saved it.
pub struct Context<'a> {
    pub(super) saved: &'a libc::ucontext_t,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub(super) is_in_c_library: IsInCLibrary<'a>,
}

fn addresses_of<T: ?Sized>(value: &T) -> Range<usize> {
    let start = std::ptr::from_ref(value).addr();
    start..start + size_of_val(value)
}

impl Context<'_> {
    /// The thread's signal stack. It is empty if there is none.
    pub fn signal_stack(&self) -> Range<usize> {
        let start = self.saved.uc_stack.ss_sp.addr();
        start..start.saturating_add(self.saved.uc_stack.ss_size)
    }

    /// The thread's signal stack, if only stop handlers, past or present, have frames on it. With
    /// `may_be_unmapped`, only if the present one shows that it is still there.
    pub fn idle_signal_stack(&self, may_be_unmapped: bool) -> Option<Range<usize>> {
        let stack = self.signal_stack();
        let is_there = !may_be_unmapped || stack.contains(&addresses_of(self.saved).start);
        (is_there && !stack.contains(&self.stack_low())).then_some(stack)
    }
}

#[cfg(target_arch = "x86_64")]
impl Context<'_> {
    /// The lowest address of its stack that is in use. A leaf function may use 128 bytes below
    /// the stack pointer.
    pub fn stack_low(&self) -> usize {
        (self.saved.uc_mcontext.gregs[libc::REG_RSP as usize] as usize).saturating_sub(128)
    }

    /// Whether it is known to have been waiting in a system call.
    pub fn is_in_system_call(&self) -> bool {
        let read = |register: i32| self.saved.uc_mcontext.gregs[register as usize] as u64;
        // `syscall` leaves its return address in rcx. A call that will restart is two bytes before it.
        read(libc::REG_RCX).wrapping_sub(read(libc::REG_RIP)) <= 2
    }

    /// The address just past its instruction's first byte, its stack pointer and its frame pointer.
    pub fn frame(&self) -> [usize; 3] {
        let read = |register: i32| self.saved.uc_mcontext.gregs[register as usize] as usize;
        [read(libc::REG_RIP).wrapping_add(1), read(libc::REG_RSP), read(libc::REG_RBP)]
    }

    /// Its callee-saved registers, in the order of their DWARF numbers.
    pub fn preserved(&self) -> [usize; 6] {
        [libc::REG_RBX, libc::REG_RBP, libc::REG_R12, libc::REG_R13, libc::REG_R14, libc::REG_R15]
            .map(|register| self.saved.uc_mcontext.gregs[register as usize] as usize)
    }

    /// Where its registers are saved.
    pub fn registers(&self) -> [Range<usize>; 3] {
        /// Offsets in the `XSAVE` area: SSE registers, `_fpx_sw_bytes` fields, extended state.
        const SSE: Range<usize> = 160..416;
        const MAGIC_AT: usize = 464;
        const SIZE_AT: usize = 480;
        const EXTENDED_AT: usize = 576;
        const MAGIC: u32 = 0x4650_5853;

        let registers = &self.saved.uc_mcontext.gregs;
        let general = addresses_of(&registers[..=libc::REG_RSP as usize]);
        // SAFETY: the kernel puts this pointer just after the registers. musl's bindings hide it.
        let area = unsafe {
            (&raw const self.saved.uc_mcontext)
                .byte_add(size_of_val(registers))
                .cast::<*const u8>()
                .read()
        };
        // No call preserves a vector register, so a thread that waits in the C library has only leftovers in them,
        // such as what it last copied. Those would hide leaks.
        let in_syscall = self.is_in_system_call();
        if area.is_null() || in_syscall && (self.is_in_c_library)(self.frame()[0]) {
            return [general, 0..0, 0..0];
        }
        // SAFETY: the area is at least 512 bytes long, and aligned.
        let read = |offset| unsafe { area.add(offset).cast::<u32>().read() };
        // Compilers keep nothing in the wide registers even across a system call that is made inline.
        let size = if read(MAGIC_AT) == MAGIC && !in_syscall { read(SIZE_AT) as usize } else { 0 };
        let at = area.addr();
        [general, at + SSE.start..at + SSE.end, at + EXTENDED_AT..at + size.max(EXTENDED_AT)]
    }
}

#[cfg(target_arch = "aarch64")]
impl Context<'_> {
    /// The lowest address of its stack that is in use.
    pub fn stack_low(&self) -> usize {
        self.saved.uc_mcontext.sp as usize
    }

    /// Whether it is known to have been waiting in a system call. The registers do not tell.
    pub fn is_in_system_call(&self) -> bool {
        false
    }

    /// Its return address, stack pointer and frame pointer. A thread mostly waits in a function that
    /// has no frame, whose caller is in the link register.
    pub fn frame(&self) -> [usize; 3] {
        let saved = &self.saved.uc_mcontext;
        [saved.regs[30], saved.sp, saved.regs[29]].map(|register| register as usize)
    }

    /// Its callee-saved general registers, in the order of their DWARF numbers.
    pub fn preserved(&self) -> [usize; 11] {
        std::array::from_fn(|index| self.saved.uc_mcontext.regs[19 + index] as usize)
    }

    /// Where its registers are saved.
    pub fn registers(&self) -> [Range<usize>; 2] {
        /// Offsets in `mcontext_t` of the vector registers, which follow the first record's header.
        const VECTORS: Range<usize> = 304..816;
        let at = addresses_of(&self.saved.uc_mcontext).start;
        [addresses_of(&self.saved.uc_mcontext.regs), at + VECTORS.start..at + VECTORS.end]
    }
}
