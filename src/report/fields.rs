//! What keeps the memory alive, by the names in the source. They need `debug = 2`.

use super::Origin;
use serde::{Deserialize, Serialize};

/// The moment that a field's figures are of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum When {
    /// An earlier one, near the peak.
    Peak,
    /// That of the report.
    #[default]
    #[serde(other)]
    Now,
}

/// Why bytes are of no use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WasteKind {
    /// They were an `Arc`'s or an `Rc`'s value, which has been dropped. A `Weak` keeps the block.
    Weak,
    /// They are the rest of a large block, which only small slices keep.
    Slice,
    /// They are a collection's unused capacity.
    #[default]
    #[serde(other)]
    Capacity,
}

rows! {
    /// A variable, or a field or the elements of one, in all the values that share its path.
    pub struct Field {
        /// Such as `app::APP.state.by_user[].history`.
        pub path: String,
        /// The index of an earlier row, whose path this one's starts with.
        pub parent: Option<u32>,
        /// The moment.
        pub moment: When,
        /// Its type.
        pub type_name: Option<String>,
        /// Whose code declares it.
        pub origin: Origin,
        /// The bytes that it and the rows under it keep alive, in all domains. A block counts under one path.
        pub retained_bytes: u64,
        /// How many of those are unused capacity.
        pub spare_bytes: u64,
        /// How many of those are in each domain other than the heap.
        pub domains: Vec<FieldDomain>,
        /// The largest sites of its own blocks, and of those of the rows under it that are not listed.
        pub sites: Vec<FieldSite>,
        /// What is of no use in its own blocks.
        pub waste: Vec<Waste>,
        /// Whether its type is one of the user's that contains itself. The rows under it then stand for all levels.
        pub is_recursive: bool,
        /// Some other paths that lead to most of its own blocks.
        pub shared_with: Vec<String>,
    }

    /// A field's bytes in one domain.
    pub struct FieldDomain {
        /// The domain's name.
        pub domain: String,
        /// The bytes.
        pub bytes: u64,
    }

    /// A field's blocks of one call stack.
    #[derive(Copy)]
    pub struct FieldSite {
        /// An index into the report's sites.
        pub site: Option<u32>,
        /// The blocks' own bytes.
        pub bytes: u64,
        /// How many they are.
        pub blocks: u64,
    }

    /// Bytes that are kept alive and of no use.
    #[derive(Copy)]
    pub struct Waste {
        /// Why.
        pub kind: WasteKind,
        /// The bytes.
        pub bytes: u64,
        /// How many blocks they are in.
        pub blocks: u64,
        /// What those blocks do hold: a collection's entries, or the slices' bytes.
        pub used: u64,
    }

    /// `Arc`s or `Rc`s of one type and site that count more owners than exist, and so will never be freed.
    pub struct ExcessCount {
        /// Such as `Arc<app::Model>`.
        pub type_name: String,
        /// The path of a field that owns one.
        pub path: String,
        /// An index into the report's sites.
        pub site: Option<u32>,
        /// How many they are.
        pub blocks: u64,
        /// The sum of their strong counts.
        pub references: u64,
        /// How many pointers to them reachable memory has, other than those known to be `Weak`.
        pub pointers: u64,
    }
}
