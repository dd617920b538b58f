//! What keeps the memory alive.

use serde::{Deserialize, Serialize};

/// Where a root is.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RootKind {
    /// A static variable.
    Static,
    /// A thread-local variable, in all threads.
    ThreadLocal,
    /// All objects of an interpreter, such as Python.
    Interpreter,
    /// The locals of a function.
    Stack,
    /// Memory that is not tracked, such as C's.
    #[default]
    #[serde(other)]
    Foreign,
}

rows! {
    /// A variable or frame from which the program can reach memory.
    pub struct Root {
        /// Where it is.
        pub kind: RootKind,
        /// A variable's path, or the function whose frame it is.
        pub name: String,
        /// For a frame, the name of its thread.
        pub thread: Option<String>,
        /// Bytes that only this root keeps alive, in all domains.
        pub retained_bytes: u64,
        /// Those bytes, by the chain of blocks that leads to them.
        pub holds: Vec<Held>,
    }

    /// Memory that several roots keep alive, and none alone.
    pub struct Shared {
        /// Those roots, as indices into the report's roots.
        pub roots: Vec<u32>,
        /// Whether other roots than those listed share it too.
        pub has_more_roots: bool,
        /// Its bytes, in all domains.
        pub retained_bytes: u64,
        /// Those bytes, by the chain of blocks that leads to them.
        pub holds: Vec<Held>,
    }

    /// The blocks of one call stack that can be reached only through those of `parent`.
    #[derive(Copy)]
    pub struct Held {
        /// The index of an earlier row of the same list. Absent for what the root holds itself.
        pub parent: Option<u32>,
        /// An index into the report's sites. It stands for that stack in every scope.
        pub site: Option<u32>,
        /// The blocks' own bytes.
        pub bytes: u64,
        /// How many they are.
        pub blocks: u64,
        /// Their own bytes and those that only they keep alive, in rows that are listed or not.
        pub retained_bytes: u64,
    }

    /// The moment that a report's roots describe.
    #[derive(Copy)]
    pub struct Moment {
        /// When it was.
        pub at_ns: u64,
        /// Live bytes then, in all domains.
        pub live_bytes: u64,
    }
}
