//! Plain cudarc, and the driver's own calls by way of it.

use crate::support::{assert_says, program};
use crate::{MIB, leaked_in, row};
use cudarc::driver::CudaContext;
use cudarc::driver::sys::*;
use memledger::Kind;
use std::hint::black_box;
use std::ptr::null_mut;

pub const M: usize = 1 << 20;

#[track_caller]
pub fn ok(result: CUresult) {
    result.result().unwrap();
}

fn free_bytes(context: &CudaContext) -> u64 {
    context.mem_get_info().unwrap().0 as u64
}

/// A driver hands memory out in pages of 2 MiB, and keeps some for itself.
#[track_caller]
fn assert_driver_agrees(context: &CudaContext, free_before: u64) {
    let (by_driver, captured) = (free_before - free_bytes(context), row("cuda:0").current_bytes);
    assert!(
        by_driver.abs_diff(captured) <= 4 * MIB,
        "{by_driver} by the driver, {captured} captured"
    );
}

pub fn cuda_each_kind_of_memory_agrees_with_the_driver() {
    let context = CudaContext::new(0).unwrap();
    let (free_before, host_before) =
        (free_bytes(&context), row("malloc").current_bytes + row("mmap").current_bytes);
    let (mut plain, mut pitched, mut pitch, mut ordered, mut managed) = (0, 0, 0, 0, 0);
    let (mut pinned, mut pool, mut pool_bytes, mut host) =
        (null_mut(), null_mut(), 0u64, vec![0u8; 2 * M]);
    unsafe {
        ok(cuMemAlloc_v2(&mut plain, 16 * M));
        ok(cuMemAllocPitch_v2(&mut pitched, &mut pitch, 4000, 2048, 4));
        let device_bytes = 16 * MIB + 2048 * pitch as u64;
        assert!(pitch > 4000 && row("cuda:0").current_bytes == device_bytes);
        assert_driver_agrees(&context, free_before);

        ok(cuDeviceGetDefaultMemPool(&mut pool, 0));
        ok(cuMemAllocAsync(&mut ordered, 6 * M, null_mut()));
        let in_use = CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
        ok(cuMemPoolGetAttribute(pool, in_use, (&raw mut pool_bytes).cast()));
        assert_eq!((row("cuda:0").current_bytes - device_bytes, pool_bytes), (6 * MIB, 6 * MIB));

        ok(cuMemAllocManaged(&mut managed, 8 * M, 1));
        ok(cuMemHostAlloc(&mut pinned, 32 * M, 0));
        ok(cuMemHostRegister_v2(host.as_mut_ptr().cast(), host.len(), 0));
        let names = ["cuda:0 unified", "cuda:0 pinned", "cuda:0 registered"];
        assert_eq!(
            names.map(row).map(|it| (it.kind, it.current_bytes, it.counts_in_total)),
            [
                (Kind::Unified, 8 * MIB, true),
                (Kind::Pinned, 32 * MIB, true),
                (Kind::Pinned, 2 * MIB, false)
            ]
        );
        let on_host = row("malloc").current_bytes + row("mmap").current_bytes;
        assert!(on_host < host_before + 6 * MIB, "the driver's store counts a second time");

        ok(cuMemHostUnregister(host.as_mut_ptr().cast()));
        ok(cuMemFreeHost(pinned));
        ok(cuMemFreeAsync(ordered, null_mut()));
        [plain, pitched, managed].into_iter().for_each(|address| ok(cuMemFree_v2(address)));
        assert_eq!(
            (row("cuda:0").current_bytes, names.map(|name| row(name).current_bytes)),
            (0, [0; 3])
        );
    }
}

pub fn cuda_virtual_memory_lives_until_released_and_unmapped() {
    let context = CudaContext::new(0).unwrap();
    let free_before = free_bytes(&context);
    let map_behind_the_start = || unsafe {
        context.bind_to_thread().unwrap();
        // Pinned, no handle types, on a device, device 0.
        let (properties, mut start, mut handle) = ([1u32, 0, 1, 0, 0, 0, 0, 0], 0, 0);
        ok(cuMemAddressReserve(&mut start, 64 * M, 0, 0, 0));
        ok(cuMemCreate(&mut handle, 16 * M, properties.as_ptr().cast(), 0));
        ok(cuMemMap(start + 32 * MIB, 16 * M, 0, handle, 0));
        ok(cuMemRelease(handle));
        start
    };
    let start = std::thread::scope(|scope| scope.spawn(map_behind_the_start).join().unwrap());
    assert_eq!(
        (row("cuda:0").current_bytes, leaked_in(&memledger::check_leaks(), "cuda")),
        (16 * MIB, 0)
    );
    assert_driver_agrees(&context, free_before);
    unsafe { ok(cuMemUnmap(black_box(start) + 32 * MIB, 16 * M)) };
    assert_eq!(row("cuda:0").current_bytes, 0);
    assert_driver_agrees(&context, free_before);
}

/// As CUDA's runtime does.
pub fn cuda_functions_from_the_drivers_own_lookup_are_captured() {
    const PER_THREAD_STREAM: u64 = 2;
    type Find = extern "C" fn(*const i8, *mut usize, i32, u64, *mut u32) -> i32;
    let _context = CudaContext::new(0).unwrap();
    unsafe {
        let mut find = null_mut();
        ok(cuGetProcAddress_v2(c"cuGetProcAddress".as_ptr(), &mut find, 12000, 0, null_mut()));
        let find = std::mem::transmute::<*mut libc::c_void, Find>(find);
        let function = |name: &std::ffi::CStr, flags| {
            let mut function = 0;
            assert_eq!(find(name.as_ptr().cast(), &mut function, 12000, flags, null_mut()), 0);
            std::mem::transmute::<usize, extern "C" fn(u64, usize, usize) -> i32>(function)
        };
        for (allocate, free, flags) in [
            (c"cuMemAlloc", c"cuMemFree", 0),
            (c"cuMemAllocAsync", c"cuMemFreeAsync", PER_THREAD_STREAM),
        ] {
            let mut address = 0u64;
            assert_eq!(function(allocate, flags)(&raw mut address as u64, 3 * M, 0), 0);
            assert_eq!(row("cuda:0").current_bytes, 3 * MIB);
            assert_eq!((function(free, flags)(address, 0, 0), row("cuda:0").current_bytes), (0, 0));
        }
    }
}

pub fn cuda_a_context_takes_its_memory_with_it() {
    let context = CudaContext::new(0).unwrap();
    let (mut kept, mut other) = (0, null_mut());
    unsafe {
        ok(cuMemAlloc_v2(&mut kept, 2 * M));
        ok(cuCtxCreate_v2(&mut other, 0, 0));
        ok(cuMemAlloc_v2(&mut 0, 4 * M));
        ok(cuCtxDestroy_v2(other));
    }
    assert_eq!(row("cuda:0").current_bytes, 2 * MIB);
    drop(context);
    assert_eq!(row("cuda:0").current_bytes, 0);
    assert_says(&memledger::snapshot().to_string(), &["4194304 bytes in 1 blocks were not freed"]);
}

pub fn cuda_a_failure_has_the_drivers_figures() {
    let context = CudaContext::new(0).unwrap();
    let total = context.mem_get_info().unwrap().1;
    unsafe {
        assert_eq!(cuMemAlloc_v2(&mut 0, 0), CUresult::CUDA_ERROR_INVALID_VALUE);
        assert_eq!(cuMemAlloc_v2(&mut 0, 2 * total), CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    }
    let domain = memledger::snapshot().domain("cuda:0").cloned().unwrap();
    let failure = domain.first_failure.unwrap();
    assert_eq!((domain.failures, failure.size_bytes), (1, 2 * total as u64));
    assert_eq!(failure.driver.unwrap().capacity_bytes, Some(total as u64));
}

pub fn cuda_a_tracked_stream_lends_labels_and_counts_nothing_twice() {
    let plain = CudaContext::new(0).unwrap().default_stream();
    let stream = memledger::cudarc::TrackedStream::new(plain.clone());
    let _weights = stream.labeled("weights").alloc_zeros::<u8>(8 * M).unwrap();
    let _adopted = stream.labeled("adopted").track(plain.alloc_zeros::<u8>(4 * M).unwrap());
    stream.will_retry().alloc_zeros::<u8>(1 << 45).unwrap_err();
    let report = memledger::snapshot();
    let blocks = report.blocks.iter().filter(|block| block.domain == "cuda:0");
    let blocks: Vec<_> = blocks.map(|block| (block.size_bytes, block.label.as_deref())).collect();
    assert_eq!(blocks, [(8 * MIB, Some("weights")), (4 * MIB, Some("adopted"))]);
    let domain = report.domain("cuda:0").unwrap();
    assert_eq!(
        (domain.current_bytes, domain.failures, &domain.first_failure),
        (12 * MIB, 1, &None)
    );
}

pub fn forgets_a_slice() {
    let stream = CudaContext::new(0).unwrap().default_stream();
    memledger::keep_forever(stream.alloc_zeros::<u8>(16 * M).unwrap());
    let forget = move || std::mem::forget(stream.alloc_zeros::<u8>(6 * M).unwrap());
    std::thread::spawn(forget).join().unwrap();
}

pub fn cuda_a_forgotten_slice_is_the_only_leak() {
    let run = program("forgets_a_slice").run().succeeded();
    assert_eq!(
        ["cuda", "malloc", "mmap"].map(|it| leaked_in(&run.report(), it)),
        [6 * MIB, 0, 0],
        "{}",
        run.stderr
    );
    assert_says(&run.stderr, &["6.0 MiB 1 block gpu::cuda::forgets_a_slice"]);
}
