//! Vulkan. Each memory type's domain has a pool, `resources`: device memory is its segments, and the
//! buffers and images that are bound in it are its blocks.

use super::vulkan_types::*;
use super::{CallHandler, DriverCall, thunks};
use crate::capture::intent::read_intent;
use crate::capture::recorder::{self, Recorder, record};
use crate::ledger::device_objects::{DeviceMemory, OBJECTS, VulkanDevice};
use crate::ledger::domains::{DomainState, Rollup};
use crate::ledger::hook_blocks::{BlockId, Captured, SegmentPlace};
use crate::report::{Key, Kind, SiteRole};
use crate::sync::Count;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The loader's own exports, which work for any instance and device.
const QUERY_NAMES: [&CStr; 4] = [
    c"vkGetPhysicalDeviceMemoryProperties",
    c"vkGetBufferMemoryRequirements",
    c"vkGetImageMemoryRequirements",
    c"vkGetImageMemoryRequirements2",
];
static QUERIES: [AtomicPtr<c_void>; 4] = [const { AtomicPtr::new(null_mut()) }; 4];

/// The functions of [`QUERY_NAMES`].
#[derive(Clone, Copy)]
enum VulkanQuery {
    MemoryProperties,
    BufferSize,
    ImageSize,
    PlaneSize,
}

pub(super) fn handler_for(name: &[u8]) -> Option<CallHandler> {
    Some(match name.strip_suffix(b"KHR").unwrap_or(name) {
        b"vkGetInstanceProcAddr" | b"vkGetDeviceProcAddr" => get_proc_address,
        b"vkCreateDevice" => create_device,
        b"vkDestroyDevice" => destroy_device,
        b"vkAllocateMemory" => allocate,
        b"vkFreeMemory" => free,
        b"vkBindBufferMemory" => |call| bind_one(call, BUFFER),
        b"vkBindImageMemory" => |call| bind_one(call, IMAGE),
        b"vkBindBufferMemory2" => |call| bind_many(call, BUFFER),
        b"vkBindImageMemory2" => |call| bind_many(call, IMAGE),
        b"vkDestroyBuffer" => |call| destroy(call, BUFFER),
        b"vkDestroyImage" => |call| destroy(call, IMAGE),
        b"vkSetDebugUtilsObjectNameEXT" => set_name,
        _ => return None,
    })
}

pub(super) fn prepare(look_up: &dyn Fn(&CStr) -> *mut c_void) {
    for (slot, function) in QUERIES.iter().zip(QUERY_NAMES.map(look_up)) {
        slot.store(function, Relaxed);
    }
}

/// Has a query fill `result`, which comes after the handles or structures in `first`.
///
/// # Safety
/// Those are the query's arguments.
unsafe fn query<T>(which: VulkanQuery, first: &[usize], result: &mut T) {
    let (function, mut arguments) = (QUERIES[which as usize].load(Relaxed), [0; 6]);
    arguments[..first.len()].copy_from_slice(first);
    arguments[first.len()] = std::ptr::from_mut(result).expose_provenance();
    if !function.is_null() {
        // SAFETY: the caller's promise.
        unsafe { super::invoke(function, arguments) };
    }
}

fn get_proc_address(call: &DriverCall) -> usize {
    let (function, name) = (call.forward() as *mut c_void, call.arguments[1]);
    // SAFETY: a name that is not null is a C string.
    let name = (name != 0 && !function.is_null()).then(|| unsafe { CStr::from_ptr(name as _) });
    let handler = name.and_then(|name| handler_for(name.to_bytes()));
    match handler {
        Some(handler) if !thunks::is_thunk(function) => thunks::bind(function, handler) as usize,
        _ => function as usize,
    }
}

/// Runs `work` on the record of the device that is the call's first argument.
fn on_device(
    call: &DriverCall,
    makes_blocks: bool,
    work: impl FnOnce(&mut Recorder<'_>, &mut VulkanDevice),
) {
    record(makes_blocks.then_some(&call.start), |recorder| {
        if let Some(device) = OBJECTS.lock().vulkan.get_mut(&(call.arguments[0] as u64)) {
            work(recorder, device);
        }
    });
}

fn create_device(call: &DriverCall) -> usize {
    let result = call.forward();
    if result as i32 == SUCCESS {
        let mut properties = MemoryProperties::default();
        // SAFETY: the first argument is a physical device, and the driver has written the fourth.
        let handle = unsafe {
            query(VulkanQuery::MemoryProperties, &call.arguments[..1], &mut properties);
            call.read(3)
        };
        record(None, |_| {
            let devices = &mut OBJECTS.lock().vulkan;
            let index =
                (0..).find(|&index| devices.values().all(|it| it.index != index)).unwrap_or(0);
            let memory_types = properties.types().collect();
            devices.insert(handle, VulkanDevice { index, memory_types, ..Default::default() });
        });
    }
    result
}

fn destroy_device(call: &DriverCall) -> usize {
    record(None, |recorder| {
        let Some(mut device) = OBJECTS.lock().vulkan.remove(&(call.arguments[0] as u64)) else {
            return;
        };
        let bindings = device.resources.drain().flat_map(|(_, resource)| resource.bindings);
        super::free_with_owner(recorder, bindings.map(|binding| binding.1).collect(), "device");
        device.memory.into_values().for_each(|memory| free_segment(recorder, memory));
    });
    call.forward()
}

/// The pool for a type of memory.
fn pool_of(device: &VulkanDevice, flags: u32, is_imported: bool) -> Option<&'static DomainState> {
    let (suffix, kind) = match flags {
        _ if is_imported => (" imported", Kind::Shared),
        _ if flags & DEVICE_LOCAL == 0 => (" pinned", Kind::Pinned),
        // It takes the device's own memory, whether or not the host can map it.
        _ => ("", Kind::Device),
    };
    let name = format!("vulkan:{}{suffix}", device.index);
    let rollup = if is_imported { Rollup::InPlace } else { Rollup::Whole };
    let domain = recorder::open(&name, kind, rollup, Some(device.index))?;
    recorder::open(&(name + "/resources"), kind, Rollup::PoolOf(domain.id), None)
}

fn allocate(call: &DriverCall) -> usize {
    /// Segments get addresses that are this far apart, so that their gaps can be worked out.
    const SEGMENT_SPACING: u64 = 1 << 40;
    static SEGMENTS: Count = Count::new(1);
    // SAFETY: the argument is a `VkMemoryAllocateInfo`.
    let info: AllocateInfo = unsafe { call.read(1) };
    let result = call.forward_allocating(info.bytes as usize);
    let has_failed = OUT_OF_MEMORY.contains(&(result as i32));
    if result as i32 != SUCCESS && !has_failed {
        return result;
    }
    // SAFETY: the structure's chain is valid.
    let is_imported = IMPORTS.iter().any(|&kind| unsafe { info.header.find(kind) }.is_some());
    on_device(call, true, |recorder, device| {
        let Some(&(flags, heap_bytes)) = device.memory_types.get(info.memory_type as usize) else {
            return;
        };
        let Some(pool) = pool_of(device, flags, is_imported) else { return };
        let Some(domain) = pool.parent() else { return };
        if has_failed {
            recorder::with_blocks(domain, |it| {
                it.driver.get_or_insert_default().capacity_bytes = Some(heap_bytes)
            });
            return read_intent(|it| recorder.fail(domain, info.bytes, it.label, it.will_retry));
        }
        // SAFETY: the driver has written the handle there.
        let (handle, site) = (unsafe { call.read(3) }, recorder.site(domain, SiteRole::Segments));
        let block =
            recorder.describe(site, info.bytes, None, Captured { handle, ..Captured::default() });
        let serial = block.captured.as_ref().map_or(0, |captured| captured.serial);
        let base = (SEGMENTS.add_shared(1) as u64).wrapping_mul(SEGMENT_SPACING);
        let (key, extent) = (Key::new(serial), SegmentPlace { address: base, size: block.size });
        recorder::with_blocks(domain, |it| {
            it.add(domain, BlockId::Segment(pool.id, key), block, recorder.caller)
        });
        recorder::with_blocks(pool, |blocks| {
            blocks.is_captured_pool = true;
            blocks.set_segment(key, Some(extent));
        });
        device.memory.insert(handle, DeviceMemory { pool, serial, base, bound: 0 });
    });
    result
}

fn free_segment(recorder: &mut Recorder<'_>, DeviceMemory { pool, serial, .. }: DeviceMemory) {
    recorder::with_blocks(pool, |blocks| blocks.set_segment(Key::new(serial), None));
    if let Some(domain) = pool.parent() {
        let id = BlockId::Segment(pool.id, Key::new(serial));
        recorder::with_blocks(domain, |blocks| blocks.free(domain, id, recorder.caller));
    }
}

/// Memory may be freed before its resources are destroyed. They then take none.
fn free(call: &DriverCall) -> usize {
    let handle = call.arguments[1] as u64;
    on_device(call, false, |recorder, device| {
        let Some(memory) = device.memory.remove(&handle) else { return };
        for resource in device.resources.values_mut().take_while(|_| memory.bound > 0) {
            resource
                .bindings
                .extract_if(.., |binding| binding.0 == handle)
                .for_each(|it| recorder.free(it.1));
        }
        free_segment(recorder, memory);
    });
    call.forward()
}

fn bind_one(call: &DriverCall, kind: u32) -> usize {
    let (result, [_, resource, memory, offset, ..]) =
        (call.forward(), call.arguments.map(|it| it as u64));
    if result as i32 == SUCCESS {
        let header = Header::new(0, std::ptr::null());
        bind(call, kind, &BindInfo { header, resource, memory, offset });
    }
    result
}

fn bind_many(call: &DriverCall, kind: u32) -> usize {
    let (result, [_, count, first, ..]) = (call.forward(), call.arguments);
    let bound = if result as i32 == SUCCESS { count as u32 } else { 0 };
    for index in 0..bound as usize {
        // SAFETY: the call took that many.
        bind(call, kind, unsafe {
            &*std::ptr::with_exposed_provenance::<BindInfo>(first).add(index)
        });
    }
    result
}

fn bytes_of(device: usize, kind: u32, info: &BindInfo) -> u64 {
    let mut needs = Requirements2::new();
    // SAFETY: the chain is valid, and each query gets the device, a resource of its kind and its result.
    unsafe {
        match info.header.find(BIND_IMAGE_PLANE).map(|plane| (*plane.cast::<Plane>()).aspect) {
            Some(aspect) => {
                let plane = Plane {
                    header: Header::new(IMAGE_PLANE_REQUIREMENTS, std::ptr::null()),
                    aspect,
                };
                let image = ImageInfo {
                    header: Header::new(IMAGE_REQUIREMENTS, &plane.header),
                    image: info.resource,
                };
                let info = (&raw const image).expose_provenance();
                query(VulkanQuery::PlaneSize, &[device, info], &mut needs);
            }
            None => {
                let which =
                    if kind == BUFFER { VulkanQuery::BufferSize } else { VulkanQuery::ImageSize };
                query(which, &[device, info.resource as usize], &mut needs.requirements);
            }
        }
    }
    needs.requirements.bytes
}

fn bind(call: &DriverCall, kind: u32, info: &BindInfo) {
    // A swapchain's image is bound to no memory of the program's.
    let bytes = if info.memory == 0 { return } else { bytes_of(call.arguments[0], kind, info) };
    on_device(call, true, |recorder, device| {
        let Some(memory) = device.memory.get_mut(&info.memory) else { return };
        let DeviceMemory { pool, serial, base, .. } = *memory;
        memory.bound += 1;
        let resource = device.resources.entry((kind, info.resource)).or_default();
        let site = recorder.site(pool, SiteRole::Stack);
        let held_by = Captured { handle: info.resource, segment: serial, ..Captured::default() };
        let mut block = read_intent(|it| {
            recorder.describe(site, bytes, it.label.or(resource.label.as_deref()), held_by)
        });
        block.address = Some(Key::new(base.wrapping_add(info.offset)));
        resource.bindings.push((info.memory, recorder.add(pool, block)));
    });
}

fn destroy(call: &DriverCall, kind: u32) -> usize {
    on_device(call, false, |recorder, device| {
        let resource = device.resources.remove(&(kind, call.arguments[1] as u64));
        for (memory, block) in resource.into_iter().flat_map(|it| it.bindings) {
            recorder.free(block);
            device.memory.get_mut(&memory).into_iter().for_each(|memory| memory.bound -= 1);
        }
    });
    call.forward()
}

fn set_name(call: &DriverCall) -> usize {
    // SAFETY: the argument is a `VkDebugUtilsObjectNameInfoEXT`.
    let info: NameInfo = unsafe { call.read(1) };
    if [BUFFER, IMAGE, DEVICE_MEMORY].contains(&info.kind) && !info.name.is_null() {
        // SAFETY: the name is a C string.
        let name = unsafe { CStr::from_ptr(info.name) };
        on_device(call, false, |recorder, device| {
            let label = (!name.is_empty()).then(|| Box::<str>::from(name.to_string_lossy()));
            if info.kind != DEVICE_MEMORY {
                let resource = device.resources.entry((info.kind, info.handle)).or_default();
                resource
                    .bindings
                    .iter()
                    .for_each(|it| recorder.update(it.1, |block| block.label = label.clone()));
                resource.label = label;
            } else if let Some(memory) = device.memory.get(&info.handle)
                && let Some(domain) = memory.pool.parent()
            {
                let id = BlockId::Segment(memory.pool.id, Key::new(memory.serial));
                recorder::with_blocks(domain, |it| it.update(id, |block| block.label = label));
            }
        });
    }
    call.forward()
}

/// Labels a bound buffer or image, on whichever device has it.
#[cfg(feature = "wgpu")]
pub fn set_label(handle: u64, is_image: bool, label: &str) {
    record(None, |recorder| {
        let (objects, key) = (OBJECTS.lock(), (if is_image { IMAGE } else { BUFFER }, handle));
        let resources = objects.vulkan.values().filter_map(|device| device.resources.get(&key));
        for &(_, block) in resources.flat_map(|resource| &resource.bindings) {
            recorder.update(block, |block| block.label = Some(label.into()));
        }
    });
}
