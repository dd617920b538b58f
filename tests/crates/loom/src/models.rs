use crate::blocks::{self, Buffer, FrozenBlocks, Record};
use crate::ids::{SiteId, ThreadTag};
use crate::internal::sharded_map::IS_HIDDEN;
use loom::thread::spawn;
use std::sync::{LazyLock, Mutex, PoisonError};

const FIRST: usize = 0x5000_0000;
/// Frees search the earliest buffers unasked. Later ones must claim their addresses.
const BUFFERS: usize = 12;

/// Two threads' buffers, and an address that pushes [`FIRST`] out of a buffer.
#[derive(Clone, Copy)]
struct Stage {
    owner: &'static Buffer,
    other: &'static Buffer,
    rival: usize,
}

/// A record in which both words tell `number`.
fn record(number: u32) -> Record {
    Record::new(number as usize, SiteId::from_index(number as usize), 0, number, ThreadTag(number))
}

fn insert(own: &Buffer, address: usize, record: Record) {
    blocks::insert(own, address, record, |stale| panic!("{stale:?} was left behind"));
}

/// What the shim does with a free.
fn free(own: &Buffer, address: usize) -> Option<Record> {
    blocks::take_from(own, address).or_else(|| blocks::take(address))
}

fn all_blocks() -> Vec<(usize, Record)> {
    let mut seen = Vec::new();
    blocks::each(|address, record| seen.push((address, record)));
    seen
}

fn stages() -> [Stage; 2] {
    let buffers = [(); BUFFERS].map(|()| blocks::new_buffer().unwrap());
    let evicts = |buffer, rival| {
        _ = [FIRST, rival].map(|address| insert(buffer, address, record(0)));
        let evicted = blocks::take_from(buffer, FIRST).is_none();
        _ = [FIRST, rival].map(blocks::take);
        evicted
    };
    let rival = (1..).map(|step| FIRST + 16 * step).find(|&at| evicts(buffers[0], at)).unwrap();
    [0, BUFFERS - 2].map(|at| {
        std::model::rehearse(|| {
            assert!(evicts(buffers[at], rival) && evicts(buffers[at + 1], rival));
            let [first, last] = before_a_pull(buffers[at]);
            blocks::take_with_neighbours(buffers[at], first);
            insert(buffers[at], FIRST + 32, record(0));
            _ = [last, FIRST + 32].map(blocks::take);
            // With the map hidden, so that the locks of all its shards are not modelled.
            IS_HIDDEN.set(true);
            assert_eq!(all_blocks(), []);
            IS_HIDDEN.set(false);
        });
        Stage { owner: buffers[at], other: buffers[at + 1], rival }
    })
}

/// Each execution starts with block 1 at [`FIRST`] in the owner's buffer, and must end with none.
fn check(weakened: bool, model: fn(Stage)) {
    static STAGES: LazyLock<Mutex<[Stage; 2]>> = LazyLock::new(|| Mutex::new(stages()));
    let stages = STAGES.lock().unwrap_or_else(PoisonError::into_inner);
    for stage in *stages {
        std::model::explore(weakened, move || {
            blocks::forget_all();
            insert(stage.owner, FIRST, record(1));
            model(stage);
            assert_eq!(all_blocks(), []);
        });
    }
}

#[test]
fn a_free_finds_a_block_that_is_being_flushed() {
    check(false, |Stage { owner, other, rival }| {
        let freeing = spawn(move || free(other, FIRST));
        insert(owner, rival, record(2));
        assert_eq!(freeing.join().unwrap(), Some(record(1)));
        assert_eq!(free(other, rival), Some(record(2)));
    });
}

#[test]
fn a_reused_address_keeps_its_new_record() {
    check(false, |Stage { owner, other, rival }| {
        let reusing = spawn(move || {
            assert_eq!(free(other, FIRST), Some(record(1)));
            insert(other, FIRST, record(3));
        });
        insert(owner, rival, record(2));
        assert_eq!(free(owner, rival), Some(record(2)));
        reusing.join().unwrap();
        assert_eq!(free(owner, FIRST), Some(record(3)));
    });
}

#[test]
fn two_threads_free_and_flush_each_others_blocks() {
    check(false, |Stage { owner, other, rival }| {
        insert(other, rival, record(2));
        let swap = |own, address, old, new| {
            assert_eq!(free(own, address), Some(record(old)));
            insert(own, address, record(new));
        };
        let swapping = spawn(move || swap(other, FIRST, 1, 3));
        swap(owner, rival, 2, 4);
        swapping.join().unwrap();
        assert_eq!([free(owner, FIRST), free(other, rival)], [Some(record(3)), Some(record(4))]);
    });
}

#[test]
fn a_snapshot_never_misses_a_block_that_is_being_flushed() {
    check(false, |Stage { owner, rival, .. }| {
        let looking = spawn(all_blocks);
        insert(owner, rival, record(2));
        assert!(looking.join().unwrap().contains(&(FIRST, record(1))));
        assert_eq!([FIRST, rival].map(blocks::take), [Some(record(1)), Some(record(2))]);
    });
}

#[test]
fn a_leak_scan_sees_a_block_that_is_being_flushed_once() {
    check(false, |Stage { owner, rival, .. }| {
        let scanning = spawn(|| {
            let frozen = FrozenBlocks::new(crate::sys::Deadline).unwrap();
            blocks::buffered().filter(|block| block.0 == FIRST).count() + frozen.count()
        });
        insert(owner, rival, record(2));
        assert_eq!(scanning.join().unwrap(), 1);
        assert_eq!([FIRST, rival].map(blocks::take), [Some(record(1)), Some(record(2))]);
    });
}

/// Has `own` free neighbours from the map until its next such free, of `first`, would pull in `last`.
fn before_a_pull(own: &Buffer) -> [usize; 2] {
    let [first, last] = [FIRST + 0x1100, FIRST + 0x1200];
    for address in [FIRST + (1 << 20), first, first, first, first, first, first, first] {
        blocks::insert_in_map(address, record(9));
        blocks::take_with_neighbours(own, address);
    }
    blocks::insert_in_map(first, record(4));
    blocks::insert_in_map(last, record(5));
    [first, last]
}

#[test]
fn a_free_finds_a_block_that_is_being_pulled_into_a_buffer() {
    check(false, |Stage { owner, other, .. }| {
        let [first, last] = before_a_pull(owner);
        assert_eq!(blocks::take_with_neighbours(owner, first), Some(record(4)));
        assert_eq!(blocks::take_from(owner, last), Some(record(5)), "nothing was pulled");

        before_a_pull(owner);
        let freeing = spawn(move || free(other, last));
        assert_eq!(blocks::take_with_neighbours(owner, first), Some(record(4)));
        assert_eq!(
            [freeing.join().unwrap(), free(owner, FIRST)],
            [Some(record(5)), Some(record(1))]
        );
    });
}

#[test]
fn a_snapshot_never_misses_a_block_that_could_be_pulled() {
    check(false, |Stage { owner, .. }| {
        let ([first, last], looking) = (before_a_pull(owner), spawn(all_blocks));
        blocks::take_with_neighbours(owner, first);
        assert!(looking.join().unwrap().contains(&(last, record(5))));
        assert_eq!([free(owner, last), free(owner, FIRST)], [Some(record(5)), Some(record(1))]);
    });
}

#[test]
fn a_free_finds_a_block_that_is_flushed_with_its_neighbour() {
    check(false, |Stage { owner, other, rival }| {
        insert(owner, FIRST + 32, record(3));
        let freeing = spawn(move || free(other, FIRST + 32));
        insert(owner, rival, record(2));
        assert_eq!(freeing.join().unwrap(), Some(record(3)));
        assert_eq!([FIRST, rival].map(blocks::take), [Some(record(1)), Some(record(2))]);
    });
}

fn look_while_a_slot_is_refilled(Stage { owner, rival, .. }: Stage) {
    let looking = spawn(|| blocks::buffered().collect::<Vec<_>>());
    free(owner, FIRST);
    insert(owner, rival, record(2));
    for block in looking.join().unwrap() {
        assert!([(FIRST, record(1)), (rival, record(2))].contains(&block), "a torn record");
    }
    free(owner, rival);
}

#[test]
fn a_snapshot_sees_only_whole_records() {
    check(false, look_while_a_slot_is_refilled);
}

#[test]
#[should_panic = "a torn record"]
fn the_check_fails_if_stores_are_relaxed() {
    check(true, look_while_a_slot_is_refilled);
}
