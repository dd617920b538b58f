//! Names each capability of the target as a `cfg`, and passes build facts on to the report.

use std::env;

fn main() {
    let var = |name: &str| env::var(name).unwrap_or_default();
    println!("cargo::rerun-if-env-changed=MEMLEDGER_BUILD_PORTABLE");
    println!("cargo::rerun-if-env-changed=MEMLEDGER_BUILD_WITHOUT");

    let [os, library, processor] =
        ["OS", "ENV", "ARCH"].map(|it| var(&format!("CARGO_CFG_TARGET_{it}")));
    let is_native =
        var("CARGO_CFG_TARGET_POINTER_WIDTH") == "64" && var("MEMLEDGER_BUILD_PORTABLE").is_empty();
    let linux = is_native
        && os == "linux"
        && matches!((&*library, &*processor), ("gnu", "x86_64" | "aarch64") | ("musl", "x86_64"));
    let windows = is_native && os == "windows" && processor == "x86_64";
    // Each capability can be left out alone, to check that the others do not lean on it.
    let without = var("MEMLEDGER_BUILD_WITHOUT");
    let fast_unwind = (linux || windows) && without != "fast_unwind";
    let is_dynamic = !var("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    let capabilities = [
        // The code for Linux, with glibc or musl, compiles here.
        ("linux_native", linux),
        // The C library is glibc.
        ("glibc", linux && library == "gnu"),
        // Clocks, threads, modules and exit use that code, in place of std.
        ("linux_sys", linux && without != "linux_sys"),
        // They use the code for Windows.
        ("windows_sys", windows),
        // Stacks are walked by cached rules from the unwind tables.
        ("fast_unwind", fast_unwind),
        // They are walked by frame pointers, which every function has here.
        (
            "frame_pointers",
            !fast_unwind && is_native && (os == "macos" || linux && processor == "aarch64"),
        ),
        // Threads can be stopped and memory scanned.
        ("leak_scan", (linux || windows) && without != "leak_scan"),
        // The program can define the C library's symbols, and find the library's own at run time.
        ("can_capture", linux && library == "gnu" && is_dynamic && without.is_empty()),
        ("has_fork", env::var_os("CARGO_CFG_UNIX").is_some()),
        // This crate is optimised, and so the program probably is.
        ("optimised", var("OPT_LEVEL") != "0"),
        // There is no clock, process, file or exit.
        ("bare_wasm", processor.starts_with("wasm") && os == "unknown"),
    ];
    for (name, present) in capabilities {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if present {
            println!("cargo::rustc-cfg={name}");
        }
    }

    // The C example and tests load their C half as a shared library, which must see the hooks.
    // This reaches only this package's own programs.
    if env::var_os("CARGO_FEATURE_CAPI").is_some() && var("CARGO_CFG_TARGET_OS") == "linux" {
        println!("cargo::rustc-link-arg=-Wl,--export-dynamic-symbol=memledger_*");
    }

    println!("cargo::rustc-env=MEMLEDGER_BUILD_TARGET={}", var("TARGET"));
    println!("cargo::rustc-env=MEMLEDGER_BUILD_PROFILE={}", var("PROFILE"));
    println!("cargo::rustc-env=MEMLEDGER_BUILD_DEBUG={}", var("DEBUG"));
}
