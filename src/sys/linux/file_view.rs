//! Reading a file by mapping it, so that only the pages that are used take memory.

use crate::sys::unix::pages::place_for;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const HUGE_PAGE_BYTES: usize = 2 << 20;

pub struct FileView {
    start: *mut u8,
    bytes: usize,
}

impl FileView {
    /// It goes straight to the kernel, since the program may capture `mmap`.
    pub fn open(path: &Path) -> io::Result<Self> {
        // A named pipe in the file's place must not block.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let (bytes, descriptor) = (file.metadata()?.len() as usize, file.as_raw_fd());
        let (access, flags) = (libc::PROT_READ, libc::MAP_PRIVATE);
        // The kernel takes the hint for a large file only if there is room to align it for huge pages.
        let place = place_for(bytes.saturating_add(HUGE_PAGE_BYTES));
        // SAFETY: a new mapping disturbs no other.
        match unsafe {
            libc::syscall(libc::SYS_mmap, place, bytes, access, flags, descriptor, 0usize)
        } {
            -1 => Err(io::Error::last_os_error()),
            start => Ok(Self { start: start as *mut u8, bytes }),
        }
    }

    /// Takes the pages that have been read out of the resident size. They come back when they are read again.
    pub fn let_pages_go(&self) {
        // SAFETY: nothing has written to the mapping, so its contents stay the same.
        unsafe { libc::syscall(libc::SYS_madvise, self.start, self.bytes, libc::MADV_DONTNEED) };
    }
}

impl std::ops::Deref for FileView {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it is mapped until dropped. Linkers and installers replace a file, and do not rewrite it.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes) }
    }
}

impl Drop for FileView {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::syscall(libc::SYS_munmap, self.start, self.bytes) };
    }
}
