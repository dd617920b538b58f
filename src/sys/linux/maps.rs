//! The process's address space, as `/proc` lists it.

#![deny(unsafe_code)]

use super::proc_file::{each_line, number, words};
use std::ops::Range;

/// What lies behind a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Plain memory.
    Anonymous,
    /// The heap that `brk` grows.
    Break,
    /// The main thread's stack.
    MainStack,
    /// Plain memory that other processes may share.
    SharedMemory,
    /// A file, mapped privately: a module's data, say.
    PrivateFile,
    /// A device, a shared file or the kernel's own pages. Reading these could have effects.
    Foreign,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<usize>,
    pub backing: Backing,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    /// Mapped with `MAP_NORESERVE`, as allocators map their arenas. Known only `with_flags`.
    pub unreserved: bool,
}

/// Shows `visit` each mapping, in order, without allocating. False if they cannot be read.
pub fn each_mapping(with_flags: bool, mut visit: impl FnMut(Mapping)) -> bool {
    let mut pending: Option<Mapping> = None;
    // `self` is empty once the main thread has ended, but emulators translate no other name.
    let paths = match with_flags {
        true => [c"/proc/self/smaps", c"/proc/thread-self/smaps"],
        false => [c"/proc/self/maps", c"/proc/thread-self/maps"],
    };
    for path in paths {
        let whole = each_line(path, |line| {
            if let Some(mapping) = parse(line) {
                pending.replace(mapping).map(&mut visit);
            } else if let (Some(flags), Some(mapping)) =
                (line.strip_prefix(b"VmFlags:"), &mut pending)
            {
                mapping.unreserved = words(flags).any(|flag| flag == b"nr");
            }
        });
        if let Some(last) = pending {
            visit(last);
            return whole;
        }
    }
    false
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let mut words = words(line);
    let mut bounds = words.next()?.split(|&byte| byte == b'-').map(|hex| number(hex, 16));
    let range = bounds.next()?? as usize..bounds.next()?? as usize;
    let &[read, write, execute, sharing] = words.next()? else { return None };
    let name = words.nth(3).unwrap_or_default();
    let starts =
        |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    let is_memory = name.is_empty()
        || starts(&["[anon", "/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "/anon_hugepage"]);
    let backing = match (name, sharing) {
        (b"[heap]", _) => Backing::Break,
        (b"[stack]", _) => Backing::MainStack,
        (_, b's') if is_memory => Backing::SharedMemory,
        (_, b'p') if is_memory => Backing::Anonymous,
        (_, b'p') if starts(&["/"]) && !starts(&["/dev/", "/sys/", "/proc/"]) => {
            Backing::PrivateFile
        }
        _ => Backing::Foreign,
    };
    let (readable, writable, executable) = (read == b'r', write == b'w', execute == b'x');
    Some(Mapping { range, backing, readable, writable, executable, unreserved: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_are_told_from_memory() {
        for (tail, backing) in [
            ("rw-p 00000000 00:00 0", Backing::Anonymous),
            ("rw-p 00000000 00:00 0   [anon:mimalloc]", Backing::Anonymous),
            ("rw-s 00000000 00:01 7   /dev/zero (deleted)", Backing::SharedMemory),
            ("rw-p 00001000 fe:00 9   /usr/lib/libc.so.6", Backing::PrivateFile),
            ("rw-s 00000000 00:05 3   /dev/nvidiactl", Backing::Foreign),
            ("rw-p 00000000 00:05 3   /dev/dri/renderD128", Backing::Foreign),
            ("rw-s 00000000 00:0e 3   anon_inode:i915.gem", Backing::Foreign),
            ("rw-s 00000000 00:0e 3   /dmabuf:", Backing::Foreign),
            ("r--p 00000000 00:00 0   [vvar]", Backing::Foreign),
        ] {
            let mapping = parse(format!("1000-3000 {tail}").as_bytes()).unwrap();
            assert_eq!((mapping.range, mapping.backing), (0x1000..0x3000, backing), "{tail}");
        }
        assert_eq!(parse(b"Rss:   12 kB"), None);
    }
}
