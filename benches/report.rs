//! The size of each format, and the time to write it, at 5,000 and 50,000 sites.

use memledger::{Format, Report};
use serde_json::json;
use std::hint::black_box;
use std::time::{Duration, Instant};

const DEPTH: u64 = 24;
const RUNS: usize = 5;

/// Stacks of `DEPTH` frames that fan out from `main`, over one frame for every five sites.
fn report(sites: u64) -> Report {
    let frames = sites / 5;
    let frame = |n| {
        let file = format!("/build/app/src/module_{}.rs", n % 97);
        let function = format!("app::module_{}::Type<T>::function_{n}", n % 97);
        json!({"function": function, "file": file, "line": n % 900 + 1, "origin": "user"})
    };
    let site = |n: u64| {
        let mixed =
            |level: u64| ((n >> level) * DEPTH + level).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let bytes = mixed(0) % 100_000;
        json!({
            "domain": "heap", "stack": (0..DEPTH).map(|level| mixed(level) % frames).collect::<Vec<_>>(),
            "current_bytes": bytes / 2, "at_peak_bytes": bytes, "total_bytes": bytes * 9,
            "current_blocks": 1, "at_peak_blocks": 2, "total_blocks": 18,
        })
    };
    let json = json!({
        "format_version": 1,
        "domains": [{"name": "heap", "counts_in_total": true}],
        "sites": (0..sites).map(site).collect::<Vec<_>>(),
        "frames": (0..frames).map(frame).collect::<Vec<_>>(),
    });
    Report::read(json.to_string().as_bytes()).expect("a valid report")
}

fn median_ms(mut work: impl FnMut()) -> f64 {
    let mut times = [Duration::ZERO; RUNS].map(|_| {
        let start = Instant::now();
        work();
        start.elapsed()
    });
    times.sort();
    times[RUNS / 2].as_secs_f64() * 1000.0
}

fn main() {
    for sites in [5_000, 50_000] {
        let report = report(sites);
        println!("{sites} sites");
        let mut out = Vec::new();
        for format in
            [Format::Text, Format::Html, Format::Pprof, Format::Dhat, Format::Folded, Format::Json]
        {
            let ms = median_ms(|| {
                out.clear();
                report.write(format, &mut out).expect("memory takes any write");
            });
            let size = bytesize::ByteSize(out.len() as u64).display().iec().to_string();
            println!("  {:<10}{size:>10}{ms:>8.0} ms", format!("{format:?}"));
        }
        let ms =
            median_ms(|| drop(black_box(Report::read(&out[..]).expect("it was just written"))));
        println!("  {:<20}{ms:>8.0} ms", "reading Json");
    }
}
