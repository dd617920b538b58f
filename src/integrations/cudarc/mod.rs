//! Tracked device, pinned and unified slices for cudarc 0.19.
//!
//! Wrap a stream in a [`TrackedStream`]. Its slices go to copies and kernels as cudarc's own do.
//! Tracking adds no driver call.
//!
//! ```no_run
//! use cudarc::driver::CudaContext;
//! use memledger::cudarc::TrackedStream;
//!
//! let stream = TrackedStream::new(CudaContext::new(0)?.default_stream());
//! let weights = stream.labeled("weights").clone_htod(&[1.0f32; 1024])?; // in "cuda:0"
//! assert_eq!(stream.clone_dtoh(&weights)?, [1.0; 1024]);
//! stream.record_memory_info()?; // what the driver holds besides is reported as unattributed
//! # Ok::<(), cudarc::driver::DriverError>(())
//! ```

mod slice;
mod stream;

pub use stream::TrackedStream;
