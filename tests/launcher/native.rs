//! Programs in C.

use crate::script;
use crate::support::assert_says;
use memledger::report::LeakStatus;

pub fn c_programs_are_tracked_however_they_are_linked() {
    let run = |flags: &str, command: &str| {
        let text = format!(
            "cc -shared -fPIC -DLIBRARY app.c -o libfirst.so; cc -g -w app.c -o app {flags}; {command}"
        );
        script("", &text).file("app.c", include_str!("../native/launched.c")).run()
    };
    for flags in ["", "-fno-pie -no-pie", "-Wl,--no-as-needed ./libfirst.so"] {
        let run = run(flags, "memledger run ./app").succeeded();
        let report = run.report();
        assert_eq!(
            (report.leaks.status, report.leaks.leaked_bytes()),
            (LeakStatus::Complete, Some(4321)),
            "{flags}"
        );
        assert_says(&run.stderr, &["1 block lose at", "app.c:12"]);
        assert!(report.domain("heap").is_none() && report.domain("malloc").is_some());
    }
    for flags in ["-static", "-static-pie"] {
        assert_says(
            &run(flags, "memledger run ./app").stderr,
            &["cannot track this", "linked statically"],
        );
    }
    let through_a_shell = run("-static", "memledger run sh -c 'exec ./app'").succeeded();
    assert_says(&through_a_shell.stderr, &["there will be no report", "linked statically"]);
}

/// The loader's own way to a library's thread-locals would call `malloc`.
pub fn thread_locals_of_later_libraries_cause_no_recursion() {
    let text = "cc -g app.c -o app; cc -shared -fPIC app.c -o 0.so
        for copy in $(seq 40); do cp 0.so $copy.so; done
        memledger run ./app ./*.so";
    let run =
        script("", text).file("app.c", include_str!("../native/thread_locals.c")).run().succeeded();
    assert_eq!(run.report().leaks.leaked_bytes(), Some(777), "{}", run.stderr);
}
