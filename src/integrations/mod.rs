//! Other libraries, each behind a cargo feature. They stand on the public API alone.

#[cfg(feature = "capi")]
mod capi;
#[cfg(feature = "cudarc")]
pub mod cudarc;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "tracing")]
pub mod tracing;
#[cfg(feature = "wgpu")]
pub mod wgpu;
