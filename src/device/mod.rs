//! Hooks: how memory that the shim cannot see gets into the ledger.
//!
//! A backend names a [`Domain`] and reports each block, either by holding a [`Token`] for as long
//! as the block lives or by keyed calls. Hooks work on any thread, with or without the shim. They
//! never panic and never call a driver.

mod allocation;
mod calls;
mod domain;
mod gauges;
#[cfg(has_launcher)]
pub mod handed_over;
pub(crate) mod recorder;
mod token;

pub use allocation::{Allocation, CallerFrame, Flag};
pub use domain::Domain;
pub use gauges::Gauges;
pub use token::{SharedToken, Token, Tracked};
