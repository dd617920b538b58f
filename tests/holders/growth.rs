use crate::MIB;
use crate::roots::{forward, log_loss};
use crate::support::started::eventually;
use crate::support::{assert_says, program};
use memledger::{Domain, Gauges, Kind, Report};
use std::collections::HashMap;
use std::hint::black_box;

type Queues = (Vec<[u64; 16]>, HashMap<u64, u64>);

#[inline(never)]
fn system<const KIND: u64>((queue, seen): &mut Queues) {
    queue.push([KIND; 16]);
    seen.insert(queue.len() as u64, KIND);
}

pub fn collections_grow_whoever_reallocates_them() {
    let mut queues = Queues::default();
    for _ in 0..700 {
        for system in [system::<1>, system::<2>, system::<3>] {
            black_box(system)(&mut queues);
        }
        memledger::step();
    }
    let report = memledger::snapshot();
    // 2,100 entries need room for 4,096 of 128 bytes, and 4,096 buckets of 17 bytes.
    let grown: Vec<_> = report.growth.iter().map(|it| it.current_bytes / 4096).collect();
    assert_eq!(grown, [128, 17], "{report}");
    assert!(report.domain_growth.is_empty());
}

#[inline(never)]
fn buffer<const KIND: usize>(bytes: usize) -> Vec<u8> {
    black_box(vec![KIND as u8 + 1; bytes])
}

pub fn buffers_that_come_and_go_are_not_growth() {
    for step in 0..200 {
        let _buffer = [buffer::<0>, buffer::<1>, buffer::<2>][step % 3](10_000 << (step % 3));
        memledger::step();
    }
    let report = memledger::check_leaks();
    assert!(report.growth.is_empty() && report.domain_growth.is_empty(), "{report}");
    assert!(report.to_string().contains("Leak check: no leaks\n"));
}

/// Twenty functions that each take 1 MiB, and so twenty lines.
fn layers() -> [fn(Domain) -> memledger::Token; 20] {
    macro_rules! functions {
        ($($name:ident)*) => {[$({
            #[inline(never)]
            fn $name(gpu: Domain) -> memledger::Token {
                black_box((gpu.track(MIB), stringify!($name))).0
            }
            $name
        }),*]};
    }
    functions!(a b c d e f g h i j k l m n o p q r s t)
}

pub fn a_domain_can_grow_where_no_site_does() {
    let (gpu, mut kept) = (Domain::new("gpu", Kind::Device), Vec::with_capacity(32));
    for layer in layers() {
        kept.push(layer(gpu));
        memledger::step();
    }
    let report = memledger::snapshot();
    assert!(report.growth.is_empty(), "{report}");
    assert_says(
        &report.to_string(),
        &["gpu grows by 1.0 MiB a step, to 20.0 MiB, and no single line"],
    );
}

pub fn gauges_alone_give_a_timeline_a_peak_and_growth() {
    let [alone, mixed, steady] =
        ["alone", "mixed", "steady"].map(|it| Domain::new(it, Kind::Device));
    let _weights = mixed.track(MIB);
    for step in 1..=20 {
        [alone, mixed]
            .iter()
            .for_each(|domain| domain.set_gauges(Gauges::new().in_use(step * MIB)));
        steady.set_gauges(Gauges::new().in_use((5 + step % 2) * MIB));
        memledger::step();
    }
    alone.set_gauges(Gauges::new().in_use(MIB));
    let report = memledger::snapshot();
    let figures =
        |name| report.domain(name).map(|it| (it.from_gauges, it.current_bytes, it.peak_bytes));
    assert_eq!(
        [figures("alone"), figures("mixed")],
        [Some((true, MIB, 20 * MIB)), Some((false, MIB, MIB))]
    );
    let highest = |all: &[memledger::report::Series], name| {
        all.iter().find(|it| it.domain == name).unwrap().greatest_bytes
    };
    assert_eq!(
        [highest(&report.timeline.series, "alone"), highest(&report.timeline.gauges, "mixed")],
        [20 * MIB; 2]
    );
    let growing: Vec<_> = report
        .domain_growth
        .iter()
        .map(|it| (&*it.domain, it.from_gauges, it.bytes_per_step))
        .collect();
    assert_eq!(growing, [("alone", true, MIB), ("mixed", true, MIB)]);
    assert!(report.total.unwrap().peak_bytes < 2 * MIB);
    memledger::reset_peaks();
    let alone = memledger::snapshot().domain("alone").unwrap().clone();
    assert_eq!(alone.peak_bytes, MIB);
    assert!(alone.peak_at_ns >= Some(report.process.elapsed_ns), "{:?}", alone.peak_at_ns);
}

pub fn readings_stay_few_and_add_up() {
    let gpu = Domain::new("gpu", Kind::Device);
    let _weights = layers().map(|layer| layer(gpu));
    (0..1000).for_each(|_| memledger::step());
    let readings = memledger::snapshot().timeline.readings;
    assert!((64..=128).contains(&readings.len()) && readings.is_sorted_by_key(|it| it.at_ns));
    for reading in readings {
        let on_gpu: Vec<_> =
            reading.sites.iter().filter(|it| it.domain == "gpu").map(|it| it.bytes / MIB).collect();
        assert_eq!(
            (on_gpu, reading.resident_bytes.is_some()),
            ([&[1; 16][..], &[4]].concat(), true)
        );
    }
}

#[inline(never)]
pub fn fills_a_device() {
    let (gpu, mut losses) = (Domain::new("gpu", Kind::Device), Vec::with_capacity(40));
    for epoch in 0..40 {
        let _epoch = memledger::scope(format!("epoch {epoch}"));
        log_loss(black_box(&mut losses), forward(gpu));
        memledger::step();
    }
    gpu.block(8 * MIB).failed();
}

pub fn a_device_that_fills_under_numbered_scopes_is_a_leak_and_has_a_holder() {
    let run = program("fills_a_device").env("MEMLEDGER_HOLDERS", "on").run().succeeded();
    let growth = &run.report().growth[0];
    assert_eq!((growth.bytes_per_step, growth.spans_scopes), (8 * MIB, true));
    assert!(
        run.stderr.lines().nth(2).unwrap().starts_with("Out of memory in gpu"),
        "{}",
        run.stderr
    );
    assert_says(
        &run.stderr,
        &["A leak:", "blocks were held by locals of holders::growth::fills_a_device"],
    );
}

pub fn grows_without_steps() {
    let mut kept = Vec::with_capacity(100_000);
    println!("ready");
    loop {
        kept.push(buffer::<0>(2 * MIB as usize).into_boxed_slice());
        std::thread::sleep(std::time::Duration::from_millis(if kept.len() < 200 {
            20
        } else {
            1000
        }));
    }
}

pub fn intervals_stand_for_steps() {
    for mode in ["full", "sampled"] {
        let program = program("grows_without_steps")
            .envs(&[("MEMLEDGER_INTERVAL", "30ms"), ("MEMLEDGER_SAMPLE_PERIOD", "64k")]);
        let started = program.env("MEMLEDGER_MODE", mode).start();
        let report: Report = eventually(|| started.report().filter(|it| !it.growth.is_empty()));
        assert_eq!((report.steps, report.step_interval_ns), (0, Some(30_000_000)));
        assert_says(&report.to_string(), &["every 30.0 ms holders::growth::buffer"]);
    }
}
