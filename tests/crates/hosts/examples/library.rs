//! `library_untracked` with the line.

mod library_untracked;

memledger::install!(capture = all);

fn main() {
    library_untracked::main();
}
