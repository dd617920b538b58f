//! Everything that the tracker asks of the system, with the contract of each primitive.
//!
//! Every target supplies the functions in `contract!`: Linux through `linux` and a C library's
//! module, Windows through `windows`, the others through `fallback`. Unless its contract says
//! otherwise, a function takes no lock and does not allocate. Those that the allocation path calls
//! also preserve `errno`. What only some targets have is exported at the end, by capability.

/// What reports on a signal need. Every Linux has it, whatever its processor and C library.
#[cfg(target_os = "linux")]
mod any_linux {
    pub mod errno;
    pub mod futex;
    pub mod signals;
}
#[cfg(linux_sys)]
#[cfg_attr(target_env = "gnu", path = "glibc/mod.rs")]
#[cfg_attr(target_env = "musl", path = "musl/mod.rs")]
mod c_library;
pub mod cpu;
#[cfg(not(any(linux_sys, windows_sys)))]
mod fallback;
#[cfg(linux_sys)]
mod linux;
pub mod local;
#[cfg(any(linux_sys, windows_sys))]
mod mapping;
#[cfg(not(unix))]
mod not_unix;
/// The part of the contract that POSIX is enough for.
#[cfg(unix)]
mod unix {
    pub mod fork;
    pub mod pages;
    pub mod stderr;
    pub mod stderr_file;
}
#[cfg(windows_sys)]
mod windows;

#[cfg(linux_sys)]
use linux as os;
#[cfg(windows_sys)]
use {windows as os, windows::c_library};

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, OsString};
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

mod backend {
    #[cfg(target_os = "linux")]
    pub use super::any_linux::futex::sleep;
    #[cfg(not(any(linux_sys, windows_sys)))]
    pub use super::fallback::*;
    #[cfg(not(unix))]
    pub use super::not_unix::*;
    #[cfg(windows_sys)]
    pub use super::os::exit::*;
    #[cfg(linux_sys)]
    pub use super::os::sandbox::*;
    #[cfg(unix)]
    pub use super::unix::{
        fork::{
            announce_process, is_privileged, is_unannounced_child, spawn_detached,
            without_cancellation,
        },
        stderr::*,
        stderr_file::note_stderr,
    };
    #[cfg(any(linux_sys, windows_sys))]
    pub use super::{
        c_library::*,
        os::{clock::*, memory::*, modules::*, process::*, side_stack::*, thread::*},
    };
    #[cfg(not(any(target_os = "linux", windows_sys)))]
    pub use std::thread::sleep;
}

/// The program, or a library that it has loaded.
#[derive(Clone, Default)]
#[cfg_attr(not(leak_scan), allow(dead_code))]
pub struct LoadedModule {
    pub path: String,
    pub build_id: Option<Vec<u8>>,
    /// Tells it from other builds, even without a build id.
    pub identity: u64,
    /// Load bias: run-time address minus the address in the file.
    pub bias: usize,
    pub addresses: Range<usize>,
    /// Where its rules for unwinding are found, or 0.
    pub unwind_tables: usize,
    /// The parts that have constants from its file, and no variables. Only ELF tells.
    pub constants: Vec<Range<usize>>,
    /// Its thread-locals, for the calling thread. Empty if that has none.
    pub thread_locals: Range<usize>,
}

/// The bytes that `malloc` has obtained from the system.
#[derive(Clone, Copy)]
pub struct MallocUsage {
    pub in_arenas: u64,
    /// In large blocks that have a mapping each.
    pub mapped_alone: u64,
    /// The part of `in_arenas` that is in use.
    #[cfg_attr(not(linux_sys), allow(dead_code))]
    pub used_in_arenas: u64,
}

/// A thread's name, padded with zeros.
pub type ThreadName = [u8; 16];

/// Declares functions that the backend supplies.
macro_rules! contract {
    ($($(#[$about:meta])* fn $name:ident $(<$generic:ident>)? ($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        $(#[$about])*
        #[inline(always)]
        pub fn $name $(<$generic>)? ($($argument: $type),*) $(-> $result)? {
            backend::$name($($argument),*)
        }
    )*};
}

contract! {
    /// Nanoseconds on a monotonic clock. In `fallback`, the first call allocates.
    fn monotonic_ns() -> u64;
    /// Milliseconds on a cheap clock that wraps and may advance only once per kernel tick.
    fn coarse_ms() -> u32;
    /// Makes [`coarse_ms`] cheaper from now on, if it can. Takes the loader's lock.
    fn use_vdso_clock();
    /// Never panics, and on Linux works in a signal handler.
    fn sleep(duration: Duration);

    /// Maps `bytes` at a multiple of `align`, bypassing the global allocator. Both are multiples of
    /// the page size. It tries `hint` first, which must be aligned too. See [`MAPS_ARE_ZEROED`].
    fn map(bytes: usize, align: usize, hint: Option<usize>) -> Option<NonNull<u8>>;
    /// Commits pages that are about to be filled, to save a fault for each. It may do nothing.
    fn prefault(start: NonNull<u8>, bytes: usize);
    /// Whether the process could map that many more bytes. True if that is not known.
    fn has_room_for(bytes: usize) -> bool;
    /// The lower of `ulimit -v` and `ulimit -d`, in bytes. `None` if unlimited or unknown.
    fn address_space_limit() -> Option<usize>;
    /// Current and peak resident set size, where known.
    fn resident_bytes() -> (Option<u64>, Option<u64>);
    /// Whether `malloc` returns glibc chunks, each preceded by its header. Calls `malloc`.
    fn malloc_gives_chunks() -> bool;
    /// `malloc`'s own figures, if it is safe to ask. Takes its locks.
    fn malloc_usage() -> Option<MallocUsage>;

    /// An environment variable. Allocates. On Linux it avoids std's lock, which may be held.
    fn variable(name: &CStr) -> Option<OsString>;
    /// Whether the process has elevated privileges, as a setuid program does.
    fn is_privileged() -> bool;
    /// Notes the seccomp filters that the process starts under. Call it before `main`.
    fn note_inherited_sandbox();
    /// Whether this thread has a seccomp filter that the program installed.
    fn is_self_sandboxed() -> bool;

    /// The calling thread's name.
    fn thread_name() -> ThreadName;
    /// This thread's original stack (empty if unknown), and whether the program may have supplied
    /// it and so may reuse it after the thread exits. Calls `malloc`.
    fn stack_bounds() -> (Range<usize>, bool);
    /// The C library's thread descriptor, which holds the start argument and result. May be empty.
    #[cfg(leak_scan)]
    fn thread_descriptor() -> Range<usize>;
    /// Address of the last word in [`thread_descriptor`] that equals `value`, the start argument.
    fn find_start_argument(value: usize) -> Option<usize>;
    /// Registers `handler` to run when this thread exits. False on failure.
    fn at_thread_exit(handler: fn()) -> bool;
    /// Runs `work` on a large stack of the tracker's own, or failing that on the caller's.
    fn on_side_stack<R>(work: impl FnOnce() -> R) -> R;
    /// Starts a thread without std, whose locks a forked child may find held. Calls `malloc`.
    #[cfg(has_fork)]
    fn spawn_detached(work: fn()) -> bool;

    /// Registers handlers to run before `fork`, and after it in the parent and in the child.
    #[cfg(has_fork)]
    fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn());
    /// Remembers that this is the process which the tracker knows of. Call it before `main`, and in the
    /// child after `fork`.
    fn announce_process();
    /// Whether this is a child that no fork handler saw, as after `_Fork` or a raw `clone`.
    fn is_unannounced_child() -> bool;
    /// Runs `work` so that none of its calls acts on a pending `pthread_cancel`.
    fn without_cancellation<R>(work: impl FnOnce() -> R) -> R;
    /// Has `report` called once, when the process ends normally. On Linux `.fini_array` does that.
    #[cfg(not(linux_sys))]
    fn report_at_exit(report: extern "C" fn());
    /// Call it during `exit`. If another thread can then get through `exit`, it runs `handler` first.
    fn at_next_exit(handler: extern "C" fn());
    /// Whether the system has already ended the other threads, perhaps while they held locks.
    fn are_others_gone() -> bool;
    /// Has `handler` called once they are, after any report, for the code that still runs then.
    #[cfg(windows_sys)]
    fn when_others_are_gone(handler: fn());
    /// Changes an exit status of 0 to `status`. Call it during `exit`. False if it cannot.
    fn replace_zero_exit_status(status: u8) -> bool;

    /// All modules, the program first, or none if not known. Takes the loader's lock and allocates.
    fn loaded_modules() -> Vec<LoadedModule>;
    /// The executable's path, even if it has been deleted or was run through the loader. Allocates.
    fn program_path() -> Option<String>;
    /// If this code is in a library, keeps `dlclose` from unloading it. Takes the loader's lock.
    fn keep_loaded();
    /// An address in each of three modules that are never unloaded: the one with this code, the program,
    /// and the C library. They are 0 where modules are not known.
    fn in_permanent_modules() -> [usize; 3];
    /// Whether this code is in the executable. True if that is not known.
    fn is_in_executable() -> bool;

    /// Notes which file standard error is. Call it before `main`. Allocates.
    fn note_stderr();
    /// Best-effort write, without std's lock. Ignores a closed or broken stream. On Unix it times out on
    /// one that nobody reads, and never writes to a file that merely got a closed one's number.
    fn write_stderr(text: &str);
    /// Writes a short line with a single `write`, for when a sandbox may kill on other calls.
    fn write_stderr_plainly(line: &str);
    /// Runs `write` so that a broken pipe or a file size limit gives an error, not a fatal signal.
    fn with_write_signals_ignored<R>(write: impl FnOnce() -> R) -> R;
}

/// Whether [`map`] returns zeroed memory.
pub const MAPS_ARE_ZEROED: bool = cfg!(any(unix, windows_sys));

/// Without a clock, [`monotonic_ns`] is always 0.
pub const HAS_CLOCK: bool = !cfg!(bare_wasm);

pub fn process_id() -> Option<u32> {
    (!cfg!(target_family = "wasm")).then(std::process::id)
}

/// # Safety
/// The memory came from [`map`] with this size and alignment, and is no longer used.
#[inline]
pub unsafe fn unmap(start: NonNull<u8>, bytes: usize, align: usize) {
    // SAFETY: the caller's promise.
    unsafe { backend::unmap(start, bytes, align) }
}

/// Whether the system allocator could give a block of that many bytes.
pub fn malloc_has_room_for(bytes: usize) -> bool {
    // SAFETY: the size is not zero, and the block is freed with its layout.
    Layout::array::<u8>(bytes.max(1)).is_ok_and(|layout| unsafe {
        let block = std::hint::black_box(System.alloc(layout));
        (!block.is_null()).then(|| System.dealloc(block, layout)).is_some()
    })
}

/// A deadline on the monotonic clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(u64);

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self(monotonic_ns().saturating_add(timeout.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    pub fn is_ahead(self) -> bool {
        monotonic_ns() < self.0
    }
}

/// [`coarse_ms`] for one thread. Only Linux has anything to keep at hand.
#[cfg(not(linux_sys))]
#[derive(Default)]
pub struct CoarseClock(());

#[cfg(not(linux_sys))]
impl CoarseClock {
    #[inline(always)]
    pub fn now_ms(&mut self) -> u32 {
        coarse_ms()
    }
}

#[cfg(linux_sys)]
pub use linux::clock::CoarseClock;

// Keeping the files of a process apart from those of the programs that it starts.
#[cfg(linux_sys)]
pub use linux::claims;

// Asking a running program.
#[cfg(linux_sys)]
pub use linux::{
    copy, descriptors,
    hidden_socket::{HiddenSocket, wait_until_ready},
    memory_limit::MemoryLimits,
};

#[cfg(linux_sys)]
pub use {
    linux::tasks::has_only as has_only_threads,
    unix::{fork::own_stack_tops, pages::reserve_round_addresses},
};

// Reports on a signal.
#[cfg(target_os = "linux")]
pub use any_linux::{errno::keeping_errno, futex::Wakeup, signals};

// The fast stack walk, and the leak scan.
#[cfg(leak_scan)]
pub use {
    c_library::{allocator, find_module, malloc_is_systems},
    mapping::{Pages, Rings},
    os::memory::{page_bytes, prefer_huge_pages},
    os::side_stack::{frame_left_at, side_stacks},
    os::{caller_frame, image, kernel_words, maps, read_memory},
    os::{
        signal_mask, stop,
        thread::{leave_mark, wipe_dead_stack},
    },
};

// Names from ELF files, and the parts of the resident size.
#[cfg(linux_sys)]
pub use linux::{file_view::FileView, memory::resident_in};

// Capture.
#[cfg(can_capture)]
pub(crate) use {
    c_library::{
        MALLOC_BEHIND_CAPTURE, imports, malloc_address, preloaded, stack_bounds_without_lock,
        symbols, wiping_call,
    },
    linux::weak::weak_function,
    linux::{mapped_file::*, thread::is_main_thread},
    linux::{memory::is_mapped, side_stack::on_spare_stack},
};

// The functions that the launcher's library defines.
#[cfg(has_fork)]
pub use unix::stderr_file::release_stderr;
#[cfg(has_launcher)]
pub use unix::{
    fork::is_announced_process,
    stderr_file::{forget_stderr_at, keep_stderr},
};
