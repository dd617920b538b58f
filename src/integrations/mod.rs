//! Other libraries, each behind a cargo feature. They stand on the public API alone.

#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "tracing")]
pub mod tracing;
