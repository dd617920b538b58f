use crate::MIB;
use crate::support::started::eventually;
use crate::support::{assert_says, program};
use memledger::report::Part;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;

const BYTES: usize = 64 << 20;

/// Ends with 64 MiB resident, of the part that `PART` names.
pub fn keeps_resident() {
    let blocks = || (0..BYTES / 4096).map(|_| black_box(vec![1u8; 4096])).collect::<Vec<_>>();
    match &*std::env::var("PART").unwrap() {
        "heap" => drop(memledger::keep_forever(blocks())),
        "allocator_free" => drop((blocks(), memledger::keep_forever(vec![1u8; 4096]))),
        // SAFETY: each block is written within its size.
        "malloc" => (0..BYTES / 4096)
            .for_each(|_| unsafe { black_box(libc::malloc(4096)).write_bytes(1, 4096) }),
        // SAFETY: the new mapping is written within its size.
        "mappings" => unsafe {
            let (access, flags) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            libc::mmap(std::ptr::null_mut(), 2 * BYTES, access, flags, -1, 0).write_bytes(1, BYTES);
        },
        _ => {
            let (sender, filled) = std::sync::mpsc::channel();
            let fill = move || {
                let mut buffer = std::mem::MaybeUninit::<[u8; BYTES]>::uninit();
                // SAFETY: it writes the one array.
                unsafe { black_box(buffer.as_mut_ptr()).write_bytes(1, 1) };
                sender.send(()).unwrap();
                loop {
                    std::thread::park();
                }
            };
            std::thread::Builder::new().stack_size(2 * BYTES).spawn(fill).unwrap();
            filled.recv().unwrap();
        }
    }
}

#[cfg_attr(
    not(glibc),
    expect(dead_code, reason = "only glibc tells how much of its memory is in use")
)]
pub fn the_resident_size_is_split_by_cause() {
    for (part, first_line, advice) in [
        (Part::Heap, "Leak check: no leaks", None),
        (Part::AllocatorFree, "Resident size:", Some("try `malloc_trim(0)`")),
        (Part::Stacks, "Resident size:", Some("Try fewer threads")),
        (
            Part::Malloc,
            "Not tracked:",
            Some(
                "is C's malloc. To see who allocates it, write `memledger::install!(capture = all)`",
            ),
        ),
        (Part::Mappings, "Not tracked:", Some("is anonymous mappings")),
    ] {
        let run = program("keeps_resident").env("PART", part.to_string()).run().succeeded();
        let process = run.report().process;
        assert_eq!(Some(process.resident.iter().map(|it| it.bytes).sum()), process.resident_bytes);
        for row in process.resident.iter().filter(|row| row.part != Part::Files) {
            let expected = if row.part == part { 63 * MIB..67 * MIB } else { 0..6 * MIB };
            assert!(expected.contains(&row.bytes), "{part}: {:#?}", process.resident);
        }
        assert!(run.stderr.lines().nth(2).unwrap().starts_with(first_line), "{}", run.stderr);
        assert_says(&run.stderr, advice.as_slice());
        assert_eq!(run.stderr.contains("resident is"), advice.is_some());
    }
}

/// It loses a little, and frees 64 MiB before its last step or, if `LATE` is set, after it.
pub fn frees_a_burst() {
    std::thread::spawn(|| std::mem::forget(black_box(vec![1u8; 100]))).join().unwrap();
    let mut burst: Vec<_> = (0..BYTES / 4096).map(|_| black_box(vec![1u8; 4096])).collect();
    memledger::keep_forever(vec![1u8; 4096]);
    if std::env::var_os("LATE").is_none() {
        burst.clear();
    }
    (0..10).for_each(|_| memledger::step());
}

#[cfg_attr(not(glibc), expect(dead_code, reason = "other allocators give the memory back"))]
pub fn kept_memory_outranks_a_small_leak_unless_it_was_freed_on_the_way_out() {
    for (variable, first_line) in [("EARLY", "Resident size: ~6"), ("LATE", "Leaked 100 B")] {
        let run = program("frees_a_burst").env(variable, "1").run().succeeded();
        assert!(run.stderr.lines().nth(2).unwrap().starts_with(first_line), "{}", run.stderr);
    }
}

const THREADS: u64 = 2500;

/// Its threads each write 32 KiB of their stacks and end. Their handles are joined only if `JOINS` is set.
pub fn collects_handles() {
    let spawn = |_| std::thread::spawn(|| _ = black_box(&mut [1u8; 32 << 10]));
    let mut handles: Vec<_> = (0..THREADS).map(spawn).collect();
    if std::env::var_os("JOINS").is_some() {
        handles.drain(..).for_each(|handle| handle.join().unwrap());
    }
    eventually(|| (std::fs::read_dir("/proc/self/task").unwrap().count() == 1).then_some(()));
    memledger::keep_forever(handles);
}

#[cfg_attr(not(glibc), expect(dead_code, reason = "the sizes are those of glibc's stacks"))]
pub fn stacks_that_were_never_joined_are_the_headline() {
    for (variable, is_kept) in [("KEEPS", true), ("JOINS", false)] {
        let run = program("collects_handles").env(variable, "1").run().succeeded();
        let ended = run.report().process.ended_stack_bytes.unwrap();
        // glibc gives back all of an ended thread's stack but its top and the 16 KiB below that.
        let expected = if is_kept { THREADS << 14..THREADS << 16 } else { 0..2 * MIB };
        assert!(expected.contains(&ended), "{ended}");
        let first_line = run.stderr.lines().nth(2).unwrap();
        assert_eq!(first_line.starts_with("Resident size:"), is_kept, "{}", run.stderr);
        assert_eq!(run.stderr.contains("join them"), is_kept);
    }
}

#[inline(never)]
pub fn passes_the_limit() {
    let mut rows = Vec::with_capacity(100);
    for _ in 0..100 {
        rows.push(black_box(vec![1u8; MIB as usize]));
    }
}

pub fn the_note_at_the_limit_has_names_and_the_files_are_written() {
    let run = program("passes_the_limit").env("MEMLEDGER_HEAP_LIMIT", "10M").run();
    assert_eq!(run.status.signal(), Some(libc::SIGABRT));
    let note = [
        "an allocation of 1048576 bytes failed",
        "9.0 MiB 9 blocks holders::resident::passes_the_limit",
    ];
    assert_says(&run.stderr, &note);
    assert_eq!(
        run.report().domain("heap").unwrap().first_failure.as_ref().unwrap().size_bytes,
        MIB
    );
}

pub fn fills_a_heap_beside_snapshots() {
    drop(memledger::snapshot());
    let filler = std::thread::spawn(|| Vec::from_iter((0..40_000).map(|_| vec![1u8; 4000])));
    let mut most = 0;
    while !filler.is_finished() {
        most = most.max(memledger::snapshot().process.resident_bytes.unwrap());
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
    let peak = peak.unwrap().parse::<u64>().unwrap() << 10;
    // The kernel's count lags by some pages for each processor.
    assert!(most <= peak + peak / 20, "{most} bytes are resident, of at most {peak}");
}

pub fn a_mapping_that_grows_meanwhile_is_resident_once() {
    program("fills_a_heap_beside_snapshots").run().succeeded();
}
