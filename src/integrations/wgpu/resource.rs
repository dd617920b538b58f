//! Buffers and textures with their tokens, and their sizes.

use super::reconcile::Listed;
use crate::SharedToken;
use std::ops::Deref;
use std::sync::Arc;
use wgpu::{Buffer, Extent3d, Texture, TextureDimension, TextureFormat};

/// A resource's ledger token and label entry, shared by its clones.
#[derive(Clone, Debug)]
pub(super) struct ResourceRecord {
    pub token: SharedToken,
    pub listed: Arc<Listed>,
}

macro_rules! tracked {
    ($(#[$meta:meta])* $name:ident($resource:ty)) => {
        $(#[$meta])*
        ///
        /// Clones count once, and dropping the last records the free.
        #[derive(Clone, Debug)]
        pub struct $name {
            /// `None` if wgpu rejected it. Dropped first, to record the free before it happens.
            pub(super) record: Option<ResourceRecord>,
            pub(super) resource: $resource,
        }

        impl $name {
            /// Records the free and destroys the resource, whatever clones there are.
            pub fn destroy(&self) {
                if let Some(record) = &self.record {
                    record.token.release();
                    record.listed.remove();
                }
                self.resource.destroy();
            }
        }

        impl Deref for $name {
            type Target = $resource;

            fn deref(&self) -> &$resource {
                &self.resource
            }
        }
    };
}

tracked! {
    /// A [`wgpu::Buffer`] that is in the ledger.
    TrackedBuffer(Buffer)
}

tracked! {
    /// A [`wgpu::Texture`] that is in the ledger. Its size is an estimate, since drivers pad.
    TrackedTexture(Texture)
}

pub(super) fn buffer_bytes(size: u64) -> u64 {
    size.checked_next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT).unwrap_or(size)
}

/// The bytes of every texel of every mip level, layer and sample.
pub(super) fn texture_bytes(
    size: Extent3d,
    dimension: TextureDimension,
    format: TextureFormat,
    mip_levels: u32,
    samples: u32,
) -> u64 {
    let of_level = |level| {
        let extent = size.mip_level_size(level, dimension);
        match format {
            // wgpu's figure ignores 4:2:0 chroma subsampling, so it is twice too large.
            TextureFormat::NV12 | TextureFormat::P010 => {
                format.theoretical_memory_footprint(extent) / 2
            }
            _ => format.theoretical_memory_footprint(extent),
        }
    };
    (0..mip_levels).map(of_level).fold(0, u64::saturating_add).saturating_mul(samples.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn video_formats_have_a_quarter_as_much_of_each_chroma_plane() {
        let size = Extent3d { width: 1920, height: 1080, depth_or_array_layers: 1 };
        let bytes = |format| texture_bytes(size, TextureDimension::D2, format, 1, 1);
        let samples = 1920 * 1080 + 2 * 960 * 540;
        assert_eq!([TextureFormat::NV12, TextureFormat::P010].map(bytes), [samples, 2 * samples]);
    }
}
