//! Whose code made a captured block. What a driver, the loader, a preloaded allocator or Python allocates
//! for itself is counted, but is never the program's leak.
//!
//! A frame is judged by the module that it was in when its stack was stored, not by its address. So the
//! blocks that a closed driver left behind stay its own, and a library that takes its place inherits none.

#![deny(unsafe_code)]

use crate::ledger::ids::SiteId;
use crate::ledger::sites;
use crate::modules::{self, Role};

fn frames_of(site: SiteId) -> impl Iterator<Item = (u64, u32)> {
    sites::get(site).into_iter().flat_map(|site| site.stack().frames())
}

/// The number of the module that called the captured function. A stack starts at that call's return address.
pub fn calling_module(site: SiteId) -> Option<u32> {
    let callers = frames_of(site);
    #[cfg(can_capture)]
    let callers = callers.filter(|frame| !crate::sys::wiping_call::is_its_frame(frame.0 as usize));
    let mut modules = callers.map(|(_, module)| module);
    modules.find(|&module| modules::role(module) != Role::Tracker)
}

pub fn caller_of(site: SiteId) -> Role {
    calling_module(site).map_or(Role::Users, modules::role)
}

/// A site's blocks are a driver's if one is anywhere on its stack, and otherwise its caller's.
pub fn owner_of(site: SiteId) -> Role {
    let is_drivers = frames_of(site).any(|(_, module)| modules::role(module) == Role::Driver);
    if is_drivers { Role::Driver } else { caller_of(site) }
}
