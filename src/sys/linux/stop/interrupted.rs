//! Hiding the stop from a thread that was in a system call.
//!
//! The kernel restarts some calls after a signal. Others fail with `EINTR`, or return a short
//! count. A failed call is restarted if its number is known. Otherwise the final stop holds the thread in the
//! handler, so that it never sees the result.

use super::waits::{self, Timeout, Wait};
use crate::sys::linux::tasks::Syscall;
use crate::sys::{cpu, linux::read_memory, monotonic_ns};
use libc::{c_long, ucontext_t};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// Tells whether an address is in the code of the C library.
pub type IsInCLibrary<'a> = &'a dyn Fn(usize) -> bool;

/// A thread that the signal reached just as a system call returned.
struct Returned {
    result: i64,
    /// For most reads and writes, the number of bytes requested.
    third_argument: u64,
    /// The call, if it is known.
    call: Option<Syscall>,
}

/// When a thread's wait began: if it is the one that it was seen in, and at the latest if it is another.
#[derive(Clone, Copy)]
pub struct Began {
    pub seen_ns: u64,
    pub other_ns: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Repair {
    NotNeeded,
    Restarted,
    /// The thread could see the interruption.
    Visible,
}

static FAILED_CALLS: AtomicUsize = AtomicUsize::new(0);

/// How many calls have failed with `EINTR` because of a stop that was to be hidden.
pub fn failed_calls() -> usize {
    FAILED_CALLS.load(SeqCst)
}

/// Restarts the interrupted call if possible. With `began`, it gets only the rest of its timeout.
pub fn repair(
    context: &mut ucontext_t,
    asleep_in: Option<Syscall>,
    began: Option<Began>,
    is_in_c_library: IsInCLibrary<'_>,
) -> Repair {
    let Some(Returned { result, third_argument, call }) = returned(context, asleep_in) else {
        return Repair::NotNeeded;
    };
    if result != -i64::from(libc::EINTR) {
        let may_be_short = (1..=i32::MAX.into()).contains(&result)
            && result as u64 != third_argument
            && call.is_none_or(|call| !counts_events(call.number as c_long));
        return if may_be_short { Repair::Visible } else { Repair::NotNeeded };
    }
    // These two take effect even when they fail with `EINTR`.
    let can_repeat =
        |call: &Syscall| ![libc::SYS_close, libc::SYS_connect].contains(&(call.number as c_long));
    let Some(mut call) = call.filter(can_repeat) else {
        FAILED_CALLS.fetch_add(began.is_some().into(), SeqCst);
        return Repair::Visible;
    };
    match began.map(|began| (began, waits::of(&call))) {
        Some((began, Wait::Timed(timeout))) if may_change_arguments(&call, is_in_c_library) => {
            let is_seen = asleep_in.is_none_or(|seen| seen.arguments == call.arguments);
            let began_ns = if is_seen { began.seen_ns } else { began.other_ns };
            call.arguments[timeout.argument] = rest_of(timeout, began_ns);
        }
        Some((began, Wait::Counting(argument))) => shorten(&call, argument, began.other_ns),
        _ => {}
    }
    restart(context, call);
    Repair::Restarted
}

/// Takes the time since `stopped_ns` off the rest that the kernel has written.
fn shorten(call: &Syscall, argument: usize, stopped_ns: u64) {
    /// A `timespec` this near is on the thread's stack, and so can be written to.
    const NEAR_BYTES: u64 = 1024;
    let address = call.arguments[argument];
    if address.wrapping_sub(call.stack_pointer) < NEAR_BYTES && address.is_multiple_of(8) {
        // SAFETY: the kernel has just written it, and its thread is stopped.
        let time =
            unsafe { &mut *std::ptr::with_exposed_provenance_mut::<[u64; 2]>(address as usize) };
        let rest = Duration::from_secs(time[0]).saturating_add(Duration::from_nanos(time[1]));
        let rest =
            rest.saturating_sub(Duration::from_nanos(monotonic_ns().saturating_sub(stopped_ns)));
        *time = [rest.as_secs(), rest.subsec_nanos().into()];
    }
}

/// A system call keeps its arguments' registers, and inline code may rely on that. A function's caller cannot.
pub fn may_change_arguments(call: &Syscall, is_in_c_library: IsInCLibrary<'_>) -> bool {
    const RET: u8 = 0xc3;
    let next = call.return_address as usize;
    is_in_c_library(next) || cfg!(target_arch = "x86_64") && byte_at(next) == Some(RET)
}

/// The argument that gives a call the rest of its timeout.
fn rest_of(timeout: Timeout, began_ns: u64) -> u64 {
    /// The kernel copies a `timespec` as the call starts, long before its place is used again.
    static TIMES: [[AtomicU64; 2]; 4096] = [const { [const { AtomicU64::new(0) }; 2] }; _];
    static USED: AtomicUsize = AtomicUsize::new(0);
    let waited = Duration::from_nanos(monotonic_ns().saturating_sub(began_ns));
    let rest = timeout.length.saturating_sub(waited);
    if !timeout.is_pointer {
        return rest.as_nanos().div_ceil(1_000_000) as u64;
    }
    let time = &TIMES[USED.fetch_add(1, SeqCst) % TIMES.len()];
    time[0].store(rest.as_secs(), SeqCst);
    time[1].store(rest.subsec_nanos().into(), SeqCst);
    time.as_ptr().expose_provenance() as u64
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

/// For code that a thread is running, or its stack. Neither is unmapped under it.
fn word_at(address: usize) -> Option<usize> {
    // SAFETY: it is aligned and readable.
    read_memory::is_readable(address & !7).then(|| unsafe { cpu::load_word(address & !7) })
}

fn byte_at(address: usize) -> Option<u8> {
    word_at(address).map(|word| word.to_le_bytes()[address % 8])
}

#[cfg(target_arch = "x86_64")]
const ARGUMENTS: [i32; 6] =
    [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX, libc::REG_R10, libc::REG_R8, libc::REG_R9];

#[cfg(target_arch = "x86_64")]
fn returned(context: &ucontext_t, asleep_in: Option<Syscall>) -> Option<Returned> {
    use libc::{REG_RAX, REG_RCX, REG_RIP, REG_RSP};
    let read = |index: i32| context.uc_mcontext.gregs[index as usize] as u64;
    let ([sp, pc, result], arguments) =
        ([REG_RSP, REG_RIP, REG_RAX].map(read), ARGUMENTS.map(read));
    // The tracker's own sleep retries by itself, and may hold a lock that the report needs.
    let is_own_sleep =
        arguments[0] == crate::sys::any_linux::futex::SLEEP_WORD.as_ptr().addr() as u64;
    // `syscall` leaves its return address in rcx.
    (pc == read(REG_RCX) && !is_own_sleep).then_some(())?;
    // From glibc 2.41 many calls return to one address, so every argument has to agree.
    let seen = asleep_in.filter(|call| {
        (call.stack_pointer, call.return_address, call.arguments) == (sp, pc, arguments)
    });
    let has_failed = result as i64 == -i64::from(libc::EINTR);
    let number =
        seen.map(|call| call.number).or_else(|| has_failed.then(|| lost_number(pc, sp))?);
    let call =
        number.map(|number| Syscall { number, arguments, stack_pointer: sp, return_address: pc });
    Some(Returned { result: result as i64, third_argument: arguments[2], call })
}

/// The number of a wait that a thread began after it was last looked at. The result has overwritten it.
#[cfg(target_arch = "x86_64")]
fn lost_number(pc: u64, sp: u64) -> Option<u64> {
    use libc::*;
    const MOVE_TO_EAX: u8 = 0xb8;
    const WAITS: [c_long; 22] = [
        SYS_write,
        SYS_writev,
        SYS_readv,
        SYS_poll,
        SYS_ppoll,
        SYS_select,
        SYS_pselect6,
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_futex,
        SYS_pause,
        SYS_rt_sigsuspend,
        SYS_rt_sigtimedwait,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_accept,
        SYS_accept4,
        SYS_sendto,
        SYS_sendmsg,
    ];
    let (pc, sp, is_wait) = (pc as usize, sp as usize, |it: &u64| WAITS.contains(&(*it as c_long)));
    // Up to 2.40, glibc loads the number just before the call, or before loading a few arguments.
    let loaded = (7..32).find_map(|back| {
        let bytes = [0, 1, 2, 3, 4].map(|at| byte_at(pc - back + at));
        let [Some(MOVE_TO_EAX), Some(low), Some(high), Some(0), Some(0)] = bytes else {
            return None;
        };
        Some(u16::from_le_bytes([low, high]).into())
    });
    // Later versions pass it down through two functions, each time as the argument above the return address.
    let passed = || {
        let is_code = |word: usize| word.abs_diff(pc) < 2 << 20;
        let mut above_returns = (1..8).filter_map(|index| {
            word_at(sp + 8 * index).filter(|&it| is_code(it))?;
            word_at(sp + 8 * index + 8).map(|it| it as u64)
        });
        let is_in_glibcs_stub = cfg!(glibc) && byte_at(pc) == Some(0xc3);
        is_in_glibcs_stub.then(|| above_returns.find(is_wait))?
    };
    loaded.filter(is_wait).or_else(passed)
}

#[cfg(target_arch = "x86_64")]
fn restart(context: &mut ucontext_t, call: Syscall) {
    let registers = &mut context.uc_mcontext.gregs;
    registers[libc::REG_RIP as usize] -= 2;
    registers[libc::REG_RAX as usize] = call.number as i64;
    for (register, argument) in ARGUMENTS.into_iter().zip(call.arguments) {
        registers[register as usize] = argument as i64;
    }
}

/// Whether the thread is about to start a wait again that a handler without `SA_RESTART` would have ended.
#[cfg(target_arch = "x86_64")]
pub fn was_restarted_by_kernel(context: &ucontext_t) -> bool {
    use libc::*;
    let registers = &context.uc_mcontext.gregs;
    registers[REG_RCX as usize].wrapping_sub(registers[REG_RIP as usize]) == 2
        && [
            SYS_read,
            SYS_readv,
            SYS_recvfrom,
            SYS_recvmsg,
            SYS_accept,
            SYS_accept4,
            SYS_wait4,
            SYS_waitid,
        ]
        .contains(&registers[REG_RAX as usize])
}

/// Makes the call that is about to start again fail with `EINTR`.
#[cfg(target_arch = "x86_64")]
pub fn fail(context: &mut ucontext_t) {
    context.uc_mcontext.gregs[libc::REG_RIP as usize] += 2;
    context.uc_mcontext.gregs[libc::REG_RAX as usize] = -i64::from(libc::EINTR);
}

/// The registers do not tell.
#[cfg(target_arch = "aarch64")]
pub fn was_restarted_by_kernel(_: &ucontext_t) -> bool {
    false
}

#[cfg(target_arch = "aarch64")]
pub fn fail(context: &mut ucontext_t) {
    context.uc_mcontext.pc += 4;
    context.uc_mcontext.regs[0] = -i64::from(libc::EINTR) as u64;
}

#[cfg(target_arch = "aarch64")]
fn returned(context: &ucontext_t, asleep_in: Option<Syscall>) -> Option<Returned> {
    const SVC: u32 = 0xd400_0001;
    let machine = &context.uc_mcontext;
    let before = (machine.pc as usize).wrapping_sub(4);
    let pair = word_at(before)?;
    let mut call = asleep_in.filter(|call| {
        (call.stack_pointer, call.return_address, call.number)
            == (machine.sp, machine.pc, machine.regs[8])
    });
    // The result has overwritten only the first argument.
    call.iter_mut().for_each(|call| call.arguments[1..].copy_from_slice(&machine.regs[1..6]));
    let (result, third_argument) = (machine.regs[0] as i64, machine.regs[2]);
    // The tracker's own sleep retries by itself, and may hold a lock that the report needs.
    let own_word = crate::sys::any_linux::futex::SLEEP_WORD.as_ptr().addr() as u64;
    let may_be_own_sleep = machine.regs[8] == libc::SYS_futex as u64
        && call.is_none_or(|it| it.arguments[0] == own_word);
    ((pair >> (before % 8 * 8)) as u32 == SVC && !may_be_own_sleep).then_some(Returned {
        result,
        third_argument,
        call,
    })
}

#[cfg(target_arch = "aarch64")]
fn restart(context: &mut ucontext_t, call: Syscall) {
    context.uc_mcontext.pc -= 4;
    context.uc_mcontext.regs[..6].copy_from_slice(&call.arguments);
}
