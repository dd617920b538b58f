//! Tells a program's author where all of its memory went, on the heap and on devices.
//!
//! One line tracks every heap block with its call stack. At exit a summary goes to standard
//! error: the real leaks, each domain's peak, and who held the memory then.
//!
//! ```
//! memledger::install!();
//!
//! fn main() {
//!     std::mem::forget(vec![0u8; 4096]); // reported as lost, with this file and line
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | track the heap | [`install!`] or [`Tracker`], with [`Settings`] |
//! | see C's `malloc`, mappings, CUDA and Vulkan too | [`install!`] with `capture = all` |
//! | report a device's memory yourself | [`Domain`] |
//! | count memory by phase or by task | [`scope`], [`scoped`] |
//! | look while the program runs | [`snapshot`], [`counters`], [`check_leaks`] |
//! | find what keeps growing, and what holds it | [`step`], [`holders`] |
//! | react to memory pressure | [`Budget`] |
//! | assert in tests | [`testing`] |
//! | save, load and convert | [`Report`], [`Format`] |
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | `formats` (default) | every [`Format`] beyond text and JSON |
//! | `wgpu`, `cudarc` | modules of those names, with tracked device resources |
//! | `capi` | the hooks as C functions, declared in `include/memledger.h` |
//! | `tracing` | a module with a layer that makes spans scopes |
//! | `metrics` | a module that publishes gauges |
//! | `cli` | the commands `memledger` and `cargo memledger` |

#![deny(unsafe_code)]
#![allow(clippy::needless_doctest_main, reason = "`install!` belongs outside `main`")]

mod api;
#[allow(unsafe_code)]
mod capture;
mod config;
mod debuginfo;
mod device;
mod encoding;
mod findings;
mod format;
mod hash;
mod heap;
mod host;
#[allow(unsafe_code)]
mod integrations;
#[allow(unsafe_code)]
mod internal;
#[cfg(has_launcher)]
#[allow(unsafe_code)]
mod launcher;
mod leak;
mod ledger;
mod lifecycle;
#[allow(unsafe_code)]
mod modules;
mod order;
pub mod report;
mod settings;
mod snapshot;
#[allow(unsafe_code)]
mod stack;
#[allow(unsafe_code)]
mod sync;
#[allow(unsafe_code)]
mod sys;

pub use api::{
    Budget, Crossing, OpenScope, ScopeGuard, ScopeHandle, Scoped, check_leaks, counters,
    current_scope, holders, keep_forever, labeled_snapshot, mark, pause, paused, reset,
    reset_peaks, resume, scope, scoped, snapshot, step, testing,
};
pub use device::{Allocation, CallerFrame, Domain, Flag, Gauges, SharedToken, Token, Tracked};
pub use format::{Error, Format, Show};
pub use heap::Tracker;
#[cfg(feature = "cudarc")]
pub use integrations::cudarc;
#[cfg(feature = "metrics")]
pub use integrations::metrics;
#[cfg(feature = "tracing")]
pub use integrations::tracing;
#[cfg(feature = "wgpu")]
pub use integrations::wgpu;
pub use report::{Kind, Level, Mode, Report};
pub use settings::Settings;

/// What the macros need. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::capture::start as start_capture;
    #[cfg(can_capture)]
    pub use crate::capture::{gpu::lookup, libc::cpp, libc::malloc, libc::mmap};
    pub use crate::heap::Uncaptured;
    #[cfg(has_launcher)]
    pub mod launcher {
        pub use crate::host::Launch;
        pub use crate::launcher::*;
        pub use crate::ledger::tests::target_of;
    }
    pub use crate::settings::sources::Source;
    #[cfg(can_capture)]
    pub use crate::sys::wiping_call::call_and_wipe;
}
