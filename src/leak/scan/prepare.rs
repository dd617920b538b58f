//! What a scan needs that takes the allocator's or the loader's lock to get.

use super::allocators::Probes;
use super::halt::Halt;
use crate::config;
use crate::host::Host;
use crate::leak::Request;
use crate::leak::doubt::Doubts;
use crate::leak::estimates::{self, UnsampledSites};
use crate::modules::{self, KnownModule};
use crate::sys;

/// How a scan knows of the blocks of Rust's heap.
#[derive(Clone, Copy, PartialEq)]
pub enum BlockSource {
    /// Each has a record.
    Records,
    /// Only samples have, but glibc's chunks can be listed.
    Chunks,
    /// Only those are found that types lead to, so there is no verdict.
    Types,
}

impl BlockSource {
    pub fn now() -> Self {
        let config = config::get();
        // Under the launcher all blocks are C's, which have a record in every mode.
        if !estimates::is_sampled() || config.shim.is_none() || config.host == Host::Preloaded {
            Self::Records
        } else if config.can_list_blocks() {
            Self::Chunks
        } else {
            Self::Types
        }
    }
}

pub struct Prepared {
    pub probes: Probes,
    pub modules: Vec<KnownModule>,
    pub doubts: Doubts,
    pub source: BlockSource,
    pub unsampled: Option<UnsampledSites>,
    pub has_pymalloc: bool,
    pub may_have_dropped_locals: bool,
}

impl Prepared {
    /// This comes before any lock is taken: the allocator may wait for a forking thread that wants one.
    pub fn new(is_probed: bool, request: Request) -> Result<Self, Halt> {
        #[cfg(can_capture)]
        crate::ledger::mappings::forget_unmapped();
        let modules = if crate::debuginfo::may_use_loader() {
            modules::loaded()
        } else {
            modules::permanent().cloned().collect()
        };
        let has_python =
            config::get().is_python || modules.iter().any(|it| it.path.contains("/libpython"));
        let python_allocator = sys::variable(c"PYTHONMALLOC").unwrap_or_default();
        Ok(Self {
            probes: if is_probed { Probes::allocate()? } else { Probes::default() },
            modules,
            doubts: Doubts::default(),
            source: BlockSource::now(),
            unsampled: UnsampledSites::find(),
            has_pymalloc: has_python && !python_allocator.to_string_lossy().starts_with("malloc"),
            may_have_dropped_locals: request.at_exit
                && request.start.0.is_some_and(may_have_dropped_locals),
        })
    }
}

/// Whether the compiler may have dropped the locals of the functions that led to `process::exit`. Only
/// landing pads keep them alive in optimised code.
fn may_have_dropped_locals(caller: sys::caller_frame::Caller) -> bool {
    #[cfg(has_launcher)]
    if sys::preloaded::is_this() {
        return crate::leak::foreign_build::aborts_on_panic(caller.return_address);
    }
    caller.exits && cfg!(all(panic = "abort", any(optimised, not(debug_assertions))))
}
