//! A backend in C, `backend.c`, which reports its memory through `memledger.h` and leaks some.
//!
//!     cargo run --example c_hooks --features capi
//!
//! A real program compiles its C in a build script, as docs/gpu.md shows. An example cannot have
//! one, so this one runs `cc` and loads the result. It needs Linux.

use libloading::Library;
use std::error::Error;
use std::process::Command;

memledger::install!();

/// Compiles a C or C++ file of this package as a shared library, and loads it for good.
pub(crate) fn load(compiler: &str, source: &str) -> Result<&'static Library, Box<dyn Error>> {
    // Kept until exit, when the report reads the library's debug info.
    let library = std::env::current_exe()?.with_extension(source.replace(['/', '.'], "-") + ".so");
    let partial = library.with_extension(std::process::id().to_string());
    let status = Command::new(compiler)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["-g", "-Wall", "-Werror", "-shared", "-fPIC", "-Iinclude", source, "-o"])
        .arg(&partial)
        .status();
    if !status.map_err(|error| format!("the compiler `{compiler}` is needed: {error}"))?.success() {
        return Err(format!("{source} did not compile").into());
    }
    std::fs::rename(partial, &library)?;
    // SAFETY: the library has no initialisers.
    Ok(memledger::keep_forever(unsafe { Library::new(library) }?))
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let backend = load("cc", "examples/c_hooks/backend.c")?;
    // SAFETY: that is the function's type in backend.c.
    unsafe { backend.get::<extern "C" fn()>("run_backend")?() };
    Ok(())
}
