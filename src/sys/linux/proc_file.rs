//! Reading `/proc` without allocating, as is needed while other threads are stopped.

use std::ffi::CStr;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};

pub fn open(path: &CStr) -> Option<File> {
    // SAFETY: the path is a C string.
    let descriptor = unsafe { libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC) };
    // SAFETY: the descriptor is new, and nothing else owns it.
    (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })
}

/// Calls `visit` on each line, cut to 512 bytes. False if the file could not be read to its end.
pub fn each_line(path: &CStr, mut visit: impl FnMut(&[u8])) -> bool {
    let Some(mut file) = open(path) else { return false };
    // The caller's stack may be small.
    let (mut input, mut line, mut length) = ([0; 1024], [0; 512], 0);
    loop {
        let count = match file.read(&mut input) {
            Ok(0) => {
                line.get(..length).filter(|rest| !rest.is_empty()).into_iter().for_each(visit);
                return true;
            }
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(_) => return false,
        };
        for &byte in &input[..count] {
            if byte == b'\n' {
                visit(&line[..std::mem::take(&mut length)]);
            } else if let Some(place) = line.get_mut(length) {
                *place = byte;
                length += 1;
            }
        }
    }
}

/// Calls `visit` on each directory entry with a numeric name. False if listing fails.
pub fn each_numbered(folder: &File, mut visit: impl FnMut(i32, &CStr)) -> bool {
    /// Offsets of `d_reclen` and `d_name` in `linux_dirent64`.
    const LENGTH_AT: usize = 16;
    const NAME_AT: usize = 19;
    let mut buffer = [0u8; 4096];
    loop {
        // SAFETY: the kernel writes at most the given length.
        let count = unsafe {
            let descriptor = folder.as_raw_fd();
            libc::syscall(libc::SYS_getdents64, descriptor, buffer.as_mut_ptr(), buffer.len())
        };
        if count <= 0 {
            return count == 0;
        }
        let mut entries = &buffer[..count as usize];
        while entries.len() > NAME_AT {
            let length = u16::from_ne_bytes([entries[LENGTH_AT], entries[LENGTH_AT + 1]]);
            let name = CStr::from_bytes_until_nul(&entries[NAME_AT..]).unwrap_or_default();
            if let Some(id) = number(name.to_bytes(), 10) {
                visit(id as i32, name);
            }
            entries = entries.get(usize::from(length).max(NAME_AT)..).unwrap_or_default();
        }
    }
}

/// Calls `visit` with each open descriptor, and the start of what it stands for.
pub fn each_descriptor(mut visit: impl FnMut(i32, &[u8])) {
    let Some(folder) = open(c"/proc/thread-self/fd") else { return };
    each_numbered(&folder, |descriptor, name| {
        let mut target = [0u8; 32];
        // SAFETY: the name is a C string, and the kernel writes at most the given length.
        let length = unsafe {
            let buffer = target.as_mut_ptr().cast();
            libc::readlinkat(folder.as_raw_fd(), name.as_ptr(), buffer, target.len())
        };
        visit(descriptor, &target[..length.max(0) as usize]);
    });
}

/// Like [`each_line`], for a path that has a number in it.
pub fn each_line_at(path: std::fmt::Arguments<'_>, visit: impl FnMut(&[u8])) -> bool {
    let mut text = [0u8; 64];
    (&mut text[..]).write_fmt(path).is_ok()
        && CStr::from_bytes_until_nul(&text).is_ok_and(|path| each_line(path, visit))
}

pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

pub fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits.strip_prefix(b"0x").unwrap_or(digits)).ok()?, radix)
        .ok()
}

/// The number in a line such as `VmRSS:  1234 kB`, if the line starts with `name`.
pub fn field(line: &[u8], name: &str, radix: u32) -> Option<u64> {
    number(words(line.strip_prefix(name.as_bytes())?).next()?, radix)
}
