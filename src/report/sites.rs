//! Call sites, their frames and their blocks.

use super::Key;
use serde::{Deserialize, Serialize};

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// The program's own.
    User,
    /// A dependency's.
    Library,
    /// The standard library's, the allocator's or the C runtime's.
    Runtime,
    /// It could not be told.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Whether a site is a call stack, or which synthetic site it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SiteRole {
    /// Everything allocated while attribution was paused. It has no stack.
    Paused,
    /// The sum of sites past a limit. Its stack has only the frames that name its line.
    Overflow,
    /// Segments that a pool reserved from this domain.
    Segments,
    /// In `sampled` mode, the blocks that a scan found and that no sample accounts for. It has no stack.
    Unsampled,
    /// Blocks made by one call stack.
    #[default]
    #[serde(other)]
    Stack,
}

rows! {
    /// One call stack, in one domain and one scope.
    pub struct Site {
        /// The name of its domain.
        pub domain: String,
        /// The path of its scope.
        pub scope: Option<String>,
        /// Whether it is a call stack or a synthetic site.
        pub role: SiteRole,
        /// Indices into the report's frames, innermost first.
        pub stack: Vec<u32>,
        /// The type that it allocates, such as `Vec<app::Session>`, where debug info tells.
        pub type_name: Option<String>,
        /// The label of the largest block that it has given to a hook.
        pub label: Option<String>,
        /// Whether outer frames are missing.
        pub cut: bool,
        /// Whether it stands for a recursion of any depth. Its stack then has no call twice.
        pub folded: bool,
        /// Whether its figures are estimates from sampling.
        pub estimated: bool,
        /// Live bytes.
        pub current_bytes: u64,
        /// Live blocks.
        pub current_blocks: u64,
        /// Bytes that it held at its domain's peak.
        pub at_peak_bytes: u64,
        /// Blocks that it held at its domain's peak.
        pub at_peak_blocks: u64,
        /// Bytes ever allocated.
        pub total_bytes: u64,
        /// Blocks ever allocated.
        pub total_blocks: u64,
        /// The mean life of its freed blocks: an estimate, from a clock that ticks every few ms.
        pub mean_lifetime_ns: Option<u64>,
        /// Blocks that were freed within 10 ms, by the same clock.
        pub short_lived_blocks: u64,
        /// How many of `total_blocks` were made by resizing another. Absent in reports of earlier
        /// releases.
        pub reallocs: Option<u64>,
        /// How many of `total_blocks` were later resized, and so replaced.
        pub resized_blocks: u64,
        /// Their bytes.
        pub resized_bytes: u64,
    }

    /// One function on a stack. An inlined function is a frame of its own.
    #[derive(Eq, Hash)]
    pub struct Frame {
        /// The function's name, without its hash.
        pub function: Option<String>,
        /// For a C++ function, its mangled name.
        pub symbol: Option<String>,
        /// The source file.
        pub file: Option<String>,
        /// The line in that file.
        pub line: Option<u32>,
        /// An index into the report's modules.
        pub module: Option<u32>,
        /// The call's address as `addr2line` takes it: from the module's load address.
        pub offset: Option<Key>,
        /// Whose code it is.
        pub origin: Origin,
    }

    /// The program, or a library that it loaded.
    #[derive(Eq, Hash)]
    pub struct Module {
        /// Its file.
        pub path: String,
        /// Its GNU build id, in hex.
        pub build_id: Option<String>,
    }

    /// One live block.
    pub struct Block {
        /// The name of its domain.
        pub domain: String,
        /// Its address, or the key that a hook gave.
        pub key: Option<Key>,
        /// Its size.
        pub size_bytes: u64,
        /// Whether the caller could only estimate that size.
        pub estimated: bool,
        /// The label passed to the hook.
        pub label: Option<String>,
        /// Where it was made: an index into the report's sites.
        pub site: Option<u32>,
        /// The name of the thread that made it.
        pub thread: Option<String>,
        /// Tells apart threads of one name. Numbers rise in the order that threads are first seen.
        pub thread_number: u32,
        /// Its age: an estimate, from a clock that ticks every few ms.
        pub age_ns: u64,
    }
}
