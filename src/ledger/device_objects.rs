//! The driver objects that capture follows, by handle: devices, contexts, memory and resources.

#![cfg_attr(not(can_capture), allow(dead_code))]

use super::domains::DomainState;
use crate::hash::{self, Map};
use crate::sync::SpinLock;
use std::collections::BTreeMap;
use std::ops::Range;

/// A captured block's domain and serial number.
pub type BlockRef = (&'static DomainState, u64);

pub struct Objects {
    pub cuda: Cuda,
    /// By `VkDevice`.
    pub vulkan: Map<u64, VulkanDevice>,
}

pub struct Cuda {
    /// By address, and whether it is registered memory. With each is the context that it dies with.
    pub allocations: Map<(u64, bool), (BlockRef, Option<u64>)>,
    /// By the handle from `cuMemCreate`.
    pub physical: Map<u64, PhysicalMemory>,
    /// The handle that is mapped at each address.
    pub mapped: BTreeMap<u64, u64>,
    /// Reserved addresses, by their start.
    pub reserved: BTreeMap<u64, Range<u64>>,
    /// Where the blocks of each memory pool lie.
    pub pools: Map<u64, Location>,
    /// By device.
    pub primary_contexts: Map<u32, u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CudaMemory {
    Device,
    Pinned,
    Unified,
    Registered,
}

/// A kind of CUDA's memory, and its device if the call names one.
#[derive(Clone, Copy)]
pub struct Location {
    pub memory: CudaMemory,
    pub device: Option<u32>,
}

pub struct PhysicalMemory {
    pub block: BlockRef,
    /// Handles and mappings. The memory is freed with the last of them.
    pub references: u32,
}

#[derive(Default)]
pub struct VulkanDevice {
    pub index: u32,
    /// The property flags of each memory type, and the size of its heap.
    pub memory_types: Vec<(u32, u64)>,
    pub memory: Map<u64, DeviceMemory>,
    /// By object type and handle.
    pub resources: Map<(u32, u64), VulkanResource>,
}

pub struct DeviceMemory {
    pub pool: &'static DomainState,
    pub serial: u64,
    /// A made-up address, from which its resources' offsets count.
    pub base: u64,
    /// How many resources are bound in it.
    pub bound: u32,
}

#[derive(Default)]
pub struct VulkanResource {
    /// It can be named before it is bound.
    pub label: Option<Box<str>>,
    /// The handle of the memory and the block, for each plane that is bound.
    pub bindings: Vec<(u64, BlockRef)>,
}

pub static OBJECTS: SpinLock<Objects> = SpinLock::new(Objects {
    cuda: Cuda {
        allocations: hash::new_map(),
        physical: hash::new_map(),
        mapped: BTreeMap::new(),
        reserved: BTreeMap::new(),
        pools: hash::new_map(),
        primary_contexts: hash::new_map(),
    },
    vulkan: hash::new_map(),
});
