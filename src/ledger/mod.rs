//! The ledger: domains, sites, scopes, threads and live blocks.
//!
//! The heap and the hooks write here; snapshots and the leak check read. Nothing here formats
//! output or calls the user's code. Every lock is a spin lock, and [`locks`] lists them all.

pub mod aggregate;
pub mod blocks;
pub mod device_objects;
pub mod domains;
pub mod growth;
pub mod hook_blocks;
pub mod ids;
#[allow(unsafe_code)]
pub mod locks;
pub mod logs;
pub mod mappings;
pub mod reset;
pub mod scopes;
pub mod sites;
pub mod stats;
pub mod tests;
pub mod threads;
