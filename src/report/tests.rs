//! Figures for the tests of a test program.

rows! {
    /// What one test did on the heaps, with the threads that it started and without its harness.
    ///
    /// Only `cargo memledger test` counts. Without it, the tests that leak are listed.
    pub struct TestFigures {
        /// Its name, as the harness prints it.
        pub name: String,
        /// The name of the Cargo target that it is in.
        pub target: String,
        /// Blocks allocated.
        pub total_blocks: Option<u64>,
        /// Bytes allocated.
        pub total_bytes: Option<u64>,
        /// The most of those bytes that were live at once.
        pub peak_bytes: Option<u64>,
        /// The bytes that it lost or left unfreed in any domain, with all that those keep alive.
        pub leaked_bytes: Option<u64>,
    }
}
