//! The few constants and structures of Vulkan 1.3 that capture reads.

use std::ffi::c_char;

pub const SUCCESS: i32 = 0;
/// On the host, and on the device.
pub const OUT_OF_MEMORY: [i32; 2] = [-1, -2];

/// Object types.
pub const DEVICE_MEMORY: u32 = 8;
pub const BUFFER: u32 = 9;
pub const IMAGE: u32 = 10;

/// Memory property flags.
pub const DEVICE_LOCAL: u32 = 1;

/// Structure types. The imports are of a file descriptor and of a host pointer.
pub const IMPORTS: [u32; 2] = [1_000_074_000, 1_000_178_000];
pub const IMAGE_REQUIREMENTS: u32 = 1_000_146_001;
const REQUIREMENTS_2: u32 = 1_000_146_003;
pub const BIND_IMAGE_PLANE: u32 = 1_000_156_002;
pub const IMAGE_PLANE_REQUIREMENTS: u32 = 1_000_156_003;

/// The start of every structure that can be extended.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    kind: u32,
    next: *const Header,
}

impl Header {
    pub fn new(kind: u32, next: *const Self) -> Self {
        Self { kind, next }
    }

    /// The extension of that type.
    ///
    /// # Safety
    /// The chain of extensions is valid.
    pub unsafe fn find(&self, kind: u32) -> Option<*const Self> {
        let present = |header: *const Self| Some(header).filter(|header| !header.is_null());
        // SAFETY: the caller's promise.
        unsafe {
            std::iter::successors(present(self.next), |&it| present((*it).next))
                .find(|&it| (*it).kind == kind)
        }
    }
}

#[derive(Default)]
#[repr(C)]
pub struct MemoryProperties {
    type_count: u32,
    /// Each type's flags, and the index of its heap.
    types: [[u32; 2]; 32],
    heap_count: u32,
    /// Each heap's size, and its flags with padding.
    heaps: [[u64; 2]; 16],
}

impl MemoryProperties {
    /// Each type's flags, and the size of its heap.
    pub fn types(&self) -> impl Iterator<Item = (u32, u64)> {
        let heap_bytes = |heap: u32| self.heaps.get(heap as usize).map_or(0, |heap| heap[0]);
        self.types
            .iter()
            .take(self.type_count as usize)
            .map(move |&[flags, heap]| (flags, heap_bytes(heap)))
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct AllocateInfo {
    pub header: Header,
    pub bytes: u64,
    pub memory_type: u32,
}

/// For a buffer or an image.
#[repr(C)]
pub struct BindInfo {
    pub header: Header,
    pub resource: u64,
    pub memory: u64,
    pub offset: u64,
}

#[repr(C)]
pub struct Plane {
    pub header: Header,
    pub aspect: u32,
}

#[repr(C)]
pub struct ImageInfo {
    pub header: Header,
    pub image: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct Requirements {
    pub bytes: u64,
    alignment: u64,
    memory_types: u32,
}

#[repr(C)]
pub struct Requirements2 {
    header: Header,
    pub requirements: Requirements,
}

impl Requirements2 {
    pub fn new() -> Self {
        Self {
            header: Header::new(REQUIREMENTS_2, std::ptr::null()),
            requirements: Requirements::default(),
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct NameInfo {
    pub header: Header,
    pub kind: u32,
    pub handle: u64,
    pub name: *const c_char,
}
