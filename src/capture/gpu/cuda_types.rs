//! The structures of `cuda.h` that say where memory lies.

#![deny(unsafe_code)]

use crate::ledger::device_objects::{CudaMemory, Location};

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawLocation {
    kind: u32,
    id: u32,
}

impl RawLocation {
    /// `allocation_type` is a `CUmemAllocationType`.
    pub fn of_type(self, allocation_type: u32) -> Location {
        const DEVICE: u32 = 1;
        /// A part of a device, whose number is the first byte of the id.
        const LOCALITY_DOMAIN: u32 = 6;
        const MANAGED: u32 = 2;
        let device = match self.kind {
            DEVICE => Some(self.id),
            LOCALITY_DOMAIN => Some(self.id.to_ne_bytes()[0].into()),
            _ => None,
        };
        let memory = match device {
            _ if allocation_type == MANAGED => CudaMemory::Unified,
            Some(_) => CudaMemory::Device,
            None => CudaMemory::Pinned,
        };
        Location { memory, device }
    }
}

/// The start of both `CUmemAllocationProp` and `CUmemPoolProps`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location: RawLocation,
}

impl Properties {
    pub fn location(self) -> Location {
        self.location.of_type(self.allocation_type)
    }
}
