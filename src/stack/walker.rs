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
use crate::hash::{SPREAD, mix};
use crate::own;
use crate::sys::peek;
use std::ops::Range;

/// A frame of the last stack.
#[derive(Clone, Copy, Default)]
struct Frame {
    sp: usize,
    pc: usize,
    fp: usize,
    /// Of this frame and all outer ones: a polynomial, so that outer ones can be taken out again.
    hash: u64,
    /// Its number in the store, once it has been kept.
    node: u32,
    /// How many of the words lead from here to the outermost frame.
    words: u16,
    /// Whether the way outwards from here depends on `fp`.
    needs_fp: bool,
}

/// A word on the stack that the walk relied on.
#[derive(Clone, Copy, Default)]
struct Word {
    address: usize,
    value: usize,
}

/// A frame just walked through.
#[derive(Clone, Copy)]
struct Step {
    registers: Registers,
    rule: Rule,
    caller_pc: Word,
    caller_fp: Word,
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
    /// Outermost first. Index 0 stands for "no frame", and the last stack is `1..=depth`.
    frames: Box<[Frame]>,
    depth: usize,
    words: Box<[Word]>,
    /// For each word, how many frames lie outside the one that relies on it.
    outside: Box<[u16]>,
    steps: Box<[Step]>,
    end: End,
    rules: Rules,
    bounds: Range<usize>,
    max_depth: usize,
    /// What a hash is multiplied by over `max_depth` frames.
    window_factor: u64,
}

fn filled<T: Clone>(value: T, length: usize) -> Option<Box<[T]>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(length).ok()?;
    vector.resize(length, value);
    Some(vector.into_boxed_slice())
}

/// The index of the first word whose value has changed.
///
/// # Safety
/// There is one, and it and those before it have readable addresses.
#[inline(always)]
unsafe fn first_changed(words: *const Word) -> usize {
    let mut from = 0;
    loop {
        for step in 0..8 {
            let index = from + step;
            // SAFETY: the caller's promise.
            if unsafe { peek::word((*words.add(index)).address) != (*words.add(index)).value } {
                return index;
            }
        }
        from += 8;
    }
}

impl Walker {
    pub fn new(max_depth: usize) -> Option<Self> {
        // Walking somewhat past the limit lets a deep stack shrink and grow without a new walk.
        let steps = max_depth + max_depth / 4 + 8;
        let frames = steps + max_depth / 2;
        let (registers, word) = (Registers { pc: 0, sp: 0, fp: 0 }, Word::default());
        own::within(own::Pool::Tables, || {
            Some(Self {
                frames: filled(Frame { sp: usize::MAX, ..Frame::default() }, frames + 1)?,
                depth: 0,
                words: filled(word, 2 * frames + 2)?,
                outside: filled(0, 2 * frames + 2)?,
                steps: filled(
                    Step { registers, rule: Rule::ROOT, caller_pc: word, caller_fp: word },
                    steps,
                )?,
                end: End::Root,
                rules: Rules::default(),
                bounds: 0..0,
                max_depth,
                window_factor: SPREAD.wrapping_pow(max_depth as u32),
            })
        })
    }

    /// Hands the walker to a thread whose stack is at `bounds`.
    pub fn move_to(&mut self, bounds: Range<usize>) {
        (self.bounds, self.depth) = (bounds, 0);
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
    fn standing(&mut self) -> usize {
        /// Gives the word that ends the search something to differ from.
        static ZERO: usize = 0;
        let count = self.frames.get(self.depth).map_or(0, |frame| usize::from(frame.words));
        let (Some(end), Some(outside)) = (self.words.get_mut(count), self.outside.get_mut(count))
        else {
            return 0;
        };
        (*end, *outside) =
            (Word { address: (&raw const ZERO).expose_provenance(), value: 1 }, self.depth as u16);
        // SAFETY: the search stops at the word just written, if not before. The ones before it
        // were read from this thread's stack, which stays mapped.
        let changed = unsafe { first_changed(self.words.as_ptr()) };
        self.outside.get(changed).map_or(0, |&frames| frames.into())
    }

    /// Makes the last stack into the one at `start`. False if it cannot be done this way.
    #[inline(always)]
    fn update(&mut self, start: Registers) -> bool {
        let mut known = self.standing();
        let (mut frame, mut taken, top) = (start, 0, self.bounds.end);
        loop {
            let Some(mut old) = self.frames.get(known) else { return false };
            // Index 0 is above every stack pointer.
            while old.sp < frame.sp {
                known = known.wrapping_sub(1);
                let Some(outer) = self.frames.get(known) else { return false };
                old = outer;
            }
            if (old.sp ^ frame.sp) | (old.pc ^ frame.pc) == 0
                && (!old.needs_fp || old.fp == frame.fp)
            {
                let depth = known + taken;
                if depth >= self.frames.len() || self.end == End::Deeper && depth <= self.max_depth
                {
                    return false;
                }
                break;
            }
            let rule = self.rules.get(frame.pc);
            let is_last = taken + 1 == self.steps.len();
            let Some(step) = self.steps.get_mut(taken) else { return false };
            (step.registers, step.rule) = (frame, rule);
            taken += 1;
            if !rule.is_plain() || is_last {
                self.end = match rule {
                    Rule::ROOT => End::Root,
                    Rule::UNKNOWN => End::Lost,
                    _ if is_last => End::Deeper,
                    _ => return false,
                };
                (step.rule, known) = (Rule::ROOT, 0);
                break;
            }
            // A rule that saves no frame pointer has that slot at the caller's stack pointer.
            let slots = rule.slots(frame);
            // A plain rule's slots are not above the caller's stack pointer, and not far below it.
            if slots.caller_sp <= frame.sp
                || slots.caller_sp > top - 8
                || slots.pc.min(slots.fp) < frame.sp
            {
                return false;
            }
            // SAFETY: both slots lie between the stack pointer and the top of the stack.
            let (pc, fp) = unsafe { (peek::word(slots.pc), peek::word(slots.fp)) };
            step.caller_pc = Word { address: slots.pc, value: pc };
            step.caller_fp = Word { address: slots.fp, value: fp };
            let fp = std::hint::select_unpredictable(rule.saves_fp(), fp, frame.fp);
            frame = Registers { pc: Registers::plain(pc), sp: slots.caller_sp, fp };
        }
        self.depth = known;
        if taken > 0 {
            self.append(taken);
        }
        true
    }

    /// Puts the steps on top of the frames that stand.
    #[inline(always)]
    fn append(&mut self, taken: usize) {
        let Some((&mut mut caller, places)) =
            self.frames.get_mut(self.depth..).and_then(<[_]>::split_first_mut)
        else {
            return;
        };
        let steps = self.steps.get(..taken).unwrap_or_default().iter().rev();
        for ((step, place), outer) in steps.zip(places).zip(self.depth as u16..) {
            let (Registers { pc, sp, fp }, rule, at) =
                (step.registers, step.rule, usize::from(caller.words));
            if let (Some(words), Some(outside)) =
                (self.words.get_mut(at..at + 2), self.outside.get_mut(at..at + 2))
            {
                words.copy_from_slice(&[step.caller_pc, step.caller_fp]);
                outside.fill(outer);
            }
            caller = Frame {
                sp,
                pc,
                fp,
                hash: caller.hash.wrapping_mul(SPREAD).wrapping_add(mix(pc as u64)),
                node: NO_NODE,
                words: caller.words
                    + u16::from(rule.is_plain())
                    + u16::from(rule.saves_fp() & caller.needs_fp),
                needs_fp: rule.uses_fp() | (!rule.saves_fp() & caller.needs_fp),
            };
            *place = caller;
        }
        self.depth += taken;
    }

    #[cold]
    #[inline(never)]
    fn walk_afresh(&mut self, start: Registers) {
        // If the last stack was in the way, forgetting it is enough.
        if std::mem::take(&mut self.depth) > 0
            && self.bounds.contains(&start.sp)
            && self.update(start)
        {
            return;
        }
        let mut reader = Reader::new(self.bounds.clone(), start);
        let (mut frame, mut taken) = (start, 0);
        self.end = End::Deeper;
        for step in self.steps.iter_mut().take(self.max_depth + 1) {
            // With no stack pointer and no words, a later walk never builds on these frames.
            (step.registers, step.rule) = (Registers { sp: 0, ..frame }, Rule::ROOT);
            taken += 1;
            let rule = self.rules.get(frame.pc);
            let Some(caller) = reader.step(frame, rule) else {
                self.end = if rule == Rule::ROOT { End::Root } else { End::Lost };
                break;
            };
            frame = caller;
        }
        self.depth = 0;
        self.append(taken);
    }

    /// Stores the stack of the last walk.
    pub fn keep(&mut self) -> Option<Stack> {
        let mut innermost = NO_NODE;
        for frame in self.frames.get_mut(1..=self.depth)? {
            if frame.node == NO_NODE {
                frame.node = store::add_node(frame.pc as u64, innermost)?;
            }
            innermost = frame.node;
        }
        Some(Stack { innermost, depth: self.depth.min(self.max_depth) as u16, cut: self.is_cut() })
    }
}
