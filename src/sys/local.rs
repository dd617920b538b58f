//! Every thread-local that an allocator call can need, in one struct behind one accessor.
//!
//! The struct has no destructor and starts as zeros, so it can be used at any time in a thread's life.
//! Each field belongs to the one module that its comment names, which gives it its type and meaning.

use std::cell::Cell;
use std::sync::atomic::AtomicPtr;

#[repr(C)]
#[allow(dead_code, reason = "each platform uses its own part")]
pub struct Local {
    /// `internal::route`: what the shim does with the next call, and the jobs that wait for a return.
    pub route: Cell<u8>,
    pub deferred_jobs: AtomicPtr<()>,
    /// `internal::route`: how many calls of the inner allocator are under way.
    pub inner_calls: Cell<u32>,
    /// `internal::in_allocator`: the work that the next allocation is to run.
    pub errand: Cell<*mut ()>,
    /// `internal::arena`: whether the thread may hold a lock of the arena.
    pub holds_arena: Cell<bool>,
    /// `ledger::threads::guard`: the thread's own state, and the part that other threads may read.
    pub state: Cell<*mut ()>,
    pub shared_state: Cell<*const ()>,
    /// `ledger::threads::guard`: whether the thread is exiting, and the tag that it had then.
    pub has_ended: Cell<bool>,
    pub last_tag: Cell<u32>,
    /// `sys::thread`: marks the thread's stack as dead, until a new thread gets it.
    pub tombstone: Cell<u32>,
    /// `heap::slow_path`: whether the thread has begun to start the tracker.
    pub is_starting: Cell<bool>,
    /// `capture::libc::next`: whether the thread is looking up the real allocator.
    pub is_looking_up: Cell<bool>,
    /// `capture::gpu`: in a call of a driver, the bytes that it is allocating, or `usize::MAX`.
    pub driver_bytes: Cell<usize>,
    /// `capture::intent`: what a wrapper has said of the block that it is making.
    pub intent: Cell<*const ()>,
    /// `lifecycle::fork`: whether the thread has taken every lock for a fork.
    pub holds_all_locks: Cell<bool>,
    pub route_before_fork: Cell<u8>,
    /// `sys::signals`: whether this is a thread of the tracker's, which blocks every signal.
    pub is_own_thread: Cell<bool>,
    /// `sys::caller_frame`: whether the thread has called `exit` or `ExitProcess`, and from where.
    #[cfg(windows_sys)]
    pub exit_caller: Cell<(bool, super::windows::Caller)>,
}

/// The calling thread's struct. `Local` is not `Sync`, so the reference cannot leave the thread.
#[inline(always)]
pub fn get() -> &'static Local {
    // SAFETY: the struct lives as long as the thread, and zeros are a valid value of it.
    unsafe { &*address() }
}

impl Local {
    /// An address that no other live thread has, and at a fixed offset in this module's thread-locals.
    #[inline(always)]
    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

#[cfg(not(any(static_tls, all(windows_sys, target_env = "gnu"))))]
#[inline(always)]
fn address() -> *const Local {
    // SAFETY: zeros are a valid value of every field.
    thread_local!(static LOCAL: Local = const { unsafe { std::mem::zeroed() } });
    LOCAL.with(std::ptr::from_ref)
}

/// In a shared library the usual access calls `__tls_get_addr`, which can call `malloc` and `free`. A
/// preloaded copy defines those, so it uses the initial-exec model, which makes no call. Other libraries
/// must not, since `dlopen` could refuse them. On aarch64 a preloaded library makes no such call anyway.
#[cfg(static_tls)]
#[inline(always)]
fn address() -> *const Local {
    let address;
    // SAFETY: this adds the variable's offset to the thread pointer.
    unsafe {
        std::arch::asm!("mov {0}, [rip + memledger_local@GOTTPOFF]", "add {0}, fs:0", out(reg) address,
            options(nostack, nomem, pure));
    }
    address
}

#[cfg(static_tls)]
std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits; .balign 8; .globl memledger_local; .hidden memledger_local",
    "memledger_local: .zero {}; .popsection",
    const size_of::<Local>(),
);

/// With the GNU toolchain, std looks a thread-local up by `TlsGetValue`. That clears the thread's last
/// error, and its block is freed while the thread may still allocate. So this uses the image's section.
#[cfg(all(windows_sys, target_env = "gnu"))]
#[inline(always)]
fn address() -> *const Local {
    #[unsafe(link_section = ".tls$")]
    static mut FIRST_VALUE: std::mem::MaybeUninit<Local> = std::mem::MaybeUninit::zeroed();
    unsafe extern "C" {
        /// The image's TLS directory, which starts with the section's address.
        static _tls_used: usize;
        static _tls_index: u32;
    }
    let copies: *const usize;
    // SAFETY: the thread's environment block has an array of its copies of each image's section.
    unsafe {
        std::arch::asm!("mov {}, gs:[0x58]", out(reg) copies, options(nostack, readonly, preserves_flags));
        let offset = (&raw const FIRST_VALUE).addr() - _tls_used;
        (copies.add(_tls_index as usize).read() + offset) as *const Local
    }
}
