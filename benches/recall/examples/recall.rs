//! Counts how many planted leaks the check finds over each allocator, beside Valgrind's Memcheck.
//!
//! Build every example with `cargo build --release --examples`, and then run this one. Its argument is the
//! number of seeds. It fails if a correct block is lost or possibly lost, or if a leak over `System` is
//! missed. Further arguments name the rows that are wanted.

use memledger::Report;
use memledger::report::{Leak, LeakStatus};
use memledger_recall::{CLASSES, JOBS, WORKLOADS};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

/// Leaks found in each class.
type Found = [u64; CLASSES.len()];

fn sibling(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

fn class_in(text: &str) -> Option<usize> {
    CLASSES.iter().position(|class| text.contains(class.0))
}

fn report_of(command: &mut Command) -> Report {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    let run = command.env("MEMLEDGER_OUT", &path).output().unwrap();
    assert!(matches!(run.status.code(), Some(0 | 23)), "{command:?}: {run:?}");
    let report = Report::load(path).unwrap();
    assert_eq!(report.leaks.status, LeakStatus::Complete, "{command:?}\n{report}");
    report
}

/// Most blocks have no stack in `sampled` mode, so each class is planted in a run of its own.
fn by_sampling(arguments: [&str; 2]) -> Found {
    let run = |planter| {
        let mut command = Command::new(sibling("system"));
        command.envs([("MEMLEDGER_MODE", "sampled"), ("MEMLEDGER_EXIT_CODE", "23")]);
        report_of(command.args(arguments).arg(planter))
    };
    let clean = run("none");
    let is_accused = clean.leaks.groups.iter().any(|leak| leak.class.may_be_leak());
    assert!(!is_accused, "{arguments:?} is accused falsely:\n{clean}");
    CLASSES.map(|(planter, _)| {
        let report = run(planter);
        let leaks = report.leaks.groups.iter().filter(|leak| leak.class.is_leak());
        let found = leaks.map(|leak| leak.blocks).sum();
        assert!(found <= JOBS / CLASSES.len() as u64, "{arguments:?} has too many:\n{report}");
        found
    })
}

fn by_memledger(allocator: &str, arguments: [&str; 2]) -> Found {
    let mut command = Command::new(sibling(allocator));
    let report = report_of(command.args(arguments));
    let class_of = |leak: &Leak| {
        let mut stack = report.stack(&report.sites[leak.site as usize]);
        stack.find_map(|frame| class_in(frame.function.as_deref()?))
    };
    let mut found = Found::default();
    for leak in report.leaks.groups.iter().filter(|leak| leak.class.may_be_leak()) {
        let class =
            class_of(leak).unwrap_or_else(|| panic!("{command:?} is accused falsely:\n{report}"));
        // A leak that is only possibly lost does not count as found.
        found[class] += if leak.class.is_leak() { leak.blocks } else { 0 };
    }
    found
}

/// Its "possibly lost" counts as found.
fn by_valgrind(arguments: [&str; 2]) -> Found {
    let mut command = Command::new("valgrind");
    command.args(["-q", "--leak-check=full", "--show-leak-kinds=definite,indirect,possible"]);
    let run = command.arg(sibling("untracked")).args(arguments).output().expect("valgrind");
    assert!(run.status.success(), "{command:?}: {run:?}");
    let mut found = Found::default();
    // Each record reads "… bytes in 3 blocks are definitely lost …", and then has its stack.
    for record in String::from_utf8_lossy(&run.stderr).split(" bytes in ").skip(1) {
        if let Some(class) = class_in(record) {
            found[class] += record.split(' ').next().unwrap().parse::<u64>().unwrap();
        }
    }
    found
}

fn main() -> ExitCode {
    let seeds: u64 = std::env::args().nth(1).map_or(10, |count| count.parse().expect("a number"));
    let planted = seeds * JOBS * WORKLOADS.len() as u64;
    println!("{planted} leaks planted; the share found, in percent\n");
    let titles = CLASSES.map(|class| class.1).into_iter().chain(WORKLOADS.map(|it| it.0));
    println!("| | all | {} |", titles.collect::<Vec<_>>().join(" | "));
    println!("{}|", "|---".repeat(2 + CLASSES.len() + WORKLOADS.len()));
    let chosen: Vec<String> = std::env::args().skip(2).collect();
    let mut status = ExitCode::SUCCESS;
    for checker in ["system", "captured", "sampled", "mimalloc", "jemalloc", "Valgrind"] {
        if !chosen.is_empty() && !chosen.iter().any(|name| name == checker) {
            continue;
        }
        let (mut by_class, mut by_workload) = (Found::default(), [0; WORKLOADS.len()]);
        for (index, (workload, _)) in WORKLOADS.into_iter().enumerate() {
            for seed in 0..seeds {
                let arguments = [workload, &seed.to_string()];
                let found = match checker {
                    "Valgrind" => by_valgrind(arguments),
                    "sampled" => by_sampling(arguments),
                    allocator => by_memledger(allocator, arguments),
                };
                by_workload[index] += found.iter().sum::<u64>();
                by_class.iter_mut().zip(found).for_each(|(sum, found)| *sum += found);
            }
        }
        let shares = |counts: &[u64]| {
            let share = |&count| 100.0 * (count * counts.len() as u64) as f64 / planted as f64;
            counts.iter().map(|count| format!(" {:.1} |", share(count))).collect::<String>()
        };
        let all = by_class.iter().sum();
        println!("| {checker} |{}{}{}", shares(&[all]), shares(&by_class), shares(&by_workload));
        if ["system", "captured"].contains(&checker) && all != planted {
            status = ExitCode::FAILURE;
        }
    }
    status
}
