//! The paths that lead to blocks.

use crate::support::assert_says;
use crate::{KIB, assert_kib, block, elsewhere, field};
use memledger::{Domain, Kind, Token};
use std::cell::RefCell;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::{Arc, Barrier, LazyLock, Mutex, OnceLock, RwLock, mpsc};

struct Item {
    body: Vec<u8>,
}

fn item(kib: usize) -> Item {
    Item { body: block(kib) }
}

trait Plugin: Send + Sync {
    fn len(&self) -> usize;
}

impl Plugin for Item {
    fn len(&self) -> usize {
        self.body.len()
    }
}

enum Shape {
    Empty,
    Pair(u64, Vec<u8>),
    Named { pixels: Box<[u8]> },
}

pub fn paths_go_through_the_types_of_std() {
    struct Everything {
        boxed: Box<Item>,
        locked: Arc<RwLock<Option<Item>>>,
        shapes: [Shape; 3],
        pair: (String, Vec<u8>),
        by_name: HashMap<String, Item>,
        names: HashSet<Vec<u8>>,
        ordered: BTreeMap<u32, Item>,
        queue: VecDeque<Item>,
        list: LinkedList<Item>,
        heap: BinaryHeap<Vec<u8>>,
        plugins: Vec<Box<dyn Plugin>>,
        counted: Arc<dyn Plugin>,
        slice: Arc<[Item]>,
        callback: Box<dyn Fn() -> usize + Send + Sync>,
    }
    static ALL: OnceLock<Everything> = OnceLock::new();
    static LAZY: LazyLock<Item> = LazyLock::new(|| item(15));
    elsewhere(|| {
        let mut queue = VecDeque::from([item(1), item(1), item(4), item(4)]);
        queue.drain(..2);
        queue.push_back(item(1));
        let captured = block(14);
        _ = black_box(&ALL).set(Everything {
            boxed: Box::new(item(1)),
            locked: Arc::new(RwLock::new(Some(item(2)))),
            shapes: [
                Shape::Empty,
                Shape::Pair(1, block(3)),
                Shape::Named { pixels: block(4).into() },
            ],
            pair: ("k".repeat(KIB), block(5)),
            by_name: ["a", "b"].map(|it| (it.repeat(KIB), item(3))).into(),
            names: [block(7)].into(),
            ordered: (0..200).map(|key| (key, item(1))).collect(),
            queue,
            list: [item(5), item(5)].into(),
            heap: [block(8)].into(),
            plugins: vec![Box::new(item(11))],
            counted: Arc::new(item(12)),
            slice: [item(6), item(7)].into(),
            callback: Box::new(move || captured.len()),
        });
        black_box(&*LAZY);
    });
    let report = memledger::holders();
    assert_kib(
        &report,
        &[
            ("ALL.boxed.body", 1),
            ("ALL.locked.body", 2),
            ("ALL.shapes[].Pair.1", 3),
            ("ALL.shapes[].Named.pixels", 4),
            ("ALL.pair.0", 1),
            ("ALL.pair.1", 5),
            ("ALL.by_name[].body", 6),
            ("ALL.by_name.keys()", 2),
            ("ALL.names[]", 7),
            ("ALL.ordered[].body", 200),
            ("ALL.queue[].body", 9),
            ("ALL.list.body", 10),
            ("ALL.heap[]", 8),
            ("ALL.plugins[].(Item).body", 11),
            ("ALL.counted.(Item).body", 12),
            ("ALL.slice[].body", 13),
            (").captured", 14),
            ("LAZY.body", 15),
        ],
    );
    assert_eq!(
        field(&report, "ALL.by_name").type_name.as_deref(),
        Some("HashMap<String, app::paths::Item>")
    );
    assert_says(
        &report.to_string(),
        &["200.0 KiB app::paths::paths_go_through_the_types_of_std::ALL.ordered"],
    );
}

pub fn paths_go_through_the_collections_of_crates() {
    struct Crates {
        indexed: indexmap::IndexMap<u32, Item>,
        sharded: dashmap::DashMap<u32, Item>,
        locked: parking_lot::Mutex<Item>,
        awaited: tokio::sync::RwLock<Item>,
        inline: smallvec::SmallVec<[Item; 2]>,
        spilled: smallvec::SmallVec<[Item; 1]>,
        bytes: bytes::Bytes,
    }
    static CRATES: once_cell::sync::OnceCell<Crates> = once_cell::sync::OnceCell::new();
    elsewhere(|| {
        _ = black_box(&CRATES).set(Crates {
            indexed: (0..10).map(|key| (key, item(1))).collect(),
            sharded: (0..20).map(|key| (key, item(1))).collect(),
            locked: item(3).into(),
            awaited: item(4).into(),
            inline: [item(5)].into_iter().collect(),
            spilled: [item(3), item(3)].into_iter().collect(),
            bytes: block(7).into(),
        });
    });
    assert_kib(
        &memledger::holders(),
        &[
            ("CRATES.indexed[].body", 10),
            ("CRATES.sharded[].body", 20),
            ("CRATES.locked.body", 3),
            ("CRATES.awaited.body", 4),
            ("CRATES.inline", 5),
            ("CRATES.spilled", 6),
            ("CRATES.bytes", 7),
        ],
    );
}

pub fn channels_hold_their_messages() {
    struct Inboxes {
        plain: mpsc::Receiver<Item>,
        bounded: mpsc::Receiver<Item>,
        tokios: tokio::sync::mpsc::UnboundedReceiver<Item>,
    }
    static INBOXES: Mutex<Option<Inboxes>> = Mutex::new(None);
    elsewhere(|| {
        let (plain, bounded, tokios) =
            (mpsc::channel(), mpsc::sync_channel(100), tokio::sync::mpsc::unbounded_channel());
        for _ in 0..100 {
            plain.0.send(item(1)).unwrap();
            bounded.0.send(item(2)).unwrap();
            assert!(tokios.0.send(item(3)).is_ok());
        }
        *black_box(&INBOXES).lock().unwrap() =
            Some(Inboxes { plain: plain.1, bounded: bounded.1, tokios: tokios.1 });
    });
    let expected = [
        ("INBOXES.plain[].body", 100),
        ("INBOXES.bounded[].body", 200),
        ("INBOXES.tokios[].body", 300),
    ];
    assert_kib(&memledger::holders(), &expected);
}

thread_local!(static SCRATCH: RefCell<Vec<Rc<Item>>> = const { RefCell::new(Vec::new()) });

#[inline(never)]
fn waits(turns: &Barrier) {
    let mut batch = item(30);
    SCRATCH.set(vec![Rc::new(item(10))]);
    black_box(&mut batch);
    turns.wait();
    turns.wait();
    black_box(&mut batch);
}

async fn connection(parked: mpsc::Sender<()>) {
    let backlog = block(8);
    parked.send(()).unwrap();
    std::future::pending::<()>().await;
    black_box(&backlog);
}

pub fn thread_locals_locals_and_tasks_are_named() {
    let (runtime, (parked, all_parked)) =
        (tokio::runtime::Builder::new_current_thread().build().unwrap(), mpsc::channel());
    (0..5).for_each(|_| _ = runtime.spawn(connection(parked.clone())));
    runtime.block_on(tokio::task::yield_now());
    assert_eq!(all_parked.try_iter().count(), 5);
    SCRATCH.set(vec![Rc::new(item(10))]);
    let turns = Barrier::new(2);
    let report = std::thread::scope(|scope| {
        scope.spawn(|| waits(&turns));
        turns.wait();
        (memledger::holders(), turns.wait()).0
    });
    assert_kib(
        &report,
        &[
            ("app::paths::SCRATCH[].body", 20),
            ("app::paths::waits::batch.body", 30),
            ("app::paths::connection::backlog", 40),
        ],
    );
}

pub fn a_recursive_type_folds() {
    struct Node {
        text: Vec<u8>,
        children: Vec<Node>,
        next: Option<Box<Node>>,
    }
    fn tree(depth: usize) -> Node {
        Node { text: block(1), children: (0..depth).map(|_| tree(depth - 1)).collect(), next: None }
    }
    static TREE: Mutex<Option<Node>> = Mutex::new(None);
    elsewhere(|| {
        let list =
            (0..5000).fold(tree(4), |rest, _| Node { next: Some(Box::new(rest)), ..tree(0) });
        *black_box(&TREE).lock().unwrap() = Some(list);
    });
    let report = memledger::holders();
    assert_kib(&report, &[("TREE.text", 5000 + 1 + 4 + 12 + 24 + 24)]);
    assert_eq!(field(&report, "TREE.next").retained_bytes, 5000 * size_of::<Node>() as u64);
    assert!(
        field(&report, "TREE").is_recursive
            && report.fields.iter().all(|it| it.path.matches('.').count() < 2)
    );
}

pub fn shared_memory_goes_by_the_users_type() {
    struct State {
        cache: Mutex<Vec<u8>>,
    }
    #[derive(Clone)]
    struct Handle {
        log: Arc<Mutex<Vec<u8>>>,
    }
    async fn serve(state: Arc<State>, handle: Handle) {
        std::future::pending::<()>().await;
        black_box((state, handle));
    }
    let (state, handle) =
        (Arc::new(State { cache: block(100).into() }), Handle { log: Arc::new(block(50).into()) });
    let runtimes = [(); 2].map(|()| tokio::runtime::Builder::new_current_thread().build().unwrap());
    (0..6).for_each(|index| _ = runtimes[index % 2].spawn(serve(state.clone(), handle.clone())));
    let report = std::thread::scope(|scope| {
        let (state, handle) = (state.clone(), handle.clone());
        scope.spawn(move || (memledger::holders(), black_box((&state, &handle))).0).join().unwrap()
    });
    assert_kib(&report, &[("::State.cache", 100), ("::Handle.log", 50)]);
    black_box((state, handle, runtimes));
}

pub fn a_shared_collection_of_the_users_type_is_not_recursive() {
    let items = Arc::new(Mutex::new(HashMap::<u8, _>::from([(1, item(30)), (2, item(30))])));
    let report = std::thread::scope(|scope| {
        let items = items.clone();
        scope.spawn(move || (memledger::holders(), black_box(&items)).0).join().unwrap()
    });
    assert_kib(&report, &[(".body", 60)]);
    assert!(
        report.fields.iter().all(|it| !it.path.contains("Item") || !it.is_recursive),
        "{report}"
    );
    black_box(items);
}

pub fn a_block_with_two_fields_counts_once() {
    struct Index {
        by_id: Vec<Arc<Item>>,
        recent: Vec<Arc<Item>>,
    }
    static INDEX: Mutex<Option<Index>> = Mutex::new(None);
    elsewhere(|| {
        let by_id = Vec::from_iter((0..10).map(|_| Arc::new(item(10))));
        *black_box(&INDEX).lock().unwrap() = Some(Index { recent: by_id.clone(), by_id });
    });
    let report = memledger::holders();
    assert_kib(&report, &[("INDEX", 100), ("[].body", 100)]);
    assert_says(&report.to_string(), &["INDEX.by_id[]", "INDEX.recent[]", "also reached from"]);
}

pub fn types_are_picked_up_behind_a_block_of_cs() {
    struct Library {
        context: *mut libc::c_void,
    }
    unsafe impl Send for Library {}
    static LIBRARY: Mutex<Option<Library>> = Mutex::new(None);
    elsewhere(|| {
        let context = black_box(Box::into_raw(Box::new([0usize; 40])));
        let address = Box::into_raw(Box::new(item(9))).expose_provenance();
        unsafe { (*context)[7] = address };
        *black_box(&LIBRARY).lock().unwrap() = Some(Library { context: context.cast() });
    });
    assert_kib(&memledger::holders(), &[("LIBRARY.context.(Item).body", 9)]);
}

pub fn device_memory_hangs_from_its_field() {
    struct Layer {
        weights: Token,
        name: String,
    }
    static MODEL: Mutex<Vec<Layer>> = Mutex::new(Vec::new());
    elsewhere(|| {
        let device = Domain::new("cuda:0", Kind::Device);
        black_box(&MODEL)
            .lock()
            .unwrap()
            .extend((0..4).map(|_| Layer { weights: device.track(1 << 28), name: "layer".into() }));
    });
    let report = memledger::holders();
    let domains = &field(&report, "MODEL[].weights").domains;
    assert_eq!((domains.len(), &*domains[0].domain, domains[0].bytes), (1, "cuda:0", 1 << 30));
    assert_says(&report.to_string(), &["MODEL[].weights", "[1.0 GiB on cuda:0]"]);
}

pub fn no_key_is_in_the_report() {
    static USERS: Mutex<BTreeMap<String, Item>> = Mutex::new(BTreeMap::new());
    let key = || ["pass", "word"].concat();
    elsewhere(|| _ = black_box(&USERS).lock().unwrap().insert(key(), item(1)));
    let (report, mut json) = (memledger::holders(), Vec::new());
    report.write(memledger::Format::Json, &mut json).unwrap();
    assert_eq!(field(&report, "USERS.keys()").retained_bytes, 8);
    assert!(!String::from_utf8(json).unwrap().contains(&key()));
}
