//! Ways of the real driver that a simple model of it lacks.

use crate::cuda::{M, ok};
use crate::support::{assert_says, program};
use crate::{MIB, leaked_in, row};
use cudarc::driver::CudaContext;
use cudarc::driver::sys::*;
use std::hint::black_box;
use std::ptr::null_mut;
use std::sync::{Barrier, Mutex};
use std::thread;

static KEPT: Mutex<Vec<u64>> = Mutex::new(Vec::new());

fn keep(word: u64) {
    black_box(&KEPT).lock().unwrap().push(word);
}

/// Runs `work` on a thread that ends, under a context that does not.
fn in_a_context(work: impl FnOnce() + Send) {
    let context = memledger::keep_forever(CudaContext::new(0).unwrap());
    let work = || {
        context.bind_to_thread().unwrap();
        work();
    };
    thread::scope(|scope| scope.spawn(work).join().unwrap());
}

fn from_the_pool(bytes: usize) -> u64 {
    let mut address = 0;
    ok(unsafe { cuMemAllocAsync(&mut address, bytes, null_mut()) });
    address
}

#[track_caller]
fn assert_clean() {
    let report = memledger::check_leaks();
    assert!(report.leaks.is_clean(), "{report}");
}

pub fn cuda_numbers_do_not_hide_a_block_at_a_low_address() {
    in_a_context(|| {
        let start = from_the_pool(48 * M);
        let pairs =
            (0..100_000u64).map(|index| (index % 50) << 32 | (index * 2_654_435_761) % (1 << 32));
        let inside =
            pairs.inspect(|&it| keep(it)).filter(|it| (start..start + 48 * MIB).contains(it));
        assert!(inside.count() > 0);
    });
    let report = memledger::check_leaks();
    assert_eq!(report.leaks.suspect_bytes(), 48 * MIB, "{report}");
}

pub fn cuda_a_view_into_a_block_holds_it() {
    in_a_context(|| keep(from_the_pool(48 * M) + 4096));
    assert_clean();
}

pub fn cuda_a_refused_free_is_no_free() {
    in_a_context(|| {
        let inverted = !from_the_pool(8 * M);
        let free = move || unsafe { cuMemFreeAsync(!inverted, null_mut()) };
        assert_eq!(thread::spawn(free).join().unwrap(), CUresult::CUDA_ERROR_INVALID_CONTEXT);
    });
    let leaked = leaked_in(&memledger::check_leaks(), "cuda");
    assert_eq!((row("cuda:0").current_bytes, leaked), (8 * MIB, 8 * MIB));
}

fn managed(bytes: usize) -> u64 {
    let mut address = 0;
    ok(unsafe { cuMemAllocManaged(&mut address, bytes, 1) });
    address
}

/// The C library keeps the start of each stack, which is also the end of whatever is mapped below it.
pub fn cuda_a_managed_block_under_a_stack_is_not_held_by_it() {
    in_a_context(|| {
        for _ in 0..8 {
            // While a thread starts it has the top of its stack in hand, which is the start of the block above.
            static STARTED: Barrier = Barrier::new(2);
            thread::spawn(|| {
                STARTED.wait();
                loop {
                    thread::park();
                }
            });
            STARTED.wait();
            managed(2 * M);
        }
    });
    assert_eq!(leaked_in(&memledger::check_leaks(), "cuda"), 16 * MIB);
}

pub fn cuda_a_managed_table_holds_its_blocks() {
    in_a_context(|| {
        let table = managed(4096);
        (0..4).for_each(|index| unsafe { *(table as *mut u64).add(index) = managed(M) });
        keep(table);
    });
    assert_clean();
    KEPT.lock().unwrap().fill(0);
    let leaked = leaked_in(&memledger::check_leaks(), "cuda");
    assert_eq!(leaked, 4 * MIB + 4096, "{}", memledger::holders());
}

pub fn cuda_stacks_in_a_trimmed_reservation_hold_their_blocks() {
    static READY: Barrier = Barrier::new(5);
    in_a_context(|| {});
    for _ in 0..4 {
        thread::spawn(|| {
            let mut held = 0;
            in_a_context(|| held = from_the_pool(4 * M));
            READY.wait();
            loop {
                thread::park();
                black_box(&held);
            }
        });
    }
    READY.wait();
    assert_eq!(row("cuda:0").current_bytes, 16 * MIB);
    assert_clean();
}

pub fn recovers_from_one_failure() {
    in_a_context(|| unsafe {
        assert_eq!(cuMemAlloc_v2(&mut 0, 2 << 40), CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        keep(from_the_pool(M));
        assert_eq!(cuMemAlloc_v2(&mut 0, 3 << 40), CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    });
}

pub fn cuda_the_report_is_of_the_last_failure() {
    let run = program("recovers_from_one_failure").run().succeeded();
    assert_eq!(run.report().domain("cuda:0").unwrap().failures, 2);
    assert_says(&run.stderr, &["3.0 TiB"]);
}

pub fn cuda_a_captured_stream_allocates_nothing_yet() {
    in_a_context(|| unsafe {
        let mut stream = null_mut();
        ok(cuStreamCreate(&mut stream, 1));
        ok(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL));
        ok(cuMemAllocAsync(&mut 0, M, stream));
        ok(cuStreamEndCapture(stream, &mut null_mut()));
    });
    assert_eq!(row("cuda:0").current_bytes, 0);
    assert_says(&memledger::snapshot().to_string(), &["graph allocations"]);
}

pub fn cuda_on_two_devices_a_block_lies_where_its_pool_does() {
    let second = CudaContext::new(1).unwrap().new_stream().unwrap();
    in_a_context(|| unsafe {
        ok(cuMemAllocAsync(&mut 0, M, second.cu_stream()));
        let mut pool = null_mut();
        ok(cuDeviceGetDefaultMemPool(&mut pool, 1));
        ok(cuMemAllocFromPoolAsync(&mut 0, 2 * M, pool, null_mut()));
        // Pinned memory on a node of the host, and managed memory on the first device.
        for (memory, location, bytes) in [(1u32, 3, 4 * M), (2, 1, 8 * M)] {
            let mut properties = [0; 22];
            (properties[0], properties[2]) = (memory, location);
            ok(cuMemPoolCreate(&mut pool, properties.as_ptr().cast()));
            ok(cuMemAllocFromPoolAsync(&mut 0, bytes, pool, null_mut()));
        }
        let mut device = 1;
        ok(cuCtxGetDevice(&mut device));
        assert_eq!(device, 0, "capture has left another context current");
    });
    let domains = ["cuda:0", "cuda:1", "cuda:0 pinned", "cuda:0 unified"];
    assert_eq!(domains.map(|it| row(it).current_bytes / MIB), [0, 3, 4, 8]);
}
