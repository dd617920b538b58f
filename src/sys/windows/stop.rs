//! Suspending every other thread, so that memory does not change during a scan.

use super::Registers;
use crate::sys::Deadline;
use std::cell::Cell;
use std::ops::Range;
use windows_sys::Win32::Foundation::{
    CloseHandle, ERROR_INVALID_PARAMETER, GetLastError, INVALID_HANDLE_VALUE, WAIT_OBJECT_0,
};
use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, CONTEXT_FULL_AMD64, GetThreadContext,
};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
};
use windows_sys::Win32::System::Memory::{GetProcessHeap, HeapLock, HeapUnlock};
use windows_sys::Win32::System::Threading::{
    GetCurrentThreadId, GetProcessIdOfThread, OpenThread, ResumeThread, SuspendThread,
    THREAD_GET_CONTEXT, THREAD_QUERY_LIMITED_INFORMATION, THREAD_SUSPEND_RESUME,
    THREAD_SYNCHRONIZE, WaitForSingleObject,
};

#[derive(Default)]
pub struct Slot {
    thread: Cell<u32>,
    /// The handle of a thread that is suspended, or 0.
    handle: Cell<usize>,
    has_ended: Cell<bool>,
    has_registers: Cell<bool>,
    registers: Cell<Registers>,
}

#[expect(dead_code, reason = "a suspended thread notices nothing, and needs no stack")]
pub struct Options<'a> {
    pub is_last: bool,
    pub is_unobtrusive: bool,
    pub in_sandbox: bool,
    pub has_room: &'a dyn Fn(usize) -> bool,
    pub is_in_c_library: &'a dyn Fn(usize) -> bool,
    pub deadline: Deadline,
}

/// Calls `visit` with the id of each other thread. False if they cannot be listed.
fn each_other_thread(mut visit: impl FnMut(u32)) -> bool {
    let mut entry =
        THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..Default::default() };
    // SAFETY: the entry has its size, and the snapshot is closed once.
    unsafe {
        let snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
        if snapshot == INVALID_HANDLE_VALUE {
            return false;
        }
        let mut has_more = Thread32First(snapshot, &mut entry) != 0;
        while has_more {
            if entry.th32OwnerProcessID == std::process::id()
                && entry.th32ThreadID != GetCurrentThreadId()
            {
                visit(entry.th32ThreadID);
            }
            has_more = Thread32Next(snapshot, &mut entry) != 0;
        }
        CloseHandle(snapshot) != 0
    }
}

pub fn slots_needed() -> Option<usize> {
    let mut count = 0;
    each_other_thread(|_| count += 1).then_some(2 * count + 64)
}

/// Other threads stay suspended, and the heap locked, until this is dropped.
pub struct Stopped<'a> {
    slots: &'a [Slot],
    used: usize,
    pub listed_all: bool,
}

pub fn stop_others<'a>(slots: &'a [Slot], options: &Options<'_>) -> Stopped<'a> {
    // SAFETY: it is unlocked on drop. No thread may be suspended while it has this lock.
    unsafe { HeapLock(GetProcessHeap()) };
    let mut stopped = Stopped { slots, used: 0, listed_all: true };
    // A thread can start another before it stops, so list them until there are no new ones.
    loop {
        let (known, mut fits) = (stopped.used, true);
        let is_listed = each_other_thread(|thread| {
            if !slots[..known].iter().any(|slot| slot.thread.get() == thread) {
                fits &= slots.get(stopped.used).map(|slot| slot.suspend(thread)).is_some();
                stopped.used += usize::from(fits);
            }
        });
        stopped.listed_all =
            is_listed && fits && (stopped.used == known || options.deadline.is_ahead());
        if stopped.used == known || !stopped.listed_all {
            return stopped;
        }
    }
}

impl Slot {
    fn suspend(&self, thread: u32) {
        const ENDING_MS: u32 = 100;
        self.thread.set(thread);
        let mut registers =
            Registers(CONTEXT { ContextFlags: CONTEXT_FULL_AMD64, ..Default::default() });
        // SAFETY: the handle is checked before use, and is closed here or when the thread is resumed.
        // Asking for the registers waits until the thread has really stopped.
        unsafe {
            let handle = OpenThread(
                THREAD_SUSPEND_RESUME
                    | THREAD_GET_CONTEXT
                    | THREAD_SYNCHRONIZE
                    | THREAD_QUERY_LIMITED_INFORMATION,
                0,
                thread,
            );
            if handle.is_null() {
                self.has_ended.set(GetLastError() == ERROR_INVALID_PARAMETER);
            } else if GetProcessIdOfThread(handle) != std::process::id() {
                // It has ended since it was listed, and another process's thread has its id.
                self.has_ended.set(true);
                CloseHandle(handle);
            } else if SuspendThread(handle) == u32::MAX {
                self.has_ended.set(WaitForSingleObject(handle, ENDING_MS) == WAIT_OBJECT_0);
                CloseHandle(handle);
            } else {
                self.handle.set(handle.addr());
                self.has_registers.set(GetThreadContext(handle, &mut registers.0) != 0);
            }
        }
        self.registers.set(registers);
    }
}

impl Stopped<'_> {
    /// No thread is left asleep, since none notices that it is suspended.
    pub fn sleepers(&self) -> impl Iterator<Item = [usize; 3]> {
        std::iter::empty()
    }

    pub fn threads(&self) -> impl Iterator<Item = Option<Context<'_>>> {
        let live = self.slots[..self.used].iter().filter(|slot| !slot.has_ended.get());
        // SAFETY: the registers are not written again.
        let context = |slot: &Slot| Context(unsafe { &(*slot.registers.as_ptr()).0 });
        live.map(move |slot| slot.has_registers.get().then(|| context(slot)))
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        let handles = self.slots[..self.used]
            .iter()
            .map(|slot| slot.handle.get())
            .filter(|&handle| handle != 0);
        // SAFETY: each is the open handle of a thread that was suspended once, and the heap is locked.
        unsafe {
            handles.for_each(|handle| _ = (ResumeThread(handle as _), CloseHandle(handle as _)));
            HeapUnlock(GetProcessHeap());
        }
    }
}

/// A suspended thread's state.
pub struct Context<'a>(&'a CONTEXT);

impl Context<'_> {
    pub fn signal_stack(&self) -> Range<usize> {
        0..0
    }

    pub fn is_in_system_call(&self) -> bool {
        false
    }

    pub fn idle_signal_stack(&self, _may_be_unmapped: bool) -> Option<Range<usize>> {
        None
    }

    /// The lowest address of its stack that is in use. Windows has no red zone.
    pub fn stack_low(&self) -> usize {
        self.0.Rsp as usize
    }

    /// The address just past its instruction's first byte, its stack pointer and its frame pointer.
    pub fn frame(&self) -> [usize; 3] {
        [self.0.Rip + 1, self.0.Rsp, self.0.Rbp].map(|register| register as usize)
    }

    /// Where its integer and its vector registers are saved.
    pub fn registers(&self) -> [Range<usize>; 2] {
        // SAFETY: both views of the union are plain data.
        let vectors = unsafe { self.0.Anonymous.FltSave.XmmRegisters.as_ptr_range() };
        [
            (&raw const self.0.Rax).addr()..(&raw const self.0.Rip).addr(),
            vectors.start.addr()..vectors.end.addr(),
        ]
    }
}
