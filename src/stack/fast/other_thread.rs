//! Unwinding a thread that is stopped. It takes no lock and allocates nothing.

use super::{Registers, tables};
use crate::sys;

/// Calls `visit` with each frame's return address and the address at which the frame ends,
/// innermost first. `start` is a return address, a stack pointer and a frame pointer.
///
/// `permanent` is the modules that are never closed. Before glibc 2.35 only those can be found
/// without a lock, so there the walk ends at a frame of any other.
pub fn each_frame(
    start: [usize; 3],
    permanent: &[sys::image::FoundModule],
    read: impl FnMut(usize) -> Option<usize>,
    mut visit: impl FnMut(usize, usize),
) {
    const MAX_FRAMES: usize = 4096;
    let mut unwinder = Unwinder { permanent, read };
    let mut frame = start;
    for _ in 0..MAX_FRAMES {
        let Some(caller) = unwinder.step(frame).or_else(|| unwinder.guess(frame)) else { return };
        visit(frame[0], caller[1]);
        frame = caller;
    }
}

struct Unwinder<'a, Read> {
    permanent: &'a [sys::image::FoundModule],
    read: Read,
}

impl<Read: FnMut(usize) -> Option<usize>> Unwinder<'_, Read> {
    fn step(&mut self, [pc, sp, fp]: [usize; 3]) -> Option<[usize; 3]> {
        let call = pc.wrapping_sub(1);
        let known = self.permanent.iter().find(|module| module.addresses.contains(&call)).cloned();
        let module =
            known.or_else(|| sys::find_module(call, false)).filter(|it| it.unwind_tables != 0)?;
        // SAFETY: the module is loaded, and a program does not close one that a thread has a frame in.
        let rule = unsafe { tables::rule_at(module.unwind_tables, call) };
        let slots =
            Some(rule.slots(sp, fp)).filter(|slots| rule.is_plain() && slots.caller_sp > sp)?;
        let fp = if rule.saves_fp() { (self.read)(slots.fp)? } else { fp };
        Some([Registers::plain((self.read)(slots.pc)?), slots.caller_sp, fp])
    }

    /// For code that has no rule, as musl's and a linker's stubs have none: the nearest word above
    /// from which several frames can be unwound. That code may have saved the frame pointer below it.
    fn guess(&mut self, [_, sp, fp]: [usize; 3]) -> Option<[usize; 3]> {
        const MAX_WORDS: usize = 96;
        const FRAMES: usize = 4;
        let slots = |count: usize| (0..count).map(move |index| sp.wrapping_add(8 * index));
        slots(MAX_WORDS).enumerate().find_map(|(index, slot)| {
            let pc = (self.read)(slot)
                .filter(|pc| self.permanent.iter().any(|it| it.addresses.contains(pc)))?;
            [None].into_iter().chain(slots(index).map(Some)).find_map(|saved_at| {
                let is_near = |saved: &usize| saved.wrapping_sub(slot) < 1 << 20;
                let fp = saved_at.map_or(Some(fp), |at| (self.read)(at).filter(is_near))?;
                let caller = [pc, slot + 8, fp];
                (0..FRAMES).try_fold(caller, |frame, _| self.step(frame)).map(|_| caller)
            })
        })
    }
}

/// The argument for [`each_frame`]. It may take the loader's lock.
pub fn permanent_modules() -> Vec<sys::image::FoundModule> {
    sys::in_permanent_modules().into_iter().filter_map(super::rule_cache::module_at).collect()
}
