//! Capturing CUDA and Vulkan.
//!
//! Programs get these functions by name, from `dlsym` or from the API's own lookup, so `lookup` hands
//! out a thunk in place of each that matters. All take at most six integers and return one, which
//! lets one type of thunk serve them all.

pub mod bindings;
pub mod cuda;
pub mod cuda_functions;
mod cuda_pools;
mod cuda_queries;
mod cuda_types;
mod cuda_virtual;
pub mod lookup;
mod thunks;
pub mod vulkan;
mod vulkan_types;

use crate::ledger::device_objects::BlockRef;
use crate::ledger::hook_blocks::BlockId;
use crate::ledger::logs;
use crate::stack::Registers;
use crate::sync::Count;
use crate::sys::local;
use std::ffi::c_void;

/// Deals with one call, and returns its result.
type CallHandler = fn(&DriverCall) -> usize;

/// A call of a driver's function.
struct DriverCall {
    real: *mut c_void,
    /// Those that the function does not take, and the top half of a 32-bit one, are garbage.
    arguments: [usize; 6],
    start: Registers,
}

/// Whether a host block of this size is a driver's store for device memory that is counted as such.
/// A driver's own records are small, and count even while it makes a block that is smaller still.
#[inline(always)]
pub fn is_backing_store(bytes: usize) -> bool {
    const MIN_STORE_BYTES: usize = 4096;
    bytes >= MIN_STORE_BYTES && (1..=bytes).contains(&local::get().driver_bytes.get())
}

/// # Safety
/// `function` is a C function for which these arguments are valid.
unsafe fn invoke(function: *mut c_void, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    type DriverFunction = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
    // SAFETY: the caller's promise. The calling convention lets a function ignore further arguments.
    unsafe { std::mem::transmute::<*mut c_void, DriverFunction>(function)(a, b, c, d, e, f) }
}

impl DriverCall {
    #[inline(never)]
    fn handle(&self, handler: CallHandler) -> usize {
        // A shim or a layer may pass the call on by way of another captured function.
        let result =
            if local::get().driver_bytes.get() == 0 { handler(self) } else { self.forward() };
        // The driver's frames have the addresses and handles too.
        if super::room::is_roomy() {
            crate::heap::wipe::dead_frames::<{ 4 << 10 }>();
        }
        result
    }

    fn forward(&self) -> usize {
        self.forward_allocating(usize::MAX)
    }

    fn forward_allocating(&self, bytes: usize) -> usize {
        let outer = local::get().driver_bytes.get();
        local::get().driver_bytes.set(if outer == 0 { bytes.max(1) } else { outer });
        // SAFETY: these are the program's own arguments for the function that it asked for.
        let result = unsafe { invoke(self.real, self.arguments) };
        local::get().driver_bytes.set(outer);
        result
    }

    /// What argument `index` points to.
    ///
    /// # Safety
    /// It points to a `T`.
    unsafe fn read<T: Copy>(&self, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::with_exposed_provenance::<T>(self.arguments[index]).read() }
    }
}

/// Frees blocks that go with their context or device. They are no leaks now, but may be worth a look.
fn free_with_owner(
    recorder: &mut super::recorder::Recorder<'_>,
    blocks: Vec<BlockRef>,
    owner: &str,
) {
    let mut bytes = 0u64;
    for &(domain, serial) in &blocks {
        super::recorder::with_blocks(domain, |all| {
            bytes += all.blocks.get(&BlockId::Token(serial)).map_or(0, |block| block.size);
        });
        recorder.free((domain, serial));
    }
    /// A program may make and destroy contexts without end, and must not crowd out the other notes.
    const MAX_NOTES: i64 = 8;
    static NOTES: Count = Count::new(0);
    let Some((domain, _)) = blocks.first() else { return };
    if NOTES.add_shared(1) >= MAX_NOTES {
        logs::note(format_args!("more contexts or devices were destroyed with blocks in them"));
    } else {
        let (name, count) = (&domain.name, blocks.len());
        logs::note(format_args!(
            "{name}: {bytes} bytes in {count} blocks were not freed before their {owner} was destroyed"
        ));
    }
}
