//! Tells a program's author where all of its memory went.

mod format;
pub mod report;

pub use format::{Error, Format};
pub use report::{Kind, Mode, Report};
