memledger::install!();

fn main() {
    contestants::main();
}
