//! Why a scan did not reach its end.

use crate::leak::doubt::Doubt;
use crate::sys::Deadline;

#[derive(Clone, Copy, PartialEq)]
pub enum Halt {
    NoProc,
    NoMemory,
    OutOfTime,
    LocalsGone,
    /// A copy of the process lacks some of the heap.
    NotInCopy,
}

impl From<Halt> for Doubt {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::NoProc => Self::NoProc,
            Halt::NoMemory => Self::NoMemory,
            Halt::OutOfTime => Self::OutOfTime,
            Halt::LocalsGone => Self::LocalsGone,
            Halt::NotInCopy => Self::UnreadPages,
        }
    }
}

pub fn check_time(deadline: Deadline) -> Result<(), Halt> {
    if deadline.is_ahead() { Ok(()) } else { Err(Halt::OutOfTime) }
}
