//! CUDA's virtual memory calls. Physical memory counts from `cuMemCreate` until it is both released
//! and unmapped. A program often releases the handle at once, and keeps only its reserved addresses.

use super::cuda::{self, OUT_OF_MEMORY, SUCCESS, after};
use super::cuda_types::Properties;
use super::{DriverCall, cuda_queries};
use crate::capture::recorder::{Recorder, record};
use crate::ledger::device_objects::{Cuda, Location, OBJECTS, PhysicalMemory};
use crate::ledger::hook_blocks::Captured;
use crate::report::SiteRole;

/// Forwards a call that gives up handles or addresses. Another thread may be given them at once, so
/// `find` looks them up before the call. If the call has freed them, `release` gets what it found.
fn giving_up<T>(
    call: &DriverCall,
    find: impl FnOnce(&Cuda) -> T,
    release: impl FnOnce(&mut Recorder<'_>, &mut Cuda, T),
) -> usize {
    let (found, result) = (record(None, |_| find(&OBJECTS.lock().cuda)), call.forward());
    if let Some(found) = found
        && cuda::has_freed(result)
    {
        record(None, |recorder| release(recorder, &mut OBJECTS.lock().cuda, found));
    }
    result
}

/// A handle, with the serial number of the memory that it stands for now.
fn reference(cuda: &Cuda, handle: u64) -> Option<(u64, u64)> {
    Some((handle, cuda.physical.get(&handle)?.block.1))
}

fn drop_reference(recorder: &mut Recorder<'_>, cuda: &mut Cuda, (handle, serial): (u64, u64)) {
    let Some(memory) = cuda.physical.get_mut(&handle).filter(|it| it.block.1 == serial) else {
        return;
    };
    memory.references -= 1;
    if memory.references == 0 {
        recorder.free(memory.block);
        cuda.physical.remove(&handle);
    }
}

pub fn create(call: &DriverCall) -> usize {
    let bytes = call.arguments[1];
    let result = call.forward_allocating(bytes);
    if ![SUCCESS, OUT_OF_MEMORY].contains(&(result as i32)) {
        return result;
    }
    // SAFETY: the driver found the properties valid.
    let Location { memory, device } = unsafe { call.read::<Properties>(2) }.location();
    let device = device.unwrap_or_else(cuda_queries::current_device);
    if result as i32 == OUT_OF_MEMORY {
        cuda::failed(call, memory, device, bytes);
        return result;
    }
    // SAFETY: the driver has written the handle there.
    let handle = unsafe { call.read(0) };
    record(Some(&call.start), |recorder| {
        let Some(domain) = cuda::domain_of(device, memory) else { return };
        let site = recorder.site(domain, SiteRole::Stack);
        let block =
            recorder.describe(site, bytes as u64, None, Captured { handle, ..Captured::default() });
        let memory = PhysicalMemory { block: recorder.add(domain, block), references: 1 };
        if let Some(old) = OBJECTS.lock().cuda.physical.insert(handle, memory) {
            recorder.free(old.block);
        }
    });
    result
}

pub fn release(call: &DriverCall) -> usize {
    giving_up(
        call,
        |cuda| reference(cuda, call.arguments[0] as u64),
        |recorder, cuda, found| {
            found.into_iter().for_each(|reference| drop_reference(recorder, cuda, reference));
        },
    )
}

pub fn retain(call: &DriverCall) -> usize {
    after(call, |_, cuda| {
        // SAFETY: the driver has written the handle there.
        let handle = unsafe { call.read::<u64>(0) };
        _ = cuda.physical.get_mut(&handle).map(|it| it.references += 1)
    })
}

pub fn map(call: &DriverCall) -> usize {
    let [address, bytes, _, handle, ..] = call.arguments.map(|argument| argument as u64);
    after(call, |recorder, cuda| {
        let Some(memory) = cuda.physical.get_mut(&handle) else { return };
        memory.references += 1;
        cuda.mapped.insert(address, handle);
        let reserved = cuda.reserved.range(..=address).next_back().map(|entry| entry.1.clone());
        let addresses = reserved
            .filter(|it| it.contains(&address))
            .unwrap_or(address..address.saturating_add(bytes));
        recorder.update(memory.block, |block| {
            _ = block.captured.as_mut().map(|it| it.addresses = addresses)
        });
    })
}

pub fn unmap(call: &DriverCall) -> usize {
    let [address, bytes, ..] = call.arguments.map(|argument| argument as u64);
    let find = |cuda: &Cuda| {
        let mapped = cuda.mapped.range(address..address.saturating_add(bytes));
        Vec::from_iter(mapped.filter_map(|(&at, &handle)| Some((at, reference(cuda, handle)?))))
    };
    giving_up(call, find, |recorder, cuda, found| {
        for (at, reference) in found {
            if cuda.mapped.get(&at) == Some(&reference.0) {
                cuda.mapped.remove(&at);
            }
            drop_reference(recorder, cuda, reference);
        }
    })
}

pub fn reserve(call: &DriverCall) -> usize {
    after(call, |_, cuda| {
        // SAFETY: the driver has written the address there.
        let start: u64 = unsafe { call.read(0) };
        cuda.reserved.insert(start, start..start.saturating_add(call.arguments[1] as u64));
    })
}

pub fn unreserve(call: &DriverCall) -> usize {
    after(call, |_, cuda| _ = cuda.reserved.remove(&(call.arguments[0] as u64)))
}
