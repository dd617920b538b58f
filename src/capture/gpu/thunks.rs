//! Function pointers that stand for a driver's. Each is bound to one real function and one handler,
//! since drivers give different functions for different devices and flags.

use super::{CallHandler, DriverCall};
use crate::ledger::logs;
use crate::stack::Registers;
use crate::sys::symbols;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

type Thunk = extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// The real function and the handler. A null function marks a free slot.
static SLOTS: [[AtomicPtr<c_void>; 2]; 256] =
    [const { [const { AtomicPtr::new(null_mut()) }; 2] }; 256];

extern "C" fn thunk<const ROW: usize, const COLUMN: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    dispatch(&SLOTS[16 * ROW + COLUMN], [a, b, c, d, e, f], Registers::here())
}

/// A debug build would compile it 256 times if it were inlined.
#[cfg_attr(not(debug_assertions), inline(always))]
fn dispatch(
    [real, handler]: &[AtomicPtr<c_void>; 2],
    arguments: [usize; 6],
    start: Registers,
) -> usize {
    // SAFETY: `bind` stored a handler before it gave this thunk out.
    let handler = unsafe { std::mem::transmute::<*mut c_void, CallHandler>(handler.load(Acquire)) };
    let mut call = DriverCall { real: real.load(Acquire), arguments, start };
    let result = call.handle(handler);
    // The driver will give a freed address out again, and a copy in this frame would hold that block.
    call.arguments = [0; 6];
    std::hint::black_box(&call);
    result
}

macro_rules! table {
    ($($number:literal)*) => { table!(@rows [$($number)*] $($number)*) };
    (@rows $columns:tt $($row:literal)*) => { [$(table!(@row $row $columns)),*] };
    (@row $row:literal [$($column:literal)*]) => { [$(thunk::<$row, $column> as Thunk),*] };
}

static THUNKS: [[Thunk; 16]; 16] = table!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// A function that has `handler` deal with calls of `real`. It is `real` itself if no thunk is left.
pub fn bind(real: *mut c_void, handler: CallHandler) -> *mut c_void {
    let handler = handler as *mut c_void;
    let find = || {
        SLOTS.iter().position(|slot| slot.each_ref().map(|it| it.load(Acquire)) == [real, handler])
    };
    let claim = |is_free: &dyn Fn(*mut c_void) -> bool| {
        let index = SLOTS.iter().position(|[slot, _]| {
            let old = slot.load(Acquire);
            is_free(old) && slot.compare_exchange(old, real, AcqRel, Acquire).is_ok()
        })?;
        SLOTS[index][1].store(handler, Release);
        Some(index)
    };
    // A driver that is opened again and again may get new addresses each time.
    let index = find()
        .or_else(|| claim(&|old| old.is_null()))
        .or_else(|| claim(&|old| !symbols::is_in_a_module(old)));
    index.map_or_else(
        || {
            logs::note(format_args!(
                "some GPU calls are not captured: too many drivers are loaded"
            ));
            real
        },
        |index| THUNKS[index / 16][index % 16] as *mut c_void,
    )
}

/// Whether calls of `function` are captured already.
pub fn is_thunk(function: *mut c_void) -> bool {
    THUNKS.as_flattened().iter().any(|&thunk| thunk as *mut c_void == function)
}
