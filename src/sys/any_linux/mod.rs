//! What reports on a signal need. Every Linux has it, whatever its processor and C library.

pub mod errno;
pub mod futex;
pub mod signals;
