//! The tracker's own memory, and how a thread knows that it is inside the tracker.
//!
//! The tracker uses ordinary collections, which call the global allocator: the shim itself. Each
//! thread therefore has a [`Route`] that tells the shim what a call is for. The tracker's calls
//! are served from a private arena. Its blocks are known by address, so they are never counted as
//! the program's, whoever frees them, and the inner allocator never sees them.

pub mod allowance;
pub mod arena;
pub mod deferred;
pub mod footprint;
#[cfg(linux_sys)]
pub mod in_allocator;
mod jobs;
mod leftovers;
#[cfg(leak_scan)]
mod mmap_vec;
pub mod regions;
pub mod route;
pub mod sharded_map;
pub mod stamp;
mod table;

pub use leftovers::{Waiting, wipe_dead_frames};
#[cfg(leak_scan)]
pub use mmap_vec::MmapVec;
pub use regions::ArenaKind;
pub use route::{Route, on_route};
pub use table::Table;

use std::alloc::Layout;

/// Runs `work` with its allocations served from the arena of that `kind`.
#[inline]
pub fn with_arena<R>(kind: ArenaKind, work: impl FnOnce() -> R) -> R {
    let route = match kind {
        ArenaKind::Unscanned => Route::UnscannedArena,
        ArenaKind::Scanned => Route::ScannedArena,
    };
    on_route(route, work)
}

/// Makes room in one of the tracker's vectors. False if there is no memory for it.
#[inline]
pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> bool {
    vector.capacity() - vector.len() >= more
        || with_arena(ArenaKind::Unscanned, || vector.try_reserve(more).is_ok())
}

/// A type for which all-zero bytes are a valid value.
///
/// # Safety
/// The all-zero bit pattern must be a valid value of the type.
pub unsafe trait Zeroable {}

// SAFETY: zero is a valid integer.
unsafe impl Zeroable for u64 {}
// SAFETY: as above.
unsafe impl Zeroable for usize {}
// SAFETY: as above.
unsafe impl Zeroable for crate::sync::Count {}
// SAFETY: as above.
unsafe impl Zeroable for std::sync::atomic::AtomicU64 {}
// SAFETY: an array is only its elements.
unsafe impl<T: Zeroable, const N: usize> Zeroable for [T; N] {}

/// A zeroed box, whose pages cost nothing until they are written.
pub fn zeroed<T: Zeroable>() -> Option<Box<T>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the size is not zero.
    let memory = with_arena(ArenaKind::Unscanned, || unsafe {
        std::alloc::alloc_zeroed(Layout::new::<T>())
    });
    // SAFETY: it is from the global allocator, with `T`'s layout, and zeros are a `T`.
    (!memory.is_null()).then(|| unsafe { Box::from_raw(memory.cast()) })
}

/// Declares a struct of [`Zeroable`] fields, and implements `Zeroable` for it.
macro_rules! zeroable {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])* $vis struct $name { $($(#[$field_meta])* $field_vis $field: $type,)* }
        #[allow(unsafe_code)]
        // SAFETY: the bounds make every field zeroable.
        unsafe impl $crate::internal::Zeroable for $name where $($type: $crate::internal::Zeroable,)* {}
    };
}
pub(crate) use zeroable;
