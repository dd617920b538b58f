//! Tests that leak, in a program that has the line. `.ci/checks/launcher` reads its report.

memledger::install!();

fn lose(bytes: usize) {
    std::mem::forget(std::hint::black_box(vec![1u8; bytes]));
}

#[test]
fn a_long_name_that_leaks() {
    lose(1000);
}

#[test]
fn a_long_name_that_leaks_on_a_thread() {
    std::thread::spawn(|| lose(2000)).join().unwrap();
}

#[test]
fn a_long_name_that_is_clean() {
    (0..100).for_each(|_| println!("{:?}", std::hint::black_box(vec![1u8; 50])));
}
