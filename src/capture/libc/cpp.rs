//! C++'s `new` and `delete`.
//!
//! The standard library's call `malloc`, so they are just passed on. A preloaded allocator has its
//! own, which do not. Those calls are made by way of `malloc` here, which is the same to it.

#![expect(
    missing_docs,
    clippy::missing_safety_doc,
    reason = "each has the contract of its C++ operator"
)]

use super::next::{self, Pointer};
use crate::capture::symbols::Symbol;
use crate::internal::route::InnerCall;
use crate::sys::{symbols, weak_function};
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

type Operator = unsafe extern "C-unwind" fn(usize, usize, usize) -> Pointer;

weak_function!(
    NEW_HANDLER = "_ZSt15get_new_handlerv" as extern "C" fn() -> Option<extern "C-unwind" fn()>
);
weak_function!(THROW_BAD_ALLOC = "_ZSt17__throw_bad_allocv" as extern "C-unwind" fn() -> !);

/// Stands for "by way of `malloc`" where a function's address would be.
const BY_MALLOC: Pointer = std::ptr::without_provenance_mut(1);

/// Declares the operators' names, and the executable's own definition of each, if it has one.
macro_rules! operators {
    ($($name:literal)*) => {
        const NAMES: [&str; 20] = [$(concat!($name, "\0")),*];

        fn definitions() -> [Option<Operator>; NAMES.len()] {
            [$({
                mod own { use super::*; weak_function!(OWN = $name as Operator); pub fn get() -> Option<Operator> { OWN } }
                own::get()
            }),*]
        }
    };
}

operators! {
    "_Znwm" "_Znam" "_ZnwmRKSt9nothrow_t" "_ZnamRKSt9nothrow_t"
    "_ZnwmSt11align_val_t" "_ZnamSt11align_val_t"
    "_ZnwmSt11align_val_tRKSt9nothrow_t" "_ZnamSt11align_val_tRKSt9nothrow_t"
    "_ZdlPv" "_ZdaPv" "_ZdlPvm" "_ZdaPvm" "_ZdlPvRKSt9nothrow_t" "_ZdaPvRKSt9nothrow_t"
    "_ZdlPvSt11align_val_t" "_ZdaPvSt11align_val_t" "_ZdlPvmSt11align_val_t" "_ZdaPvmSt11align_val_t"
    "_ZdlPvSt11align_val_tRKSt9nothrow_t" "_ZdaPvSt11align_val_tRKSt9nothrow_t"
}

fn index_of(name: &CStr) -> Option<usize> {
    NAMES.iter().position(|known| known.as_bytes() == name.to_bytes_with_nul())
}

/// For each name: the next definition, [`BY_MALLOC`], or null if there is none.
static NEXT: [AtomicPtr<c_void>; NAMES.len()] = [const { AtomicPtr::new(null_mut()) }; NAMES.len()];

/// All at once, as the process starts. A later lookup would free the text that `dlerror` gave the
/// program, and wait for the loader's lock.
pub fn find_operators() {
    static ARE_FOUND: AtomicBool = AtomicBool::new(false);
    if ARE_FOUND.load(Acquire) {
        return;
    }
    let _uncaptured = InnerCall::begin();
    for (name, slot) in NAMES.iter().zip(&NEXT) {
        let next = symbols::next_definition(
            CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default(),
        );
        if next.is_null() && *name == NAMES[0] {
            break;
        }
        let is_allocators = symbols::are_in_one_module(next, next::MALLOC.address());
        slot.store(if is_allocators { BY_MALLOC } else { next }, Relaxed);
    }
    symbols::clear_error();
    ARE_FOUND.store(true, Release);
}

/// The executable's definition of the operator `name`, if the allocator has its own, which would not call
/// `malloc`.
pub fn in_place_of_allocators(name: &CStr) -> Option<usize> {
    let index = index_of(name)?;
    (NEXT[index].load(Relaxed) == BY_MALLOC).then_some(definitions()[index]? as usize)
}

/// The operator to pass a call on to, if any.
#[inline(always)]
fn operator_for(symbol: &Symbol) -> Option<Operator> {
    let chosen = symbol.next(|name| {
        find_operators();
        match (index_of(name).map_or(null_mut(), |index| NEXT[index].load(Relaxed)), symbol.base) {
            (next, _) if !next.is_null() => next,
            // The standard library is linked statically, and the program has replaced the base operator.
            (_, [base, own]) if base != own => base.cast_mut(),
            _ => BY_MALLOC,
        }
    });
    // SAFETY: it is one of the operators, all of which take at most three words.
    (chosen != BY_MALLOC).then(|| unsafe { std::mem::transmute::<Pointer, Operator>(chosen) })
}

/// For a program that exports these operators to a plugin that has the standard library to itself.
fn plugins_throw() -> Option<extern "C-unwind" fn() -> !> {
    let throw = symbols::in_loaded_library(c"libstdc++.so.6", c"_ZSt17__throw_bad_allocv");
    // SAFETY: it is null or that function.
    unsafe { std::mem::transmute::<Pointer, Option<extern "C-unwind" fn() -> !>>(throw) }
}

/// Does what the standard asks of `new` when there is no memory.
#[inline(always)]
fn until_allocated(symbol: &Symbol, allocate: impl Fn() -> Pointer) -> Pointer {
    loop {
        let block = allocate();
        if !block.is_null() {
            return block;
        } else if symbol.name().to_bytes().ends_with(b"nothrow_t") {
            return null_mut();
        }
        match (NEW_HANDLER.and_then(|get| get()), THROW_BAD_ALLOC.or_else(plugins_throw)) {
            (Some(handler), _) => handler(),
            (None, Some(throw)) => throw(),
            (None, None) => std::process::abort(),
        }
    }
}

pub unsafe extern "C-unwind" fn new<const IS_ALIGNED: bool>(
    size: usize,
    second: usize,
    third: usize,
    _: usize,
    _: usize,
    symbol: &Symbol,
) -> Pointer {
    // SAFETY: the caller's promise.
    unsafe {
        match operator_for(symbol) {
            Some(operator) => operator(size, second, third),
            None if IS_ALIGNED => until_allocated(symbol, || libc::memalign(second, size.max(1))),
            None => until_allocated(symbol, || libc::malloc(size.max(1))),
        }
    }
}

pub unsafe extern "C-unwind" fn delete<const IS_ALIGNED: bool>(
    block: Pointer,
    second: usize,
    third: usize,
    _: usize,
    _: usize,
    symbol: &Symbol,
) {
    // SAFETY: the caller's promise.
    let Some(operator) = operator_for(symbol) else { return unsafe { libc::free(block) } };
    // The base operator takes the alignment second, where a sized one has the size.
    let drops_size = IS_ALIGNED
        && operator as *const _ == symbol.base[0]
        && symbol.name().to_bytes().get(6) == Some(&b'm');
    // SAFETY: as above.
    unsafe { operator(block.expose_provenance(), if drops_size { third } else { second }, third) };
}
