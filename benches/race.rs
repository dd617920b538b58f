//! CPU time over the plain system allocator, for each mode and for the peers that build on stable.
//!
//! `cargo bench --bench race [WORKLOAD...]`. heaptrack takes part if it is installed.

use std::path::{Path, PathBuf};
use std::process::Command;

const WORKLOADS: [&str; 9] =
    ["churn", "mixed", "retain", "handoff", "churn2", "churn16", "json", "syn", "regex"];
const ROUNDS: usize = 3;

struct Contestant {
    name: &'static str,
    program: &'static str,
    mode: &'static str,
    wrapper: Option<&'static str>,
    /// Slow contestants do this much less work.
    divisor: u32,
}

const fn plain(name: &'static str, program: &'static str, mode: &'static str) -> Contestant {
    Contestant { name, program, mode, wrapper: None, divisor: 1 }
}

const CONTESTANTS: [Contestant; 9] = [
    plain("System (ns)", "system", ""),
    plain("memledger off", "memledger", "off"),
    plain("memledger counters", "memledger", "counters"),
    plain("memledger sampled", "memledger", "sampled"),
    plain("memledger full", "memledger", "full"),
    plain("stats_alloc", "stats_alloc", ""),
    plain("peak_alloc", "peak_alloc", ""),
    Contestant { wrapper: Some("heaptrack"), divisor: 32, ..plain("heaptrack", "system", "") },
    Contestant { divisor: 32, ..plain("dhat", "dhat", "") },
];

fn build() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("contestants");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--examples", "--target-dir"]).arg(&target);
    let status =
        cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/contestants")).status();
    assert!(status.unwrap().success(), "the contestants did not build");
    target.join("release/examples")
}

/// Nanoseconds and peak resident bytes for each operation. `None` if its wrapper is not installed.
fn run(folder: &Path, contestant: &Contestant, workload: &str) -> Option<(f64, f64)> {
    let (program, scratch) = (folder.join(contestant.program), tempfile::tempdir().unwrap());
    let mut command = Command::new(contestant.wrapper.map_or(program.as_path(), Path::new));
    command
        .args(contestant.wrapper.map(|_| &program))
        .args([workload, &contestant.divisor.to_string()]);
    command
        .env("MEMLEDGER_MODE", contestant.mode)
        .env("MEMLEDGER_SUMMARY", "off")
        .current_dir(&scratch);
    let output = String::from_utf8(command.output().ok()?.stdout).unwrap();
    let result = output.lines().find_map(|line| line.strip_prefix("result ")?.split_once(' '));
    let (time, bytes) =
        result.unwrap_or_else(|| panic!("{} failed on {workload}", contestant.name));
    Some((time.parse().unwrap(), bytes.parse().unwrap()))
}

/// The best of several rounds. With threads it is the median, since the best is the round in
/// which they happened not to overlap.
fn measure(folder: &Path, workload: &str) -> Vec<Option<(f64, f64)>> {
    let rounds: Vec<Vec<_>> = (0..ROUNDS)
        .map(|_| CONTESTANTS.iter().map(|each| run(folder, each, workload)).collect())
        .collect();
    let pick = |index: usize| {
        let mut results = rounds.iter().map(|round| round[index]).collect::<Option<Vec<_>>>()?;
        results.sort_by(|a, b| a.0.total_cmp(&b.0));
        Some(
            results
                [if matches!(workload, "handoff" | "churn2" | "churn16") { ROUNDS / 2 } else { 0 }],
        )
    };
    (0..CONTESTANTS.len()).map(pick).collect()
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let is_named = |workload: &&str| std::env::args().any(|argument| argument == *workload);
    let all = !WORKLOADS.iter().any(is_named);
    let (workloads, folder): (Vec<_>, _) =
        (WORKLOADS.into_iter().filter(|each| all || is_named(each)).collect(), build());
    let columns: Vec<_> = workloads.iter().map(|workload| measure(&folder, workload)).collect();
    let retain =
        workloads.iter().position(|&workload| workload == "retain").map(|index| &columns[index]);

    println!(
        "| | {} | B per live block |\n{}|",
        workloads.join(" | "),
        "|---".repeat(workloads.len() + 2)
    );
    for (index, contestant) in CONTESTANTS.iter().enumerate() {
        let cell = |column: &Vec<Option<(f64, f64)>>| {
            let figure = column[index]?.0 / if index == 0 { 1.0 } else { column[0]?.0 };
            Some(format!("{figure:.*}", if figure < 10.0 { 2 } else { 0 }))
        };
        let cells: Vec<_> =
            columns.iter().map(|column| cell(column).unwrap_or("-".into())).collect();
        let extra = retain
            .filter(|_| index > 0 && contestant.divisor == 1)
            .and_then(|column| Some(column[index]?.1 - column[0]?.1));
        println!(
            "| {} | {} | {} |",
            contestant.name,
            cells.join(" | "),
            extra.map_or("-".into(), |bytes| format!("{:.0}", bytes.max(0.0)))
        );
    }
}
