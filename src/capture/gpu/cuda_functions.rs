//! The functions of CUDA's driver that are captured, by the names and versions that programs ask for.

use super::cuda::*;
use super::{CallHandler, DriverCall, cuda_pools, cuda_queries as queries, cuda_virtual, thunks};
use crate::ledger::device_objects::CudaMemory;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Each function's base name, whether its first version had 32-bit sizes, and its handler.
const FUNCTIONS: &[(&str, bool, CallHandler)] = &[
    ("cuMemAlloc", true, |call| allocate_in_context(call, CudaMemory::Device)),
    ("cuMemFree", true, |call| free(call, false)),
    ("cuMemAllocAsync", false, cuda_pools::allocate::<false>),
    ("cuMemFreeAsync", false, |call| free(call, false)),
    ("cuMemAllocFromPoolAsync", false, cuda_pools::allocate_from::<false>),
    ("cuMemAllocPitch", true, allocate_pitched),
    ("cuMemAllocManaged", false, |call| allocate_in_context(call, CudaMemory::Unified)),
    ("cuMemAllocHost", true, |call| allocate_in_context(call, CudaMemory::Pinned)),
    ("cuMemHostAlloc", false, |call| allocate_in_context(call, CudaMemory::Pinned)),
    ("cuMemFreeHost", false, |call| free(call, false)),
    ("cuMemHostRegister", false, register),
    ("cuMemHostUnregister", false, |call| free(call, true)),
    ("cuMemCreate", false, cuda_virtual::create),
    ("cuMemRelease", false, cuda_virtual::release),
    ("cuMemRetainAllocationHandle", false, cuda_virtual::retain),
    ("cuMemMap", false, cuda_virtual::map),
    ("cuMemUnmap", false, cuda_virtual::unmap),
    ("cuMemAddressReserve", false, cuda_virtual::reserve),
    ("cuMemAddressFree", false, cuda_virtual::unreserve),
    ("cuMemPoolCreate", false, cuda_pools::create),
    ("cuDeviceGetDefaultMemPool", false, cuda_pools::of_device),
    ("cuDeviceGetMemPool", false, cuda_pools::of_device),
    ("cuMemGetDefaultMemPool", false, cuda_pools::of_location),
    ("cuMemGetMemPool", false, cuda_pools::of_location),
    ("cuArrayCreate", true, |call| note_uncounted(call, "arrays")),
    ("cuArray3DCreate", true, |call| note_uncounted(call, "arrays")),
    ("cuMipmappedArrayCreate", false, |call| note_uncounted(call, "arrays")),
    ("cuGraphAddMemAllocNode", false, |call| note_uncounted(call, "graph allocations")),
    ("cuCtxDestroy", false, destroy_context),
    ("cuDevicePrimaryCtxRetain", false, retain_primary_context),
    ("cuDevicePrimaryCtxRelease", false, |call| end_primary_context(call, false)),
    ("cuDevicePrimaryCtxReset", false, |call| end_primary_context(call, true)),
    ("cuGetProcAddress", false, get_proc_address),
];

static IS_SEEN: AtomicBool = AtomicBool::new(false);

/// `is_per_thread` is for the versions in which the null stream is the thread's own.
fn handler_for(base_name: &[u8], has_wide_sizes: bool, is_per_thread: bool) -> Option<CallHandler> {
    match base_name {
        b"cuMemAllocAsync" if is_per_thread => Some(cuda_pools::allocate::<true>),
        b"cuMemAllocFromPoolAsync" if is_per_thread => Some(cuda_pools::allocate_from::<true>),
        _ => {
            let found = FUNCTIONS.iter().find(|function| function.0.as_bytes() == base_name)?;
            (has_wide_sizes || !found.1).then_some(found.2)
        }
    }
}

pub(super) fn handler_for_symbol(name: &[u8]) -> Option<CallHandler> {
    let plain = name.strip_suffix(b"_ptsz").unwrap_or(name);
    let base = plain.strip_suffix(b"_v2").unwrap_or(plain);
    handler_for(base, base != plain, plain != name)
}

pub(super) fn prepare(look_up: &dyn Fn(&CStr) -> *mut c_void) {
    IS_SEEN.store(true, Relaxed);
    queries::prepare(look_up);
}

/// Whether the program has reached the driver in a way that is captured.
#[cfg(feature = "cudarc")]
pub fn is_seen() -> bool {
    IS_SEEN.load(Relaxed)
}

/// The runtime asks for functions by base name and version, and for this one too.
fn get_proc_address(call: &DriverCall) -> usize {
    /// CUDA 3.2 made sizes 64 bits wide.
    const WIDE_SIZES_VERSION: i32 = 3020;
    const PER_THREAD_STREAM: usize = 2;
    let (result, [name, function, version, flags, ..]) = (call.forward(), call.arguments);
    if result as i32 == SUCCESS && name != 0 && function != 0 {
        // SAFETY: the call succeeded, so these are a C string and the place of its result.
        let (name, function) =
            unsafe { (CStr::from_ptr(name as _), &mut *(function as *mut *mut c_void)) };
        let has_wide_sizes = version as i32 >= WIDE_SIZES_VERSION;
        let handler = handler_for(name.to_bytes(), has_wide_sizes, flags & PER_THREAD_STREAM != 0);
        if let Some(handler) = handler
            && !function.is_null()
            && !thunks::is_thunk(*function)
        {
            *function = thunks::bind(*function, handler);
        }
    }
    result
}
