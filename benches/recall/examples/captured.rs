//! The workloads over the system allocator, with capture.

memledger::install!(capture = all);

fn main() {
    memledger_recall::main();
}
