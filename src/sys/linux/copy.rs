//! A copy-on-write copy of the process, which the program does not notice.
//!
//! A raw `clone` runs no fork handler. With no exit signal there is no `SIGCHLD`, and `wait` passes the child
//! over. The copy has one thread, and any lock of the C library's may be held in it for ever.

use super::{descriptors, errno::errno};
use crate::sys::unix::pages;
use crate::sys::{self, Deadline};
use std::io::{self, Write};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// A copy that is running, or has ended and is not yet waited for. Dropping this ends it.
pub struct Child(Option<i32>);

/// The first child in a new PID namespace is its `init`, after whose end the program could start no other.
pub fn would_start_a_namespace() -> bool {
    let link = |name| std::fs::read_link(format!("/proc/thread-self/ns/{name}")).ok();
    link("pid") != link("pid_for_children")
}

/// Proves that this is the copy, which must never return to the program.
pub struct InCopy {
    parent: u32,
}

pub enum Side {
    Process(Child),
    Copy(InCopy),
}

/// Returns in both, once the copy has an empty table of descriptors. The calling thread must have every signal
/// blocked. The others should be stopped: the kernel empties the table by copying it first, and a descriptor
/// that one of them closed meanwhile would stay open for that long.
pub fn make() -> io::Result<Side> {
    const LEAVING_TIMEOUT: Duration = Duration::from_millis(500);
    const POLL: Duration = Duration::from_micros(20);
    // It is gone from the copy before that looks at its memory.
    let mut shared = Mailbox::with_room(1).ok_or(io::ErrorKind::OutOfMemory)?;
    let byte = shared.open(1).ok_or(io::ErrorKind::OutOfMemory)?;
    // SAFETY: the byte is mapped for as long as `shared` lives, and both processes use it only through this.
    let has_left = unsafe { AtomicBool::from_ptr(byte.as_mut_ptr().cast()) };
    let mut side = make_sharing_descriptors()?;
    match &mut side {
        Side::Copy(_) => {
            descriptors::leave_programs();
            has_left.store(true, SeqCst);
            // If memory runs out, the kernel is to end the copy and not the program.
            let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        }
        Side::Process(child) => {
            let deadline = Deadline::after(LEAVING_TIMEOUT);
            while !has_left.load(SeqCst) && !child.has_ended() && deadline.is_ahead() {
                sys::sleep(POLL);
            }
        }
    }
    Ok(side)
}

/// A copy of the table of descriptors would keep each one open.
fn make_sharing_descriptors() -> io::Result<Side> {
    let (flags, parent) = (libc::CLONE_FILES | libc::CLONE_UNTRACED, std::process::id());
    // SAFETY: the child has memory of its own, and `InCopy` ends it.
    match unsafe { libc::syscall(libc::SYS_clone, flags as usize, 0usize, 0usize, 0usize, 0usize) }
    {
        0 => Ok(Side::Copy(InCopy { parent })),
        -1 => Err(io::Error::last_os_error()),
        id => Ok(Side::Process(Child(Some(id as i32)))),
    }
}

/// Whether a copy comes out of `work` alive. That shares the program's descriptors, so it must open nothing.
pub fn survives(work: fn()) -> bool {
    let _quiet = super::signal_mask::SignalsHeld::new();
    match (!would_start_a_namespace()).then(make_sharing_descriptors) {
        Some(Ok(Side::Copy(copy))) => copy.run(work),
        Some(Ok(Side::Process(mut child))) => child.wait(0) == Some(0),
        _ => false,
    }
}

impl InCopy {
    pub fn run(self, work: impl FnOnce()) -> ! {
        if detach_from(self.parent) {
            work();
        }
        end()
    }
}

/// A panic ends the copy here.
impl Drop for InCopy {
    fn drop(&mut self) {
        end()
    }
}

fn end() -> ! {
    loop {
        // SAFETY: it ends the copy, and runs nothing of the program's. The program may define `_exit`.
        unsafe { libc::syscall(libc::SYS_exit_group, 0) };
    }
}

/// False if the parent has ended already.
fn detach_from(parent: u32) -> bool {
    // A limit of 1 also stops a dump to a pipe, which ignores any other.
    let no_core = libc::rlimit { rlim_cur: 1, rlim_max: 1 };
    // SAFETY: these change only this process, and the pointers are valid for the calls.
    let parent_now = unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize);
        libc::prctl(libc::PR_SET_NAME, c"memledger-copy".as_ptr());
        libc::setrlimit(libc::RLIMIT_CORE, &no_core);
        libc::getppid()
    };
    parent_now as u32 == parent
}

impl Child {
    pub fn has_ended(&mut self) -> bool {
        self.wait(libc::WNOHANG);
        self.0.is_none()
    }

    /// Its status, if this call has seen it end.
    fn wait(&mut self, flags: i32) -> Option<i32> {
        let mut status = 0;
        // SAFETY: the pointer is valid for the call.
        let result = unsafe { libc::waitpid(self.0?, &mut status, flags | libc::__WCLONE) };
        if result > 0 || result < 0 && errno() != libc::EINTR {
            self.0 = None;
        }
        (result > 0).then_some(status)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        while let (false, Some(id)) = (self.has_ended(), self.0) {
            // SAFETY: the id is still the child's, since that has not been waited for.
            unsafe { libc::kill(id, libc::SIGKILL) };
            self.wait(0);
        }
    }
}

/// Shared memory in which a copy leaves its answer: a length, and then the bytes. Unlike a pipe, it needs no
/// descriptor. It is inaccessible until then, so that `mlockall` does not fill it.
pub struct Mailbox {
    start: NonNull<u8>,
    bytes: usize,
}

const MAILBOX_BYTES: usize = 256 << 20;
const LENGTH_BYTES: usize = size_of::<usize>();

impl Mailbox {
    pub fn new() -> Option<Self> {
        Self::with_room(MAILBOX_BYTES)
    }

    fn with_room(bytes: usize) -> Option<Self> {
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let place = pages::place_for(bytes);
        // SAFETY: a new mapping disturbs no other. The program may define `mmap`.
        let start = unsafe {
            libc::syscall(libc::SYS_mmap, place, bytes, libc::PROT_NONE, flags, -1, 0usize)
        };
        NonNull::new(start as *mut u8).filter(|_| start != -1).map(|start| Self { start, bytes })
    }

    /// The first `length` bytes. Only one process may use them at a time.
    fn open(&mut self, length: usize) -> Option<&mut [u8]> {
        let (start, access) = (self.start.as_ptr(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the bytes lie in the mapping, and are accessible once this has succeeded.
        unsafe {
            (length <= self.bytes && libc::syscall(libc::SYS_mprotect, start, length, access) == 0)
                .then(|| std::slice::from_raw_parts_mut(start, length))
        }
    }

    /// For the copy. Nothing is posted if `write` fails.
    pub fn post(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        let bytes = self.bytes;
        let Some(all) = self.open(bytes) else { return };
        let (length, mut rest) = all.split_at_mut(LENGTH_BYTES);
        if write(&mut rest).is_ok() {
            length.copy_from_slice(&(bytes - rest.len()).to_ne_bytes());
        }
    }

    /// For the process, once the copy has ended.
    pub fn collect(&mut self) -> Option<&[u8]> {
        let length = usize::from_ne_bytes(*self.open(LENGTH_BYTES)?.first_chunk()?);
        self.open(length)?.get(LENGTH_BYTES..)
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: `with_room` mapped it, and nothing borrows it.
        unsafe { pages::unmap(self.start, self.bytes, 0) };
    }
}
