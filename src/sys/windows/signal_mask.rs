//! Windows has no signals that interrupt a thread.

pub struct SignalsHeld;

impl SignalsHeld {
    pub fn new() -> Self {
        Self
    }
}

pub fn signal_stack() -> std::ops::Range<usize> {
    0..0
}
