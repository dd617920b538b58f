//! Windows does not show a process the words that it keeps for it.

pub fn each(_visit: impl FnMut(usize)) {}

pub fn rings() -> crate::sys::mapping::Rings {
    crate::sys::mapping::Rings::Idle
}
