//! Nests of types with random contents. What a nest keeps alive is what the allocator was asked for.

use crate::{elsewhere, field};
use std::collections::{BTreeMap, HashMap, LinkedList, VecDeque};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((self.0 >> 33) % bound) as usize
    }

    fn some<T: Generated, C: FromIterator<T>>(&mut self) -> C {
        (0..1 + self.below(14)).map(|_| T::new(self)).collect()
    }
}

trait Generated: Sized + Send + Sync + 'static {
    fn new(random: &mut Random) -> Self;
}

enum Either<T> {
    Number(u64),
    Value(T),
    Both { first: T, second: T },
}

struct Erased<T>(Box<dyn std::any::Any + Send + Sync>, std::marker::PhantomData<T>);

macro_rules! generated {
    ($([$($parameter:ident)?] $type:ty, $random:ident => $value:expr;)*) => {$(
        impl<$($parameter: Generated)?> Generated for $type {
            fn new($random: &mut Random) -> Self {
                $value
            }
        }
    )*};
}

generated! {
    [] u32, random => random.below(1 << 30) as u32;
    [] String, random => "x".repeat(1 + random.below(200));
    [T] (u32, T), random => (u32::new(random), T::new(random));
    [T] Box<T>, random => Box::new(T::new(random));
    [T] Arc<T>, random => Arc::new(T::new(random));
    [T] RwLock<T>, random => RwLock::new(T::new(random));
    [T] Option<T>, random => (random.below(4) > 0).then(|| T::new(random));
    [T] Box<[T]>, random => random.some::<T, _>();
    [T] LinkedList<T>, random => random.some::<T, _>();
    [T] BTreeMap<u32, T>, random => random.some::<(u32, T), _>();
    [T] Erased<T>, random => Erased(Box::new(T::new(random)), std::marker::PhantomData);
    // What is taken out leaves stale words behind.
    [T] Vec<T>, random => { let mut all: Self = random.some::<T, _>(); all.truncate(1 + random.below(14)); all };
    [T] VecDeque<T>, random => { let mut all: Self = random.some::<T, _>(); all.pop_front(); all.push_back(T::new(random)); all };
    [T] HashMap<u32, T>, random => { let mut all: Self = random.some::<(u32, T), _>(); all.retain(|key, _| key % 4 > 0); all };
    [T] Either<T>, random => match random.below(3) {
        0 => Self::Number(7),
        1 => Self::Value(T::new(random)),
        _ => Self::Both { first: T::new(random), second: T::new(random) },
    };
}

type Map<T> = HashMap<u32, T>;
type Tree<T> = BTreeMap<u32, T>;
type Slice<T> = Box<[T]>;

struct Leaf {
    text: String,
}

generated!([] Leaf, random => Leaf { text: Generated::new(random) };);

fn live_bytes() -> u64 {
    memledger::counters().domain("heap").unwrap().current_bytes
}

/// A field for each inner type, and the bytes that making each added to the heap.
macro_rules! nests {
    ($name:ident: $outer:ident) => {
        nests!($name: $outer; a: Box, b: Arc, c: Option, d: Slice, e: LinkedList, f: Tree, g: Erased, h: Vec, i: VecDeque, j: Map, k: Either);
    };
    ($name:ident: $outer:ident; $($field:ident: $inner:ident),*) => {
        fn $name(random: &mut Random, expected: &mut Vec<(String, u64)>) {
            #[derive(Default)]
            struct Nests {
                $($field: Vec<$outer<$inner<Leaf>>>,)*
            }
            static NESTS: Mutex<Option<Nests>> = Mutex::new(None);
            let mut nests = black_box(&NESTS).lock().unwrap();
            $(
                nests.get_or_insert_default().$field = Vec::new();
                let before = live_bytes();
                nests.get_or_insert_default().$field = Generated::new(random);
                let bytes = live_bytes() - before;
                expected.push((concat!(stringify!($name), "::NESTS.", stringify!($field)).into(), bytes));
            )*
        }
    };
}

nests!(in_vectors: Vec);
nests!(in_maps: Map);
nests!(in_trees: Tree);
nests!(in_queues: VecDeque);
nests!(in_enums: Either);
nests!(in_locks: RwLock);
nests!(in_arcs: Arc);
nests!(in_trait_objects: Erased);

pub fn generated_nests_have_their_sizes() {
    for seed in 0..3 {
        let mut expected = Vec::with_capacity(100);
        elsewhere(|| {
            // A thread's first map and first report may allocate for themselves.
            black_box((Map::<u32>::new(), live_bytes()));
            let all = [
                in_vectors,
                in_maps,
                in_trees,
                in_queues,
                in_enums,
                in_locks,
                in_arcs,
                in_trait_objects,
            ];
            all.into_iter().for_each(|make| make(&mut Random(seed), &mut expected));
        });
        let report = memledger::holders();
        for (path, bytes) in expected {
            assert_eq!(field(&report, &path).retained_bytes, bytes, "{path}, seed {seed}");
        }
        assert_eq!(report.leaks.possibly_lost_bytes, Some(0), "{report}");
    }
}

pub fn values_that_threads_change_do_no_harm() {
    type Nest = Map<Either<Vec<Tree<Arc<Erased<Leaf>>>>>>;
    static NESTS: [Mutex<Option<Nest>>; 3] = [const { Mutex::new(None) }; _];
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for (nest, seed) in NESTS.iter().zip(0..) {
            let (is_done, mut random) = (&is_done, Random(seed));
            scope.spawn(move || {
                while !is_done.load(Relaxed) {
                    let mut locked = nest.lock().unwrap();
                    let nest = locked.get_or_insert_default();
                    nest.insert(random.below(20) as u32, Generated::new(&mut random));
                    nest.remove(&(random.below(40) as u32));
                    if random.below(50) == 0 {
                        *locked = None;
                    }
                }
            });
        }
        let reports = Vec::from_iter((0..40).map(|_| {
            let report = memledger::holders();
            let leaks = &report.leaks;
            let is_right = (leaks.lost_bytes, leaks.possibly_lost_bytes) == (Some(0), Some(0))
                && report.excess_counts.is_empty();
            (
                report.fields.iter().any(|it| it.path.ends_with(".text")),
                (!is_right).then(|| report.to_string()),
            )
        }));
        is_done.store(true, Relaxed);
        assert_eq!(reports.iter().find_map(|it| it.1.as_ref()), None);
        assert!(reports.iter().any(|it| it.0));
    });
}
