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

/// Finds a call among those that are kept, nearly always without a search. Each entry is the index of the first of
/// them that has its hash. One that is past their end, or of a call with another hash, stands for none.
struct Firsts([u16; 512]);

impl Firsts {
    fn entry_of(call: Call) -> usize {
        (call.0.wrapping_mul(crate::hash::SPREAD) >> 55) as usize
    }

    /// If it is not there, it is noted as the next one.
    fn find(&mut self, call: Call, kept: &[Call]) -> Option<usize> {
        let entry = Self::entry_of(call);
        let first = usize::from(self.0[entry]);
        match kept.get(first) {
            Some(&known) if known == call => return Some(first),
            Some(&known) if Self::entry_of(known) == entry => {
                return kept[first..].iter().position(|&it| it == call).map(|it| first + it);
            }
            _ => self.0[entry] = kept.len() as u16,
        }
        None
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

    /// Whether the calls that repeat are few among those between them, as when a runtime's helper runs both a
    /// worker and its task. Nobody would call that recursion.
    pub fn repeats_in_passing(&self) -> bool {
        let (mut firsts, mut repeats, mut span) =
            (Firsts([u16::MAX; _]), 0, None::<(usize, usize)>);
        for (index, &call) in self.calls.iter().enumerate() {
            if let Some(first) = firsts.find(call, &self.calls[..index]) {
                repeats += 1;
                span = Some((span.map_or(first, |it| it.0.min(first)), index));
            }
        }
        span.is_some_and(|(first, last)| 4 * repeats < last - first)
    }

    pub fn fold(&mut self, folding: Folding) {
        let (calls, mut firsts, mut kept) = (&mut self.calls[..], Firsts([u16::MAX; _]), 0);
        if folding == Folding::Repeats {
            calls.reverse();
        }
        for index in 0..calls.len() {
            let call = calls[index];
            match firsts.find(call, &calls[..kept]) {
                Some(earlier) if folding == Folding::Loops => kept = earlier + 1,
                Some(_) => {}
                None => (calls[kept], kept) = (call, kept + 1),
            }
        }
        self.folded = kept < calls.len();
        self.calls.truncate(kept);
        if folding == Folding::Repeats {
            self.calls.reverse();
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
    fn loops_are_cut_as_a_plain_search_cuts_them() {
        for seed in 0..200 {
            let calls =
                (0..1000).map(|it| (mix(seed * 1000 + it) % (1 + seed * seed) * 0x1f3d_5b79, 0));
            let mut expected: Vec<Call> = Vec::new();
            for call in calls.clone() {
                expected.truncate(expected.iter().position(|&it| it == call).unwrap_or(usize::MAX));
                expected.push(call);
            }
            let mut trace = Trace::default();
            trace.fill(calls, false).fold(Folding::Loops);
            assert_eq!(trace.calls, expected);
        }
    }

    #[test]
    fn a_few_repeats_far_apart_are_no_recursion() {
        let is_passing = |calls: &str| {
            Trace::default()
                .fill(calls.bytes().map(|it| (it.into(), 0)), false)
                .repeats_in_passing()
        };
        assert!(is_passing("mtabcdetx") && !is_passing("mabababx") && !is_passing("mabcx"));
    }

    #[test]
    fn only_the_folding_of_loops_loses_a_call() {
        assert_eq!(folded("mfufx", Folding::Repeats).0, "mufx");
        assert_eq!(folded("mfufx", Folding::Loops).0, "mfx");
    }
}
