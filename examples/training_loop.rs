//! Scopes, a warm-up, a budget, a diff and the search for growth, in a pretend training loop.
//!
//! Run it with `cargo run --example training_loop`. No GPU is needed: a token stands for each
//! tensor. Set `MEMLEDGER_OUT=run.html` to see the timeline.

use memledger::{Budget, Domain, Kind, Level, Token, scope};

memledger::install!();

const MIB: u64 = 1 << 20;
const LAYERS: usize = 4;

fn load_batch() -> Vec<f32> {
    let _load = scope("load");
    vec![0.5; 1 << 20]
}

fn forward(gpu: Domain, batch: &[f32]) -> Vec<Token> {
    let _forward = scope("forward");
    let _input = gpu.track(size_of_val(batch) as u64);
    (0..LAYERS).map(|_| gpu.track(64 * MIB)).collect()
}

/// Returns the loss.
fn backward(gpu: Domain, activations: Vec<Token>) -> Token {
    let _backward = scope("backward");
    for activation in activations.into_iter().rev() {
        let _gradient = gpu.track(32 * MIB);
        drop(activation);
    }
    gpu.block(16 * MIB).label("loss").track()
}

fn train_step(gpu: Domain) -> Token {
    let _step = scope("step");
    let activations = forward(gpu, &load_batch());
    backward(gpu, activations)
}

fn main() -> std::io::Result<()> {
    let gpu = Domain::new("cuda:0", Kind::Device);
    let _weights = gpu.block(256 * MIB).label("weights").track();

    // The first step tries out kernels. Its peak says nothing about the rest of the run.
    drop((gpu.track(1024 * MIB), train_step(gpu)));
    memledger::reset();
    memledger::mark("warmed up");

    gpu.set_budget(Budget::new(900 * MIB));
    gpu.on_pressure(|crossing| {
        if crossing.to == Level::Critical {
            let (used, budget) = (crossing.bytes / MIB, crossing.budget_bytes / MIB);
            println!("pressure is critical: {used} of {budget} MiB on {}", crossing.domain.name());
        }
    })?;

    let before = memledger::snapshot();
    // The bug: each loss is kept as a tensor, where a number would do.
    let mut losses = Vec::with_capacity(20);
    for _ in 0..20 {
        losses.push(train_step(gpu));
        memledger::step();
    }

    // `println!("{diff}")` would show every change.
    let diff = memledger::snapshot().diff(&before);
    if let Some(most) = diff.sites.first() {
        let (grown, scope) =
            (most.current_bytes >> 20, most.scope.as_deref().unwrap_or("no scope"));
        println!("20 steps left {grown} MiB more on {}, made in {scope}\n", most.domain);
    }
    Ok(())
}
