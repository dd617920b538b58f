//! Stands in for the tracker's own memory.

#[path = "../../../../src/internal/table.rs"]
mod table;
pub use table::Table;
#[path = "sharded_map.rs"]
pub mod sharded_map;

pub mod allowance {
    pub fn set_exhausted() {
        unreachable!("there is memory");
    }
}

pub enum ArenaKind {
    Unscanned,
}

pub fn with_arena<R>(_: ArenaKind, work: impl FnOnce() -> R) -> R {
    work()
}

pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> bool {
    vector.try_reserve(more).is_ok()
}

pub fn zeroed<T>() -> Option<Box<T>> {
    // SAFETY: it is asked only for structs of atomics.
    Some(unsafe { Box::new_zeroed().assume_init() })
}

macro_rules! zeroable {
    ($item:item) => {
        $item
    };
}
pub(crate) use zeroable;

pub struct MmapVec<T>(Vec<T>);

impl<T> MmapVec<T> {
    pub fn default() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, value: T) -> Option<()> {
        self.0.push(value);
        Some(())
    }
}

impl<T> std::ops::Deref for MmapVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> std::ops::DerefMut for MmapVec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

pub fn wipe_dead_frames<const BYTES: usize>() {}
