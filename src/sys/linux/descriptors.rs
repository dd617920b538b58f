//! Giving a thread a table of descriptors of its own.

use super::proc_file;

/// Leaves the calling thread with an empty table. The program can then neither close what this thread opens,
/// nor have its own descriptors kept open by it. False if the system refuses.
pub fn leave_programs() -> bool {
    const CLOSE_RANGE_UNSHARE: u32 = 2;
    // SAFETY: the descriptors are closed only in the new table, of which no code has any yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, CLOSE_RANGE_UNSHARE) } == 0 {
        return true;
    }
    // Before Linux 5.9 the table has to be copied first.
    // SAFETY: this only makes the table the thread's own.
    if unsafe { libc::unshare(libc::CLONE_FILES) } != 0 {
        return false;
    }
    let mut highest = None;
    proc_file::each_descriptor(|descriptor, _| highest = highest.max(Some(descriptor)));
    // SAFETY: as above.
    (0..=highest.unwrap_or(0)).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
    highest.is_some()
}
