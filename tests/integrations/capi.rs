//! The C API, called from the C and C++ in `native/`.

#[path = "../../examples/c_hooks/main.rs"]
mod example; // installs the shim
#[path = "../support/mod.rs"]
mod support;

use memledger::{Domain, Kind};
use support::{assert_says, program, sites_in};

fn call(library: &libloading::Library, function: &str) {
    // SAFETY: each function that is called here takes and returns nothing.
    unsafe { library.get::<extern "C" fn()>(function).unwrap()() }
}

fn from_c() {
    let library = example::load("cc", "tests/native/hooks.c").unwrap();
    call(library, "give_bad_input");
    assert_bad_input_was_harmless(&memledger::snapshot());
    call(library, "use_every_hook");
}

fn from_threads() {
    call(example::load("c++", "tests/native/threads.cpp").unwrap(), "use_from_threads");
    Domain::new("gpu", Kind::Device).free(0);
}

fn from_a_destructor() {
    call(example::load("cc", "tests/native/hooks.c").unwrap(), "keep_until_the_end");
}

fn a_librarys_destructor_frees_in_time() {
    let run = program("from_a_destructor").env("MEMLEDGER_EXIT_CODE", "23").run();
    assert_eq!((run.report().leaks.unfreed_bytes, run.status.code()), (23, Some(23)));
}

fn c_hooks() {
    example::main().unwrap();
}

fn assert_bad_input_was_harmless(report: &memledger::Report) {
    let names: Vec<_> = report.domains.iter().map(|domain| domain.name.as_str()).collect();
    assert_eq!(names, ["heap", "(unnamed)", "caf\u{fffd}", "caf\u{fffd}/(unnamed)"]);
    let row = &report.domains[1];
    assert_eq!((row.kind, row.device_index, &row.driver), (Kind::Other, None, &None));
    assert_eq!((row.current_bytes, row.total_blocks, row.permanent_bytes), (10, 1, 0));
    assert!(report.domains.iter().all(|it| it.failures + it.misuse.unknown_frees == 0));
    assert!(report.blocks.iter().any(|it| it.label.as_deref() == Some("\u{fffd}\u{fffd}")));
}

fn every_hook_works_and_bad_input_is_harmless() {
    let run = program("from_c").run().succeeded();
    let report = run.report();
    let row = |name: &str| report.domain(name).unwrap();
    let (gpu, pool) = (row("gpu"), row("gpu/cache"));
    assert_eq!((gpu.kind, gpu.device_index), (Kind::Device, Some(2)));
    assert_eq!((gpu.current_bytes, gpu.peak_bytes, gpu.reallocs), (1320, 5_000_000_100, 1));
    assert_eq!([gpu.estimated_bytes, gpu.permanent_bytes, gpu.pending_bytes], [300, 300, 20]);
    let driver = gpu.driver.as_ref().unwrap();
    assert_eq!((driver.unattributed_bytes, driver.reserved_bytes), (Some(680), None));
    assert_eq!((driver.capacity_bytes, report.steps), (Some(2100), 1));
    assert_eq!((pool.reserved_bytes, pool.peak_reserved_bytes), (Some(1000), Some(1500)));
    assert_eq!((pool.current_bytes, pool.requested_bytes, pool.failures), (512, Some(400), 2));
    assert_says(&run.stderr, &["700 B (\"batch\") by use_every_hook at tests/native/hooks.c:"]);
    assert_eq!((row("registered").current_bytes, row("registered").counts_in_total), (64, false));
    assert_eq!((row("context").current_bytes, row("context").misuse.unknown_frees), (0, 0));
    for kind in [Kind::Host, Kind::Pinned, Kind::Unified, Kind::Mapped, Kind::Shared] {
        assert_eq!(row(&kind.to_string()).kind, kind);
    }
    assert_eq!(report.leaks.unfreed_bytes, 512 + 10);
}

fn foreign_threads_share_a_domain_with_rust() {
    let report = program("from_threads").run().succeeded().report();
    let gpu = report.domain("gpu").unwrap();
    assert_eq!((gpu.total_blocks, gpu.current_bytes, gpu.misuse.unknown_frees), (4000, 3 * 8, 0));
    assert!(sites_in(&report, "work").iter().any(|site| site.domain == "gpu"));
}

fn the_example_names_the_line_of_c_that_leaks() {
    let run = program("c_hooks").run().succeeded();
    assert_says(&run.stderr, &["3.0 MiB 3 blocks convolve at examples/c_hooks/backend.c:25"]);
    assert_eq!(run.report().leaks.leaked_bytes().unwrap(), 3 << 20);
}

support::main! {
    programs: [from_c, from_a_destructor, from_threads, c_hooks],
    ignored: [
        a_librarys_destructor_frees_in_time = "needs cc",
        every_hook_works_and_bad_input_is_harmless = "needs cc",
        foreign_threads_share_a_domain_with_rust = "needs c++",
        the_example_names_the_line_of_c_that_leaks = "needs cc",
    ],
}
