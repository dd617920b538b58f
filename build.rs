//! Names each capability of the target as a `cfg`, and passes build facts on to the report.

use std::env;

fn main() {
    let var = |name: &str| env::var(name).unwrap_or_default();
    println!("cargo::rerun-if-env-changed=MEMLEDGER_BUILD_PORTABLE");

    let [os, library, processor] =
        ["OS", "ENV", "ARCH"].map(|it| var(&format!("CARGO_CFG_TARGET_{it}")));
    let is_64_bit = var("CARGO_CFG_TARGET_POINTER_WIDTH") == "64";
    // The portable code is what macOS gets. This lets Linux test it.
    let is_native = is_64_bit && var("MEMLEDGER_BUILD_PORTABLE").is_empty();
    let linux = is_native
        && os == "linux"
        && matches!((&*library, &*processor), ("gnu", "x86_64" | "aarch64") | ("musl", "x86_64"));
    let windows = is_native && os == "windows" && processor == "x86_64";
    let native = linux || windows;
    let is_dynamic = !var("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    let can_capture = linux && library == "gnu" && is_dynamic;
    let has_launcher = can_capture && env::var_os("CARGO_FEATURE_CLI").is_some();
    let capabilities = [
        // The C library is glibc.
        ("glibc", linux && library == "gnu"),
        // Clocks, threads, modules and exit use the code for Linux, with glibc or musl, in place of std.
        ("linux_sys", linux),
        // They use the code for Windows.
        ("windows_sys", windows),
        // Stacks are walked by cached rules from the unwind tables.
        ("fast_unwind", native),
        // They are walked by frame pointers, which every function has here.
        (
            "frame_pointers",
            !native && is_64_bit && (os == "macos" || os == "linux" && processor == "aarch64"),
        ),
        // Threads can be stopped and memory scanned.
        ("leak_scan", native),
        // The program can define the C library's symbols, and find the library's own at run time.
        ("can_capture", can_capture),
        // The library that `memledger run` preloads is built.
        ("has_launcher", has_launcher),
        // The thread-locals lie at a fixed distance from the thread pointer.
        ("static_tls", has_launcher && processor == "x86_64"),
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

    if has_launcher {
        let exports = var("CARGO_MANIFEST_DIR") + "/src/bin/memledger-preload/exports.map";
        println!("cargo::rerun-if-changed={exports}");
        let script = format!("--version-script={exports}");
        for argument in ["-shared", "-Wl,--entry=memledger_entry", "-Xlinker", &script] {
            println!("cargo::rustc-link-arg-bin=memledger-preload={argument}");
        }
    }

    println!("cargo::rustc-env=MEMLEDGER_BUILD_TARGET={}", var("TARGET"));
    println!("cargo::rustc-env=MEMLEDGER_BUILD_PROFILE={}", var("PROFILE"));
    println!("cargo::rustc-env=MEMLEDGER_BUILD_DEBUG={}", var("DEBUG"));
}
