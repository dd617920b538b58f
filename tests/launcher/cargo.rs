//! `cargo memledger`, on a package that has no line.

use crate::script;
use crate::support::{Program, assert_says};

fn in_a_package(text: &str) -> Program {
    let manifest = "package = { name = 'suite', edition = '2024' }\nbin = [{ name = 'suite', path = 'suite.rs' }]
        profile.release.strip = true\n[workspace]";
    let mut program =
        script("", text).file("Cargo.toml", manifest).file("suite.rs", include_str!("suite.rs"));
    program.command.env_remove("CARGO_TARGET_DIR");
    program
}

pub fn each_test_has_its_own_figures() {
    for arguments in ["-- --test-threads=4", "--release -- --test-threads=1"] {
        let run = in_a_package(&format!("exec cargo-memledger memledger test {arguments}")).run();
        assert_eq!(run.status.code(), Some(1), "{}", run.stderr);
        assert_says(&run.stdout, &["5 passed"]);
        let report = run.report();
        let figures = |name: &str| {
            let test = report
                .tests
                .iter()
                .find(|it| it.name == name.replace('*', "tests_with_a_long_name::"))
                .unwrap();
            assert_eq!(test.target, "suite");
            [test.total_blocks, test.total_bytes, test.peak_bytes, test.leaked_bytes]
                .map(Option::unwrap)
        };
        assert_eq!(figures("*leaks"), [1, 1000, 1000, 1000], "{arguments}");
        assert_eq!(figures("*churns"), [2000, 70_000, 70, 0], "{arguments}");
        assert_eq!(figures("*prints"), [500, 50_000, 100, 0], "{arguments}");
        assert_eq!((figures("*leaks_on_a_thread_of_a_thread")[3], figures("idle")), (2000, [0; 4]));
        let rows = [
            "in 2 of 5 tests",
            "1000 B tests_with_a_long_name::leaks [suite] suite::lose at",
            "suite.rs:6",
        ];
        assert_says(&run.stderr, &rows);
    }
}

pub fn a_baseline_names_the_test_that_got_worse() {
    let text = "MEMLEDGER_OUT=main.json cargo-memledger test -q -- churns prints
        touch more; cargo-memledger test -q -- churns prints
        memledger check main.json --baseline report.json --max-churn 0%
        memledger diff main.json report.json
        exec memledger check report.json --baseline main.json --max-churn 19%";
    let run = in_a_package(text).run();
    assert_eq!(run.status.code(), Some(1), "{}", run.stderr);
    let failure = "FAIL the allocations of the test \"tests_with_a_long_name::churns\" in \"suite\" rose by 20.0%";
    assert_says(
        &run.stdout,
        &[failure, "Tests that got worse", "churns suite 0 B +400 +13.7 KiB 0 B"],
    );
    assert!(!run.stdout.contains("prints"), "{}", run.stdout);
}

pub fn cargo_run_has_lines_and_leaves_the_usual_build_alone() {
    let text = "cargo build -q --release; cp target/release/suite usual
        cargo-memledger run -q --release -- --first --profile second
        cargo build -v --release 2>&1 | grep Fresh; cmp usual target/release/suite";
    let run = in_a_package(text).run().succeeded();
    assert_says(&run.stdout, &[r#"["--first", "--profile", "second"]"#, "Fresh suite"]);
    assert_says(&run.stderr, &["555 B 1 block suite::lose at", "suite.rs:6"]);
}
