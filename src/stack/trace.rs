//! A stack on its way to being stored, and the folding of its recursion.
//!
//! A recursive program has a stack for every path through its input. Folded, its stacks follow its code.

#![deny(unsafe_code)]

use super::store::{self, NO_NODE, Stack};
use crate::hash::mix;
use crate::internal;

/// A return address, and the number of its [module](crate::modules) or 0.
type Call = (u64, u32);

/// Whatever has a stack to give, as a thread's walker does.
pub trait StackSource {
    /// `None` if there is no memory.
    fn trace(&mut self) -> Option<&mut Trace>;
}

/// What to do with a call that is on the stack more than once.
#[derive(Clone, Copy, PartialEq)]
pub enum Folding {
    /// Only its innermost frame is kept. No call is lost, so the line and any suppression stay as they were.
    Repeats,
    /// The frames from one occurrence to the next are dropped, which leaves far fewer stacks.
    Loops,
}

#[derive(Default)]
pub struct Trace {
    /// Outermost first.
    calls: Vec<Call>,
    cut: bool,
    folded: bool,
    /// The calls of the stack that was stored last, each with its node.
    stored: Vec<(Call, u32)>,
}

/// Tells of most addresses that they have not been seen, without a search.
struct Seen([u64; 16]);

impl Seen {
    /// Adds the call, and returns whether it may have been there.
    fn add(&mut self, call: Call) -> bool {
        let bit = (call.0.wrapping_mul(crate::hash::SPREAD) >> 54) as usize;
        let before = self.0[bit / 64];
        self.0[bit / 64] |= 1 << (bit % 64);
        before == self.0[bit / 64]
    }
}

impl Trace {
    /// It never allocates again, if it is given no more than `frames`.
    pub fn with_room(frames: usize) -> Option<Self> {
        let mut trace = Self::default();
        (internal::reserve(&mut trace.calls, frames)
            && internal::reserve(&mut trace.stored, frames))
        .then_some(trace)
    }

    /// `calls` start with the outermost. `cut` says that some are missing before it.
    pub fn fill(&mut self, calls: impl Iterator<Item = Call>, cut: bool) -> &mut Self {
        self.calls.clear();
        self.calls.extend(calls);
        (self.cut, self.folded) = (cut, false);
        self
    }

    pub fn is_folded(&self) -> bool {
        self.folded
    }

    pub fn fold(&mut self, folding: Folding) {
        let (calls, mut seen, mut kept) = (&mut self.calls, Seen([0; _]), 0);
        if folding == Folding::Repeats {
            calls.reverse();
        }
        for index in 0..calls.len() {
            let call = calls[index];
            match seen.add(call).then(|| calls[..kept].iter().rposition(|&it| it == call)).flatten()
            {
                Some(earlier) if folding == Folding::Loops => kept = earlier + 1,
                Some(_) => {}
                None => (calls[kept], kept) = (call, kept + 1),
            }
        }
        self.folded = kept < calls.len();
        calls.truncate(kept);
        if folding == Folding::Repeats {
            calls.reverse();
        }
    }

    /// Drops all but that many of the outermost frames and of the innermost.
    pub fn shorten(&mut self, outer: usize, inner: usize) {
        if self.calls.len() > outer + inner {
            self.calls.drain(outer..self.calls.len() - inner);
            self.cut = true;
        }
    }

    pub fn hash(&self) -> u64 {
        let flags = u64::from(self.cut) | u64::from(self.folded) << 1;
        let step = |hash: u64, &(address, module): &Call| {
            (hash.rotate_left(23) ^ address ^ u64::from(module) << 48)
                .wrapping_mul(crate::hash::SPREAD)
        };
        mix(self.calls.iter().fold(flags, step))
    }

    /// `None` if there is no memory.
    pub fn store(&mut self) -> Option<Stack> {
        let shared =
            self.stored.iter().zip(&self.calls).take_while(|(old, new)| old.0 == **new).count();
        self.stored.truncate(shared);
        let mut innermost = self.stored.last().map_or(NO_NODE, |it| it.1);
        for &call in &self.calls[shared..] {
            innermost = store::add_node(call.0, call.1, innermost)?;
            self.stored.push((call, innermost));
        }
        Some(Stack {
            innermost,
            depth: self.calls.len() as u16,
            cut: self.cut,
            folded: self.folded,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a call, from the outermost.
    fn folded(calls: &str, folding: Folding) -> (String, bool) {
        let mut trace = Trace::default();
        trace.fill(calls.bytes().map(|it| (it.into(), 0)), false).fold(folding);
        (trace.calls.iter().map(|it| it.0 as u8 as char).collect(), trace.folded)
    }

    #[test]
    fn any_depth_folds_to_one_stack() {
        for folding in [Folding::Repeats, Folding::Loops] {
            assert_eq!(folded("mabx", folding), ("mabx".into(), false));
            for calls in ["mababx", "mababababx"] {
                assert_eq!(folded(calls, folding), ("mabx".into(), true));
            }
        }
    }

    #[test]
    fn only_the_folding_of_loops_loses_a_call() {
        assert_eq!(folded("mfufx", Folding::Repeats).0, "mufx");
        assert_eq!(folded("mfufx", Folding::Loops).0, "mfx");
    }
}
