//! CPU time over the plain system allocator, for each mode and for the peers that build on stable.
//!
//! `cargo bench --bench compare [WORKLOAD...]`. heaptrack takes part if it is installed. jemalloc needs
//! `make` and a C compiler.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

const WORKLOADS: [&str; 10] =
    ["churn", "mixed", "retain", "handoff", "churn2", "churn16", "json", "syn", "regex", "server"];
const THREADED: [&str; 4] = ["handoff", "churn2", "churn16", "server"];
const ROUNDS: usize = 5;
const SYSTEM: &str = "System (ns)";
const JEMALLOC: &str = "jemalloc (ns)";

struct Peer {
    name: &'static str,
    program: &'static str,
    variable: Option<(&'static str, &'static str)>,
    wrapper: Option<&'static str>,
    /// The peer that its figures are ratios to.
    baseline: &'static str,
    /// Slow peers do this much less work.
    divisor: u32,
}

const fn peer(name: &'static str, divisor: u32) -> Peer {
    Peer { name, program: name, variable: None, wrapper: None, baseline: SYSTEM, divisor }
}

const fn memledger(name: &'static str, mode: &'static str) -> Peer {
    Peer { name, variable: Some(("MEMLEDGER_MODE", mode)), ..peer("memledger", 1) }
}

const fn jemalloc(name: &'static str, options: &'static str, divisor: u32) -> Peer {
    let variable = Some(("_RJEM_MALLOC_CONF", options));
    Peer { name, variable, baseline: JEMALLOC, ..peer("jemalloc", divisor) }
}

const CAPTURE: Peer = Peer { name: "memledger full, with capture", ..peer("capture", 1) };
const HEAPTRACK: Peer =
    Peer { name: "heaptrack", wrapper: Some("heaptrack"), ..peer("system", 32) };

const PEERS: [Peer; 18] = [
    Peer { name: SYSTEM, ..peer("system", 1) },
    memledger("memledger off", "off"),
    memledger("memledger counters", "counters"),
    peer("stats_alloc", 1),
    peer("peak_alloc", 1),
    peer("cap", 1),
    peer("tracking_allocator", 1),
    memledger("memledger sampled", "sampled"),
    peer("re_memory", 8),
    memledger("memledger full", "full"),
    CAPTURE,
    HEAPTRACK,
    peer("dhat", 32),
    peer("alloc_track", 128),
    peer("leaktracer", 1024),
    jemalloc(JEMALLOC, "abort_conf:true,prof:false", 1),
    jemalloc("jemalloc sampled", "abort_conf:true,prof:true", 1),
    jemalloc("jemalloc, every block", "abort_conf:true,prof:true,lg_prof_sample:0", 64),
];

fn build() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--examples", "--all-features", "--target-dir"]).arg(&target);
    let status = cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers")).status();
    assert!(status.unwrap().success(), "the peers did not build");
    target.join("release/examples")
}

/// Nanoseconds and peak resident bytes for each operation. `None` if its wrapper is not installed.
fn run(folder: &Path, peer: &Peer, workload: &str) -> Option<(f64, f64)> {
    let (program, scratch) = (folder.join(peer.program), tempfile::tempdir().unwrap());
    let mut command = Command::new(peer.wrapper.map_or(program.as_path(), Path::new));
    command.args(peer.wrapper.map(|_| &program)).args([workload, &peer.divisor.to_string()]);
    command.envs(peer.variable).env("MEMLEDGER_SUMMARY", "off").current_dir(&scratch);
    command.env("DRIVER", folder.join("libcuda.so"));
    let output = String::from_utf8(command.output().ok()?.stdout).unwrap();
    let result = output.lines().find_map(|line| line.strip_prefix("result ")?.split_once(' '));
    let (time, bytes) = result.unwrap_or_else(|| panic!("{} failed on {workload}", peer.name));
    Some((time.parse().unwrap(), bytes.parse().unwrap()))
}

/// The best of several rounds. With threads it is the median, since the best is the round in
/// which they happened not to overlap.
fn measure(folder: &Path, workload: &str) -> Vec<Option<(f64, f64)>> {
    let rounds: Vec<Vec<_>> = (0..ROUNDS)
        .map(|_| PEERS.iter().map(|each| run(folder, each, workload)).collect())
        .collect();
    let pick = |index: usize| {
        let mut results = rounds.iter().map(|round| round[index]).collect::<Option<Vec<_>>>()?;
        results.sort_by(|a, b| a.0.total_cmp(&b.0));
        Some(results[if THREADED.contains(&workload) { ROUNDS / 2 } else { 0 }])
    };
    (0..PEERS.len()).map(pick).collect()
}

/// The least wall time of a program that does nothing, with its leak check and summary if it has them.
fn empty_program_ms(program: &Path) -> f64 {
    let once = |_| {
        let start = Instant::now();
        assert!(Command::new(program).output().unwrap().status.success());
        start.elapsed().as_secs_f64() * 1000.0
    };
    (0..200).map(once).fold(f64::MAX, f64::min)
}

/// Nanoseconds for a call of C's or of the stand-in CUDA driver's, with and without capture.
fn print_foreign_calls(folder: &Path) {
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-shared", "-fPIC", "-DUNTRACED", "-o"]).arg(folder.join("libcuda.so"));
    cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/native/libcuda.c"));
    assert!(cc.status().unwrap().success(), "the stand-in driver did not build");
    let plain = Peer { name: "plain", ..peer("system", 1) };
    for (workload, peers) in
        [("malloc", &[&plain, &CAPTURE, &HEAPTRACK][..]), ("cuda", &[&plain, &CAPTURE])]
    {
        for peer in peers {
            let times = (0..ROUNDS).filter_map(|_| Some(run(folder, peer, workload)?.0));
            if let Some(best) = times.reduce(f64::min) {
                println!("{workload}, {}: {best:.0} ns", peer.name);
            }
        }
    }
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
    for (index, peer) in PEERS.iter().enumerate() {
        let base = PEERS.iter().position(|each| each.name == peer.baseline).unwrap();
        let cell = |column: &Vec<Option<(f64, f64)>>| {
            let figure = column[index]?.0 / if index == base { 1.0 } else { column[base]?.0 };
            // The noise leaves two digits at most.
            let unit = 10_f64.powi(figure.log10().floor().max(0.0) as i32 - 1);
            Some(format!("{:.*}", usize::from(figure < 9.95), (figure / unit).round() * unit))
        };
        let cells: Vec<_> =
            columns.iter().map(|column| cell(column).unwrap_or("-".into())).collect();
        let extra = retain
            .filter(|_| index != base && peer.divisor == 1)
            .and_then(|column| Some(column[index]?.1 - column[base]?.1));
        println!(
            "| {} | {} | {} |",
            peer.name,
            cells.join(" | "),
            extra.map_or("-".into(), |bytes| format!("{:.0}", bytes.max(0.0)))
        );
    }
    print_foreign_calls(&folder);
    let [without, with] = ["system", "memledger"].map(|name| empty_program_ms(&folder.join(name)));
    println!(
        "\nAn empty program takes {without:.1} ms without memledger, and {with:.1} ms with it."
    );
}
