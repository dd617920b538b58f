//! The process's address space, as `/proc` lists it.

#![deny(unsafe_code)]

use super::proc_file::{each_line, field, number, words};
pub use crate::sys::mapping::{Backing, Mapping};

/// Calls `visit` on each mapping in address order, without allocating. False on a read failure.
pub fn each_mapping(in_detail: bool, mut visit: impl FnMut(Mapping)) -> bool {
    let mut pending: Option<Mapping> = None;
    let mut has_cuda = false;
    // `/proc/self` is empty once the main thread exits, but emulators translate only that path.
    let brief = [c"/proc/self/maps", c"/proc/thread-self/maps"];
    let paths = if in_detail { [c"/proc/self/smaps", c"/proc/thread-self/smaps"] } else { brief };
    for path in brief {
        let mut is_empty = true;
        each_line(path, |line| (is_empty, has_cuda) = (false, has_cuda || is_cuda_device(line)));
        if !is_empty {
            break;
        }
    }
    for path in paths {
        let whole = each_line(path, |line| {
            if let Some(mapping) = parse(line, has_cuda) {
                pending.replace(mapping).map(&mut visit);
            } else if let Some(mapping) = &mut pending {
                read_detail(line, mapping);
            }
        });
        if let Some(last) = pending {
            visit(last);
            return whole;
        }
    }
    false
}

fn is_cuda_device(line: &[u8]) -> bool {
    words(line).nth(5).is_some_and(|name| name.starts_with(b"/dev/nvidia"))
}

/// Relies on `smaps` listing `Anonymous:` first. Shared pages never count as anonymous there.
fn read_detail(line: &[u8], mapping: &mut Mapping) {
    let is_shared =
        matches!(mapping.backing, Backing::SharedMemory | Backing::SharedFile | Backing::Ring);
    let kib = |name| if is_shared { None } else { field(line, name, 10) };
    if let Some(kib) = field(line, "Rss:", 10) {
        mapping.resident_bytes = kib << 10;
    } else if let Some(kib) = kib("Anonymous:") {
        mapping.may_be_written = kib > 0;
    } else if let Some(kib) =
        ["Shared_Hugetlb:", "Private_Hugetlb:", "Swap:"].into_iter().find_map(kib)
    {
        mapping.may_be_written |= kib > 0;
    } else if let Some(flags) = line.strip_prefix(b"VmFlags:") {
        mapping.unreserved = words(flags).any(|flag| flag == b"nr");
        mapping.has_pager = words(flags).any(|flag| flag == b"um");
        mapping.is_not_inherited = words(flags).any(|flag| flag == b"dc" || flag == b"wf");
        mapping.has_huge_pages = words(flags).any(|flag| flag == b"ht");
    }
}

/// The present path of the file that is mapped at `address`. Allocates.
pub fn path_at(address: usize) -> Option<String> {
    let maps = std::fs::read("/proc/thread-self/maps").ok()?;
    let holds = |line: &&[u8]| parse(line, false).is_some_and(|it| it.range.contains(&address));
    let line = String::from_utf8_lossy(maps.split(|&byte| byte == b'\n').find(holds)?);
    Some(line[line.find('/')?..].into())
}

fn parse(line: &[u8], has_cuda: bool) -> Option<Mapping> {
    let mut words = words(line);
    let mut bounds = words.next()?.split(|&byte| byte == b'-').map(|hex| number(hex, 16));
    let range = bounds.next()?? as usize..bounds.next()?? as usize;
    let &[read, write, execute, sharing] = words.next()? else { return None };
    let name = words.nth(3).unwrap_or_default();
    let starts =
        |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    let is_memory = name.is_empty()
        || starts(&["[anon", "/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "/anon_hugepage"]);
    let is_file =
        starts(&["/"]) && !starts(&["/dev/", "/sys/", "/proc/", "/dmabuf", "/[aio]", "/drm"]);
    let backing = match (name, sharing) {
        (b"[heap]", _) => Backing::Anonymous,
        (b"[stack]", _) => Backing::MainStack,
        // CUDA's pinned memory looks like this, and may be write-combined, which is slow to read.
        (b"/dev/zero", b's') if has_cuda => Backing::SharedFile,
        (_, b's') if is_memory => Backing::SharedMemory,
        (_, b'p') if is_memory => Backing::Anonymous,
        (_, b'p') if is_file => Backing::PrivateFile,
        (_, b's') if is_file => Backing::SharedFile,
        (b"anon_inode:[io_uring]", _) => Backing::Ring,
        _ => Backing::Foreign,
    };
    let (readable, writable, executable) = (read == b'r', write == b'w', execute == b'x');
    Some(Mapping {
        range,
        backing,
        readable,
        writable,
        executable,
        is_program_break: name == b"[heap]",
        unreserved: false,
        has_pager: false,
        is_not_inherited: false,
        has_huge_pages: false,
        may_be_written: true,
        resident_bytes: 0,
    })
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
            ("rw-s 00000000 fe:00 9   /var/db/index", Backing::SharedFile),
            ("rw-s 10000000 00:13 3   anon_inode:[io_uring]", Backing::Ring),
            ("rw-s 00000000 00:05 3   /dev/nvidiactl", Backing::Foreign),
            ("rw-p 00000000 00:05 3   /dev/dri/renderD128", Backing::Foreign),
            ("rw-s 00000000 00:0e 3   anon_inode:i915.gem", Backing::Foreign),
            ("rw-s 00000000 00:0e 3   /dmabuf:", Backing::Foreign),
            ("r--p 00000000 00:00 0   [vvar]", Backing::Foreign),
        ] {
            let mapping = parse(format!("1000-3000 {tail}").as_bytes(), false).unwrap();
            assert_eq!((mapping.range, mapping.backing), (0x1000..0x3000, backing), "{tail}");
        }
        assert_eq!(parse(b"Rss:   12 kB", false), None);
    }

    #[test]
    fn pinned_memory_is_read_last_beside_cuda() {
        let pinned = b"1000-3000 rw-s 00000000 00:01 7   /dev/zero (deleted)";
        assert!(is_cuda_device(b"4000-5000 rw-s 00000000 00:05 3   /dev/nvidiactl"));
        assert!(!is_cuda_device(pinned));
        assert_eq!(parse(pinned, true).unwrap().backing, Backing::SharedFile);
    }
}
