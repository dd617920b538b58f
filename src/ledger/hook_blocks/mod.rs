//! The live blocks reported by hooks. Hook calls are rare, so each is counted exactly, under the
//! domain's lock, in the same domain, site and scope tables that the heap uses.

mod block;
mod failure;
mod figures;
mod fragmentation;
mod registry;
mod table;
pub mod token_value;

#[cfg(can_capture)]
pub use block::Captured;
pub use block::{BlockId, Flags, HookBlock, MAX_BYTES, next_captured_serial};
pub use failure::Outcome;
pub use figures::{FailureRecord, PoolLayout, ScopeUsage, SegmentPlace};
pub use registry::{each_lock, each_registry_lock, ensure, labels, of, open};
#[cfg(linux_sys)]
pub use table::HAS_KEYED;
pub use table::{CallingThread, HookBlocks};
