//! Seeing the memory that bypasses Rust's allocator: `malloc`, `mmap`, CUDA and Vulkan.
//!
//! `install!(capture = ..)` defines those functions' symbols in the executable, where the dynamic
//! loader finds them first. Each jumps to a function here, which calls the real one and records it.
//! The calls that go past those symbols are redirected by `imports`, or at their lookup.

#[cfg(can_capture)]
mod activation;
#[cfg(can_capture)]
pub mod blind_spots;
#[cfg(can_capture)]
pub mod gpu;
#[cfg(can_capture)]
mod imports;
mod install;
#[cfg(any(can_capture, feature = "wgpu", feature = "cudarc"))]
mod intent;
/// Capturing the C library's memory functions.
#[cfg(can_capture)]
pub mod libc {
    pub mod cpp;
    pub mod malloc;
    pub mod mmap;
    pub mod next;
}
#[cfg(leak_scan)]
pub mod owners;
#[cfg(can_capture)]
mod recorder;
#[cfg(can_capture)]
mod room;
#[cfg(can_capture)]
mod switch;
#[cfg(can_capture)]
mod symbols;
#[cfg(any(feature = "wgpu", feature = "cudarc"))]
pub mod wrappers;

#[cfg(can_capture)]
pub use activation::start;
#[cfg(can_capture)]
pub(crate) use libc::malloc::usable_bytes;

use crate::config;
use crate::ledger::logs;
use crate::settings::sources;

/// The sources that were installed and are not turned off.
fn wanted() -> u8 {
    let config = config::get();
    let chosen = sources::parse(config.settings.capture).unwrap_or_else(|expected| {
        logs::note(format_args!("the `capture` setting is ignored: expected {expected}"));
        u8::MAX
    });
    let installed = config.settings.installed.sources;
    if chosen != u8::MAX && chosen & !installed != 0 {
        note_missing(chosen & !installed, "it is not in `install!(capture = ..)`");
    }
    if config.is_off() { 0 } else { installed & chosen }
}

fn note_missing(set: u8, why: &str) {
    logs::note(format_args!("memory from {} is not captured: {why}", sources::names(set)));
}

/// Says that nothing can be captured here.
#[cfg(not(can_capture))]
pub fn start() {
    crate::internal::with_arena(crate::internal::ArenaKind::Unscanned, || {
        if let set @ 1.. = wanted() {
            note_missing(set, "that needs Linux with glibc, linked dynamically");
        }
    });
}

#[cfg(all(leak_scan, not(can_capture)))]
pub fn usable_bytes(_address: usize) -> usize {
    0
}
