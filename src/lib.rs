//! Tells a program's author where all of its memory went.

pub mod report;

pub use report::{Kind, Mode, Report};
