//! The fast stack walk.
//!
//! Unwinding is slow because each step depends on the one before. But a thread's outer frames are
//! usually the same as at its last allocation. So the walker caches that last stack, with every
//! stack word read to unwind it. Reloading those words, which are independent loads, shows how many
//! outer frames are unchanged. Unwinding then stops at the first of them that it meets.

use super::cursor::{self, CachedFrame, Cursor, FIRST_FP_SLOT, Step, Stop, UNPLACED_SP, Word};
use super::rule::{Rule, Shape};
use super::rule_cache::Rules;
use super::slot_reader::SlotReader;
use super::system_unwinder;
use crate::hash::SPREAD;
use crate::stack::{Registers, StackSource, Trace};
use crate::sync::rarely;
use crate::{internal, modules};
use std::ops::{ControlFlow, Range};

/// Why the walk ended at the outermost cached frame.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Root,
    /// Its caller could not be found.
    Lost,
    /// The walk reached its depth limit.
    Deeper,
}

/// A stack word read to unwind the last stack. Each walk checks it for changes.
#[derive(Clone, Copy)]
struct CheckedWord {
    word: Word,
    /// How many outer frames still stand, if this is the first word that has changed.
    ///
    /// The closing sentinel has always changed, and holds the last walk's `start_pc` here. So when the
    /// search returns the new walk's `pc`, no word has changed and the walk starts at the same place: the
    /// usual case costs one comparison. As a count, any `pc` means that all frames stand.
    outer_frames: usize,
}

pub struct Walker {
    /// Outermost first. Index 0 is a sentinel above every stack pointer. The last stack walked is
    /// `1..=depth`.
    frames: Box<[CachedFrame]>,
    depth: usize,
    hash: u64,
    /// The last stack's return addresses, and the saved frame pointers that outer frames depend
    /// on: outermost first. Index 0 is a sentinel above every stack pointer, and a
    /// [`Word::changed`] follows the last.
    checked_words: Box<[CheckedWord]>,
    /// The index of the last checked word before the closing sentinel.
    last_word: usize,
    /// Where the last walk started, in the tracker's own code.
    start_pc: usize,
    /// The shape of the frame that the last walk started in.
    start_shape: Shape,
    /// The stack pointer at which the last walk started. It is 0 if that walk also depended on the frame
    /// pointer, since unchanged words then do not prove an unchanged stack.
    start_sp: usize,
    /// The frame pointer at the start of this walk, and how many outer frames still stand. `advance` keeps
    /// these two here, which frees registers for the usual walk.
    start_fp: usize,
    standing: usize,
    /// A stack of fewer frames than this is not cut. It is 0 if the outermost cached frame is no root.
    whole_below: usize,
    /// The frames that this walk has unwound so far, innermost first.
    steps: Box<[Step]>,
    end: End,
    rules: Rules,
    bounds: Range<usize>,
    max_depth: usize,
    /// `SPREAD` to the power `max_depth`, for subtracting frames past the limit from a hash.
    window_factor: u64,
    trace: Trace,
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
        let top = Word { address: usize::MAX, value: 0 };
        internal::with_arena(internal::ArenaKind::Unscanned, || {
            Some(Self {
                frames: filled(
                    CachedFrame { sp: usize::MAX, ..CachedFrame::default() },
                    frames + 1,
                )?
                .into(),
                depth: 0,
                hash: 0,
                checked_words: filled(CheckedWord { word: top, outer_frames: 0 }, 2 * frames + 2)?
                    .into(),
                last_word: 0,
                start_pc: 0,
                start_shape: Shape(0),
                whole_below: 0,
                start_sp: 0,
                start_fp: 0,
                standing: 0,
                steps: filled(Step::unplaced(0, 0), steps)?.into(),
                end: End::Root,
                rules: Rules::default(),
                bounds: 0..0,
                max_depth,
                trace: Trace::with_room(max_depth)?,
                window_factor: SPREAD.wrapping_pow(max_depth as u32),
            })
        })
    }

    /// Hands the walker to a thread whose stack is at `bounds`.
    pub fn move_to(&mut self, bounds: Range<usize>) {
        self.bounds = bounds;
        self.forget();
    }

    /// Drops the last stack. Returns whether it had frames that a walk could have built on.
    fn forget(&mut self) -> bool {
        let had_frames = self.depth > 0 && self.frames[1].sp != UNPLACED_SP;
        self.start_sp = 0;
        self.start_over(0, End::Lost);
        had_frames
    }

    /// Walks the stack from the caller of the function that `start` is in, and returns its hash.
    #[inline(always)]
    pub fn walk(&mut self, start: Registers) -> u64 {
        if !self.update(start) {
            self.walk_afresh(start.pc, start.sp, start.fp);
        }
        self.hash
    }

    #[inline(always)]
    fn is_cut(&self) -> bool {
        self.depth >= self.whole_below
    }

    /// Drops the checked words that lie below the stack pointer, since their frames have returned.
    #[inline(always)]
    fn drop_words_below(&mut self, sp: usize) {
        // SAFETY: the first sentinel ends the loop, and there is room for the other.
        unsafe {
            let mut last = self.checked_words.as_mut_ptr().add(self.last_word);
            while (*last).word.address < sp {
                last = last.sub(1);
            }
            (*last.add(1)).word = Word::changed();
        }
    }

    /// How many outer frames of the last stack have unchanged words, or `start_pc` if all have. Some of
    /// those frames may have returned.
    ///
    /// # Safety
    /// No checked word lies below the stack pointer.
    #[inline(always)]
    unsafe fn standing(&self) -> usize {
        let mut next = self.checked_words.as_ptr();
        loop {
            // Unrolled by the compiler, so that each word costs three loads and a comparison.
            for _ in 0..32 {
                next = next.wrapping_add(1);
                // SAFETY: the search stops at the sentinel, if not before. The caller's promise.
                unsafe {
                    if (*next).word.has_changed() {
                        return (*next).outer_frames;
                    }
                }
            }
        }
    }

    /// Incrementally updates the last stack to the one at `start`. If that is not possible it
    /// returns false, and the last stack must be replaced.
    #[inline(always)]
    fn update(&mut self, start: Registers) -> bool {
        let has_moved = start.sp != self.start_sp;
        if has_moved {
            if !self.bounds.contains(&start.sp) {
                return false;
            }
            self.drop_words_below(start.sp);
            self.start_sp = start.sp;
        }
        // SAFETY: the stack pointer is within the bounds, and no word is below it.
        unsafe {
            let known = self.standing();
            if known == start.pc && !has_moved {
                return true;
            }
            // A changed stack is common. But it costs far more than a jump, so the other case falls through.
            rarely();
            self.advance(start.pc, start.fp, known)
        }
    }

    /// Walks from the start until it meets one of the `known` frames, and joins the two.
    ///
    /// # Safety
    /// `pc`, `start_sp` and `fp` are the registers of a function that is running on this thread's stack.
    #[inline(never)]
    unsafe fn advance(&mut self, pc: usize, fp: usize, known: usize) -> bool {
        let known = known.min(self.depth);
        (self.start_fp, self.standing) = (fp, known);
        let shape = self.start_shape;
        // SAFETY: the caller's promise. Each frame of the last stack was within the bounds.
        unsafe {
            if pc != self.start_pc {
                return self.move_start(pc);
            }
            if cfg!(target_arch = "x86_64")
                && shape.is_fixed()
                && let Some((known, taken)) = cursor::climb_simply(
                    self.start_sp + shape.cfa_offset(),
                    shape,
                    &self.frames,
                    known,
                    &mut self.steps,
                    self.rules,
                )
            {
                if known + taken >= self.whole_below {
                    return self.join::<true>(Word::default(), known, taken);
                }
                self.append::<true>(Word::default(), known, taken);
                return true;
            }
            self.advance_generally()
        }
    }

    /// Does what `advance` was asked, from a place other than the last walk's.
    ///
    /// # Safety
    /// As for [`Self::advance`].
    #[cold]
    #[inline(never)]
    unsafe fn move_start(&mut self, pc: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            (self.start_pc, self.start_shape) = (pc, self.rules.cached(pc));
            if !self.start_shape.is_plain() {
                self.start_shape = Shape(self.rules.get(pc).0.to_bits());
            }
            self.advance(pc, self.start_fp, self.standing)
        }
    }

    /// Does what `advance` was asked, for any kind of frame.
    ///
    /// # Safety
    /// As for [`Self::advance`].
    #[inline(never)]
    unsafe fn advance_generally(&mut self) -> bool {
        let (shape, sp, fp) = (self.start_shape, self.start_sp, self.start_fp);
        if !shape.is_fixed() {
            self.start_sp = 0;
            if !shape.is_plain() {
                // The next walk looks the rule up again, and may find it.
                self.start_pc = 0;
                return false;
            }
        }
        // SAFETY: the caller's promise, by which the slots are in a live frame.
        unsafe {
            let (pc, sp, fp) = cursor::read_caller(shape.slots(sp, fp), fp, shape);
            let mut at = Cursor { pc, sp, fp, known: self.standing, taken: 0 };
            match at.climb(&self.frames, &mut self.steps, self.rules, self.bounds.end) {
                Stop::Met if at.known + at.taken < self.whole_below => {
                    self.append::<false>(at.pc, at.known, at.taken);
                    true
                }
                stop => self.advance_slowly(Cursor { ..at }, stop),
            }
        }
    }

    /// Goes on with a walk that stopped short.
    ///
    /// # Safety
    /// As for [`Cursor::climb`].
    #[inline(never)]
    unsafe fn advance_slowly(&mut self, mut at: Cursor, mut stop: Stop) -> bool {
        loop {
            match stop {
                Stop::Met => return self.join::<false>(at.pc, at.known, at.taken),
                Stop::OutOfSteps => return self.start_over(at.taken, End::Deeper),
                Stop::OffTheStack => return false,
                Stop::NoRule => match self.step_slowly(at) {
                    ControlFlow::Break(done) => return done,
                    ControlFlow::Continue(next) => at = next,
                },
            }
            // SAFETY: the caller's promise.
            stop = unsafe { at.climb(&self.frames, &mut self.steps, self.rules, self.bounds.end) };
        }
    }

    /// Unwinds one frame with a full rule lookup. `Break` carries the result for `advance`.
    #[cold]
    #[inline(never)]
    fn step_slowly(&mut self, mut at: Cursor) -> ControlFlow<bool, Cursor> {
        // Windows ends a thread's stack with a return address of 0.
        if at.pc.value == 0 {
            return ControlFlow::Break(self.start_over(at.taken, End::Root));
        }
        // SAFETY: the frame is on this thread's stack.
        let (rule, mark) = unsafe { self.rules.get(Registers::plain(at.pc.value)) };
        let Some(step) = self.steps.get_mut(at.taken) else {
            return ControlFlow::Break(self.start_over(at.taken, End::Deeper));
        };
        *step = Step::new(at.pc, at.sp, at.fp, Shape(rule.to_bits()), mark);
        at.taken += 1;
        ControlFlow::Break(match rule {
            // SAFETY: the stack pointer is within the bounds.
            Rule::Plain(shape) => match unsafe {
                cursor::caller_of(at.sp, at.fp, shape, self.bounds.end)
            } {
                Some((pc, sp, fp)) => return ControlFlow::Continue(Cursor { pc, sp, fp, ..at }),
                None => false,
            },
            Rule::Root => self.start_over(at.taken, End::Root),
            Rule::Unknown => {
                !self.is_for_the_system(at.taken) && self.start_over(at.taken, End::Lost)
            }
            Rule::Realigned { .. } | Rule::Signal => false,
        })
    }

    /// Whether the system's unwinder can go on from the last of `taken` steps.
    fn is_for_the_system(&self, taken: usize) -> bool {
        let mut addresses = self.steps.iter().take(taken).map(|step| Registers::plain(step.pc));
        addresses.next_back().is_some_and(|pc| system_unwinder::knows(pc, addresses))
    }

    /// Joins the steps to the cached frame that they met. False if the cache has no room for them, or if
    /// the cached stack was cut and is now too shallow to fill the depth limit.
    #[inline(never)]
    fn join<const SIMPLE: bool>(&mut self, pc: Word, known: usize, taken: usize) -> bool {
        let depth = known + taken;
        let fits = depth < self.frames.len() && (self.end != End::Deeper || depth > self.max_depth);
        if fits {
            // SAFETY: they fit.
            unsafe { self.append::<SIMPLE>(pc, known, taken) };
            self.cut_hash();
        }
        fits
    }

    /// Replaces the last stack with the first `taken` steps.
    #[inline(never)]
    fn start_over(&mut self, taken: usize, end: End) -> bool {
        (self.end, self.whole_below) = (end, if end == End::Root { self.max_depth + 1 } else { 0 });
        // SAFETY: there are more frames than steps.
        unsafe { self.append::<false>(Word::default(), 0, taken.min(self.steps.len())) };
        self.cut_hash();
        true
    }

    /// Takes the frames past the limit out of the hash of a stack that is cut.
    fn cut_hash(&mut self) {
        if self.is_cut() {
            let outer = self.frames.get(self.depth.saturating_sub(self.max_depth));
            let outer = outer.map_or(0, |frame| frame.hash);
            self.hash = !self.hash.wrapping_sub(outer.wrapping_mul(self.window_factor));
        }
    }

    /// Makes the last stack the `known` unchanged frames, with `taken` steps inside them. `pc` is the word
    /// that now has the return address of the innermost known frame. `SIMPLE` says that the steps are from
    /// [`cursor::climb_simply`].
    ///
    /// # Safety
    /// There are that many steps, and `known + taken` is an index into `frames`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn append<const SIMPLE: bool>(&mut self, pc: Word, known: usize, taken: usize) {
        debug_assert!(taken <= self.steps.len() && known + taken < self.frames.len());
        // SAFETY: the caller's promise. There is room for two words for each frame, and for the
        // sentinels.
        unsafe {
            let (words, steps) = (self.checked_words.as_mut_ptr(), self.steps.as_ptr());
            let (mut frame, mut step) = (self.frames.as_mut_ptr().add(known), steps.add(taken));
            let CachedFrame { mut hash, mut needs_fp, checked_words, .. } = *frame;
            let (mut last_word, mut depth) = (usize::from(checked_words), known);
            // The return address's slot depends on the callee, except on x86-64.
            if !cfg!(target_arch = "x86_64") && known > 0 {
                (*words.add(last_word)).word = pc;
            }
            let mut place = words.add(last_word);
            let mut check = |word: Word, outer_frames: usize| {
                (place, last_word) = (place.add(1), last_word + 1);
                *place = CheckedWord { word, outer_frames };
                last_word
            };
            let first_fp_word =
                |frame: &CachedFrame| Word { address: frame.sp - FIRST_FP_SLOT, value: frame.fp };
            if SIMPLE && needs_fp {
                check(first_fp_word(&*frame), depth);
            }
            while step != steps {
                step = step.sub(1);
                let (Step { sp, fp, pc, mark, .. }, shape) = (*step, (*step).shape());
                if SIMPLE {
                    needs_fp = fp != 0;
                } else {
                    if needs_fp && shape.saves_fp() {
                        check(
                            Word { address: shape.fp_slot((*frame).sp), value: (*frame).fp },
                            depth,
                        );
                        needs_fp = false;
                    }
                    needs_fp |= shape.uses_fp();
                }
                let mark = if SIMPLE { 0 } else { u64::from(mark) };
                hash = hash.wrapping_add(Registers::plain(pc) as u64 ^ mark).wrapping_mul(SPREAD);
                let checked_words = check((*step).pc_word(), depth) as u16;
                (frame, depth) = (frame.add(1), depth + 1);
                *frame = CachedFrame {
                    #[cfg(not(target_arch = "x86_64"))]
                    pc,
                    sp,
                    fp,
                    hash,
                    module: 0,
                    checked_words,
                    needs_fp,
                };
                if SIMPLE && needs_fp {
                    check(first_fp_word(&*frame), depth);
                }
            }
            *place.add(1) = CheckedWord { word: Word::changed(), outer_frames: self.start_pc };
            (self.last_word, self.depth, self.hash) = (last_word, depth, hash);
            if !SIMPLE && needs_fp {
                self.start_sp = 0;
            }
        }
    }

    /// Walks the whole stack, with a check before each read. That works on any stack, and by any rule.
    #[cold]
    #[inline(never)]
    fn walk_afresh(&mut self, pc: usize, sp: usize, fp: usize) {
        let start = Registers { pc, sp, fp };
        // The update may have failed only because of the last stack, so retry without it.
        if self.forget() && self.update(start) {
            return;
        }
        self.start_sp = 0;
        let (mut reader, mut frame, mut taken) =
            (SlotReader::new(self.bounds.clone(), start), start, 0);
        // SAFETY: each frame that is looked up is on this thread's stack.
        let mut rule_of = |frame: Registers| unsafe { self.rules.get(frame.pc) };
        let mut rule = rule_of(frame).0;
        let mut end = loop {
            match rule.step(frame, |address| reader.read(address)) {
                Some(caller) if caller.pc != 0 => frame = caller,
                None if rule != Rule::Root => break End::Lost,
                _ => break End::Root,
            }
            let Some(step) = self.steps.get_mut(..=self.max_depth).and_then(|it| it.get_mut(taken))
            else {
                break End::Deeper;
            };
            let mark;
            (rule, mark) = rule_of(frame);
            (*step, taken) = (Step::unplaced(frame.pc, mark), taken + 1);
        };
        if end == End::Lost && rule == Rule::Unknown && self.is_for_the_system(taken) {
            let mut places = self.steps.iter_mut().take(self.max_depth + 1).skip(taken);
            let add = |pc| {
                places
                    .next()
                    .map(|step| (*step, taken) = (Step::unplaced(pc, 0), taken + 1))
                    .is_some()
            };
            if system_unwinder::each_caller(frame, add) {
                end = if taken > self.max_depth { End::Deeper } else { End::Root };
            }
        }
        self.start_over(taken, end);
    }
}

impl StackSource for Walker {
    /// Before glibc 2.35, the first call after a walk may take the loader's lock.
    fn trace(&mut self) -> Option<&mut Trace> {
        let (cut, words) = (self.is_cut(), &self.checked_words);
        let frames =
            self.frames.get_mut(1 + self.depth.saturating_sub(self.max_depth)..=self.depth)?;
        let calls = frames.iter_mut().map(|frame| {
            let word = words.get(usize::from(frame.checked_words));
            let pc = Registers::plain(word.map_or(0, |it| it.word.value));
            if frame.module == 0 {
                // SAFETY: the frame is on this thread's stack.
                frame.module =
                    1 + unsafe { modules::at(pc.wrapping_sub(1)) }.map_or(0, |it| it.number);
            }
            (pc as u64, frame.module - 1)
        });
        Some(self.trace.fill(calls, cut))
    }
}
