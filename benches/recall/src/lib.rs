//! Busy programs with leaks planted in the middle of their work. Nothing scrubs a stack.

use fastrand::Rng;
use rayon::prelude::*;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Barrier, Mutex, OnceLock, mpsc};
use std::thread;

pub const WORKLOADS: [(&str, fn(u64)); 6] = [
    ("threads", threads),
    ("tokio", tokio_tasks),
    ("rayon", rayon_jobs),
    ("channels", channels),
    ("maps", maps),
    ("buffers", buffers),
];

/// Each workload has this many jobs, and each job plants one leak.
pub const JOBS: u64 = 60;
/// The function that plants each class of leak, and the class's sizes.
pub const CLASSES: [(&str, &str); 3] = [
    ("plant_small", "16 B to 1 KiB"),
    ("plant_medium", "to 256 KiB"),
    ("plant_large", "to 64 MiB"),
];

/// If it is set, the other classes are not planted.
static ONLY_PLANTER: OnceLock<String> = OnceLock::new();

/// Runs the workload that the arguments name, with their seed. A third argument names the one class to leak.
pub fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    if let Some(planter) = arguments.get(3) {
        ONLY_PLANTER.get_or_init(|| planter.clone());
    }
    let workload = WORKLOADS.iter().find(|it| it.0 == arguments[1]).expect("a workload's name");
    workload.1(arguments[2].parse().expect("a seed"));
}

/// Spread evenly over the powers of two. Half are exact powers, which fill an allocator's slots.
fn size(rng: &mut Rng, bits: std::ops::Range<u32>) -> usize {
    let low = 1 << rng.u32(bits);
    if rng.bool() { low << rng.u32(0..2) } else { rng.usize(low..2 * low) }
}

macro_rules! planter {
    ($name:ident, $bits:expr) => {
        #[inline(never)]
        fn $name(rng: &mut Rng) {
            let mut block = Vec::<u8>::with_capacity(size(rng, $bits));
            block.push(0xa7);
            std::mem::forget(black_box(block));
        }
    };
}
planter!(plant_small, 4..10);
planter!(plant_medium, 10..18);
planter!(plant_large, 18..26);

/// What a job leaves behind: tables of pointers, half-used buffers, shared and numeric data.
#[expect(dead_code, reason = "it is only kept")]
enum Item {
    Text(String),
    Table(Vec<Box<u64>>),
    Buffer(Vec<u8>),
    Shared(Arc<[f64]>, Arc<[f64]>),
    Map(HashMap<u64, String>),
}

static KEPT: Mutex<Vec<Item>> = Mutex::new(Vec::new());

fn item(rng: &mut Rng) -> Item {
    match rng.u8(..20) {
        0..10 => Item::Text((0..size(rng, 2..8)).map(|_| rng.alphanumeric()).collect()),
        10..13 => Item::Table(
            (0..size(rng, 1..10)).filter(|_| true).map(|it| Box::new(it as u64)).collect(),
        ),
        13..16 => Item::Buffer(Vec::with_capacity(size(rng, 6..16))),
        16..19 => {
            let numbers: Arc<[f64]> = (0..size(rng, 1..9)).map(|_| rng.f64()).collect();
            Item::Shared(numbers.clone(), numbers)
        }
        _ => Item::Map((0..size(rng, 1..8)).map(|it| (rng.u64(..), it.to_string())).collect()),
    }
}

/// Makes and drops items, plants its leak among them, and returns a few.
fn job(seed: u64, index: u64) -> Vec<Item> {
    let rng = &mut Rng::with_seed(seed * JOBS + index);
    let (mut recent, leak_at) = (VecDeque::new(), rng.u32(..200));
    for step in 0..200 {
        recent.push_back(item(rng));
        if recent.len() > 40 {
            drop(black_box(recent.swap_remove_back(rng.usize(..40))));
        }
        if step == leak_at {
            let class = index as usize % CLASSES.len();
            if ONLY_PLANTER.get().is_none_or(|only| only == CLASSES[class].0) {
                [plant_small, plant_medium, plant_large][class](rng);
            }
        }
    }
    recent.into_iter().step_by(4).collect()
}

fn keep(items: Vec<Item>) {
    black_box(&KEPT).lock().unwrap().extend(items);
}

/// Which threads share an arena of glibc's, and so each other's old addresses, depends on the scheduler.
/// If `MALLOC_ARENA_MAX` is set, no thread ends early and passes its arena on. With an arena for each,
/// only the seed then decides which addresses are used again.
fn threads(seed: u64) {
    static ALL_DONE: Barrier = Barrier::new(JOBS as usize);
    let is_pinned = std::env::var_os("MALLOC_ARENA_MAX").is_some();
    let spawn = |index| {
        thread::spawn(move || {
            let items = job(seed, index);
            if is_pinned {
                ALL_DONE.wait();
            }
            items
        })
    };
    (0..JOBS).map(spawn).collect::<Vec<_>>().into_iter().for_each(|it| keep(it.join().unwrap()));
}

/// With an odd seed, the runtime's threads are still there at exit.
fn tokio_tasks(seed: u64) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    let task = |index| async move {
        let items = job(seed, index);
        tokio::task::yield_now().await;
        items
    };
    let tasks: Vec<_> = (0..JOBS).map(|index| runtime.spawn(task(index))).collect();
    tasks.into_iter().for_each(|task| keep(runtime.block_on(task).unwrap()));
    if seed % 2 == 1 {
        static RUNTIME: Mutex<Option<tokio::runtime::Runtime>> = Mutex::new(None);
        *black_box(&RUNTIME).lock().unwrap() = Some(runtime);
    }
}

fn rayon_jobs(seed: u64) {
    keep((0..JOBS).into_par_iter().flat_map_iter(|index| job(seed, index)).collect());
}

fn channels(seed: u64) {
    let (sender, receiver) = mpsc::sync_channel(16);
    thread::scope(|scope| {
        for first in 0..4 {
            let sender = sender.clone();
            let items = (first..JOBS).step_by(4).flat_map(move |index| job(seed, index));
            scope.spawn(move || items.for_each(|item| sender.send(item).unwrap()));
        }
        drop(sender);
        keep(receiver.iter().step_by(2).collect());
    });
}

fn maps(seed: u64) {
    static MAPS: Mutex<Vec<(HashMap<u64, String>, BTreeMap<u64, Vec<Item>>)>> =
        Mutex::new(Vec::new());
    let (mut names, mut results, mut rng) = (HashMap::new(), BTreeMap::new(), Rng::with_seed(seed));
    for index in 0..JOBS {
        for _ in 0..2000 {
            names.insert(rng.u64(..50_000), rng.u64(..).to_string());
            names.remove(&rng.u64(..50_000));
        }
        results.insert(rng.u64(..40), job(seed, index));
    }
    black_box(&MAPS).lock().unwrap().push((names, results));
}

/// 240 MiB of random bytes and floats pass through, and half of it stays.
fn buffers(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    for index in 0..JOBS {
        let mut bytes = vec![0; 2 << 20];
        rng.fill(&mut bytes);
        let floats: Arc<[f64]> = (0..1 << 18).map(|_| rng.f64()).collect();
        keep(job(seed, index));
        let data = black_box(vec![Item::Buffer(bytes), Item::Shared(floats.clone(), floats)]);
        if index % 2 == 0 {
            keep(data);
        }
    }
}
