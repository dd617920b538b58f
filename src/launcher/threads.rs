//! Telling which test a thread works for, in a program that has no tracker of its own.
//!
//! Rust's test harness starts a thread for each test, and names it after the test.

use super::next::{self, Routine};
use crate::internal::{self, ArenaKind};
use crate::ledger::tests::{self, TestId};
use crate::ledger::threads::guard;
use crate::sys::{self, read_memory::Copier};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};

/// What the kernel keeps of a thread's name. Rust's standard library passes no more than that on.
const SHORT_NAME_BYTES: usize = 15;
const MAX_NAME_BYTES: usize = 4096;
const WORD: usize = size_of::<usize>();

struct Start {
    routine: Routine,
    argument: *mut c_void,
    test: TestId,
    is_from_main: bool,
}

thread_local! {
    /// The start argument of a thread that may be a test's, inverted so that it holds no block.
    static ARGUMENT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub unsafe extern "C-unwind" fn pthread_create(
    thread: *mut libc::pthread_t,
    attributes: *const c_void,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    let create =
        |routine, argument| unsafe { next::CREATE.get()(thread, attributes, routine, argument) };
    let Some(parent) = tests::are_counted().then(guard::enter).flatten().map(|it| it.thread.tag())
    else {
        return create(routine, argument);
    };
    let start = Start {
        routine,
        argument,
        test: tests::of_thread(parent),
        is_from_main: sys::is_main_thread(),
    };
    // A scan reads this arena, and so finds the argument held until the thread has it.
    let start = internal::with_arena(ArenaKind::Scanned, || Box::into_raw(Box::new(start)));
    let error = create(run, start.cast());
    if error != 0 {
        // SAFETY: no thread has got the box.
        drop(unsafe { Box::from_raw(start) });
    }
    error
}

unsafe extern "C-unwind" fn run(start: *mut c_void) -> *mut c_void {
    // SAFETY: it is the box that `pthread_create` made for this thread.
    let Start { routine, argument, test, is_from_main } = unsafe { *Box::from_raw(start.cast()) };
    guard::enter().into_iter().for_each(|guard| tests::join(guard.thread.tag(), test));
    ARGUMENT.set(is_from_main.then(|| !argument.addr()));
    // SAFETY: the program gave the two to `pthread_create`.
    unsafe { routine(argument) }
}

pub unsafe extern "C-unwind" fn pthread_setname_np(
    thread: libc::pthread_t,
    name: *const c_char,
) -> c_int {
    // SAFETY: this has no preconditions.
    let is_own = thread == unsafe { libc::pthread_self() };
    if tests::are_counted()
        && is_own
        && let (Some(argument), Some(guard)) = (ARGUMENT.take(), guard::enter())
    {
        // SAFETY: the caller's promise.
        let short = unsafe { CStr::from_ptr(name) }.to_bytes();
        internal::with_arena(ArenaKind::Unscanned, || {
            let whole =
                (short.len() == SHORT_NAME_BYTES).then(|| whole_name(!argument, short)).flatten();
            tests::begin(
                guard.thread.tag(),
                &String::from_utf8_lossy(whole.as_deref().unwrap_or(short)),
            );
        });
        crate::heap::wipe::dead_frames::<2048>();
    }
    // SAFETY: the caller's promise.
    unsafe { next::SET_NAME.get()(thread, name) }
}

/// The thread's whole name, which starts with `short`.
///
/// Its `Thread` has that name as a pointer and a length, to text that ends in a zero. In every version of
/// the standard library, a few pointers lead from the start argument to the `Thread`. The nearest match
/// that is no other test's name counts, since those may start alike.
fn whole_name(argument: usize, short: &[u8]) -> Option<Vec<u8>> {
    /// The words to read of the argument, of each block that it points to, and of each of theirs.
    const WORDS: [usize; 3] = [3, 64, 8];
    // Other tests run meanwhile, and may unmap what a word points to.
    let copier = Copier::new()?;
    let word_at = |address: usize| {
        let mut word = [0];
        (address.is_multiple_of(WORD) && copier.copy(address, &mut word) == 1).then_some(word[0])
    };
    let is_taken = |name: &[u8]| {
        tests::all().any(|(_, it)| it.name.get().is_some_and(|it| it.as_bytes() == name))
    };
    let text_at = |address: usize| {
        let (start, bytes) = (word_at(address)?, word_at(address + WORD)?);
        (short.len() + 1..=MAX_NAME_BYTES).contains(&bytes).then_some(())?;
        let words = (0..bytes.div_ceil(WORD))
            .map(|index| word_at(start.wrapping_add(index * WORD)).map(usize::to_ne_bytes));
        let text = words.collect::<Option<Vec<_>>>()?.concat();
        let name = CStr::from_bytes_with_nul(&text[..bytes]).ok()?.to_bytes();
        (name.starts_with(short) && !is_taken(name)).then(|| name.to_vec())
    };
    let mut blocks = vec![argument];
    for words in WORDS {
        let places =
            || (0..words).flat_map(|index| blocks.iter().map(move |block| block + index * WORD));
        if let Some(name) = places().find_map(text_at) {
            return Some(name);
        }
        blocks = places().filter_map(word_at).filter(|&word| word_at(word).is_some()).collect();
    }
    None
}
