//! One stretch of the process's address space.

#![cfg_attr(windows, allow(dead_code, reason = "Windows tells less"))]

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    /// Private anonymous memory, including the `brk` heap.
    Anonymous,
    /// The main thread's stack.
    MainStack,
    /// Shared memory: anonymous, `/dev/shm`, memfd or System V.
    SharedMemory,
    /// A file, mapped privately: a module's data, say.
    PrivateFile,
    /// A file that is mapped shared, or CUDA's pinned memory. Either can be slow to read.
    SharedFile,
    /// The queues of an io_uring.
    Ring,
    /// A device, or kernel pages such as `[vvar]`. Reads could have side effects.
    Foreign,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<usize>,
    pub backing: Backing,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    /// Whether it is the memory that `brk` grows.
    pub is_program_break: bool,

    // The fields below are known only `in_detail`.
    /// Mapped with `MAP_NORESERVE`, as allocators map their arenas.
    pub unreserved: bool,
    /// Whether a `userfaultfd` supplies its missing pages.
    pub has_pager: bool,
    /// Whether a child gets none of its contents.
    pub is_not_inherited: bool,
    /// Whether it has reserved huge pages, of which there may be none for a copy.
    pub has_huge_pages: bool,
    /// False if the process is known to have written none of its pages.
    pub may_be_written: bool,
    pub resident_bytes: u64,
}

/// What the process's io_uring instances are doing. The worst is last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rings {
    /// There are none, or the program has taken the result of every request.
    Idle,
    /// Requests are under way, and the queues still have a copy of each.
    Busy,
    /// The queues may have been overwritten since.
    Wrapped,
}

/// Which pages of a mapping may hold data.
#[derive(Clone, Copy, PartialEq)]
pub enum Pages {
    /// Those that the process wrote, and not those that still match their file.
    Written,
    /// All that are in the process's page tables.
    Mapped,
    /// All that the kernel has in memory.
    Cached,
}
