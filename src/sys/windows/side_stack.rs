//! Running on a stack of the tracker's own, as a fiber: reading debug info needs more than a small
//! thread has.

use super::thread::stack_bounds;
use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use windows_sys::Win32::System::Threading::{
    ConvertFiberToThread, ConvertThreadToFiberEx, CreateFiberEx, DeleteFiber, IsThreadAFiber,
    SwitchToFiber,
};

const STACK_BYTES: usize = 1 << 20;
const KEEPS_FLOATING_POINT_STATE: u32 = 1;

/// Each side stack in use, or zeros, so that a leak scan can exclude it: its bottom, its top, its
/// fiber, and the fiber that its thread was made into.
static IN_USE: [[AtomicUsize; 4]; 64] = [const { [const { AtomicUsize::new(0) }; 4] }; 64];

/// Whether the block is such a fiber. Most of one is left as the block's last owner had it.
pub fn is_own_fiber(block: &Range<usize>) -> bool {
    let mut in_use = IN_USE.iter().filter(|place| place[0].load(SeqCst) != 0);
    in_use.any(|place| place[2..].iter().any(|fiber| block.contains(&fiber.load(SeqCst))))
}

/// The side stacks in use. The top word of each is an address below all that its thread's own stack
/// has in use, which includes a copy of the thread's registers.
pub fn side_stacks() -> impl Iterator<Item = Range<usize>> {
    IN_USE
        .iter()
        .map(|[bottom, top, ..]| bottom.load(SeqCst)..top.load(SeqCst))
        .filter(|stack| stack.start != 0 && !stack.is_empty())
}

pub fn frame_left_at(
    _left_at: usize,
    _read: impl FnMut(usize) -> Option<usize>,
) -> Option<[usize; 3]> {
    None
}

struct Call<'a> {
    work: &'a mut dyn FnMut(),
    caller: *mut c_void,
    /// The fibers that were made for this call.
    fibers: [usize; 2],
    /// The caller's `rbx` and `rbp`.
    registers: [usize; 2],
}

unsafe extern "system" fn run(call: *mut c_void) {
    /// More than the frames between a `Call` and the switch take.
    const SWITCH_BYTES: usize = 512;
    let top_word = std::hint::black_box(call.addr() - SWITCH_BYTES);
    let place = IN_USE
        .iter()
        .find(|place| place[0].compare_exchange(0, stack_bounds().0.start, SeqCst, SeqCst).is_ok());
    place.inspect(|place| {
        place[1].store(std::ptr::from_ref(std::hint::black_box(&top_word)).addr() + 8, SeqCst)
    });
    // SAFETY: it is the `Call` of a fiber that waits for this one, which is not run again.
    unsafe {
        let call = &mut *call.cast::<Call<'_>>();
        if let Some(place) = place {
            (0..2).for_each(|at| place[2 + at].store(call.fibers[at], SeqCst));
        }
        (call.work)();
        if let Some(place) = place {
            place.iter().rev().for_each(|bound| bound.store(0, SeqCst));
        }
        std::hint::black_box(&top_word);
        SwitchToFiber(call.caller);
    }
}

/// Does nothing if no fiber can be made.
#[inline(never)]
fn call_on_fiber(work: &mut dyn FnMut()) {
    // SAFETY: `GetCurrentFiber` is a macro that reads this word. The fiber is deleted after it has
    // switched back, and the thread is left as it was found.
    unsafe {
        let (was_fiber, mut call) = (
            IsThreadAFiber() != 0,
            Call { work, caller: std::ptr::null_mut(), fibers: [0; 2], registers: [0; 2] },
        );
        // The clobbers make this function save the other registers that its callers keep.
        std::arch::asm!(
            "mov [{0}], rbx", "mov [{0} + 8], rbp", in(reg) &raw mut call.registers,
            out("rsi") _, out("rdi") _, out("r12") _, out("r13") _, out("r14") _, out("r15") _,
            options(nostack, preserves_flags),
        );
        if !was_fiber
            && ConvertThreadToFiberEx(std::ptr::null(), KEEPS_FLOATING_POINT_STATE).is_null()
        {
            return;
        }
        std::arch::asm!("mov {}, gs:[0x20]", out(reg) call.caller, options(nostack, readonly, preserves_flags));
        let (caller, call) = (call.caller.addr(), &raw mut call);
        let fiber =
            CreateFiberEx(0, STACK_BYTES, KEEPS_FLOATING_POINT_STATE, Some(run), call.cast());
        if !fiber.is_null() {
            (*call).fibers = [fiber.addr(), if was_fiber { 0 } else { caller }];
            SwitchToFiber(fiber);
            DeleteFiber(fiber);
        }
        if !was_fiber {
            ConvertFiberToThread();
        }
    }
}

pub fn on_side_stack<R>(work: impl FnOnce() -> R) -> R {
    super::keeping_last_error(|| on_fiber_or_here(work))
}

fn on_fiber_or_here<R>(work: impl FnOnce() -> R) -> R {
    let (mut work, mut result) = (Some(work), None);
    // A fiber takes memory from the heap, whose lock a thread that is gone may hold.
    if !super::exit::are_others_gone() {
        call_on_fiber(&mut || {
            result = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)))
        });
    }
    match (result, work) {
        (Some(result), _) => result.unwrap_or_else(|panic| resume_unwind(panic)),
        (None, Some(work)) => work(),
        (None, None) => unreachable!("work that was taken has a result"),
    }
}
