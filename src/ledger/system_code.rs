//! Telling the code of drivers, the dynamic loader and a preloaded allocator. What these allocate for
//! themselves is counted, but is never the program's leak.
//!
//! A frame is judged by the library that it was in when its stack was stored, not by its address. So the
//! blocks that a closed driver left behind stay its own, and a library that takes its place inherits none.

#![deny(unsafe_code)]
#![cfg_attr(not(can_capture), allow(dead_code))]

use super::ids::SiteId;
use super::sites;
use crate::stack;
use crate::sys::{self, LoadedModule};
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Program,
    Driver,
    Loader,
    Allocator,
}

const OWNERS: [Owner; 4] = [Owner::Program, Owner::Driver, Owner::Loader, Owner::Allocator];

/// Libraries whose memory is a GPU driver's own, by a part of their file's name.
const DRIVERS: [&str; 13] = [
    "libvulkan",
    "libVkLayer",
    "libvk_swiftshader",
    "amdvlk",
    "libcuda.so",
    "libnvidia-",
    "libEGL",
    "libGLX",
    "libGL.so",
    "libGLdispatch",
    "libgallium",
    "_dri.so",
    "libdrm",
];

static MALLOC_ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// Says where the `malloc` lies that serves the process.
pub fn set_allocator(address: usize) {
    MALLOC_ADDRESS.store(address, Relaxed);
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

pub fn is_driver(path: &str) -> bool {
    DRIVERS.iter().any(|driver| file_name(path).contains(driver))
}

pub fn is_loader(path: &str) -> bool {
    ["ld-linux", "ld-2."].iter().any(|name| file_name(path).starts_with(name))
}

fn owner_of_module(module: &LoadedModule) -> Owner {
    if is_driver(&module.path) {
        Owner::Driver
    } else if is_loader(&module.path) {
        Owner::Loader
    } else if module.addresses.contains(&MALLOC_ADDRESS.load(Relaxed)) {
        Owner::Allocator
    } else {
        Owner::Program
    }
}

/// Number 0 is the code that stays loaded, which is the program's and the C library's.
fn owner_of_library(number: u32) -> Owner {
    /// By number, 1 more than the owner's index in `OWNERS`, or 0.
    static KNOWN: [AtomicU8; 1024] = [const { AtomicU8::new(0) }; _];
    let known = KNOWN.get(number as usize);
    if let Some(index @ 1..) = known.map(|known| known.load(Relaxed)) {
        return OWNERS[usize::from(index) - 1];
    }
    let Some(owner) = stack::library(number).map(owner_of_module) else { return Owner::Program };
    known.inspect(|known| known.store(owner as u8 + 1, Relaxed));
    owner
}

/// The frame that called a captured function. A captured call's stack starts in that function.
fn caller_of(site: SiteId) -> Option<(u64, u32)> {
    let callers = sites::get(site)?.stack().frames().skip(1);
    #[cfg(can_capture)]
    let callers = callers.filter(|frame| !sys::wiping_call::is_its_frame(frame.0 as usize));
    { callers }.next()
}

pub fn is_called_by_library(site: SiteId) -> bool {
    caller_of(site).is_some_and(|(address, _)| sys::offset_in_program(address as usize).is_none())
}

/// Whose blocks a captured site makes: a driver's if one is anywhere on its stack, or else its caller's.
pub fn owner_of(site: SiteId) -> Owner {
    let mut frames = sites::get(site).into_iter().flat_map(|site| site.stack().frames());
    if frames.any(|(_, library)| owner_of_library(library) == Owner::Driver) {
        return Owner::Driver;
    }
    caller_of(site).map_or(Owner::Program, |(_, library)| owner_of_library(library))
}
