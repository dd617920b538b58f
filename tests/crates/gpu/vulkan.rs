//! Plain ash, on the first physical device.

use crate::support::{assert_says, program};
use crate::{MIB, leaked_in, row};
use ash::vk::{self, Handle};
use std::hint::black_box;

#[derive(Clone)]
struct Gpu {
    instance: ash::Instance,
    physical: vk::PhysicalDevice,
    device: ash::Device,
    names: ash::ext::debug_utils::Device,
}

impl Gpu {
    fn open() -> Self {
        unsafe {
            let entry = memledger::keep_forever(ash::Entry::load().expect("Vulkan is installed"));
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
            let extensions = [ash::ext::debug_utils::NAME.as_ptr()];
            let info = vk::InstanceCreateInfo::default()
                .application_info(&application)
                .enabled_extension_names(&extensions);
            let instance = entry.create_instance(&info, None).unwrap();
            let physical = instance.enumerate_physical_devices().unwrap()[0];
            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
            let device = instance.create_device(physical, &info, None).unwrap();
            let names = ash::ext::debug_utils::Device::new(&instance, &device);
            Self { instance, physical, device, names }
        }
    }

    /// The first type of device memory, and the driver's figure for its heap. A driver in software
    /// has no figure that is the process's own.
    fn memory_type(&self) -> (u32, Option<u64>) {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut all = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        unsafe { self.instance.get_physical_device_memory_properties2(self.physical, &mut all) };
        let types = all.memory_properties.memory_types;
        let index = types
            .iter()
            .position(|it| it.property_flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL))
            .unwrap();
        let kind =
            unsafe { self.instance.get_physical_device_properties(self.physical) }.device_type;
        let in_use = budget.heap_usage[types[index].heap_index as usize];
        (index as u32, (kind != vk::PhysicalDeviceType::CPU).then_some(in_use))
    }

    fn allocate(&self, bytes: u64) -> ash::prelude::VkResult<vk::DeviceMemory> {
        let info = vk::MemoryAllocateInfo::default()
            .allocation_size(bytes)
            .memory_type_index(self.memory_type().0);
        unsafe { self.device.allocate_memory(&info, None) }
    }

    fn buffer(&self, bytes: u64, memory: vk::DeviceMemory, offset: u64) -> vk::Buffer {
        let info =
            vk::BufferCreateInfo::default().size(bytes).usage(vk::BufferUsageFlags::STORAGE_BUFFER);
        unsafe {
            let buffer = self.device.create_buffer(&info, None).unwrap();
            self.device.bind_buffer_memory(buffer, memory, offset).unwrap();
            buffer
        }
    }

    fn name(&self, object: impl Handle, name: &std::ffi::CStr) {
        let info =
            vk::DebugUtilsObjectNameInfoEXT::default().object_handle(object).object_name(name);
        unsafe { self.names.set_debug_utils_object_name(&info) }.unwrap();
    }
}

pub fn vulkan_memory_and_resources_agree_with_the_driver() {
    let gpu = Gpu::open();
    let on_host =
        || ["malloc", "mmap", "mmap files"].map(|it| row(it).current_bytes).iter().sum::<u64>();
    let (in_use_before, host_before) = (gpu.memory_type().1, on_host());
    let memory = gpu.allocate(256 * MIB).unwrap();
    assert!(on_host() < host_before + 8 * MIB, "the driver's store counts a second time");
    if let Some((before, now)) = in_use_before.zip(gpu.memory_type().1) {
        assert!(
            (now - before).abs_diff(row("vulkan:0").current_bytes) <= 4 * MIB,
            "{before} to {now}"
        );
    }
    let buffer = gpu.buffer(16 * MIB, memory, 0);
    gpu.name(buffer, c"weights");
    gpu.name(memory, c"arena");
    let info = vk::ImageCreateInfo::default()
        .image_type(vk::ImageType::TYPE_2D)
        .format(vk::Format::R8G8B8A8_UNORM)
        .extent(vk::Extent3D { width: 1000, height: 1000, depth: 1 })
        .mip_levels(1)
        .array_layers(1)
        .samples(vk::SampleCountFlags::TYPE_1)
        .usage(vk::ImageUsageFlags::SAMPLED);
    unsafe {
        let image = gpu.device.create_image(&info, None).unwrap();
        let image_bytes = gpu.device.get_image_memory_requirements(image).size;
        gpu.name(image, c"atlas");
        let binding =
            vk::BindImageMemoryInfo::default().image(image).memory(memory).memory_offset(192 * MIB);
        gpu.device.bind_image_memory2(&[binding]).unwrap();

        let report = memledger::snapshot();
        let pool = report.domain("vulkan:0/resources").unwrap();
        assert_eq!(
            (pool.reserved_bytes, pool.current_bytes),
            (Some(256 * MIB), 16 * MIB + image_bytes)
        );
        assert_eq!(pool.fragmentation.as_ref().unwrap().largest_gap_bytes, 176 * MIB);
        let labels =
            report.blocks.iter().filter(|it| it.domain == pool.name).map(|it| it.label.as_deref());
        assert!(labels.eq([Some("weights"), Some("atlas")]));
        let sites = report.sites.iter().filter(|it| it.domain == "vulkan:0");
        assert!(sites.map(|it| it.label.as_deref()).eq([Some("arena")]), "{report}");

        gpu.device.destroy_buffer(buffer, None);
        assert_eq!(row("vulkan:0/resources").current_bytes, image_bytes);
        gpu.device.free_memory(memory, None);
        assert_eq!(["vulkan:0", "vulkan:0/resources"].map(|it| row(it).current_bytes), [0, 0]);
        gpu.device.destroy_image(image, None);
    }
    assert!(gpu.allocate(1 << 45).is_err());
    assert_eq!(
        memledger::snapshot()
            .domain("vulkan:0")
            .unwrap()
            .first_failure
            .as_ref()
            .unwrap()
            .size_bytes,
        1 << 45
    );
}

pub fn vulkan_aliased_resources_count_once_in_the_verdict() {
    let gpu = Gpu::open();
    let memory = gpu.allocate(8 * MIB).unwrap();
    let buffers = [(); 3].map(|()| gpu.buffer(8 * MIB, memory, 0));
    let report = memledger::check_leaks();
    assert_eq!(report.leaks.reachable_bytes, Some(report.total.unwrap().current_bytes), "{report}");
    assert!(
        report.notes.is_empty() && row("vulkan:0/resources").current_bytes == 24 * MIB,
        "{report}"
    );
    black_box((&buffers, &gpu));
}

pub fn vulkan_each_device_has_its_own_domains() {
    let gpus = [Gpu::open(), Gpu::open()];
    for (gpu, bytes) in gpus.iter().zip([2 * MIB, 4 * MIB]) {
        gpu.buffer(MIB, gpu.allocate(bytes).unwrap(), 0);
    }
    let figures = || ["vulkan:0", "vulkan:1", "vulkan:1/resources"].map(|it| row(it).current_bytes);
    assert_eq!(figures(), [2 * MIB, 4 * MIB, MIB]);
    unsafe { gpus[1].device.destroy_device(None) };
    assert_eq!((figures(), row("vulkan:1").device_index), ([2 * MIB, 0, 0], Some(1)));
}

#[inline(never)]
fn forget_memory(gpu: &Gpu) {
    black_box(gpu.allocate(32 * MIB).unwrap());
}

pub fn forgets_a_buffer_and_some_memory() {
    let gpu = memledger::keep_forever(Gpu::open()).clone();
    let work = move || {
        let memory = gpu.allocate(64 * MIB).unwrap();
        memledger::keep_forever(gpu.buffer(8 * MIB, memory, 0));
        gpu.name(gpu.buffer(4 * MIB, memory, 8 * MIB), c"forgotten");
        forget_memory(&gpu);
    };
    std::thread::spawn(work).join().unwrap();
}

pub fn vulkan_a_forgotten_buffer_and_forgotten_memory_are_the_only_leaks() {
    let run = program("forgets_a_buffer_and_some_memory").run().succeeded();
    assert_eq!(
        ["vulkan", ""].map(|it| leaked_in(&run.report(), it)),
        [36 * MIB; 2],
        "{}",
        run.stderr
    );
    assert_says(&run.stderr, &["forget_memory at", "\"forgotten\"", "\"unused device memory\""]);
}
