//! The process's threads, as `/proc` shows them. Nothing here allocates.

use super::proc_file::{each_line, each_numbered, field, number, open, words};
use std::ffi::CStr;
use std::io::Write;

/// Shows `visit` the id of each thread. False if they cannot be listed.
pub fn each_thread(mut visit: impl FnMut(i32)) -> bool {
    open(c"/proc/self/task").is_some_and(|folder| each_numbered(&folder, |id, _| visit(id)))
}

fn each_line_of(thread: i32, file: &str, visit: impl FnMut(&[u8])) -> bool {
    let mut path = [0u8; 64];
    write!(&mut path[..], "/proc/self/task/{thread}/{file}").is_ok()
        && CStr::from_bytes_until_nul(&path).is_ok_and(|path| each_line(path, visit))
}

/// Whether a thread could answer a signal.
#[derive(PartialEq, Eq)]
pub enum Receptiveness {
    Ended,
    Blocking,
    Open,
}

pub fn receptiveness(thread: i32, signal: i32) -> Receptiveness {
    let (mut ended, mut blocked) = (false, 0);
    let readable = each_line_of(thread, "status", |line| {
        ended |= line.starts_with(b"State:\tZ") || line.starts_with(b"State:\tX");
        blocked = field(line, "SigBlk:", 16).unwrap_or(blocked);
    });
    // SAFETY: signal 0 is never delivered; this only asks whether the thread exists.
    let exists = || unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread, 0) } == 0;
    if ended || !readable && !exists() {
        Receptiveness::Ended
    } else if blocked >> (signal - 1) & 1 == 1 {
        Receptiveness::Blocking
    } else {
        Receptiveness::Open
    }
}

/// A system call that a thread is asleep in.
#[derive(Clone, Copy, Default)]
pub struct Syscall {
    pub number: u64,
    pub first_argument: u64,
    pub stack_pointer: u64,
    pub return_address: u64,
}

pub fn current_syscall(thread: i32) -> Option<Syscall> {
    fn parse(line: &[u8]) -> Option<Syscall> {
        let mut words = words(line);
        Some(Syscall {
            number: number(words.next()?, 10)?,
            first_argument: number(words.next()?, 16)?,
            stack_pointer: number(words.nth(5)?, 16)?,
            return_address: number(words.next()?, 16)?,
        })
    }
    let mut call = None;
    each_line_of(thread, "syscall", |line| call = parse(line));
    call
}
