//! The formats behind the cargo feature `formats`.

pub(super) mod csv;
pub(super) mod dhat;
pub(super) mod folded;
pub(super) mod html;
pub(super) mod pprof;
mod retained;
mod stacks;
pub(super) mod trace;
