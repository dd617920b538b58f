//! A training loop on a caching allocator, which runs out of device memory from fragmentation.
//! The device is simulated, so no GPU is needed.
//!
//!     cargo run --example caching_allocator
//!
//! docs/gpu.md goes through the report that it prints.

use memledger::{Domain, Gauges, Kind};
use std::cell::RefCell;
use std::collections::BTreeMap;

memledger::install!();

const MIB: u64 = 1 << 20;
const CAPACITY: u64 = 1024 * MIB;
/// What the driver keeps for itself, and tells no hook of.
const CONTEXT: u64 = 64 * MIB;
const LEAST_SEGMENT: u64 = 64 * MIB;
const ALIGNMENT: u64 = 512;

#[derive(Debug)]
struct OutOfMemory;

struct Segment {
    start: u64,
    size: u64,
    /// The size of each block in use, by its address.
    blocks: BTreeMap<u64, u64>,
}

impl Segment {
    /// The size and address of each free run.
    fn gaps(&self) -> impl Iterator<Item = (u64, u64)> {
        let starts = self.blocks.iter().map(|(address, size)| address + size);
        let ends = self.blocks.keys().copied().chain([self.start + self.size]);
        [self.start].into_iter().chain(starts).zip(ends).map(|(start, end)| (end - start, start))
    }
}

/// A best-fit pool, which keeps its segments until the device is full.
struct Pool {
    segments: Vec<Segment>,
    next_address: u64,
    device: Domain,
    books: Domain,
}

impl Pool {
    fn new() -> Self {
        let device = Domain::new("sim:0", Kind::Device).with_device_index(0);
        Self { segments: Vec::new(), next_address: 1 << 40, device, books: device.pool("cache") }
    }

    fn device_in_use(&self) -> u64 {
        CONTEXT + self.segments.iter().map(|segment| segment.size).sum::<u64>()
    }

    fn report_driver_figures(&self) {
        self.device.set_gauges(Gauges::new().in_use(self.device_in_use()).capacity(CAPACITY));
    }

    /// Takes a segment from the device, if it has room.
    fn grow(&mut self, size: u64) -> Option<()> {
        let (start, size) = (self.next_address, size.max(LEAST_SEGMENT));
        (self.device_in_use() + size <= CAPACITY).then(|| {
            self.next_address += size;
            self.segments.push(Segment { start, size, blocks: BTreeMap::new() });
            self.books.reserve(start, size);
            self.report_driver_figures();
        })
    }

    fn empty_cache(&mut self) {
        for segment in self.segments.extract_if(.., |segment| segment.blocks.is_empty()) {
            self.books.unreserve(segment.start);
        }
        self.report_driver_figures();
    }

    fn best_fit(&mut self, size: u64) -> Option<u64> {
        let gaps = (self.segments.iter().enumerate())
            .flat_map(|(index, segment)| segment.gaps().map(move |gap| (gap, index)));
        let ((_, address), index) = gaps.filter(|((gap, _), _)| *gap >= size).min()?;
        self.segments[index].blocks.insert(address, size);
        Some(address)
    }

    fn place(&mut self, size: u64) -> Option<u64> {
        self.best_fit(size).or_else(|| self.grow(size).and_then(|()| self.best_fit(size)))
    }

    fn free(&mut self, address: u64) {
        self.books.free(address);
        self.segments.iter_mut().find_map(|segment| segment.blocks.remove(&address));
    }
}

struct Tensor<'a> {
    pool: &'a RefCell<Pool>,
    address: u64,
}

impl Drop for Tensor<'_> {
    fn drop(&mut self) {
        self.pool.borrow_mut().free(self.address);
    }
}

/// Allocates a tensor and records it. As a macro, it leaves the caller's own line at the top of
/// the stack, as a framework in another crate would.
#[collapse_debuginfo(yes)]
macro_rules! tensor {
    ($pool:expr, $label:expr, $bytes:expr) => {{
        let (mut pool, size) = ($pool.borrow_mut(), u64::next_multiple_of($bytes, ALIGNMENT));
        let block = pool.books.block(size).requested($bytes).label($label);
        let mut address = pool.place(size);
        if address.is_none() {
            block.failed_will_retry();
            pool.empty_cache();
            address = pool.place(size);
        }
        match address {
            Some(address) => block.alloc(address),
            None => block.failed(),
        }
        address.map(|address| Tensor { pool: $pool, address }).ok_or(OutOfMemory)
    }};
}

fn load_weights(pool: &RefCell<Pool>) -> Result<Tensor<'_>, OutOfMemory> {
    tensor!(pool, "weights", 128 * MIB)
}

fn forward(pool: &RefCell<Pool>) -> Result<Vec<Tensor<'_>>, OutOfMemory> {
    let mut layers = Vec::new();
    for _ in 0..12 {
        layers.push(tensor!(pool, "activations", 60 * MIB)?);
    }
    Ok(layers)
}

fn compute_loss(pool: &RefCell<Pool>) -> Result<Tensor<'_>, OutOfMemory> {
    tensor!(pool, "loss", 3 * MIB - 100)
}

fn evaluate(pool: &RefCell<Pool>) -> Result<(), OutOfMemory> {
    let _scope = memledger::scope("evaluate");
    tensor!(pool, "attention scores", 256 * MIB).map(drop)
}

fn train(pool: &RefCell<Pool>) -> Result<(), OutOfMemory> {
    let _weights = load_weights(pool)?;
    let mut history = Vec::new();
    for step in 1..=100 {
        let activations = forward(pool)?;
        // The bug: this keeps the whole tensor on the device, where one number would do.
        history.push(compute_loss(pool)?);
        drop(activations);
        memledger::step();
        if step % 4 == 0 {
            evaluate(pool)?;
            println!("step {step}: evaluated");
        }
    }
    Ok(())
}

pub(crate) fn main() {
    if let Err(error) = train(&RefCell::new(Pool::new())) {
        println!("training stopped: {error:?}");
    }
}
