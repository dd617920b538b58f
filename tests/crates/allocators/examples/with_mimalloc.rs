//! A program with no line, whose leak the launcher cannot see.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    std::thread::spawn(|| std::mem::forget(std::hint::black_box(vec![1u8; 1000]))).join().unwrap();
}
