//! The process's threads, as `/proc` shows them. Nothing here allocates.

use super::proc_file::{each_line, each_line_at, each_numbered, field, number, open, words};
use super::sandbox::Confinement;

/// Calls `visit` with the id that `/proc` lists for each thread. False if they cannot be listed.
pub fn each_thread(mut visit: impl FnMut(i32)) -> bool {
    open(c"/proc/self/task").is_some_and(|folder| each_numbered(&folder, |id, _| visit(id)))
}

/// Whether `/proc` is that of an outer PID namespace, so that its ids are not the process's own.
pub fn is_proc_outer() -> bool {
    let mut is_outer = false;
    each_line(c"/proc/self/status", |line| {
        is_outer |= line.starts_with(b"NSpid:") && words(line).count() > 2;
    });
    is_outer
}

/// Whether the kernel runs the thread for its own work, as for io_uring. It has no stack or
/// registers of the program's, and takes no signal.
pub fn is_kernel_worker(thread: i32) -> bool {
    /// `PF_IO_WORKER` and `PF_USER_WORKER`.
    const WORKER_FLAGS: u64 = 0x4010;
    stat_field(thread, 9).is_some_and(|flags| flags & WORKER_FLAGS != 0)
}

pub fn last_processor(thread: i32) -> Option<usize> {
    stat_field(thread, 39).map(|processor| processor as usize)
}

/// A field of the thread's `stat` file, by its number in proc_pid_stat(5).
fn stat_field(thread: i32, field: usize) -> Option<u64> {
    let mut value = None;
    // The second field is the name, which may itself have spaces and brackets.
    each_line_of(thread, "stat", |line| {
        let after_name = line.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        value = words(after_name).nth(field - 3).and_then(|digits| number(digits, 10));
    });
    value
}

fn each_line_of(thread: i32, file: &str, visit: impl FnMut(&[u8])) -> bool {
    each_line_at(format_args!("/proc/self/task/{thread}/{file}"), visit)
}

/// What a thread's `status` file says of its ability to answer a signal.
#[derive(Default)]
pub struct Status {
    /// Its id in the process's own PID namespace.
    pub own_id: Option<i32>,
    pub is_readable: bool,
    pub has_ended: bool,
    /// On a processor, or waiting for one.
    pub is_running: bool,
    /// In a wait that a signal would end.
    pub is_interruptible: bool,
    /// Signal `n` is bit `n - 1`.
    pub blocked_signals: u64,
    pub confinement: Confinement,
    /// How often it has gone to sleep.
    pub sleeps: u64,
}

pub fn status(thread: i32) -> Status {
    let mut status = Status::default();
    status.is_readable = each_line_of(thread, "status", |line| {
        status.has_ended |= line.starts_with(b"State:\tZ") || line.starts_with(b"State:\tX");
        status.is_running |= line.starts_with(b"State:\tR");
        status.is_interruptible |= line.starts_with(b"State:\tS");
        status.blocked_signals = field(line, "SigBlk:", 16).unwrap_or(status.blocked_signals);
        status.confinement.read(line);
        status.sleeps = field(line, "voluntary_ctxt_switches:", 10).unwrap_or(status.sleeps);
        if line.starts_with(b"NSpid:") {
            status.own_id = words(line).last().and_then(|id| number(id, 10)).map(|id| id as i32);
        }
    });
    status
}

/// For an id in the process's own PID namespace.
pub fn exists(own_id: i32) -> bool {
    // SAFETY: signal 0 is never delivered; this only asks whether the thread exists.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), own_id, 0) == 0 }
}

/// A system call that a thread is asleep in.
#[derive(Clone, Copy, Default)]
pub struct Syscall {
    pub number: u64,
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
    pub return_address: u64,
}

pub fn current_syscall(thread: i32) -> Option<Syscall> {
    fn parse(line: &[u8]) -> Option<Syscall> {
        let mut words = words(line);
        let mut call = Syscall { number: number(words.next()?, 10)?, ..Syscall::default() };
        let rest = [&mut call.stack_pointer, &mut call.return_address];
        for field in call.arguments.iter_mut().chain(rest) {
            *field = number(words.next()?, 16)?;
        }
        Some(call)
    }
    let mut call = None;
    each_line_of(thread, "syscall", |line| call = parse(line));
    call
}

/// Whether [`current_syscall`] can tell anything. The files are root's once the process has changed its user.
pub fn can_read_syscalls() -> bool {
    open(c"/proc/thread-self/syscall").is_some()
}

/// Calls `visit` with the name of the kernel's function in which the thread sleeps.
pub fn sleeps_in(thread: i32, visit: impl FnMut(&[u8])) {
    each_line_of(thread, "wchan", visit);
}

/// Whether every thread but that many has ended.
pub fn has_only(threads: usize) -> bool {
    let mut live = 0;
    status(std::process::id() as i32).has_ended
        && each_thread(|thread| live += usize::from(!status(thread).has_ended))
        && live <= threads
}
