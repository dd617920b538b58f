//! Tracked buffers and textures for wgpu 31.
//!
//! Wrap the device in a [`TrackedDevice`]. It and what it creates dereference to wgpu's own types,
//! so the rest of a program stays as it is.
//!
//! ```no_run
//! # fn run(device: wgpu::Device) {
//! let device = memledger::wgpu::TrackedDevice::new(device, "wgpu:0");
//! let particles = device.create_buffer(&wgpu::BufferDescriptor {
//!     label: Some("particles"),
//!     size: 16 << 20,
//!     usage: wgpu::BufferUsages::STORAGE,
//!     mapped_at_creation: false,
//! });
//! device.reconcile(); // what wgpu holds besides is reported as unattributed
//! # }
//! ```

#[cfg_attr(can_capture, expect(unsafe_code, reason = "it reads Vulkan handles"))]
mod backend;
mod device;
mod reconcile;
mod resource;

pub use device::TrackedDevice;
pub use reconcile::{Reconciled, Untracked};
pub use resource::{TrackedBuffer, TrackedTexture};
