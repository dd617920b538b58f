//! What single calls cost, and how costs grow with the size of the program.
//!
//! `cargo bench --bench costs [NAME...]`. Each measurement runs in a process of its own.

use memledger::{Domain, Kind};
use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::HashMap;
use std::hint::black_box;
use std::process::Command;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Instant;

memledger::install!();

/// A name, a function, and the sizes to give it.
type Measurement = (&'static str, fn(usize), &'static [usize]);

const MEASUREMENTS: &[Measurement] = &[
    ("hooks", hooks, &[1_000_000]),
    ("scopes", scopes, &[2_000_000]),
    ("live_blocks", live_blocks, &[2_000_000, 20_000_000]),
    ("leak_check", leak_check, &[1_000_000, 10_000_000]),
    ("large_map", large_map, &[10_000_000]),
    ("holders", holders, &[1_000_000, 10_000_000]),
    ("asking", asking, &[1_000_000, 10_000_000, 20_000_000]),
    ("asking_sampled", asking, &[1_000_000, 10_000_000, 20_000_000]),
    ("threads", threads, &[16, 512]),
    ("short_threads", short_threads, &[1000, 100_000]),
    ("stacks", stacks, &[10_000, 100_000, 700_000]),
    ("recursion", recursion, &[600_000]),
    ("steps", steps, &[1000, 100_000]),
    ("events", events, &[1_000_000, 100_000_000]),
];

/// CPU nanoseconds, of all threads, for each of `count` operations.
fn cpu_ns(count: usize, work: impl FnOnce()) -> f64 {
    fn now(clock: libc::clockid_t) -> f64 {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is valid for the call.
        unsafe { libc::clock_gettime(clock, &mut time) };
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    }
    let start = now(libc::CLOCK_PROCESS_CPUTIME_ID);
    work();
    (now(libc::CLOCK_PROCESS_CPUTIME_ID) - start) / count as f64
}

/// A check runs in a copy of the process, whose CPU time is not the process's.
fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// By how much the largest copy of the process has outgrown the process, in bytes.
fn added_by_copies() -> f64 {
    // SAFETY: zeros are a valid `rusage`, and the pointer is valid for the call.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    (usage.ru_maxrss as f64 - resident_kib()) * 1024.0
}

fn best_ns(count: usize, mut operation: impl FnMut(usize)) -> f64 {
    (0..5).map(|_| cpu_ns(count, || (0..count).for_each(&mut operation))).fold(f64::MAX, f64::min)
}

fn own_kib() -> u64 {
    memledger::counters().process.tracker_bytes.unwrap_or(0) >> 10
}

fn resident_kib() -> f64 {
    status_kib("RssAnon:")
}

fn status_kib(name: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    field.unwrap_or(f64::NAN)
}

fn churn(_: usize) {
    drop(black_box(Vec::<u8>::with_capacity(64)));
}

fn hooks(count: usize) {
    let gpu = Domain::new("gpu", Kind::Device);
    let token = best_ns(count, |_| drop(gpu.track(4096)));
    let keyed = best_ns(count, |key| (gpu.alloc(key as u64, 4096), gpu.free(key as u64)).0);
    let labelled = best_ns(count, |_| drop(gpu.block(4096).label("activations").track()));
    println!(
        "allocation and free together: token {token:.0} ns, keyed {keyed:.0} ns, labelled {labelled:.0} ns"
    );
}

fn scopes(count: usize) {
    let unused = best_ns(count, churn);
    let _outer = memledger::scope("step");
    let scope = best_ns(count, |_| drop(memledger::scope("forward")));
    let _inner = memledger::scope("forward");
    let inside = best_ns(count, churn);
    println!(
        "enter and leave {scope:.0} ns; a block {unused:.1} ns with no scope, {inside:.1} ns two scopes deep"
    );
}

fn live_blocks(count: usize) {
    let (mut live, mut longest, before) = (Vec::with_capacity(count), 0, own_kib());
    let build = cpu_ns(count, || (0..count).for_each(|index| live.push(Box::new([index; 4]))));
    let at_peak = own_kib();
    let free = cpu_ns(count, || live.clear());
    let after = own_kib();
    for index in 0..count {
        let start = Instant::now();
        live.push(Box::new([index; 4]));
        longest = longest.max(start.elapsed().as_micros());
    }
    let bytes = ((at_peak - before) << 10) as f64 / count as f64;
    println!(
        "{build:.0} + {free:.0} ns and {bytes:.1} B a block; longest pause {longest} us; own memory {at_peak} KiB, then {after} KiB"
    );
}

fn leak_check(count: usize) {
    struct Link(Option<Box<Link>>, #[expect(dead_code)] [usize; 3]);
    let list =
        move || (0..count / 2).fold(None, |next, index| Some(Box::new(Link(next, [index; 3]))));
    thread::spawn(move || std::mem::forget(black_box(list()))).join().unwrap();
    // Shuffled, so that following pointers finds no locality.
    let kept = memledger::keep_forever(
        (0..count / 2).map(|index| Box::new(Link(None, [index; 3]))).collect::<Vec<_>>(),
    );
    (0..kept.len()).for_each(|index| {
        kept.swap(index, index.wrapping_mul(0x9e37_79b9_7f4a_7c15) % (index + 1))
    });
    assert!(kept[0].0.is_none());
    drop(memledger::snapshot());
    let mut leaks = Default::default();
    let seconds = seconds(|| leaks = memledger::check_leaks().leaks);
    println!("{seconds:.2} s, {:?}, {:?} bytes leaked", leaks.status, leaks.leaked_bytes());
}

fn large_map(count: usize) {
    let map: HashMap<_, _> = (0..count).map(|key| (key, format!("value {key:010}"))).collect();
    memledger::keep_forever(map);
    // One lost block makes the check read everything.
    thread::spawn(|| std::mem::forget(black_box(Box::new(1u64)))).join().unwrap();
    let seconds = seconds(|| drop(memledger::check_leaks()));
    let bytes = added_by_copies() / count as f64;
    println!("{seconds:.2} s, and {bytes:.1} B more for each block");
}

/// Half of the blocks are in one list, and half in a vector in random order. All are reachable.
fn keep_links(count: usize) {
    struct Link(#[expect(dead_code)] Option<Box<Link>>, #[expect(dead_code)] [usize; 3]);
    type Links = (Option<Box<Link>>, Vec<Box<Link>>);
    static LINKS: Mutex<Links> = Mutex::new((None, Vec::new()));
    let list = (0..count / 2).fold(None, |next, index| Some(Box::new(Link(next, [index; 3]))));
    let mut kept: Vec<_> = (0..count / 2).map(|index| Box::new(Link(None, [index; 3]))).collect();
    (0..kept.len()).for_each(|index| {
        kept.swap(index, index.wrapping_mul(0x9e37_79b9_7f4a_7c15) % (index + 1))
    });
    *black_box(&LINKS).lock().unwrap() = (list, kept);
    // One lost block makes the plain check read all that the holders do.
    thread::spawn(|| std::mem::forget(black_box(Box::new(1u64)))).join().unwrap();
    drop(memledger::snapshot());
}

/// With `CARGO_PROFILE_BENCH_DEBUG=2` it measures fields too.
fn holders(count: usize) {
    keep_links(count);
    let plain = seconds(|| drop(memledger::check_leaks()));
    let plain_bytes = added_by_copies() / count as f64;
    let with_holders = seconds(|| assert!(!memledger::holders().roots.is_empty()));
    let bytes = added_by_copies() / count as f64;
    println!(
        "leak check {plain:.2} s and {plain_bytes:.0} B a block, with holders {with_holders:.2} s and {bytes:.0} B"
    );
}

/// The longest time for which a thread that allocates stands still, while another asks what `inspect` asks.
fn asking(count: usize) {
    keep_links(count);
    let (answer, longest) = thread::scope(|scope| {
        let asker = scope.spawn(|| seconds(|| assert!(!memledger::holders().roots.is_empty())));
        let (mut last, mut longest) = (Instant::now(), 0.0_f64);
        while !asker.is_finished() {
            churn(0);
            let now = Instant::now();
            (last, longest) = (now, longest.max((now - last).as_secs_f64()));
        }
        (asker.join().unwrap(), longest)
    });
    println!(
        "answer {answer:.2} s, longest pause {:.1} ms, with {:.0} MiB resident; {:.0} B more for each block",
        longest * 1000.0,
        resident_kib() / 1024.0,
        added_by_copies() / count as f64
    );
}

fn threads(count: usize) {
    const BLOCKS: usize = 1 << 16;
    const ROUNDS: usize = 8;
    let shelves: Vec<_> = (0..count).map(|_| Mutex::new(Vec::with_capacity(128))).collect();
    let (phase, resident) = (Barrier::new(count + 1), resident_kib());
    thread::scope(|scope| {
        for shelf in &shelves {
            scope.spawn(|| {
                for _ in 0..ROUNDS {
                    // Few enough to stay in the thread's buffer, where another's free must look.
                    shelf.lock().unwrap().extend((0..128).map(|_| Box::new([0u8; 64])));
                    phase.wait();
                    phase.wait();
                }
            });
        }
        let (mut passed, mut unrecorded, mut memory) = (f64::MAX, f64::MAX, (0, 0.0));
        let layout = Layout::new::<[u8; 64]>();
        // SAFETY: the shim passes the free on to the allocator that made the block.
        let free_unrecorded =
            |_| unsafe { std::alloc::dealloc(black_box(System.alloc(layout)), layout) };
        for _ in 0..ROUNDS {
            phase.wait();
            unrecorded = unrecorded.min(best_ns(BLOCKS, free_unrecorded));
            passed = passed.min(cpu_ns(128 * count, || {
                shelves.iter().for_each(|shelf| shelf.lock().unwrap().clear())
            }));
            memory = (own_kib() / count as u64, (resident_kib() - resident) / count as f64);
            phase.wait();
        }
        println!(
            "a free of another thread's block {passed:.0} ns, of an unrecorded one {unrecorded:.0} ns; a thread {} KiB of the tracker's, {:.0} KiB resident with its stack",
            memory.0, memory.1
        );
    });
}

fn short_threads(count: usize) {
    let each =
        cpu_ns(count, || (0..count).for_each(|_| thread::spawn(|| churn(0)).join().unwrap()));
    println!("{:.0} us a thread; own memory {} KiB", each / 1000.0, own_kib());
}

/// Each of the ten digits of `path` chooses one of four functions, the lowest digit the outermost.
#[inline(never)]
fn descend<const LEVEL: usize, const DIGIT: u8>(path: usize) {
    macro_rules! ways {
        ($($level:literal)*) => {
            [$([descend::<$level, 0>, descend::<$level, 1>, descend::<$level, 2>, descend::<$level, 3>]),*]
        };
    }
    type Way = fn(usize);
    static WAYS: [[Way; 4]; 10] = ways!(1 2 3 4 5 6 7 8 9 10);
    match WAYS.get(LEVEL) {
        Some(ways) => black_box(ways[path % 4])(path / 4),
        None => churn(0),
    }
    black_box(DIGIT);
}

/// As a parser's do, the stacks take a different path through the same few functions each time.
fn recursion(count: usize) {
    #[inline(never)]
    fn parse<const DIGIT: u8>(path: usize) {
        let ways: [fn(usize); 4] = [parse::<0>, parse::<1>, parse::<2>, parse::<3>];
        if path == 0 {
            churn(0)
        } else {
            black_box(ways[path % 4])(path / 4)
        }
        black_box(DIGIT);
    }
    let each = cpu_ns(count, || (0..count).for_each(parse::<0>));
    let (own, sites) = (own_kib(), memledger::snapshot().sites.len());
    println!("{each:.0} ns a block; {sites} sites; own memory {own} KiB");
}

/// Each step changes one site of many.
fn steps(count: usize) {
    (0..count).for_each(descend::<0, 0>);
    let each = best_ns(1000, |_| (churn(0), memledger::step()).0);
    println!("{:.1} us a step", each / 1000.0);
}

fn stacks(count: usize) {
    let pass = || cpu_ns(count, || (0..count).for_each(descend::<0, 0>));
    let mut times = Vec::with_capacity(2);
    while black_box(times.len()) < 2 {
        times.push(pass());
    }
    let (first, again) = (times[0], times[1]);
    let (own, start) = (own_kib(), Instant::now());
    let sites = memledger::snapshot().sites.len();
    println!(
        "new {first:.0} ns, known {again:.0} ns; own memory {own} KiB; a snapshot of {sites} sites {:.2} s",
        start.elapsed().as_secs_f64()
    );
}

fn events(count: usize) {
    #[inline(never)]
    fn site<const SIZE: usize>() -> Vec<u8> {
        black_box(Vec::with_capacity(SIZE))
    }
    let sites = [
        site::<8>,
        site::<16>,
        site::<24>,
        site::<32>,
        site::<48>,
        site::<64>,
        site::<96>,
        site::<128>,
        site::<192>,
        site::<256>,
    ];
    let mut live = vec![Vec::new(); 1000];
    let each =
        cpu_ns(count, || (0..count / 2).for_each(|turn| live[turn % 997] = sites[turn % 10]()));
    println!("{each:.0} ns an event; own memory {} KiB", own_kib());
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [flag, name, size] = &arguments[..]
        && flag == "--one"
    {
        return MEASUREMENTS.iter().find(|each| each.0 == name).unwrap().1(size.parse().unwrap());
    }
    let is_named = |name: &str| arguments.iter().any(|argument| argument == name);
    let all = is_named("--bench") && !MEASUREMENTS.iter().any(|each| is_named(each.0));
    for &(name, _, sizes) in MEASUREMENTS.iter().filter(|each| all || is_named(each.0)) {
        for size in sizes {
            let mut command = Command::new(std::env::current_exe().unwrap());
            let output = command
                .args(["--one", name, &size.to_string()])
                .env("MEMLEDGER_SUMMARY", "off")
                .env("MEMLEDGER_MODE", if name.ends_with("_sampled") { "sampled" } else { "full" })
                .output()
                .unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            print!("{name}, {size}: {}", String::from_utf8_lossy(&output.stdout));
        }
    }
}
