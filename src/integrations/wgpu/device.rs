//! The device that creates tracked resources.

use super::backend::{is_lost, label_buffer, label_texture, raise_out_of_memory};
use super::reconcile::{Labels, Reconciled};
use super::resource::{ResourceRecord, TrackedBuffer, TrackedTexture, buffer_bytes, texture_bytes};
use crate::capture::wrappers::{self, Intent};
use crate::{Allocation, Domain, Flag, Gauges, Kind};
use std::ops::Deref;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use wgpu::util::{BufferInitDescriptor, DeviceExt, TextureDataOrder};
use wgpu::{
    Buffer, BufferDescriptor, BufferUsages, Device, ErrorFilter, ErrorScopeGuard, Queue, Texture,
    TextureDescriptor,
};

/// A [`wgpu::Device`] whose buffers and textures are tracked. See the [module](super).
#[derive(Clone, Debug)]
pub struct TrackedDevice {
    device: Device,
    domain: Domain,
    mapped_name: Arc<str>,
    /// Created on the first mappable buffer, so that a report has no empty row.
    mapped: Arc<OnceLock<Domain>>,
    labels: Arc<Labels>,
    /// Whether capture counts its memory, and so it only lends labels.
    is_captured: bool,
}

impl TrackedDevice {
    /// Tracks `device` in the domain `name`, and its mappable buffers in `name mapped`, of kind
    /// [`Kind::Mapped`]. Give each device a name of its own, and clone this to share it.
    pub fn new(device: Device, name: impl AsRef<str>) -> Self {
        let domain = Domain::new(&name, Kind::Device);
        let is_captured =
            wrappers::sees_vulkan() && device.adapter_info().backend == wgpu::Backend::Vulkan;
        if !is_captured {
            wrappers::note_uncaptured("TrackedDevice");
        }
        let mapped_name = format!("{} mapped", name.as_ref()).into();
        let (mapped, labels) = Default::default();
        Self { device, domain, mapped_name, mapped, labels, is_captured }
    }

    /// The domain of its textures and of the buffers that cannot be mapped.
    pub fn domain(&self) -> Domain {
        self.domain
    }

    /// [`Device::create_buffer`], tracked.
    pub fn create_buffer(&self, descriptor: &BufferDescriptor<'_>) -> TrackedBuffer {
        let wanted = || self.buffer_block(descriptor.size, descriptor.usage, descriptor.label);
        match self.attempt(
            ("Device::create_buffer", descriptor.label),
            || self.device.create_buffer(descriptor),
            wanted,
        ) {
            Ok(buffer) => self.track_buffer(buffer, descriptor.label),
            Err(resource) => TrackedBuffer { record: None, resource },
        }
    }

    /// [`DeviceExt::create_buffer_init`], tracked.
    pub fn create_buffer_init(&self, descriptor: &BufferInitDescriptor<'_>) -> TrackedBuffer {
        // wgpu's version panics on a failed buffer, before the failure could be recorded.
        let &BufferInitDescriptor { label, contents, usage } = descriptor;
        let (size, mapped_at_creation) =
            (buffer_bytes(contents.len() as u64), !contents.is_empty());
        let buffer =
            self.create_buffer(&BufferDescriptor { label, size, usage, mapped_at_creation });
        if mapped_at_creation && let Ok(mut view) = buffer.get_mapped_range_mut(..) {
            view.slice(..contents.len()).copy_from_slice(contents);
            drop(view);
            buffer.unmap();
        }
        buffer
    }

    /// [`Device::create_texture`], tracked.
    pub fn create_texture(&self, descriptor: &TextureDescriptor<'_>) -> TrackedTexture {
        self.create_texture_by(descriptor, || self.device.create_texture(descriptor))
    }

    /// [`DeviceExt::create_texture_with_data`], tracked.
    pub fn create_texture_with_data(
        &self,
        queue: &Queue,
        descriptor: &TextureDescriptor<'_>,
        order: TextureDataOrder,
        data: &[u8],
    ) -> TrackedTexture {
        let create = || self.device.create_texture_with_data(queue, descriptor, order, data);
        self.create_texture_by(descriptor, create)
    }

    /// Tracks a valid buffer that was made some other way. Do so once for each buffer.
    pub fn track_buffer(&self, buffer: Buffer, label: Option<&str>) -> TrackedBuffer {
        if self.is_captured {
            if let Some(label) = label {
                label_buffer(&buffer, label);
            }
            return TrackedBuffer { record: None, resource: buffer };
        }
        let block = self.buffer_block(buffer.size(), buffer.usage(), label);
        let record = self.record(block, label, buffer_bytes(buffer.size()));
        TrackedBuffer { record, resource: buffer }
    }

    /// Tracks a valid texture that was made some other way. Do so once for each texture.
    pub fn track_texture(&self, texture: Texture, label: Option<&str>) -> TrackedTexture {
        if self.is_captured {
            if let Some(label) = label {
                label_texture(&texture, label);
            }
            return TrackedTexture { record: None, resource: texture };
        }
        let (size, levels, samples) =
            (texture.size(), texture.mip_level_count(), texture.sample_count());
        let bytes = texture_bytes(size, texture.dimension(), texture.format(), levels, samples);
        let block = labeled(self.domain.block(bytes).flag(Flag::Estimated), label);
        TrackedTexture { record: self.record(block, label, bytes), resource: texture }
    }

    /// Asks wgpu what it holds, and records that as the domain's [`Gauges`], less the tracked
    /// mappable buffers. Reports then show the excess as unattributed.
    ///
    /// `None` where wgpu has no allocator report: on all backends but Vulkan and DX12.
    pub fn reconcile(&self) -> Option<Reconciled> {
        let found = self.labels.compare(&self.device.generate_allocator_report()?);
        if self.is_captured {
            return Some(found);
        }
        let mapped = self.mapped.get().and_then(|mapped| mapped.usage());
        let mapped = mapped.map_or(0, |usage| usage.current_bytes);
        self.domain.set_gauges(
            Gauges::new()
                .in_use(found.allocated_bytes.saturating_sub(mapped))
                .reserved(found.reserved_bytes.saturating_sub(mapped)),
        );
        Some(found)
    }

    /// Records that all of its resources are gone, and calls [`Device::destroy`].
    pub fn destroy(&self) {
        self.domain.release_all();
        if let Some(mapped) = self.mapped.get() {
            mapped.release_all();
        }
        self.labels.clear();
        self.device.destroy();
    }

    fn create_texture_by(
        &self,
        descriptor: &TextureDescriptor<'_>,
        create: impl Fn() -> Texture,
    ) -> TrackedTexture {
        let &TextureDescriptor {
            label,
            size,
            dimension,
            format,
            mip_level_count,
            sample_count,
            ..
        } = descriptor;
        let wanted = || {
            let bytes = texture_bytes(size, dimension, format, mip_level_count, sample_count);
            labeled(self.domain.block(bytes), label)
        };
        match self.attempt(("Device::create_texture", label), create, wanted) {
            Ok(texture) => self.track_texture(texture, label),
            Err(resource) => TrackedTexture { record: None, resource },
        }
    }

    /// Creates a resource, which is the error if wgpu refused it.
    ///
    /// A refused resource looks like any other, and only an error scope tells. But a scope swallows
    /// the error, so it is then raised again, for the program's own scope or handler.
    fn attempt<'a, T>(
        &self,
        (function, label): (&'static str, Option<&str>),
        create: impl Fn() -> T,
        wanted: impl FnOnce() -> Allocation<'a>,
    ) -> Result<T, T> {
        if self.is_captured {
            return Err(wrappers::with_intent(Intent { label, will_retry: false }, create));
        }
        let invalid = self.device.push_error_scope(ErrorFilter::Validation);
        let out_of_memory = self.device.push_error_scope(ErrorFilter::OutOfMemory);
        let resource = create();
        match (caught(out_of_memory), caught(invalid)) {
            // A lost device refuses everything, and raises no error for it.
            (false, false) if is_lost(&self.device) => Err(resource),
            (false, false) => Ok(resource),
            (true, _) => {
                self.reconcile();
                wanted().failed();
                // Not by a second call: the first may have lost the device, which then stays silent.
                raise_out_of_memory(&self.device, function, label);
                Err(resource)
            }
            (false, true) => {
                drop(resource);
                Err(create())
            }
        }
    }

    fn buffer_block<'a>(
        &self,
        size: u64,
        usage: BufferUsages,
        label: Option<&'a str>,
    ) -> Allocation<'a> {
        let domain = if usage.intersects(BufferUsages::MAP_READ | BufferUsages::MAP_WRITE) {
            *self.mapped.get_or_init(|| Domain::new(&self.mapped_name, Kind::Mapped))
        } else {
            self.domain
        };
        labeled(domain.block(buffer_bytes(size)), label)
    }

    fn record(
        &self,
        block: Allocation<'_>,
        label: Option<&str>,
        bytes: u64,
    ) -> Option<ResourceRecord> {
        Some(ResourceRecord {
            token: block.track().into(),
            listed: self.labels.add(label, bytes).into(),
        })
    }
}

impl Deref for TrackedDevice {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

fn labeled<'a>(block: Allocation<'a>, label: Option<&'a str>) -> Allocation<'a> {
    label.map_or(block, |label| block.label(label))
}

/// Pops an error scope and returns whether it caught an error. Native backends answer at once.
fn caught(scope: ErrorScopeGuard) -> bool {
    let answer = pin!(scope.pop()).poll(&mut Context::from_waker(Waker::noop()));
    matches!(answer, Poll::Ready(Some(_)))
}
