//! Hiding the stop from a thread that was in a system call.
//!
//! The kernel restarts some calls after a signal. Others fail with `EINTR`, or return a short
//! count. A failed call is restarted if its number is known. Otherwise the thread is held in the
//! handler, so that it never sees the result.

use crate::sys::linux::tasks::Syscall;
use libc::{c_long, ucontext_t};

/// A thread that the signal reached just as a system call returned.
struct Returned {
    result: i64,
    /// For most reads and writes, the number of bytes requested.
    third_argument: u64,
    /// The call, if the thread is where it was seen asleep before the signal.
    call: Option<Syscall>,
}

/// Restarts the interrupted call if possible. True if the thread could still see the interruption.
pub fn repair(context: &mut ucontext_t, asleep_in: Option<Syscall>) -> bool {
    let Some(Returned { result, third_argument, call }) = returned(context, asleep_in) else {
        return false;
    };
    if result == -i64::from(libc::EINTR) {
        // These two take effect even when they fail with `EINTR`.
        let can_repeat = |call: &Syscall| {
            ![libc::SYS_close, libc::SYS_connect].contains(&(call.number as c_long))
        };
        return call.filter(can_repeat).map(|call| restart(context, call)).is_none();
    }
    let may_be_short = (1..=i32::MAX.into()).contains(&result) && result as u64 != third_argument;
    may_be_short && call.is_none_or(|call| !counts_events(call.number as c_long))
}

/// Whether the call ends just when and how it would have, if it is interrupted and started again.
/// Most would begin their timeout anew, or return a short count.
pub fn restarts_exactly(call: &Syscall) -> bool {
    let [first, second, third, fourth, ..] = call.arguments;
    match call.number as c_long {
        // The other operations take a deadline.
        libc::SYS_futex => second as i32 & 127 != libc::FUTEX_WAIT || fourth == 0,
        // The kernel leaves the time that remains where the call reads its timeout.
        libc::SYS_nanosleep => first == second,
        libc::SYS_clock_nanosleep => second as i32 & libc::TIMER_ABSTIME != 0 || third == fourth,
        libc::SYS_ppoll | libc::SYS_pselect6 | libc::SYS_wait4 | libc::SYS_waitid => true,
        libc::SYS_epoll_pwait => (fourth as i32) < 0,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => (fourth as i32) < 0,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => (third as i32) < 0,
        _ => false,
    }
}

/// Calls whose positive result is an event count, which a signal cannot cut short.
fn counts_events(number: c_long) -> bool {
    use libc::*;
    #[cfg(target_arch = "x86_64")]
    if [SYS_poll, SYS_select, SYS_epoll_wait].contains(&number) {
        return true;
    }
    [SYS_ppoll, SYS_pselect6, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_futex].contains(&number)
}

#[cfg(target_arch = "x86_64")]
fn returned(context: &ucontext_t, asleep_in: Option<Syscall>) -> Option<Returned> {
    use libc::{REG_RAX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSP};
    let [sp, pc, return_address, result, first, third_argument] =
        [REG_RSP, REG_RIP, REG_RCX, REG_RAX, REG_RDI, REG_RDX]
            .map(|index| context.uc_mcontext.gregs[index as usize] as u64);
    let call = asleep_in.filter(|call| {
        (call.stack_pointer, call.return_address, call.arguments[0]) == (sp, pc, first)
    });
    // The tracker's own sleep retries by itself, and may hold a lock that the report needs.
    let is_own_sleep = first == crate::sys::any_linux::futex::SLEEP_WORD.as_ptr().addr() as u64;
    // `syscall` leaves its return address in rcx.
    (pc == return_address && !is_own_sleep).then_some(Returned {
        result: result as i64,
        third_argument,
        call,
    })
}

#[cfg(target_arch = "x86_64")]
fn restart(context: &mut ucontext_t, call: Syscall) {
    let registers = &mut context.uc_mcontext.gregs;
    registers[libc::REG_RIP as usize] -= 2;
    registers[libc::REG_RAX as usize] = call.number as i64;
}

#[cfg(target_arch = "aarch64")]
fn returned(context: &ucontext_t, asleep_in: Option<Syscall>) -> Option<Returned> {
    use crate::sys::{cpu, linux::read_memory};
    const SVC: u32 = 0xd400_0001;
    let machine = &context.uc_mcontext;
    let before = (machine.pc as usize).wrapping_sub(4);
    // SAFETY: it is readable, and no other thread is running that could unmap it.
    let pair =
        read_memory::is_readable(before & !7).then(|| unsafe { cpu::load_word(before & !7) })?;
    let call = asleep_in.filter(|call| {
        (call.stack_pointer, call.return_address, call.number)
            == (machine.sp, machine.pc, machine.regs[8])
    });
    let (result, third_argument) = (machine.regs[0] as i64, machine.regs[2]);
    // A futex wait is repeated by its caller. It may be the tracker's own, under one of its locks.
    let is_futex = machine.regs[8] == libc::SYS_futex as u64;
    ((pair >> (before % 8 * 8)) as u32 == SVC && !is_futex).then_some(Returned {
        result,
        third_argument,
        call,
    })
}

#[cfg(target_arch = "aarch64")]
fn restart(context: &mut ucontext_t, call: Syscall) {
    context.uc_mcontext.pc -= 4;
    context.uc_mcontext.regs[0] = call.arguments[0];
}
