//! The tracker's books against those of the allocator that it wraps.

mod recorder;
mod signals;
mod soak;
#[path = "../support/mod.rs"]
mod support;

use {signals::*, soak::*};

memledger::install!(inner = recorder::Recorder);

support::main! {
    programs: [soaks, is_interrupted, exits_from_a_handler],
    tests: [
        the_books_agree_after_a_soak,
        a_signal_handler_may_allocate_and_free,
        a_signal_handler_may_exit,
    ],
}
