//! Mappings.
#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "each call is on a mapping of the test's own"
)]

use crate::support::{assert_says, program};
use crate::{MIB, leaked_in, on_a_thread, row};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, PROT_NONE, PROT_READ, c_void, mprotect, munmap};
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

const M: usize = 1 << 20;

pub fn map(at: *mut c_void, bytes: usize, access: i32) -> *mut c_void {
    let fixed = if at.is_null() { 0 } else { MAP_FIXED };
    unsafe { libc::mmap(at, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | fixed, -1, 0) }
}

fn map_file(at: *mut c_void, bytes: usize) -> *mut c_void {
    let file =
        std::fs::File::options().read(true).append(true).create(true).open("weights").unwrap();
    file.set_len(64 * MIB).unwrap();
    let fixed = if at.is_null() { 0 } else { MAP_FIXED };
    unsafe { libc::mmap64(at, bytes, PROT_READ, libc::MAP_SHARED | fixed, file.as_raw_fd(), 0) }
}

/// Returns a function that gives the bytes of anonymous memory and of files mapped since.
fn watch() -> impl Fn() -> [u64; 2] {
    let read = || ["mmap", "mmap files"].map(|domain| row(domain).current_bytes);
    let before = read();
    move || [0, 1].map(|index| read()[index] - before[index])
}

pub fn unmapping_and_fixed_maps_split_mappings() {
    let (mapped, allocated) = (watch(), row("mmap").total_bytes);
    let start = map(null_mut(), 16 * M - 1, PROT_READ);
    assert_eq!(mapped(), [16 * MIB, 0]);
    unsafe {
        munmap(start.byte_add(2 * M), M);
        assert_eq!(mapped(), [15 * MIB, 0]);
        assert_eq!((munmap(start.byte_add(1), M), munmap(start, 0)), (-1, -1));
        map_file(start.byte_add(M), 4 * M);
        assert_eq!(mapped(), [12 * MIB, 4 * MIB]);
        munmap(start.byte_add(4 * M), 2 * M);
        assert_eq!(mapped(), [11 * MIB, 3 * MIB]);
        munmap(start, 16 * M);
    }
    assert_eq!((mapped(), row("mmap").total_bytes - allocated), ([0, 0], 16 * MIB));
    assert_eq!(row("mmap files").current_blocks, 0);
}

pub fn a_reservation_counts_only_where_it_is_accessible() {
    let (mapped, start) = (watch(), map(null_mut(), 64 << 30, PROT_NONE));
    assert_eq!(mapped(), [0, 0]);
    unsafe {
        mprotect(start.byte_add(M), 8 * M, PROT_READ);
        mprotect(start, 4 * M, PROT_READ | libc::PROT_WRITE);
        assert_eq!(mapped(), [9 * MIB, 0]);
        mprotect(start.byte_add(2 * M), M, PROT_NONE);
        map(start.byte_add(8 * M), 2 * M, PROT_NONE);
        assert_eq!(mapped(), [7 * MIB, 0]);
        munmap(start, 64 << 30);
    }
    assert_eq!(mapped(), [0, 0]);
}

pub fn a_remapped_file_keeps_its_label() {
    let (mapped, start) = (watch(), map_file(null_mut(), 2 * M));
    unsafe {
        assert_eq!(libc::mremap(start, 2 * M, 1 << 60, libc::MREMAP_MAYMOVE), libc::MAP_FAILED);
        assert_eq!(mapped(), [0, 2 * MIB]);
        let moved = libc::mremap(start, 2 * M, 48 * M, libc::MREMAP_MAYMOVE);
        assert_eq!((mapped(), row("mmap files").peak_bytes), ([0, 48 * MIB], 48 * MIB));
        let largest = memledger::snapshot().blocks.swap_remove(0);
        assert!(
            largest.label.unwrap().ends_with("/weights")
                && largest.key.unwrap().get() == moved as u64
        );
        munmap(libc::mremap(moved, 48 * M, M, 0), M);
    }
    assert_eq!(mapped(), [0, 0]);
}

pub fn allocators_and_the_tracker_map_nothing() {
    let before = row("mmap").total_bytes;
    let block = unsafe { black_box(libc::malloc(100 * M)) };
    black_box((vec![1u8; 100 * M], memledger::check_leaks()));
    unsafe { libc::free(block) };
    assert_eq!((row("mmap").total_bytes, row("mmap files").total_bytes), (before, 0));
}

#[inline(never)]
fn lose_weights() {
    black_box(map_file(null_mut(), 3 * M));
}

pub fn loses_mappings() {
    on_a_thread(|| {
        // Both parts are held by the start.
        let held = map(null_mut(), 8 * M, PROT_READ);
        unsafe { munmap(held.byte_add(M), 4096) };
        memledger::keep_forever((held, map_file(null_mut(), 5 * M)));
        // This is held by the start of its reservation.
        let reserved = *memledger::keep_forever(map(null_mut(), 64 * M, PROT_NONE));
        map(reserved.wrapping_byte_add(M), M, PROT_READ);
        lose_weights();
        std::mem::forget(black_box(Box::new(map(null_mut(), 2 * M, PROT_READ))));
    });
}

pub fn a_lost_mapping_is_named_and_a_held_one_is_not() {
    let run = program("loses_mappings").run().succeeded();
    let leaked = ["mmap files", "mmap"].map(|domain| leaked_in(&run.report(), domain));
    assert_eq!(leaked, [[3 * MIB, 0], [0, 2 * MIB]], "{}", run.stderr);
    assert_says(&run.stderr, &["lose_weights at", "/weights\"]"]);
}

pub fn a_mapping_passes_what_it_points_to_on_to_its_holder() {
    use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
    static ARENA: AtomicPtr<*mut u8> = AtomicPtr::new(std::ptr::null_mut());
    let fill = || unsafe {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let arena =
            libc::mmap(std::ptr::null_mut(), 1 << 16, access, flags, -1, 0).cast::<*mut u8>();
        arena.add(9).write_volatile(vec![1u8; 5000].leak().as_mut_ptr());
        std::hint::black_box(&ARENA).store(arena, Relaxed);
    };
    std::thread::spawn(fill).join().unwrap();
    let report = memledger::holders();
    let root = report.roots.iter().find(|it| it.name.ends_with("::ARENA"));
    assert_eq!(root.map(|it| it.retained_bytes), Some((1 << 16) + 5000), "{report}");
}
