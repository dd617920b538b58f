//! Unwinding a thread that is stopped. It takes no lock and allocates nothing.

use super::rule::Rule;
use super::{Registers, tables};
use crate::{modules, sys};
use std::ops::Range;

/// Calls `visit` with each frame's return address and its addresses on the stack,
/// innermost first. `start` is a return address, a stack pointer and a frame pointer.
///
/// Before glibc 2.35 only permanent modules can be found without a lock, so the walk ends at any other.
pub fn each_frame(
    [pc, sp, fp]: [usize; 3],
    mut read: impl FnMut(usize) -> Option<usize>,
    mut visit: impl FnMut(usize, Range<usize>),
) {
    const MAX_FRAMES: usize = 4096;
    const MAX_SIGNAL_FRAME_BYTES: usize = 16 << 10;
    const SAVED_REGISTER_BYTES: usize = 256;
    let mut frame = Registers { pc, sp, fp };
    for _ in 0..MAX_FRAMES {
        let Some(caller) = step(frame, &mut read).or_else(|| guess(frame, &mut read)) else {
            return;
        };
        // The frames that a signal interrupted may lie on another stack. Their registers are saved on this one.
        let is_near = caller.sp.wrapping_sub(frame.sp) < MAX_SIGNAL_FRAME_BYTES;
        let is_elsewhere = !is_near && rule_of(frame) == Some(Rule::Signal);
        visit(
            frame.pc,
            frame.sp..if is_elsewhere { frame.sp + SAVED_REGISTER_BYTES } else { caller.sp },
        );
        frame = caller;
    }
}

/// Changes a frame's callee-saved `registers`, each with its DWARF number, into those of its caller, whose
/// stack pointer is `end`. Those that cannot be known are dropped. Unlike the rest here, it allocates.
#[cfg(linux_sys)]
pub fn restore_registers(
    return_address: usize,
    end: usize,
    registers: &mut Vec<(u16, usize)>,
    mut read: impl FnMut(usize) -> Option<usize>,
) {
    let call = return_address.wrapping_sub(1);
    // SAFETY: the module is loaded, and a program does not close one that a thread has a frame in.
    let saved = tables_at(call).and_then(|it| unsafe { tables::saved_registers(it, call) });
    let Some(saved) = saved else { return registers.clear() };
    for (number, offset) in saved {
        registers.retain(|it| it.0 != number);
        let value = offset.and_then(|it| read(end.wrapping_add_signed(it as isize)));
        registers.extend(value.map(|value| (number, value)));
    }
}

fn tables_at(call: usize) -> Option<usize> {
    let permanent = modules::permanent_at(call).map(|module| module.unwind_tables);
    permanent.or_else(|| Some(sys::find_module(call, false)?.unwind_tables)).filter(|&it| it != 0)
}

fn rule_of(frame: Registers) -> Option<Rule> {
    let call = frame.pc.wrapping_sub(1);
    // SAFETY: the module is loaded, and a program does not close one that a thread has a frame in.
    tables_at(call).map(|tables| unsafe { tables::rule_at(tables, call) })
}

fn step(frame: Registers, read: &mut dyn FnMut(usize) -> Option<usize>) -> Option<Registers> {
    let rule = rule_of(frame)?;
    rule.step(frame, read).filter(|caller| caller.sp > frame.sp || rule == Rule::Signal)
}

/// For code that has no rule, as musl's and a linker's stubs have none: the nearest word above
/// from which several frames can be unwound. That code may have saved the frame pointer below it.
fn guess(frame: Registers, read: &mut dyn FnMut(usize) -> Option<usize>) -> Option<Registers> {
    const MAX_WORDS: usize = 96;
    const FRAMES: usize = 4;
    let slots = |count: usize| (0..count).map(move |index| frame.sp.wrapping_add(8 * index));
    slots(MAX_WORDS).enumerate().find_map(|(index, slot)| {
        let pc = read(slot).filter(|&pc| modules::permanent_at(pc).is_some())?;
        [None].into_iter().chain(slots(index).map(Some)).find_map(|saved_at| {
            let is_near = |saved: &usize| saved.wrapping_sub(slot) < 1 << 20;
            let fp = saved_at.map_or(Some(frame.fp), |at| read(at).filter(is_near))?;
            let caller = Registers { pc, sp: slot + 8, fp };
            (0..FRAMES).try_fold(caller, |frame, _| step(frame, read)).map(|_| caller)
        })
    })
}
