//! `mmap` and the calls that change mappings. Pages count while the program may access them.

#![expect(
    missing_docs,
    clippy::missing_safety_doc,
    reason = "each has the contract of the C function of its name"
)]

use super::next::{self, Pointer};
use crate::capture::gpu;
use crate::capture::owners;
use crate::capture::recorder::{self, Recorder, record};
use crate::capture::switch::is_on;
use crate::config;
use crate::internal::route::{self, InnerCall};
use crate::internal::{Route, Waiting, deferred};
use crate::ledger::domains::{DomainState, Rollup};
use crate::ledger::hook_blocks::Captured;
use crate::ledger::mappings::{Interval, MAPPINGS, MapCall, Unmapping};
use crate::modules::Role;
use crate::report::{Key, Kind, MMAP, SiteRole};
use crate::settings::sources::Source;
use crate::stack::Registers;
use crate::sys::{self, MappedFile};
use libc::{MAP_FAILED, PROT_NONE};
use std::ffi::{c_int, c_void};
use std::ops::Range;

/// Unlike `malloc`, these are followed inside the allocator too, to learn which memory is its own.
fn is_followed() -> bool {
    config::captures(Source::Mmap) || is_on(Source::Mmap)
}

/// The pages that a call names, once the kernel has taken it.
fn pages(start: Pointer, bytes: usize) -> Range<usize> {
    start.addr()..start.addr() + bytes.next_multiple_of(sys::page_bytes())
}

/// The allocator's own calls get no stack, and give their thread no state.
fn stack_from(start: &Registers) -> Option<&Registers> {
    (!InnerCall::is_under_way()).then_some(start)
}

fn count(recorder: &mut Recorder<'_>, interval: &mut Interval) {
    let Interval { addresses, label, domain: Some(domain), .. } = &*interval else { return };
    let (site, bytes) = (recorder.site(domain, SiteRole::Stack), addresses.len() as u64);
    let mut block = recorder.describe(site, bytes, label.as_deref(), Captured::default());
    block.address = Some(Key::new(addresses.start as u64));
    interval.block = Some(recorder.add(domain, block).1);
}

fn domain_for(is_file: bool) -> Option<&'static DomainState> {
    let (name, kind) = if is_file { ("mmap files", Kind::Mapped) } else { (MMAP, Kind::Host) };
    recorder::open(name, kind, Rollup::Whole, None)
}

/// The size of the mapping that the kernel makes. It rounds one of huge pages up to a whole number.
fn mapped_bytes(bytes: usize, flags: c_int) -> usize {
    /// No system's default is smaller.
    const USUAL_HUGE_BITS: c_int = 21;
    match flags >> libc::MAP_HUGE_SHIFT & libc::MAP_HUGE_MASK {
        _ if flags & libc::MAP_HUGETLB == 0 => bytes,
        0 => bytes.next_multiple_of(1 << USUAL_HUGE_BITS),
        bits => bytes.next_multiple_of(1 << bits),
    }
}

pub use mmap as mmap64;

pub unsafe extern "C" fn mmap(
    hint: Pointer,
    bytes: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
) -> Pointer {
    let (start, is_followed) = (Registers::here(), is_followed());
    let Some(mmap) = next::MMAP.get() else { return MAP_FAILED };
    // SAFETY: the caller's promise.
    let mapped = Waiting::new(unsafe { mmap(hint, bytes, access, flags, file, offset) });
    if is_followed && mapped.get() != MAP_FAILED {
        record(stack_from(&start), |recorder| {
            add(recorder, pages(mapped.get(), mapped_bytes(bytes, flags)), access, flags, file);
        });
    }
    mapped.take()
}

fn add(recorder: &mut Recorder<'_>, range: Range<usize>, access: c_int, flags: c_int, file: c_int) {
    let file =
        if flags & libc::MAP_ANONYMOUS == 0 { sys::mapped_file(file) } else { MappedFile::None };
    let mut intervals = MAPPINGS.lock();
    // Unless the map is fixed, whatever is recorded there was unmapped already.
    let origin = match intervals.clear(range.clone(), |_| true, recorder.caller) {
        Some(reservation) if flags & libc::MAP_FIXED != 0 => reservation,
        _ => MapCall::new(range.start),
    };
    let label = match file {
        // A device's memory counts in its own domain.
        MappedFile::Device => return,
        _ if gpu::is_backing_store(range.len()) => return,
        MappedFile::Named(path) => Some(path.into()),
        MappedFile::None => None,
    };
    let mut domain = (!InnerCall::is_under_way()).then(|| domain_for(label.is_some())).flatten();
    domain.take_if(|it| owners::owner_of(recorder.site(it, SiteRole::Stack)) == Role::Allocator);
    let mut new = Interval { addresses: range, origin, domain, label, block: None };
    if access != PROT_NONE {
        count(recorder, &mut new);
    }
    intervals.insert(new);
}

pub unsafe extern "C" fn munmap(start: Pointer, bytes: usize) -> c_int {
    // The address waits until the record is gone, so that a scan meanwhile finds the mapping held.
    let (start, is_followed, latest) = (Waiting::new(start), is_followed(), MapCall::latest());
    let _under_way = Unmapping::begin();
    // SAFETY: the caller's promise.
    let result = next::MUNMAP.get().map_or(-1, |munmap| unsafe { munmap(start.get(), bytes) });
    if is_followed && result == 0 {
        if matches!(route::get(), Route::Busy | Route::UnscannedArena) {
            // A signal handler has interrupted the tracker.
            let arguments = [start.get().addr() as u64, bytes as u64, latest];
            sys::keeping_errno(|| deferred::push(forget_later, arguments));
        } else {
            forget(&start, bytes, latest);
        }
    }
    start.take();
    result
}

fn forget_later([start, bytes, latest]: deferred::Arguments) {
    let start = Waiting::new(start as Pointer);
    forget(&start, bytes as usize, latest);
    start.take();
}

/// Forgets what was unmapped. Another thread may have been given those addresses since, but then its
/// mapping's origin is later than `latest`.
fn forget(start: &Waiting<c_void>, bytes: usize, latest: u64) {
    record(None, |recorder| {
        let is_old = |it: &Interval| it.origin.serial <= latest;
        MAPPINGS.lock().clear(pages(start.get(), bytes), is_old, recorder.caller);
    });
}

pub unsafe extern "C" fn mprotect(address: Pointer, bytes: usize, access: c_int) -> c_int {
    let address = Waiting::new(address);
    let (start, is_followed) = (Registers::here(), is_followed() && !InnerCall::is_under_way());
    // SAFETY: the caller's promise.
    let result = next::MPROTECT
        .get()
        .map_or(-1, |mprotect| unsafe { mprotect(address.get(), bytes, access) });
    if is_followed && result == 0 && bytes > 0 {
        let is_used = access != PROT_NONE;
        record(is_used.then_some(&start), |recorder| {
            let mut intervals = MAPPINGS.lock();
            for mut interval in
                intervals.take(pages(address.get(), bytes), !is_used, |it| it.domain.is_some())
            {
                if is_used {
                    count(recorder, &mut interval);
                } else {
                    interval.uncount(recorder.caller);
                }
                intervals.insert(interval);
            }
        });
    }
    address.take();
    result
}

pub unsafe extern "C" fn mremap(
    old: Pointer,
    old_bytes: usize,
    bytes: usize,
    flags: c_int,
    target: Pointer,
) -> Pointer {
    let old = Waiting::new(old);
    let (start, is_followed, latest) = (Registers::here(), is_followed(), MapCall::latest());
    let Some(mremap) = next::MREMAP.get() else { return MAP_FAILED };
    // This comes first, because afterwards another thread may be given the old addresses.
    let describe = |_: &mut Recorder<'_>| MAPPINGS.lock().at(old.get().addr()).cloned();
    let before = is_followed.then(|| record(None, describe)).flatten().flatten();
    let _under_way = Unmapping::begin();
    // SAFETY: the caller's promise.
    let moved = Waiting::new(unsafe { mremap(old.get(), old_bytes, bytes, flags, target) });
    if !is_followed || moved.get() == MAP_FAILED {
        old.take();
        return moved.take();
    }
    record(stack_from(&start), |recorder| {
        let (old, moved) = (old.get(), moved.get());
        let (mut intervals, range) = (MAPPINGS.lock(), pages(moved, bytes));
        // An old size of 0 makes a second mapping of the same pages, and the old one stays.
        if old_bytes != 0 && flags & libc::MREMAP_DONTUNMAP == 0 {
            let is_old = |it: &Interval| it.origin.serial <= latest;
            intervals.clear(pages(old, old_bytes), is_old, recorder.caller);
        }
        let replaced = intervals.clear(range.clone(), |_| true, recorder.caller);
        let Some(before) = before else { return };
        let origin = match replaced {
            Some(reservation) if flags & libc::MREMAP_FIXED != 0 => reservation,
            _ if moved == old && bytes <= old_bytes => before.origin,
            _ => MapCall::new(range.start),
        };
        let mut new = Interval { addresses: range, origin, ..before };
        if new.block.take().is_some() {
            count(recorder, &mut new);
        }
        intervals.insert(new);
    });
    old.take();
    moved.take()
}
