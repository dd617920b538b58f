fn main() {
    contestants::main();
}
