//! The fast stack walk.
//!
//! Walking is slow because each step depends on the one before. But a thread's stack mostly has
//! the same outer frames as at its last allocation. So the walker keeps that stack, with every
//! word that it was worked out from. Loading those words again, all independently, shows how many
//! outer frames still stand. The walk proper then goes only as far as the first of them it meets.

use super::cursor::{self, Cursor, Frame, Step, Stop, Word};
use super::rule::Rule;
use super::rule_cache::Rules;
use super::store::{self, NO_NODE};
use super::unusual::Reader;
use super::{Registers, Stack};
use crate::hash::SPREAD;
use crate::own;
use std::ops::{ControlFlow, Range};

/// Why the outermost known frame is the last.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Root,
    /// Its caller could not be found.
    Lost,
    /// The walk had gone far enough.
    Deeper,
}

pub struct Walker {
    /// Outermost first. Index 0 stands for "no frame" and is above every stack pointer. The last
    /// stack is `1..=depth`, and the entry after it has a word that counts as changed.
    frames: Box<[Frame]>,
    depth: usize,
    /// The saved frame pointers that outer frames depend on, outermost first.
    saved_fps: Box<[Word]>,
    steps: Box<[Step]>,
    end: End,
    rules: Rules,
    bounds: Range<usize>,
    /// The innermost frame's `pc` is not on the stack, so its word is here.
    start_pc: Box<usize>,
    max_depth: usize,
    /// What a hash is multiplied by over `max_depth` frames.
    window_factor: u64,
}

fn filled<T: Clone>(value: T, length: usize) -> Option<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(length).ok()?;
    vector.resize(length, value);
    Some(vector)
}

impl Walker {
    pub fn new(max_depth: usize) -> Option<Self> {
        // Walking somewhat past the limit lets a deep stack shrink and grow without a new walk.
        let steps = max_depth + max_depth / 4 + 8;
        let frames = steps + max_depth / 2;
        let pc = Word::changed();
        own::within(own::Pool::Tables, || {
            Some(Self {
                frames: filled(Frame { pc, sp: usize::MAX, ..Frame::default() }, frames + 2)?
                    .into(),
                depth: 0,
                saved_fps: filled(pc, frames)?.into(),
                steps: filled(Step::new(pc, 0, 0, Rule::ROOT), steps)?.into(),
                end: End::Root,
                rules: Rules::default(),
                bounds: 0..0,
                start_pc: Box::new(0),
                max_depth,
                window_factor: SPREAD.wrapping_pow(max_depth as u32),
            })
        })
    }

    /// Hands the walker to a thread whose stack is at `bounds`.
    pub fn move_to(&mut self, bounds: Range<usize>) {
        self.bounds = bounds;
        self.forget();
    }

    fn forget(&mut self) {
        self.append(0, 0);
    }

    /// Walks the stack, and returns its hash.
    #[inline(always)]
    pub fn walk(&mut self, start: Registers) -> u64 {
        if !(self.bounds.contains(&start.sp) && self.update(start)) {
            self.walk_afresh(start);
        }
        let hash_at = |depth: usize| self.frames.get(depth).map_or(0, |frame| frame.hash);
        if self.is_cut() {
            let outer = hash_at(self.depth.saturating_sub(self.max_depth));
            !hash_at(self.depth).wrapping_sub(outer.wrapping_mul(self.window_factor))
        } else {
            hash_at(self.depth)
        }
    }

    #[inline(always)]
    fn is_cut(&self) -> bool {
        self.depth > self.max_depth || self.end != End::Root
    }

    /// How many of the last stack's frames still have all their words. Some may have returned.
    #[inline(always)]
    fn standing(&self) -> usize {
        let mut count = 0;
        'search: loop {
            // Written out by the compiler, so that each frame costs two loads and a comparison.
            for _ in 0..8 {
                // SAFETY: the search stops at the entry after the last stack, if not before.
                // The words before it were read from this thread's stack, which stays mapped.
                if unsafe { self.frames.get_unchecked(count + 1).pc.has_changed() } {
                    break 'search;
                }
                count += 1;
            }
        }
        let saved_by =
            |frames: usize| self.frames.get(frames).map_or(0, |frame| usize::from(frame.saved_fps));
        let saved = self.saved_fps.get(..saved_by(count)).unwrap_or_default();
        // SAFETY: as above.
        match saved.iter().position(|word| unsafe { word.has_changed() }) {
            Some(changed) => (0..count).rfind(|&frames| saved_by(frames) <= changed).unwrap_or(0),
            None => count,
        }
    }

    /// Makes the last stack into the one at `start`. False if it cannot be done this way.
    #[inline(always)]
    fn update(&mut self, start: Registers) -> bool {
        *self.start_pc = start.pc;
        let known = self.standing();
        let is_unchanged =
            |frame: &Frame| frame.sp == start.sp && (!frame.needs_fp || frame.fp == start.fp);
        if known == self.depth && self.frames.get(known).is_some_and(is_unchanged) {
            return true;
        }
        let pc = Word { address: (&raw const *self.start_pc).expose_provenance(), value: start.pc };
        let mut at = Cursor { pc, sp: start.sp, fp: start.fp, known, taken: 0 };
        loop {
            // SAFETY: `known` is within the last stack, and the stack pointer within the bounds.
            match unsafe { at.climb(&self.frames, &mut self.steps, self.rules, self.bounds.end) } {
                Stop::Met => return self.join(at.pc, at.known, at.taken),
                Stop::OutOfSteps => return self.start_over(at.taken, End::Deeper),
                Stop::OffTheStack => return false,
                Stop::NoRule => {
                    if let ControlFlow::Break(done) = self.step_slowly(&mut at) {
                        return done;
                    }
                }
            }
        }
    }

    /// Takes one step by a rule that has to be looked for, or ends the walk as `update` would.
    #[inline(never)]
    fn step_slowly(&mut self, at: &mut Cursor) -> ControlFlow<bool> {
        let rule = self.rules.get(Registers::plain(at.pc.value));
        let Some(step) = self.steps.get_mut(at.taken) else {
            return ControlFlow::Break(self.start_over(at.taken, End::Deeper));
        };
        *step = Step::new(at.pc, at.sp, at.fp, rule);
        at.taken += 1;
        // SAFETY: the stack pointer is within the bounds.
        let step = || unsafe { cursor::caller_of(at.sp, at.fp, rule, self.bounds.end) };
        match rule.is_plain().then(step).flatten() {
            Some(caller) => (at.pc, at.sp, at.fp) = caller,
            None if rule == Rule::ROOT => {
                return ControlFlow::Break(self.start_over(at.taken, End::Root));
            }
            None => {
                return ControlFlow::Break(
                    rule == Rule::UNKNOWN && self.start_over(at.taken, End::Lost),
                );
            }
        }
        ControlFlow::Continue(())
    }

    /// Joins the steps to the frame that they met, whose return address is now the word `pc`.
    #[inline(always)]
    fn join(&mut self, pc: Word, known: usize, taken: usize) -> bool {
        let depth = known + taken;
        let fits =
            depth + 1 < self.frames.len() && (self.end != End::Deeper || depth > self.max_depth);
        if let Some(met) = self.frames.get_mut(known).filter(|_| fits) {
            met.pc.address = pc.address;
            self.append(known, taken);
        }
        fits
    }

    /// Makes the steps the whole of the last stack.
    #[inline(never)]
    fn start_over(&mut self, taken: usize, end: End) -> bool {
        self.end = end;
        self.append(0, taken);
        true
    }

    /// Puts the steps on top of the `known` frames that stand. There is room for them.
    #[inline(never)]
    fn append(&mut self, known: usize, taken: usize) {
        let (Some([base, places @ .., after]), Some(steps)) =
            (self.frames.get_mut(known..known + taken + 2), self.steps.get(..taken))
        else {
            return;
        };
        self.depth = known + taken;
        after.pc = Word::changed();
        let Frame { mut hash, mut needs_fp, mut saved_fps, .. } = *base;
        let mut caller = &*base;
        for (place, step) in places.iter_mut().zip(steps.iter().rev()) {
            if needs_fp & step.rule.saves_fp() {
                if let Some(saved) = self.saved_fps.get_mut(usize::from(saved_fps)) {
                    *saved = Word { address: step.rule.fp_slot(caller.sp), value: caller.fp };
                }
                (needs_fp, saved_fps) = (false, saved_fps + 1);
            }
            needs_fp |= step.rule.uses_fp();
            hash = hash.wrapping_add(Registers::plain(step.pc) as u64).wrapping_mul(SPREAD);
            let pc = Word { address: step.pc_address, value: step.pc };
            *place =
                Frame { pc, sp: step.sp, fp: step.fp, hash, node: NO_NODE, saved_fps, needs_fp };
            caller = place;
        }
    }

    #[cold]
    #[inline(never)]
    fn walk_afresh(&mut self, start: Registers) {
        // If the last stack was in the way, forgetting it is enough.
        let had_frames = self.standing() > 0;
        self.forget();
        if had_frames && self.bounds.contains(&start.sp) && self.update(start) {
            return;
        }
        let mut reader = Reader::new(self.bounds.clone(), start);
        let (mut frame, mut taken, mut end) = (start, 0, End::Deeper);
        for step in self.steps.iter_mut().take(self.max_depth + 1) {
            // Their words count as changed, so a later walk never builds on these frames.
            *step = Step::new(Word { value: frame.pc.max(1), ..Word::changed() }, 0, 0, Rule::ROOT);
            taken += 1;
            let rule = self.rules.get(frame.pc);
            let Some(caller) = reader.step(frame, rule) else {
                end = if rule == Rule::ROOT { End::Root } else { End::Lost };
                break;
            };
            frame = caller;
        }
        self.start_over(taken, end);
    }

    /// Stores the stack of the last walk.
    pub fn keep(&mut self) -> Option<Stack> {
        let mut innermost = NO_NODE;
        for frame in self.frames.get_mut(1..=self.depth)? {
            if frame.node == NO_NODE {
                frame.node = store::add_node(Registers::plain(frame.pc.value) as u64, innermost)?;
            }
            innermost = frame.node;
        }
        Some(Stack { innermost, depth: self.depth.min(self.max_depth) as u16, cut: self.is_cut() })
    }
}
