//! Non-Unix counterparts of the functions in `unix`.

#[cfg(not(windows))]
pub fn write_stderr(text: &str) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
}

#[cfg(windows)]
pub fn write_stderr(text: &str) {
    use std::io::Write;
    use std::os::windows::io::{AsRawHandle, FromRawHandle};

    let handle = std::io::stderr().as_raw_handle();
    if !handle.is_null() {
        // SAFETY: the handle is open, and `ManuallyDrop` leaves it so.
        let mut file =
            std::mem::ManuallyDrop::new(unsafe { std::fs::File::from_raw_handle(handle) });
        let _ = file.write_all(text.as_bytes());
    }
}

pub use write_stderr as write_stderr_plainly;

pub fn with_write_signals_ignored<R>(write: impl FnOnce() -> R) -> R {
    write()
}

pub fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub fn note_stderr() {}

pub fn announce_process() {}

pub fn is_unannounced_child() -> bool {
    false
}

pub fn is_privileged() -> bool {
    false
}
