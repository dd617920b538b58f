//! The only calls that capture adds to those of the program. None changes the driver's state for good.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The functions of [`NAMES`].
#[derive(Clone, Copy)]
enum Query {
    Context,
    Device,
    PrimaryState,
    MemoryInfo,
    IsCapturing,
    StreamDevice,
    StreamContext,
    PushContext,
    PopContext,
}

const NAMES: [&CStr; 9] = [
    c"cuCtxGetCurrent",
    c"cuCtxGetDevice",
    c"cuDevicePrimaryCtxGetState",
    c"cuMemGetInfo_v2",
    c"cuStreamIsCapturing",
    c"cuStreamGetDevice",
    c"cuStreamGetCtx",
    c"cuCtxPushCurrent_v2",
    c"cuCtxPopCurrent_v2",
];
static FUNCTIONS: [AtomicPtr<c_void>; NAMES.len()] = [const { AtomicPtr::new(null_mut()) }; _];

pub fn prepare(look_up: &dyn Fn(&CStr) -> *mut c_void) {
    for (slot, function) in FUNCTIONS.iter().zip(NAMES.map(look_up)) {
        slot.store(function, Relaxed);
    }
}

/// The `N` results that a query writes, which come after its `first` argument if it has one.
///
/// # Safety
/// Those are the query's arguments.
unsafe fn query<T: Copy + Default, const N: usize>(
    which: Query,
    first: Option<usize>,
) -> Option<[T; N]> {
    let (function, mut results) = (FUNCTIONS[which as usize].load(Relaxed), [T::default(); N]);
    let places = results.iter_mut().map(|result| std::ptr::from_mut(result).expose_provenance());
    let mut given = first.into_iter().chain(places);
    let arguments = std::array::from_fn(|_| given.next().unwrap_or(0));
    // SAFETY: the caller's promise.
    (!function.is_null() && unsafe { super::invoke(function, arguments) } as i32 == 0)
        .then_some(results)
}

pub fn current_context() -> Option<u64> {
    // SAFETY: it writes a context.
    unsafe { query(Query::Context, None) }.map(|[context]| context)
}

pub fn current_device() -> u32 {
    // SAFETY: it writes a device.
    unsafe { query(Query::Device, None) }.map_or(0, |[device]| device)
}

pub fn free_and_total_bytes() -> Option<[usize; 2]> {
    // SAFETY: it writes two sizes.
    unsafe { query(Query::MemoryInfo, None) }
}

pub fn has_primary_context_ended(device: u32) -> bool {
    // SAFETY: it takes a device, and writes the context's flags and whether it is active.
    matches!(unsafe { query::<u32, 2>(Query::PrimaryState, Some(device as usize)) }, Some([_, 0]))
}

/// Whether the stream's work goes into a graph.
pub fn is_capturing(stream: usize) -> bool {
    // SAFETY: it takes a stream, and writes a status.
    unsafe { query::<u32, 1>(Query::IsCapturing, Some(stream)) }.is_some_and(|[status]| status != 0)
}

/// For a stream that is not being captured. `None` if it is the current device, or is not known.
pub fn device_of(stream: usize) -> Option<u32> {
    // SAFETY: it takes a stream, and writes a device.
    if let Some([device]) = unsafe { query(Query::StreamDevice, Some(stream)) } {
        return Some(device);
    }
    // Before CUDA 12.8 only the current context tells its device.
    // SAFETY: it takes a stream, and writes a context.
    let [context] = unsafe { query::<u64, 1>(Query::StreamContext, Some(stream)) }?;
    if Some(context) == current_context() {
        return None;
    }
    // SAFETY: the first takes a context, and the second writes one.
    unsafe {
        query::<u64, 0>(Query::PushContext, Some(context as usize))?;
        let device = current_device();
        query::<u64, 1>(Query::PopContext, None);
        Some(device)
    }
}
