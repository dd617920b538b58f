//! Stack capture for targets without the fast walker: by frame pointers, or with the system's unwinder.

use super::{StackSource, Trace};
use crate::hash::mix;
use crate::internal::{self, ArenaKind};
use std::ops::Range;

/// The system's unwinder finds the registers itself.
#[derive(Clone, Copy)]
pub struct Registers;

impl Registers {
    #[inline(always)]
    pub fn here() -> Self {
        Self
    }
}

/// Room for the frames of the walk itself, which are not the caller's.
const OWN_FRAMES: usize = 16;

pub struct Walker {
    addresses: Vec<u64>,
    most: usize,
    cut: bool,
    bounds: Range<usize>,
    trace: Trace,
}

impl Walker {
    pub fn new(max_depth: usize) -> Option<Self> {
        let (mut addresses, most) = (Vec::new(), max_depth + OWN_FRAMES);
        let has_room = internal::reserve(&mut addresses, most);
        has_room.then_some(Self {
            addresses,
            most,
            cut: false,
            bounds: 0..0,
            trace: Trace::with_room(most)?,
        })
    }

    pub fn move_to(&mut self, stack: Range<usize>) {
        self.bounds = stack;
    }

    /// Walks the stack, and returns its hash.
    pub fn walk(&mut self, _: Registers) -> u64 {
        self.addresses.clear();
        self.cut = false;
        if !self.follow_frame_pointers() {
            self.ask_unwinder();
        }
        self.addresses.iter().fold(u64::from(self.cut), |hash, &address| mix(hash ^ address))
    }

    #[cfg(not(frame_pointers))]
    fn follow_frame_pointers(&mut self) -> bool {
        false
    }

    /// Each frame pointer points at its caller's, and then the return address. False if the thread is
    /// not on its own stack, the only one whose bounds are known.
    #[cfg(frame_pointers)]
    #[inline(never)]
    fn follow_frame_pointers(&mut self) -> bool {
        use crate::sys::cpu;
        /// The bits above may hold a signature.
        const ADDRESS_BITS: usize = (1 << 48) - 1;
        let mut frame = cpu::frame_pointer();
        // The call makes this function keep a frame of its own.
        if !std::hint::black_box(Range::contains as fn(&Range<usize>, &usize) -> bool)(
            &self.bounds,
            &frame,
        ) {
            return false;
        }
        let mut lowest = frame;
        while (lowest..self.bounds.end - 8).contains(&frame) && frame.is_multiple_of(8) && !self.cut
        {
            // SAFETY: both words lie in the part of this thread's stack that is in use.
            let [caller, address] = unsafe { [cpu::load_word(frame), cpu::load_word(frame + 8)] };
            self.cut = self.addresses.len() == self.most;
            self.addresses
                .extend((!self.cut && address != 0).then_some((address & ADDRESS_BITS) as u64));
            (lowest, frame) = (frame + 16, caller);
        }
        self.cut |= frame != 0 && frame < lowest;
        true
    }

    fn ask_unwinder(&mut self) {
        let visit = |frame: &backtrace::Frame| {
            self.cut = self.addresses.len() == self.most;
            if !self.cut && !frame.ip().is_null() {
                self.addresses.push(frame.ip().addr() as u64);
            }
            !self.cut
        };
        internal::with_arena(ArenaKind::Scanned, || {
            // Only on 32-bit Windows does a walk go through a library that needs a lock.
            if cfg!(all(windows, target_pointer_width = "32")) {
                backtrace::trace(visit);
            } else {
                // SAFETY: the other unwinders are safe to call from many threads.
                unsafe { backtrace::trace_unsynchronized(visit) };
            }
        });
    }
}

impl StackSource for Walker {
    fn trace(&mut self) -> Option<&mut Trace> {
        Some(self.trace.fill(self.addresses.iter().rev().map(|&address| (address, 0)), self.cut))
    }
}
