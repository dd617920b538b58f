//! A library's own copy of the tracker, in a process that the launcher's copy tracks. Such a guest records
//! nothing: the launcher sees its heap through `malloc`, and is handed its hook calls and scopes.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Borrowed text, in a layout that compilers of all versions agree on.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Text<'a>(*const u8, usize, PhantomData<&'a str>);

impl<'a> Text<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(text.as_ptr(), text.len(), PhantomData)
    }

    #[cfg(has_launcher)]
    #[expect(unsafe_code)]
    pub fn get(self) -> &'a str {
        // SAFETY: `new` made it from text that lives for `'a`.
        unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(self.0, self.1)) }
    }
}

/// An `Option`, in such a layout.
#[derive(Clone, Copy)]
#[repr(C)]
#[cfg_attr(not(has_launcher), allow(dead_code))]
pub enum Maybe<T> {
    None,
    Some(T),
}

impl<T> From<Option<T>> for Maybe<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Self::Some)
    }
}

#[cfg(has_launcher)]
impl<T> Maybe<T> {
    pub fn get(self) -> Option<T> {
        if let Self::Some(value) = self { Some(value) } else { None }
    }
}

/// What a hook call says of a new block. Each of the `flags` is one of `Flag::ALL`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct NewBlock<'a> {
    pub domain: u32,
    pub bytes: u64,
    pub requested: Maybe<u64>,
    pub address: Maybe<u64>,
    pub label: Maybe<Text<'a>>,
    pub flags: [bool; 3],
}

/// A token's serial number, or an inverted key.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct KnownBlock {
    pub domain: u32,
    pub is_token: bool,
    pub value: u64,
}

/// A call that is handed over. Domains and scopes have the launcher's numbers.
///
/// The two copies may be of different releases. So a change here needs a new number in the name of
/// `memledger_launcher_call_1`.
#[derive(Clone, Copy)]
#[repr(C)]
#[cfg_attr(not(has_launcher), allow(dead_code))]
pub enum Call<'a> {
    IsTracking,
    /// The executable's own tracker has no more need of the launcher's variables.
    HasReadVariables,
    Step,
    Mark(Text<'a>),
    /// `kind` is an index into the ledger's list of kinds.
    OpenDomain {
        name: Text<'a>,
        kind: u32,
        is_in_place: bool,
        pool_of: Maybe<u32>,
    },
    Track(NewBlock<'a>),
    Alloc(NewBlock<'a>, u64),
    Reserve(NewBlock<'a>, u64),
    Fail(NewBlock<'a>, bool),
    Free(KnownBlock),
    Resize(KnownBlock, u64),
    Flag(KnownBlock, u32),
    Unreserve(u32, u64),
    ReleaseAll(u32),
    /// The bytes in use, those reserved, and the capacity.
    SetGauges(u32, [Maybe<u64>; 3]),
    CurrentScope,
    ChildScope(u32, Text<'a>),
    EnterScope(u32),
    LeaveScope(u64),
    /// A scope, and how long its call took.
    Time(u32, u64),
}

static IS_GUEST: AtomicBool = AtomicBool::new(false);

/// Makes this copy a guest, if the launcher's tracks the process. Returns whether it does.
pub fn join() -> bool {
    IS_GUEST.store(send(Call::IsTracking) == Some(1), Relaxed);
    IS_GUEST.load(Relaxed)
}

/// For an executable with the line. Its children are not to inherit the launcher's variables.
pub fn release_variables() {
    send(Call::HasReadVariables);
}

/// The launcher's answer, or `None` if this copy is no guest.
#[inline(always)]
pub fn hand_over<'a>(call: impl FnOnce() -> Call<'a>) -> Option<u64> {
    if IS_GUEST.load(Relaxed) { send(call()) } else { None }
}

#[cfg(can_capture)]
#[cold]
#[expect(unsafe_code)]
fn send(call: Call<'_>) -> Option<u64> {
    // SAFETY: the function takes a `Call` of this layout.
    crate::sys::preloaded::entry().map(|entry| unsafe { entry((&raw const call).cast()) })
}

#[cfg(not(can_capture))]
fn send(_call: Call<'_>) -> Option<u64> {
    None
}
