//! Copies data through device and pinned memory, leaks one slice, and runs out of device memory.
//!
//!     cargo run --example cuda_leak --features cudarc
//!
//! It needs an NVIDIA driver to run, and no CUDA toolkit to build.

use cudarc::driver::{CudaContext, DriverError, sys};
use memledger::cudarc::TrackedStream;
use std::process::ExitCode;

memledger::install!();

const VALUES: usize = 1 << 20;

fn round_trip(stream: &TrackedStream) -> Result<(), DriverError> {
    // SAFETY: it is filled before it is read.
    let mut staging = unsafe { stream.labeled("staging").alloc_pinned::<f32>(VALUES) }?;
    staging.as_mut_slice()?.fill(0.5);
    let weights = stream.labeled("weights").clone_htod(&staging)?;
    let back = stream.clone_dtoh(&weights)?;
    stream.synchronize()?;
    assert!(back.iter().all(|&value| value == 0.5));
    println!("{VALUES} values came back");
    Ok(())
}

fn leak_workspace(stream: &TrackedStream) -> Result<(), DriverError> {
    std::mem::forget(stream.labeled("workspace").alloc_zeros::<f32>(2 * VALUES)?);
    Ok(())
}

fn ask_for_too_much(stream: &TrackedStream) -> Result<(), DriverError> {
    let (_, total) = stream.record_memory_info()?;
    match stream.labeled("huge batch").alloc_zeros::<u8>(2 * total) {
        Ok(_) => println!("the driver gave twice the device's memory"),
        Err(error) => println!("as planned: {error}"),
    }
    Ok(())
}

fn run() -> Result<(), DriverError> {
    let stream = TrackedStream::new(CudaContext::new(0)?.default_stream());
    round_trip(&stream)?;
    leak_workspace(&stream)?;
    ask_for_too_much(&stream)
}

pub(crate) fn main() -> ExitCode {
    // SAFETY: loading the driver's library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        eprintln!("No CUDA driver was found (libcuda.so or nvcuda.dll): this needs an NVIDIA GPU.");
        return ExitCode::FAILURE;
    }
    if let Err(error) = run() {
        eprintln!("CUDA could not be used: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
