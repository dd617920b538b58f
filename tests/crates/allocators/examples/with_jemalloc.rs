//! A program with no line, whose leak the launcher cannot see.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    std::thread::spawn(|| std::mem::forget(std::hint::black_box(vec![1u8; 1000]))).join().unwrap();
}
