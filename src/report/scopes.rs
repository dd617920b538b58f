//! Figures for scopes, and for the tests of a test program.

rows! {
    /// What one scope, with its children, did in one domain.
    ///
    /// Calls and durations belong to the scope, so they are the same in each of its rows.
    pub struct ScopeFigures {
        /// Names from the outermost scope in, joined by `/`.
        pub path: String,
        /// The name of the domain.
        pub domain: String,
        /// Calls that have ended.
        pub calls: u64,
        /// Their durations, added up.
        pub total_duration_ns: u64,
        /// The shortest.
        pub least_duration_ns: Option<u64>,
        /// The mean.
        pub mean_duration_ns: Option<u64>,
        /// The longest.
        pub longest_duration_ns: Option<u64>,
        /// Bytes allocated in it. Exact in every mode.
        pub total_bytes: u64,
        /// Blocks allocated in it. Exact in every mode.
        pub total_blocks: u64,
        /// Bytes allocated in it and since freed, wherever that happened.
        pub freed_bytes: Option<u64>,
        /// Blocks allocated in it and since freed.
        pub freed_blocks: Option<u64>,
        /// Bytes allocated in it that are still live.
        pub current_bytes: Option<u64>,
        /// The most such bytes live at once, over all calls and threads.
        pub peak_bytes: Option<u64>,
        /// The most by which the peak can be off, either way. Absent for an estimate.
        pub peak_error_bytes: Option<u64>,
        /// Whether freed, current and peak are estimates from sampling.
        pub estimated: bool,
    }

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
