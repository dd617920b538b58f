//! Following pointers: marking what can be reached, and sorting the rest into lost and indirect.

pub mod classify;
pub mod deep_hits;
pub mod edges;
pub mod marker;
pub mod tally;
pub mod unaligned;
pub mod work_list;
