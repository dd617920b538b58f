//! The keyed hooks as C functions. `include/memledger.h` declares and documents them.
//!
//! Nothing here panics, and an `extern "C"` function cannot unwind. The one promise that callers
//! make is that a string is null or ends in a zero byte.

use crate::{Allocation, Domain, Flag, Gauges, Kind};
use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

const NO_DOMAIN: u32 = 0;
const UNKNOWN: u64 = u64::MAX;

/// Handle `n` is slot `n - 1`. There are more slots than there can be domains.
static HANDLES: [OnceLock<Domain>; 4096] = [const { OnceLock::new() }; 4096];

fn handle_of(domain: Domain) -> u32 {
    let index = HANDLES.iter().position(|slot| *slot.get_or_init(|| domain) == domain);
    index.map_or(NO_DOMAIN, |index| index as u32 + 1)
}

fn domain_of(handle: u32) -> Option<Domain> {
    HANDLES.get(handle.checked_sub(1)? as usize)?.get().copied()
}

fn kind_of(kind: c_int) -> Kind {
    match kind {
        0 => Kind::Host,
        1 => Kind::Device,
        2 => Kind::Pinned,
        3 => Kind::Unified,
        4 => Kind::Mapped,
        5 => Kind::Shared,
        _ => Kind::Other,
    }
}

/// A `const char *` from C: null, or a string that lasts for the call. Rust code cannot make one.
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn get(&self) -> Option<Cow<'_, str>> {
        // SAFETY: the header requires a non-null pointer to point to a NUL-terminated string.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy())
    }

    fn name(&self) -> Cow<'_, str> {
        self.get().unwrap_or("(unnamed)".into())
    }
}

fn with_block(handle: u32, bytes: u64, label: &Text, record: impl FnOnce(Allocation<'_>)) {
    if let Some(domain) = domain_of(handle) {
        let (block, label) = (domain.block(bytes), label.get());
        record(label.as_deref().map_or(block, |label| block.label(label)));
    }
}

fn on_device(domain: Domain, index: c_int) -> u32 {
    handle_of(index.try_into().map_or(domain, |index| domain.with_device_index(index)))
}

#[unsafe(no_mangle)]
extern "C" fn memledger_domain_new(name: Text, kind: c_int, device_index: c_int) -> u32 {
    on_device(Domain::new(name.name(), kind_of(kind)), device_index)
}

#[unsafe(no_mangle)]
extern "C" fn memledger_domain_in_place(name: Text, kind: c_int, device_index: c_int) -> u32 {
    on_device(Domain::in_place(name.name(), kind_of(kind)), device_index)
}

#[unsafe(no_mangle)]
extern "C" fn memledger_pool(parent: u32, name: Text) -> u32 {
    domain_of(parent).map_or(NO_DOMAIN, |parent| handle_of(parent.pool(name.name())))
}

#[unsafe(no_mangle)]
extern "C" fn memledger_alloc(domain: u32, key: u64, bytes: u64, label: Text) {
    with_block(domain, bytes, &label, |block| block.alloc(key));
}

#[unsafe(no_mangle)]
extern "C" fn memledger_alloc_rounded(
    pool: u32,
    key: u64,
    bytes: u64,
    requested: u64,
    label: Text,
) {
    with_block(pool, bytes, &label, |block| block.requested(requested).alloc(key));
}

#[unsafe(no_mangle)]
extern "C" fn memledger_free(domain: u32, key: u64) {
    if let Some(domain) = domain_of(domain) {
        domain.free(key);
    }
}

#[unsafe(no_mangle)]
extern "C" fn memledger_resize(domain: u32, key: u64, bytes: u64) {
    if let Some(domain) = domain_of(domain) {
        domain.resize(key, bytes);
    }
}

#[unsafe(no_mangle)]
extern "C" fn memledger_flag(domain: u32, key: u64, flags: u32) {
    let Some(domain) = domain_of(domain) else { return };
    for (bit, flag) in [(1, Flag::Estimated), (2, Flag::Permanent), (4, Flag::Pending)] {
        if flags & bit != 0 {
            domain.flag(key, flag);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn memledger_reserve(pool: u32, key: u64, bytes: u64) {
    if let Some(pool) = domain_of(pool) {
        pool.reserve(key, bytes);
    }
}

#[unsafe(no_mangle)]
extern "C" fn memledger_unreserve(pool: u32, key: u64) {
    if let Some(pool) = domain_of(pool) {
        pool.unreserve(key);
    }
}

#[unsafe(no_mangle)]
extern "C" fn memledger_failed(domain: u32, bytes: u64, label: Text) {
    with_block(domain, bytes, &label, |block| block.failed());
}

#[unsafe(no_mangle)]
extern "C" fn memledger_failed_will_retry(domain: u32, bytes: u64, label: Text) {
    with_block(domain, bytes, &label, |block| block.failed_will_retry());
}

#[unsafe(no_mangle)]
extern "C" fn memledger_release_all(domain: u32) {
    if let Some(domain) = domain_of(domain) {
        domain.release_all();
    }
}

#[unsafe(no_mangle)]
extern "C" fn memledger_set_gauges(domain: u32, in_use: u64, reserved: u64, capacity: u64) {
    let with = |gauges, set: fn(Gauges, u64) -> Gauges, bytes| {
        if bytes == UNKNOWN { gauges } else { set(gauges, bytes) }
    };
    let gauges = with(Gauges::new(), Gauges::in_use, in_use);
    let gauges = with(with(gauges, Gauges::reserved, reserved), Gauges::capacity, capacity);
    if let Some(domain) = domain_of(domain) {
        domain.set_gauges(gauges);
    }
}

#[unsafe(no_mangle)]
extern "C" fn memledger_step() {
    crate::step();
}
