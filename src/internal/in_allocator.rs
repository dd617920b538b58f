//! Running work inside a call of the global allocator.
//!
//! A program may put an allocator of its own around the shim, with a lock. The tracker's allocations pass
//! through that too, so the lock can be taken again by its holder. Work that stops other threads and then
//! allocates runs in here, where this thread holds any such lock and no stopped thread can.

use super::route::{self, Route, on_route};
use crate::sys::local;
use std::alloc::Layout;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

type Errand<'a> = &'a mut dyn FnMut();

/// The thread must be on an arena's route, and the shim installed.
pub fn run<R>(work: impl FnOnce() -> R) -> R {
    let (own_route, mut work, mut result) = (route::get(), Some(work), None);
    let mut once = || {
        if let Some(work) = work.take() {
            result = Some(on_route(own_route, || catch_unwind(AssertUnwindSafe(work))));
        }
    };
    let mut errand: Errand<'_> = &mut once;
    local::get().errand.set((&raw mut errand).cast());
    // The program's allocator may have a small block at hand, but hardly a huge one.
    for layout in [Layout::new::<u8>(), Layout::new::<[u8; 64 << 20]>()] {
        if local::get().errand.get().is_null() {
            break;
        }
        // SAFETY: the size is not zero, and the block is freed with its layout.
        on_route(Route::Errand, || unsafe {
            let block = black_box(std::alloc::alloc(layout));
            if !block.is_null() {
                std::alloc::dealloc(block, layout);
            }
        });
    }
    local::get().errand.set(std::ptr::null_mut());
    // An allocator that passed neither request on has no lock around the shim to fear.
    once();
    match result {
        Some(Ok(value)) => value,
        Some(Err(panic)) => resume_unwind(panic),
        None => unreachable!("the work has run"),
    }
}

/// For the shim, on [`Route::Errand`].
#[cold]
pub fn run_errand() {
    let errand = local::get().errand.replace(std::ptr::null_mut()).cast::<Errand<'_>>();
    // SAFETY: it is null, or `run` is waiting further up this thread's stack.
    if let Some(errand) = unsafe { errand.as_mut() } {
        errand();
    }
}
