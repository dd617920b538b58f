//! Letting the programs that a process starts know what it has claimed, such as the name of a file.
//!
//! A claim is an inaccessible page at an address that follows from its key, which a descendant looks for
//! in `/proc`. The program sees no new variable or descriptor.

use super::memory::page_bytes;
use std::fs::File;
use std::io::{BufRead, BufReader};

const MAX_ANCESTORS: usize = 16;

/// These addresses lie above what allocators ask for, and below the program itself.
fn address_of(key: u64) -> usize {
    (0x4800 << 32) + ((key as usize % (1 << 26)) << 16)
}

pub fn claim(key: u64) {
    let (address, flags) = (address_of(key), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new mapping disturbs no other. The program may define `mmap`.
    unsafe {
        libc::syscall(libc::SYS_mmap, address, page_bytes(), libc::PROT_NONE, flags, -1, 0usize)
    };
}

pub fn is_claimed_by_an_ancestor(key: u64) -> bool {
    let ancestors = std::iter::successors(parent_of("self"), |process| parent_of(process));
    ancestors.take(MAX_ANCESTORS).any(|process| has_mapping_at(&process, address_of(key)))
}

fn parent_of(process: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    // The parent is the second field after the name, which may itself have spaces and brackets.
    let parent =
        String::from_utf8_lossy(&status).rsplit(')').next()?.split_whitespace().nth(1)?.to_owned();
    (parent != "0").then_some(parent)
}

fn has_mapping_at(process: &str, address: usize) -> bool {
    let Ok(maps) = File::open(format!("/proc/{process}/maps")) else { return false };
    let start_of =
        |line: Vec<u8>| super::proc_file::number(line.split(|&it| it == b'-').next()?, 16);
    let mut starts = BufReader::new(maps).split(b'\n').map_while(|line| start_of(line.ok()?));
    starts.find(|&start| start >= address as u64) == Some(address as u64)
}
