//! The CPU time of Perl filling a large hash: alone, under `memledger run`, and under heaptrack with its helpers.

use std::process::{Command, Stdio};
use std::time::Duration;

const ROUNDS: usize = 9;
const PERL: [&str; 3] =
    ["perl", "-e", r#"my %table; $table{"key $_"} = "value $_" for 1 .. 2_000_000"#];

/// The CPU time of all the children that have been waited for.
#[cfg(unix)]
fn children() -> Duration {
    // SAFETY: all zeros is a usage, and the pointer is valid.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .map(|it| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000))
        .iter()
        .sum()
}

#[cfg(not(unix))]
fn children() -> Duration {
    panic!("this benchmark needs Linux")
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let ways: [(&str, &[&str]); 3] = [
        ("alone", &[]),
        ("memledger run", &[env!("CARGO_BIN_EXE_memledger"), "run"]),
        ("heaptrack", &["heaptrack", "-o", "perl"]),
    ];
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        for ((name, launcher), times) in ways.iter().zip(&mut times) {
            let (words, before) = ([launcher, &PERL[..]].concat(), children());
            let mut command = Command::new(words[0]);
            let status = command
                .args(&words[1..])
                .current_dir(&folder)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status();
            assert!(status.is_ok_and(|it| it.success()), "{name}: {} did not run", words[0]);
            times.push(children() - before);
        }
    }
    times.iter_mut().for_each(|times| times.sort());
    for ((name, _), own) in ways.iter().zip(&times) {
        let (median, alone) = (own[ROUNDS / 2], times[0][ROUNDS / 2]);
        println!("{name:14} {median:.2?}, {:.2} times", median.div_duration_f64(alone));
    }
}
