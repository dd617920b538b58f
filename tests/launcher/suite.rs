//! The source of a package that knows nothing of memledger. It is no module: `cargo.rs` copies it.

use std::hint::black_box;

fn lose(bytes: usize) {
    std::mem::forget(black_box(vec![1u8; bytes]));
}

fn main() {
    std::thread::spawn(|| lose(555)).join().unwrap();
    println!("{:?}", std::env::args().skip(1).collect::<Vec<_>>());
}

#[cfg(test)]
mod tests_with_a_long_name {
    use super::*;

    #[test]
    fn leaks() {
        lose(1000);
    }

    #[test]
    fn leaks_on_a_thread_of_a_thread() {
        std::thread::spawn(|| std::thread::spawn(|| lose(2000)).join().unwrap()).join().unwrap();
    }

    #[test]
    fn churns() {
        let rounds = if std::path::Path::new("more").exists() { 1200 } else { 1000 };
        (0..rounds).for_each(|_| drop(black_box([vec![1u8; 30], vec![1u8; 40]])));
    }

    #[test]
    fn prints() {
        struct Allocates;
        impl std::fmt::Display for Allocates {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(&black_box("x".repeat(100)))
            }
        }
        (0..500).for_each(|_| println!("{Allocates:200}"));
    }
}

#[test]
fn idle() {}
