//! The fast stack walk.
//!
//! Walking is slow because each step depends on the one before. But a thread's stack mostly has
//! the same outer frames as at its last allocation. So the walker keeps that stack, with every
//! word that it was worked out from. Loading those words again, all independently, shows how many
//! outer frames still stand. The walk proper then goes only as far as the first of them it meets.

use super::rule::Rule;
use super::rule_cache::Rules;
use super::store::{self, NO_NODE};
use super::unusual::Reader;
use super::{Registers, Stack};
use crate::hash::SPREAD;
use crate::own;
use crate::sys::peek;
use std::ops::Range;

/// A word on the stack that the walk relied on.
#[derive(Clone, Copy, Default)]
struct Word {
    address: usize,
    value: usize,
}

static ZERO: usize = 0;

impl Word {
    /// One that counts as changed.
    fn changed() -> Self {
        Self { address: (&raw const ZERO).expose_provenance(), value: 1 }
    }

    /// # Safety
    /// Its address is readable.
    #[inline(always)]
    unsafe fn has_changed(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { peek::word(self.address) != self.value }
    }
}

/// A frame of the last stack.
#[derive(Clone, Copy, Default)]
struct Frame {
    /// Its return address, and where that was found.
    pc: Word,
    sp: usize,
    fp: usize,
    /// Of this frame and all outer ones: a polynomial, so that outer ones can be taken out again.
    hash: u64,
    /// Its number in the store, once it has been kept.
    node: u32,
    /// Whether the way outwards from here depends on `fp`.
    needs_fp: bool,
}

/// A frame just walked through. The two halves of its word are kept apart, or the compiler would
/// load them as one, which stalls just after they were stored as two.
#[derive(Clone, Copy)]
#[repr(C)]
struct Step {
    pc_address: usize,
    rule: Rule,
    sp: usize,
    fp: usize,
    pc: usize,
}

impl Step {
    #[inline(always)]
    fn new(pc: Word, sp: usize, fp: usize, rule: Rule) -> Self {
        Self { pc_address: pc.address, rule, sp, fp, pc: pc.value }
    }
}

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
    /// The saved frame pointers that outer frames depend on, each with the frame that saved it.
    saved_fps: Vec<(usize, Word)>,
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
            let mut saved_fps = Vec::new();
            saved_fps.try_reserve_exact(frames).ok()?;
            Some(Self {
                frames: filled(Frame { pc, sp: usize::MAX, ..Frame::default() }, frames + 2)?
                    .into(),
                depth: 0,
                saved_fps,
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
        // SAFETY: as above.
        let changed = self.saved_fps.iter().find(|(_, word)| unsafe { word.has_changed() });
        changed.map_or(count, |(saver, _)| count.min(saver - 1))
    }

    /// Makes the last stack into the one at `start`. False if it cannot be done this way.
    #[inline(always)]
    fn update(&mut self, start: Registers) -> bool {
        *self.start_pc = start.pc;
        let mut pc =
            Word { address: (&raw const *self.start_pc).expose_provenance(), value: start.pc };
        let (mut known, top) = (self.standing(), self.bounds.end);
        let Registers { mut sp, mut fp, .. } = start;
        for (taken, step) in self.steps.iter_mut().enumerate() {
            // SAFETY: `known` starts within the last stack, and index 0 stops it.
            while unsafe { self.frames.get_unchecked(known) }.sp < sp {
                known -= 1;
            }
            // SAFETY: as above.
            let old = unsafe { self.frames.get_unchecked_mut(known) };
            if (old.sp ^ sp) | (old.pc.value ^ pc.value) == 0 && (!old.needs_fp || old.fp == fp) {
                old.pc.address = pc.address;
                if taken == 0 && known == self.depth {
                    return true;
                }
                let depth = known + taken;
                let fits = depth + 1 < self.frames.len()
                    && (self.end != End::Deeper || depth > self.max_depth);
                if fits {
                    self.append(known, taken);
                }
                return fits;
            }
            let rule = self.rules.get(Registers::plain(pc.value));
            *step = Step::new(pc, sp, fp, rule);
            if !rule.is_plain() {
                return match rule {
                    Rule::ROOT => self.start_over(taken + 1, End::Root),
                    Rule::UNKNOWN => self.start_over(taken + 1, End::Lost),
                    _ => false,
                };
            }
            let slots = rule.slots(sp, fp);
            let is_on_stack =
                |address: usize| address.wrapping_sub(sp) < (top - sp).saturating_sub(7);
            if !(is_on_stack(slots.pc) && is_on_stack(slots.fp)) || slots.caller_sp > top {
                return false;
            }
            // SAFETY: both slots lie between the stack pointer and the top of the stack.
            let (caller_pc, saved_fp) = unsafe { (peek::word(slots.pc), peek::word(slots.fp)) };
            pc = Word { address: slots.pc, value: caller_pc };
            (sp, fp) =
                (slots.caller_sp, std::hint::select_unpredictable(rule.saves_fp(), saved_fp, fp));
        }
        self.start_over(self.steps.len(), End::Deeper)
    }

    /// Makes the steps the whole of the last stack.
    #[inline(never)]
    fn start_over(&mut self, taken: usize, end: End) -> bool {
        self.end = end;
        self.append(0, taken);
        true
    }

    /// Puts the steps on top of the `known` frames that stand. There is room for them.
    #[inline(always)]
    fn append(&mut self, known: usize, taken: usize) {
        while self.saved_fps.pop_if(|(saver, _)| *saver > known).is_some() {}
        let (Some([base, places @ .., after]), Some(steps)) =
            (self.frames.get_mut(known..known + taken + 2), self.steps.get(..taken))
        else {
            return;
        };
        let Frame { sp: mut caller_sp, fp: mut caller_fp, mut hash, mut needs_fp, .. } = *base;
        for (offset, (place, step)) in places.iter_mut().zip(steps.iter().rev()).enumerate() {
            let Step { pc_address, rule, sp, fp, pc } = *step;
            let pc = Word { address: pc_address, value: pc };
            if needs_fp && rule.saves_fp() {
                needs_fp = false;
                // It has room for every frame's, so this never allocates.
                self.saved_fps.push((
                    known + 1 + offset,
                    Word { address: rule.fp_slot(caller_sp), value: caller_fp },
                ));
            }
            needs_fp |= rule.uses_fp();
            hash = hash.wrapping_add(Registers::plain(pc.value) as u64).wrapping_mul(SPREAD);
            *place = Frame { pc, sp, fp, hash, node: NO_NODE, needs_fp };
            (caller_sp, caller_fp) = (sp, fp);
        }
        after.pc = Word::changed();
        self.depth = known + taken;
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
