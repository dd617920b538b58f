//! CUDA's stream-ordered memory. A block lies where its pool does, whichever context is current.

use super::cuda::{self, after};
use super::cuda_types::{Properties, RawLocation};
use super::{DriverCall, cuda_queries as queries};
use crate::capture::recorder::record;
use crate::ledger::device_objects::{CudaMemory, Location, OBJECTS};

/// `CU_STREAM_PER_THREAD`. The lower handles stand for the current context's legacy stream.
const OWN_STREAM: usize = 2;

/// `cuMemAllocAsync`, which takes from the pool of the stream's device.
pub fn allocate<const PER_THREAD: bool>(call: &DriverCall) -> usize {
    allocate_on(call, call.arguments[2], PER_THREAD, None)
}

/// `cuMemAllocFromPoolAsync`.
pub fn allocate_from<const PER_THREAD: bool>(call: &DriverCall) -> usize {
    let [_, _, pool, stream, ..] = call.arguments;
    let location = record(None, |_| OBJECTS.lock().cuda.pools.get(&(pool as u64)).copied());
    allocate_on(call, stream, PER_THREAD, location.flatten())
}

fn allocate_on(
    call: &DriverCall,
    stream: usize,
    is_per_thread: bool,
    pool: Option<Location>,
) -> usize {
    let stream = if stream == 0 && is_per_thread { OWN_STREAM } else { stream };
    // The call then only adds a node to a graph, which takes memory each time that it is launched.
    if stream >= OWN_STREAM && queries::is_capturing(stream) {
        return cuda::note_uncounted(call, "graph allocations");
    }
    let mut location = pool.unwrap_or(Location { memory: CudaMemory::Device, device: None });
    if location.device.is_none() && stream > OWN_STREAM {
        location.device = queries::device_of(stream);
    }
    cuda::allocate(call, location, false)
}

/// Forwards a call that writes a pool to its first argument, and notes where that lies.
fn note_pool(call: &DriverCall, location: impl FnOnce() -> Location) -> usize {
    // SAFETY: the driver has written the pool there.
    after(call, |_, cuda| _ = cuda.pools.insert(unsafe { call.read(0) }, location()))
}

pub fn create(call: &DriverCall) -> usize {
    // SAFETY: the call succeeded, so the argument is a `CUmemPoolProps`.
    note_pool(call, || unsafe { call.read::<Properties>(1) }.location())
}

pub fn of_device(call: &DriverCall) -> usize {
    note_pool(call, || Location {
        memory: CudaMemory::Device,
        device: Some(call.arguments[1] as u32),
    })
}

pub fn of_location(call: &DriverCall) -> usize {
    // SAFETY: the call succeeded, so the argument is a `CUmemLocation`.
    note_pool(call, || unsafe { call.read::<RawLocation>(1) }.of_type(call.arguments[2] as u32))
}
