//! A library with the tracker inside.

memledger::install!(capture = all);

/// Leaks 500 blocks of 1,193 bytes, and returns the address of the last.
#[unsafe(no_mangle)]
pub extern "C" fn leak() -> usize {
    (0..500).fold(0, |_, _| std::hint::black_box(vec![1u8; 1193].leak()).as_ptr().addr())
}

static KEPT: std::sync::Mutex<Vec<u8>> = std::sync::Mutex::new(Vec::new());
thread_local!(static SCRATCH: Vec<u8> = vec![1; 200_000]);

/// Prints each root that holds much, while a static, a thread-local and a local do.
#[unsafe(no_mangle)]
pub extern "C" fn print_holders() -> usize {
    hold();
    0
}

fn hold() {
    KEPT.lock().unwrap().resize(300_000, 1);
    let local = std::hint::black_box(vec![1u8; SCRATCH.with(Vec::len) / 2]);
    for root in memledger::holders().roots.iter().filter(|it| it.retained_bytes >= 100_000) {
        println!("{:?} {} {}", root.kind, root.name, root.retained_bytes);
    }
    drop(local);
}
