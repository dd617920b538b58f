//! The unwind loop: from the innermost frame out to one shared with the last stack walked.

use super::rule::{Shape, Slots};
use super::rule_cache::Rules;
use crate::stack::Registers;
use crate::sync::rarely;
use crate::sys::cpu;
use std::ops::Range;

/// A word on the stack that the walk relied on.
#[derive(Clone, Copy, Default)]
pub struct Word {
    pub address: usize,
    pub value: usize,
}

impl Word {
    /// A sentinel for which `has_changed` is always true.
    #[inline(always)]
    pub fn changed() -> Self {
        static ONE: usize = 1;
        Self { address: (&raw const ONE).expose_provenance(), value: 0 }
    }

    /// # Safety
    /// It is [`Word::changed`], or lies in the part of this thread's stack that is in use.
    #[inline(always)]
    pub unsafe fn has_changed(&self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { cpu::load_word(self.address) != self.value }
    }
}

/// A frame of the last stack.
#[derive(Clone, Copy, Default)]
pub struct CachedFrame {
    #[cfg(not(target_arch = "x86_64"))]
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
    /// Polynomial hash of this frame and all outer ones, so that outer ones can be subtracted out.
    pub hash: u64,
    /// 1 more than the number of its module, or 0 until that is needed.
    pub module: u32,
    /// Number of checked words for this frame and all outer ones. The last is this frame's `pc`.
    pub checked_words: u16,
    /// Whether unwinding from this frame depends on `fp`.
    pub needs_fp: bool,
}

impl CachedFrame {
    /// Whether unwinding from these registers would give the same outer frames. The frame's checked
    /// words must be unchanged, which on x86-64 settles `pc`.
    #[inline(always)]
    fn is_at(&self, _pc: usize, sp: usize, fp: usize) -> bool {
        #[cfg(not(target_arch = "x86_64"))]
        if self.pc != _pc {
            return false;
        }
        self.sp == sp && (!self.needs_fp || self.fp == fp)
    }
}

/// A frame just unwound. The field order differs from [`CachedFrame`]'s to stop the compiler copying
/// fields in pairs, which would stall store forwarding just after they were stored singly.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Step {
    pub fp: usize,
    pub pc: usize,
    /// The low half of its [`Shape`]. A frame that has been unwound needs its CFA no more.
    slots: u32,
    /// What its library adds to the stack's hash. See [`Rules::get`].
    pub mark: u32,
    pub sp: usize,
    #[cfg(not(target_arch = "x86_64"))]
    pc_address: usize,
}

pub const UNPLACED_SP: usize = size_of::<usize>();

impl Step {
    #[inline(always)]
    pub fn new(pc: Word, sp: usize, fp: usize, shape: Shape, mark: u32) -> Self {
        Self {
            #[cfg(not(target_arch = "x86_64"))]
            pc_address: pc.address,
            slots: shape.0 as u32,
            mark,
            sp,
            fp,
            pc: pc.value,
        }
    }

    /// A frame that a later walk never builds on, since it lies below every stack pointer.
    pub fn unplaced(pc: usize, mark: u32) -> Self {
        Self::new(Word { address: 0, value: pc }, UNPLACED_SP, 0, Shape(0), mark)
    }

    /// Its shape, without the distance to its CFA.
    #[inline(always)]
    pub fn shape(&self) -> Shape {
        Shape(self.slots.into())
    }

    /// The word that the return address was read from.
    #[inline(always)]
    pub fn pc_word(&self) -> Word {
        #[cfg(target_arch = "x86_64")]
        let address = self.sp.wrapping_sub(size_of::<usize>());
        #[cfg(not(target_arch = "x86_64"))]
        let address = self.pc_address;
        Word { address, value: self.pc }
    }
}

/// The state of a walk in progress.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub pc: Word,
    pub sp: usize,
    pub fp: usize,
    /// Index of the innermost frame of the last stack that the walk may still meet.
    pub known: usize,
    pub taken: usize,
}

/// Why [`Cursor::climb`] returned.
pub enum Stop {
    Met,
    /// The fast cache lookup found no plain rule for the frame.
    NoRule,
    OutOfSteps,
    OffTheStack,
}

impl Cursor {
    /// Unwinds as far as it can. It makes no calls, so that its state stays in registers.
    ///
    /// # Safety
    /// `known` is an index into `frames`, and `frames[0].sp` is above every stack pointer. `taken` is at
    /// most the length of `steps`. The addresses from `sp` to `top` are readable.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn climb(
        &mut self,
        frames: &[CachedFrame],
        steps: &mut [Step],
        rules: Rules,
        top: usize,
    ) -> Stop {
        let Self { mut pc, mut sp, mut fp, mut known, taken } = *self;
        let Range { start: first, end } = steps.as_mut_ptr_range();
        // SAFETY: the sentinel `frames[0]` keeps `known` in bounds, and `next` is written only
        // before `end`. The stack pointer only rises.
        unsafe {
            let (mut next, mut known_sp) = (first.add(taken), frames.get_unchecked(known).sp);
            let stop = loop {
                if sp >= known_sp {
                    while known_sp < sp {
                        known -= 1;
                        known_sp = frames.get_unchecked(known).sp;
                    }
                    if frames.get_unchecked(known).is_at(pc.value, sp, fp) {
                        break Stop::Met;
                    }
                }
                let shape = rules.cached(Registers::plain(pc.value));
                if !shape.is_plain() {
                    break Stop::NoRule;
                }
                if next == end {
                    break Stop::OutOfSteps;
                }
                *next = Step::new(pc, sp, fp, shape, 0);
                next = next.add(1);
                let Some(caller) = caller_of(sp, fp, shape, top) else { break Stop::OffTheStack };
                (pc, sp, fp) = caller;
            };
            *self = Self { pc, sp, fp, known, taken: next.offset_from_unsigned(first) };
            stop
        }
    }
}

/// On x86-64, how far under its caller's stack pointer a function that [`Shape::saves_fp_first`] keeps it.
pub const FIRST_FP_SLOT: usize = 2 * size_of::<usize>();

/// A quicker [`Cursor::climb`] for x86-64, which does not carry the frame pointer from frame to
/// frame. A frame that needs it must have a callee that saves it first, as nearly all do.
///
/// It starts from the caller of a frame that has `shape`. Steps get no rule, and an `fp` of 0 unless
/// they need it. Returns `known` and `taken`, or `None` if the walk is not that simple.
///
/// # Safety
/// As for [`Cursor::climb`]. `steps` is not empty, and no other frame's `sp` is above the stack's top.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn climb_simply(
    mut sp: usize,
    mut shape: Shape,
    frames: &[CachedFrame],
    known: usize,
    steps: &mut [Step],
    rules: Rules,
) -> Option<(usize, usize)> {
    let Range { start: first, end } = steps.as_mut_ptr_range();
    // SAFETY: the sentinel `frames[0]` keeps `frame` in bounds, and `next` is written only before
    // `end`. A word is read only within a frame that lies between the start and one of the last stack.
    unsafe {
        let (mut frame, mut next) = (frames.as_ptr().add(known), first);
        let saved_fp = |callee: Shape, sp: usize| {
            callee.saves_fp_first().then(|| cpu::load_word_below::<FIRST_FP_SLOT>(sp))
        };
        loop {
            // The first test stands apart so that the usual case does not pay for setting up the loop.
            if (*frame).sp < sp {
                rarely();
                while (*frame).sp < sp {
                    frame = frame.sub(1);
                }
            }
            let known_sp = (*frame).sp;
            if known_sp == sp {
                let is_same = !(*frame).needs_fp || saved_fp(shape, sp)? == (*frame).fp;
                let known = frame.offset_from_unsigned(frames.as_ptr());
                return is_same.then(|| (known, next.offset_from_unsigned(first)));
            } else if known_sp == usize::MAX {
                return None;
            }
            loop {
                let pc = cpu::load_word_below::<{ size_of::<usize>() }>(sp);
                ((*next).pc, (*next).sp, (*next).fp) = (pc, sp, 0);
                let callee = std::mem::replace(&mut shape, rules.cached(pc));
                if shape.is_fixed() {
                    sp += shape.cfa_offset();
                } else {
                    rarely();
                    (*next).fp = saved_fp(callee, sp)?;
                    if !shape.uses_fp() || (*next).fp < sp {
                        return None;
                    }
                    sp = (*next).fp.checked_add(shape.cfa_offset())?;
                }
                next = next.add(1);
                if next == end {
                    return None;
                } else if sp >= known_sp {
                    break;
                }
            }
        }
    }
}

/// The caller's return address, stack pointer and frame pointer, by a plain rule.
///
/// # Safety
/// The addresses from `sp` to `top` are readable.
#[inline(always)]
pub unsafe fn caller_of(
    sp: usize,
    fp: usize,
    shape: Shape,
    top: usize,
) -> Option<(Word, usize, usize)> {
    let slots = shape.slots(sp, fp);
    // Slots lie at least a word below the caller's stack pointer, so one that has wrapped around is
    // negative. On x86-64 the `pc` slot is the highest, so checking the `fp` slot covers it.
    let is_in_frame = |slot: usize| sp.cast_signed() <= slot.cast_signed();
    if !(is_in_frame(slots.fp)
        && slots.caller_sp <= top
        && (cfg!(target_arch = "x86_64") || is_in_frame(slots.pc)))
    {
        return None;
    }
    // SAFETY: both slots lie between `sp` and `top`.
    Some(unsafe { read_caller(slots, fp, shape) })
}

/// # Safety
/// The slots are readable.
#[inline(always)]
pub unsafe fn read_caller(slots: Slots, fp: usize, shape: Shape) -> (Word, usize, usize) {
    // SAFETY: the caller's promise.
    let (pc, saved_fp) = unsafe { (cpu::load_word(slots.pc), cpu::load_word(slots.fp)) };
    let fp = std::hint::select_unpredictable(shape.saves_fp(), saved_fp, fp);
    (Word { address: slots.pc, value: pc }, slots.caller_sp, fp)
}
