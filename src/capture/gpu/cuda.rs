//! CUDA's driver API. Names, arguments and codes are those of `cuda.h` in CUDA 13.

use super::DriverCall;
use super::cuda_queries::{self as queries, current_device};
use crate::capture::intent::read_intent;
use crate::capture::recorder::{self, Recorder, record};
use crate::ledger::device_objects::{Cuda, CudaMemory, Location, OBJECTS};
use crate::ledger::domains::{DomainState, Rollup};
use crate::ledger::hook_blocks::{self, Captured};
use crate::ledger::logs;
use crate::report::{Key, Kind, SiteRole};

pub(super) const SUCCESS: i32 = 0;
pub(super) const OUT_OF_MEMORY: i32 = 2;
/// The driver is shutting down, as it is when destructors run at exit, and has freed everything.
const DEINITIALIZED: i32 = 4;

/// Whether a call that gives something back has done so.
pub(super) fn has_freed(result: usize) -> bool {
    [SUCCESS, DEINITIALIZED].contains(&(result as i32))
}

/// Forwards the call, and on success has `work` note it.
pub(super) fn after(call: &DriverCall, work: impl FnOnce(&mut Recorder<'_>, &mut Cuda)) -> usize {
    let result = call.forward();
    if result as i32 == SUCCESS {
        record(None, |recorder| work(recorder, &mut OBJECTS.lock().cuda));
    }
    result
}

/// For a call that takes memory whose size the driver does not tell.
pub(super) fn note_uncounted(call: &DriverCall, what: &str) -> usize {
    let result = call.forward();
    if result as i32 == SUCCESS {
        record(None, |_| {
            logs::note(format_args!("the program has CUDA {what}, which are not counted"))
        });
    }
    result
}

pub(super) fn domain_of(device: u32, memory: CudaMemory) -> Option<&'static DomainState> {
    let (suffix, kind, rollup) = match memory {
        CudaMemory::Device => ("", Kind::Device, Rollup::Whole),
        CudaMemory::Pinned => (" pinned", Kind::Pinned, Rollup::Whole),
        CudaMemory::Unified => (" unified", Kind::Unified, Rollup::Whole),
        CudaMemory::Registered => (" registered", Kind::Pinned, Rollup::InPlace),
    };
    recorder::open(&format!("cuda:{device}{suffix}"), kind, rollup, Some(device))
}

/// Records an allocation that the driver refused for want of memory.
pub(super) fn failed(call: &DriverCall, memory: CudaMemory, device: u32, bytes: usize) {
    let is_current = memory == CudaMemory::Device && device == current_device();
    let sizes = is_current.then(queries::free_and_total_bytes).flatten();
    record(Some(&call.start), |recorder| {
        let Some(domain) = domain_of(device, memory) else { return };
        if let Some([free, total]) = sizes {
            let figures = [Some(total.saturating_sub(free) as u64), None, Some(total as u64)];
            recorder::with_blocks(domain, |blocks| _ = blocks.note_gauges(domain, figures));
        }
        read_intent(|intent| recorder.fail(domain, bytes as u64, intent.label, intent.will_retry));
    });
}

/// Records the outcome of an allocation. `address` is read only on success.
fn record_outcome(
    call: &DriverCall,
    result: usize,
    Location { memory, device }: Location,
    dies_with_context: bool,
    address_and_bytes: impl FnOnce(bool) -> (u64, usize),
) -> usize {
    let succeeded = result as i32 == SUCCESS;
    if !succeeded && result as i32 != OUT_OF_MEMORY {
        return result;
    }
    let (device, (address, bytes)) =
        (device.unwrap_or_else(current_device), address_and_bytes(succeeded));
    if !succeeded {
        failed(call, memory, device, bytes);
    } else if address != 0 {
        let context = dies_with_context.then(queries::current_context).flatten();
        record(Some(&call.start), |recorder| {
            let Some(domain) = domain_of(device, memory) else { return };
            let site = recorder.site(domain, SiteRole::Stack);
            let held_by = Captured {
                addresses: address..address.saturating_add(bytes as u64),
                ..Captured::default()
            };
            let mut block =
                read_intent(|it| recorder.describe(site, bytes as u64, it.label, held_by));
            block.address = Some(Key::new(address));
            let (mut objects, key) = (OBJECTS.lock(), (address, memory == CudaMemory::Registered));
            // A graph can free an allocation unseen.
            if let Some(old) = objects.cuda.allocations.remove(&key) {
                recorder.free(old.0);
            }
            objects.cuda.allocations.insert(key, (recorder.add(domain, block), context));
        });
    }
    result
}

/// For the functions that take the place of the address, and then the size.
pub(super) fn allocate(call: &DriverCall, location: Location, dies_with_context: bool) -> usize {
    let bytes = call.arguments[1];
    record_outcome(call, call.forward_allocating(bytes), location, dies_with_context, |succeeded| {
        // SAFETY: the driver has written the address there.
        (if succeeded { unsafe { call.read(0) } } else { 0 }, bytes)
    })
}

pub(super) fn allocate_in_context(call: &DriverCall, memory: CudaMemory) -> usize {
    allocate(call, Location { memory, device: None }, true)
}

pub(super) fn allocate_pitched(call: &DriverCall) -> usize {
    let [_, _, width, rows, ..] = call.arguments;
    let result = call.forward_allocating(width.saturating_mul(rows));
    record_outcome(
        call,
        result,
        Location { memory: CudaMemory::Device, device: None },
        true,
        |succeeded| {
            // SAFETY: the driver has written the address and the pitch there.
            let written = || unsafe { (call.read(0), call.read(1)) };
            let (address, pitch) = if succeeded { written() } else { (0, width) };
            (address, pitch.saturating_mul(rows))
        },
    )
}

pub(super) fn register(call: &DriverCall) -> usize {
    let [address, bytes, ..] = call.arguments;
    let location = Location { memory: CudaMemory::Registered, device: None };
    record_outcome(call, call.forward(), location, true, |_| (address as u64, bytes))
}

pub(super) fn free(call: &DriverCall, is_registered: bool) -> usize {
    let key = (call.arguments[0] as u64, is_registered);
    let block =
        record(None, |_| OBJECTS.lock().cuda.allocations.get(&key).map(|it| it.0)).flatten();
    let result = call.forward();
    if has_freed(result)
        && let Some(block) = block
    {
        record(None, |recorder| {
            // Another thread may have been given the address since, and has then freed this block.
            let allocations = &mut OBJECTS.lock().cuda.allocations;
            if allocations.get(&key).is_some_and(|known| known.0.1 == block.1) {
                allocations.remove(&key);
                recorder.free(block);
            }
        });
    }
    result
}

/// Frees a context's blocks that have a serial number under `limit`. A later context may have its handle.
fn free_context(context: Option<u64>, limit: u64) {
    record(None, |recorder| {
        let mut objects = OBJECTS.lock();
        let owned = (objects.cuda.allocations).extract_if(|_, (block, owner)| {
            owner.is_some() && *owner == context && block.1 < limit
        });
        super::free_with_owner(recorder, owned.map(|(_, (block, _))| block).collect(), "context");
    });
}

pub(super) fn destroy_context(call: &DriverCall) -> usize {
    let (limit, result) = (hook_blocks::next_captured_serial(), call.forward());
    if has_freed(result) {
        free_context(Some(call.arguments[0] as u64), limit);
    }
    result
}

pub(super) fn retain_primary_context(call: &DriverCall) -> usize {
    after(call, |_, cuda| {
        // SAFETY: the driver has written the context there.
        cuda.primary_contexts.insert(call.arguments[1] as u32, unsafe { call.read(0) });
    })
}

/// A reset frees the context's memory, and so does its last release.
pub(super) fn end_primary_context(call: &DriverCall, is_reset: bool) -> usize {
    let (limit, result) = (hook_blocks::next_captured_serial(), call.forward());
    let device = call.arguments[0] as u32;
    if has_freed(result)
        && (is_reset
            || result as i32 == DEINITIALIZED
            || queries::has_primary_context_ended(device))
    {
        let context = record(None, |_| OBJECTS.lock().cuda.primary_contexts.get(&device).copied());
        free_context(context.flatten(), limit);
    }
    result
}

#[cfg(feature = "cudarc")]
pub fn set_label(address: u64, label: &str) {
    record(None, |recorder| {
        if let Some(&(block, _)) = OBJECTS.lock().cuda.allocations.get(&(address, false)) {
            recorder.update(block, |block| block.label = Some(label.into()));
        }
    });
}
