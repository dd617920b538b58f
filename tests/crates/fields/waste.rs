//! Memory of no use, forgotten clones, and stale words.

use crate::support::{assert_says, program};
use crate::{KIB, assert_kib, block, elsewhere, field};
use memledger::report::WasteKind;
use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Mutex, Weak};

pub fn unused_capacity_is_counted() {
    struct Buffers {
        text: String,
        queue: VecDeque<u64>,
        table: HashMap<u64, u64>,
        full: Vec<u8>,
        lines: Vec<Vec<u8>>,
    }
    static BUFFERS: Mutex<Option<Buffers>> = Mutex::new(None);
    elsewhere(|| {
        let mut table = HashMap::from_iter((0..100_000).map(|key| (key, key)));
        table.retain(|&key, _| key < 200);
        *black_box(&BUFFERS).lock().unwrap() = Some(Buffers {
            text: String::with_capacity(1000) + "12345",
            queue: VecDeque::with_capacity(100),
            table,
            full: block(1),
            lines: (0..4).map(|_| Vec::with_capacity(10)).collect(),
        });
    });
    let report = memledger::holders();
    let spare =
        [".text", ".queue", ".table", ".full", ".lines"].map(|it| field(&report, it).spare_bytes);
    // A table of 2^17 buckets fills seven eighths of them.
    assert_eq!(spare, [995, 800, (7 * (1 << 14) - 200) * 16, 0, 40]);
    assert_says(&report.to_string(), &["BUFFERS.table: unused capacity, beside 200 entries"]);
}

pub fn a_weak_or_a_slice_can_keep_a_large_block() {
    struct Keepers {
        observer: Weak<[u8]>,
        header: bytes::Bytes,
        whole: bytes::Bytes,
        both: (Arc<[u8]>, Weak<[u8]>),
    }
    static KEEPERS: Mutex<Option<Keepers>> = Mutex::new(None);
    elsewhere(|| {
        let (shared, alive) = (|| bytes::Bytes::from(block(1024)), Arc::<[u8]>::from(block(1024)));
        *black_box(&KEEPERS).lock().unwrap() = Some(Keepers {
            observer: Arc::downgrade(&Arc::from(block(1024))),
            header: shared().slice(100..110),
            whole: shared().slice(1..),
            both: (alive.clone(), Arc::downgrade(&alive)),
        });
    });
    let report = memledger::holders();
    let waste = report.fields.iter().filter(|it| it.path.contains("KEEPERS")).flat_map(|field| {
        field
            .waste
            .iter()
            .map(|it| (field.path.rsplit('.').next().unwrap(), it.kind, it.bytes as usize))
    });
    let mut waste = Vec::from_iter(waste);
    waste.sort_by_key(|it| it.0);
    assert_eq!(
        waste,
        [
            ("header", WasteKind::Slice, 1024 * KIB - 10),
            ("observer", WasteKind::Weak, 1024 * KIB + 16)
        ]
    );
    assert_says(
        &report.to_string(),
        &["1 dropped value that only a Weak keeps", "kept by slices of 10 B"],
    );
}

pub fn a_forgotten_clone_is_found_and_a_kept_one_is_not() {
    struct Model(Vec<u8>);
    static MODELS: Mutex<Vec<Arc<Model>>> = Mutex::new(Vec::new());
    static GIVEN_TO_C: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    elsewhere(|| {
        let model = Arc::new(Model(block(1)));
        black_box(&GIVEN_TO_C)
            .lock()
            .unwrap()
            .extend((0..30).map(|_| Arc::into_raw(model.clone()) as usize));
        black_box(&MODELS).lock().unwrap().extend([model.clone(), model]);
    });
    let kept = memledger::holders();
    assert_eq!(kept.excess_counts, [], "{kept}");
    elsewhere(|| drop(std::mem::take(&mut *GIVEN_TO_C.lock().unwrap())));
    let report = memledger::holders();
    let found = report.excess_counts.iter().map(|it| (it.references, it.pointers, it.blocks));
    assert_eq!(Vec::from_iter(found), [(32, 2, 1)]);
    assert_says(
        &report.to_string(),
        &["Forgotten clones:", "::Model> in", "counts 32 owners", "waste.rs:"],
    );
}

static IDLE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

fn pop_each(mut take: impl FnMut(Vec<u8>) + Send) {
    elsewhere(|| {
        let mut idle = black_box(&IDLE).lock().unwrap();
        idle.extend((0..8).map(|_| block(16)));
        while let Some(buffer) = black_box(&mut idle).pop() {
            take(buffer);
        }
    });
}

pub fn spare_capacity_shares_nothing() {
    static ACTIVE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    pop_each(|buffer| black_box(&ACTIVE).lock().unwrap().push(buffer));
    let report = memledger::holders();
    assert_kib(&report, &[("ACTIVE", 128), ("IDLE", 0)]);
    assert!(
        report
            .roots
            .iter()
            .any(|it| it.name.ends_with("ACTIVE") && it.retained_bytes as usize / KIB == 128)
    );
    assert_eq!(report.leaks.possibly_lost_bytes, Some(0));
}

pub fn forgets_what_it_pops() {
    pop_each(std::mem::forget);
}

pub fn what_only_stale_words_reach_is_possibly_lost() {
    let run = program("forgets_what_it_pops").env("MEMLEDGER_HOLDERS", "on").run().succeeded();
    let leaks = run.report().leaks;
    assert_eq!((leaks.lost_bytes, leaks.possibly_lost_bytes), (Some(0), Some(128 * KIB as u64)));
}

pub fn what_types_cannot_tell_is_not_accused() {
    struct Tailed<T: ?Sized> {
        name: Vec<u8>,
        value: T,
    }
    union Raw {
        pointer: *mut u8,
        number: usize,
    }
    struct Odd {
        tailed: Box<Tailed<dyn std::any::Any>>,
        untagged: Result<std::convert::Infallible, Vec<u8>>,
        handles: indexmap::IndexSet<usize>,
        uninitialised: Box<[std::mem::MaybeUninit<u64>]>,
    }
    struct Cyclic(Weak<Cyclic>);
    struct Anywhere<T>(T);
    unsafe impl<T> Send for Anywhere<T> {}
    static ODD: Mutex<Option<Anywhere<Odd>>> = Mutex::new(None);
    static CYCLIC: Mutex<Option<Anywhere<(Arc<Cyclic>, *const Cyclic)>>> = Mutex::new(None);
    static FILTERED: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    thread_local!(static RAW: std::cell::Cell<Raw> = const { std::cell::Cell::new(Raw { number: 0 }) });
    RAW.set(Raw { pointer: block(1).leak().as_mut_ptr() });
    elsewhere(|| {
        *black_box(&ODD).lock().unwrap() = Some(Anywhere(Odd {
            tailed: Box::new(Tailed { name: block(1), value: 7u64 }),
            untagged: Err(block(1)),
            handles: [block(1).leak().as_ptr() as usize].into(),
            uninitialised: Box::new_uninit_slice(1 << 26),
        }));
        let cyclic = Arc::new_cyclic(|this| Cyclic(this.clone()));
        *black_box(&CYCLIC).lock().unwrap() =
            Some(Anywhere((cyclic.clone(), Arc::into_raw(cyclic))));
        black_box(&FILTERED).lock().unwrap().extend([block(1), block(1)]);
    });
    let mut filtered = FILTERED.lock().unwrap();
    let under_way = filtered.extract_if(.., |_| false);
    let report = memledger::holders();
    assert!(report.leaks.is_clean() && report.excess_counts.is_empty(), "{report}");
    assert!(field(&report, "ODD.uninitialised").retained_bytes == 8 << 26);
    black_box(&under_way);
}

pub fn a_dropped_arc_is_no_forgotten_clone() {
    let first = Arc::new(0u64);
    drop(first);
    let second = black_box(Box::new([1000u64, 1, 0]));
    let report = memledger::holders();
    assert_eq!(report.excess_counts, [], "{report}");
    black_box(second);
}
