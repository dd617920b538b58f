//! What a stop would do to the system call that a thread waits in.
//!
//! The kernel restarts most calls after a handler that has `SA_RESTART`. signal(7) lists those that fail with
//! `EINTR` all the same, and those that return a short count.

use crate::sys::linux::read_memory::Copier;
use crate::sys::linux::tasks::Syscall;
use libc::c_long;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Wait {
    /// Started again, it ends just when and how it would have.
    Repeatable,
    /// The same, if it is given the rest of its timeout.
    Timed(Timeout),
    /// The same. The kernel leaves the rest, as of the interruption, in the `timespec` that this argument points to.
    Counting(usize),
    /// It would return early, or begin a timeout anew that is not among its arguments.
    Fragile,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Timeout {
    pub length: Duration,
    /// The index of the argument that has it.
    pub argument: usize,
    /// Whether that points to a `timespec`. If not, it is a number of milliseconds.
    pub is_pointer: bool,
}

#[expect(non_upper_case_globals, reason = "the numbers have the names that C gives them")]
pub fn of(call: &Syscall) -> Wait {
    use libc::*;
    let [first, second, third, fourth, ..] = call.arguments;
    let in_ms = |argument: usize| match u64::try_from(call.arguments[argument] as i32) {
        Ok(ms) => {
            Wait::Timed(Timeout { length: Duration::from_millis(ms), argument, is_pointer: false })
        }
        Err(_) => Wait::Repeatable,
    };
    let in_timespec = |argument: usize| match call.arguments[argument] {
        0 => Wait::Repeatable,
        address => timespec_at(address as usize).map_or(Wait::Fragile, |length| {
            Wait::Timed(Timeout { length, argument, is_pointer: true })
        }),
    };
    let waits_for_all = |flags: u64| flags as i32 & MSG_WAITALL != 0;
    match call.number as c_long {
        // The other operations take a deadline.
        SYS_futex if second as i32 & 127 == FUTEX_WAIT => in_timespec(3),
        SYS_nanosleep if first == second => Wait::Counting(0),
        SYS_clock_nanosleep if second as i32 & TIMER_ABSTIME != 0 => Wait::Repeatable,
        SYS_clock_nanosleep if third == fourth => Wait::Counting(2),
        SYS_ppoll if third != 0 => Wait::Counting(2),
        SYS_pselect6 if call.arguments[4] != 0 => Wait::Counting(4),
        // A wait goes on in this call after `SIGSTOP`. Returning from a handler makes the kernel forget it.
        SYS_restart_syscall => Wait::Fragile,
        SYS_nanosleep => in_timespec(0),
        SYS_clock_nanosleep => match first as i32 {
            CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME => in_timespec(2),
            _ => Wait::Fragile,
        },
        SYS_rt_sigtimedwait => in_timespec(2),
        SYS_epoll_pwait2 | SYS_semtimedop => in_timespec(3),
        SYS_epoll_pwait => in_ms(3),
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait => in_ms(3),
        #[cfg(target_arch = "x86_64")]
        SYS_poll => in_ms(2),
        SYS_recvfrom if waits_for_all(fourth) => Wait::Fragile,
        SYS_recvmsg if waits_for_all(third) => Wait::Fragile,
        SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_accept | SYS_accept4 => {
            if has_receive_timeout(first as i32) {
                Wait::Fragile
            } else {
                Wait::Repeatable
            }
        }
        SYS_write | SYS_writev | SYS_pwritev2 | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => {
            Wait::Fragile
        }
        SYS_recvmmsg | SYS_connect | SYS_close | SYS_ioctl | SYS_splice | SYS_tee
        | SYS_vmsplice => Wait::Fragile,
        SENDFILE | SYS_io_getevents | IO_PGETEVENTS | SYS_io_uring_enter => Wait::Fragile,
        _ => Wait::Repeatable,
    }
}

/// For a process that may not read its own threads' calls, as after it has changed its user: whether a thread
/// that sleeps in this function of the kernel's is in a call that can be told from its registers and started again.
pub fn is_repeatable_in(function: &[u8]) -> bool {
    let names = ["futex", "poll", "select", "nanosleep", "sigtimedwait", "do_wait", "pipe_read"];
    let known = if cfg!(target_arch = "x86_64") { &names[..] } else { &names[..1] };
    known.iter().any(|name| memchr::memmem::find(function, name.as_bytes()).is_some())
}

/// The libc crate lacks these on some targets.
const SENDFILE: c_long = if cfg!(target_arch = "x86_64") { 40 } else { 71 };
const IO_PGETEVENTS: c_long = if cfg!(target_arch = "x86_64") { 333 } else { 292 };

fn timespec_at(address: usize) -> Option<Duration> {
    let mut words = [0; 2];
    (Copier::new()?.copy(address, &mut words) == words.len()).then_some(())?;
    Duration::from_secs(words[0] as u64).checked_add(Duration::from_nanos(words[1] as u64))
}

fn has_receive_timeout(descriptor: i32) -> bool {
    let (mut time, mut length) = ([0_i64; 2], 16);
    // SAFETY: the kernel writes a `timeval` of at most that length. It fails on what is no socket.
    unsafe {
        let value = time.as_mut_ptr().cast();
        libc::getsockopt(descriptor, libc::SOL_SOCKET, libc::SO_RCVTIMEO, value, &mut length)
    };
    time != [0; 2]
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsRawFd;

    fn wait_in(number: c_long, given: &[u64]) -> Wait {
        let mut call = Syscall { number: number as u64, ..Syscall::default() };
        call.arguments[..given.len()].copy_from_slice(given);
        of(&call)
    }

    #[test]
    fn a_timeout_is_found_wherever_it_is() {
        let length = Duration::from_millis(1500);
        let timed = |argument, is_pointer| Wait::Timed(Timeout { length, argument, is_pointer });
        assert_eq!(wait_in(libc::SYS_epoll_pwait, &[0, 0, 0, 1500]), timed(3, false));
        assert_eq!(wait_in(libc::SYS_epoll_pwait, &[0, 0, 0, u32::MAX.into()]), Wait::Repeatable);
        let time = [1_u64, 500_000_000];
        let address = time.as_ptr().expose_provenance() as u64;
        assert_eq!(wait_in(libc::SYS_nanosleep, &[address]), timed(0, true));
        assert_eq!(wait_in(libc::SYS_nanosleep, &[address, address]), Wait::Counting(0));

        let (socket, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
        let read = || wait_in(libc::SYS_read, &[socket.as_raw_fd() as u64]);
        assert_eq!(read(), Wait::Repeatable);
        socket.set_read_timeout(Some(length)).unwrap();
        assert_eq!(read(), Wait::Fragile);
    }
}
