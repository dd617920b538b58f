//! A heap leak and a device leak, beside memory that only looks like one.
//!
//! Run it with `cargo run --example leaks`. No GPU is needed.

use memledger::{Domain, Kind, Token};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::OnceLock;

memledger::install!();

const MIB: u64 = 1 << 20;

/// Never dropped, but always reachable: no leak.
static WEIGHTS: OnceLock<Token> = OnceLock::new();

struct Layer {
    _activations: Token,
    neighbour: RefCell<Option<Rc<Layer>>>,
}

fn new_layer(gpu: Domain, bytes: u64) -> Rc<Layer> {
    let activations = gpu.block(bytes).label("activations").track();
    Rc::new(Layer { _activations: activations, neighbour: RefCell::new(None) })
}

/// The two layers own each other, so neither is ever dropped.
fn build_graph(gpu: Domain) {
    let [first, second] = [256 * MIB; 2].map(|bytes| new_layer(gpu, bytes));
    *first.neighbour.borrow_mut() = Some(second.clone());
    *second.neighbour.borrow_mut() = Some(first);
}

fn load_batch() -> Vec<f32> {
    vec![1.0; 2_000_000]
}

fn log_sample(batch: &[f32]) {
    let sample = batch[..16_384].to_vec();
    std::mem::forget(std::hint::black_box(sample));
}

fn main() {
    let gpu = Domain::new("cuda:0", Kind::Device);
    WEIGHTS.get_or_init(|| gpu.block(1024 * MIB).label("weights").track());
    build_graph(gpu);
    log_sample(&load_batch());
}
