//! Reading the process's memory while its threads are stopped.

pub mod mappings;
pub mod ranges;
#[expect(unsafe_code, reason = "it reads other threads' memory")]
pub mod reader;
pub mod uncopied;
