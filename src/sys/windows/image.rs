//! The headers of a loaded PE image, as Microsoft's "PE Format" describes them.

use crate::sys::LoadedModule;
use std::ops::Range;

/// Indices of data directories.
pub const IMPORTS: usize = 1;
pub const EXCEPTIONS: usize = 3;

/// Offsets from the start of the NT headers.
const IMAGE_BYTES_AT: usize = 80;
const DIRECTORIES_AT: usize = 136;

#[derive(Clone)]
pub struct FoundModule {
    pub addresses: Range<usize>,
    pub bias: usize,
    /// Its base, from which its unwind data is found.
    pub unwind_tables: usize,
}

/// # Safety
/// `base` is that of a module which stays loaded while the result is used.
unsafe fn field(base: usize, offset: usize) -> usize {
    // SAFETY: the caller's promise. The DOS header says where the NT headers are.
    unsafe {
        let headers = base + ((base + 0x3c) as *const u32).read() as usize;
        ((headers + offset) as *const u32).read_unaligned() as usize
    }
}

/// # Safety
/// As for [`field`], and the directory is an array of `T`.
pub unsafe fn directory<'a, T>(base: usize, index: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe {
        let [start, bytes] = [0, 4].map(|at| field(base, DIRECTORIES_AT + 8 * index + at));
        let count = if start.is_multiple_of(align_of::<T>()) {
            bytes / size_of::<T>()
        } else {
            return &[];
        };
        std::slice::from_raw_parts((base + start) as *const T, count)
    }
}

impl FoundModule {
    /// # Safety
    /// As for [`field`].
    pub unsafe fn at(base: usize) -> Self {
        // SAFETY: the caller's promise.
        let end = base + unsafe { field(base, IMAGE_BYTES_AT) };
        Self { addresses: base..end, bias: base, unwind_tables: base }
    }

    /// The NT headers up to the directories, which have the time of linking and the sizes.
    ///
    /// # Safety
    /// The module stays loaded while the result is used.
    pub unsafe fn head<'a>(&self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe {
            let headers = self.bias + ((self.bias + 0x3c) as *const u32).read() as usize;
            std::slice::from_raw_parts(headers as *const u8, DIRECTORIES_AT)
        }
    }

    /// Asking for its path would take the loader's lock, so a library that was closed has no names.
    ///
    /// # Safety
    /// The module stays loaded during the call.
    pub unsafe fn describe(&self) -> LoadedModule {
        let Self { addresses, bias, unwind_tables } = self.clone();
        // SAFETY: the caller's promise.
        let identity = identity(unsafe { self.head() });
        LoadedModule { identity, bias, addresses, unwind_tables, ..LoadedModule::default() }
    }
}

pub fn identity(head: &[u8]) -> u64 {
    crate::hash::of_bytes(0, head)
}
