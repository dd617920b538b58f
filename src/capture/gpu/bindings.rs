//! Which of a driver's functions are captured, and what stands in for each.

use super::{CallHandler, cuda_functions, thunks, vulkan};
use crate::config;
use crate::settings::sources::Source;
use crate::sys::symbols;
use std::ffi::{CStr, c_void};

pub(super) fn handler_for(name: &CStr) -> Option<CallHandler> {
    match name.to_bytes() {
        name @ [b'c', b'u', ..] if config::captures(Source::Cuda) => {
            cuda_functions::handler_for_symbol(name)
        }
        name @ [b'v', b'k', ..] if config::captures(Source::Vulkan) => vulkan::handler_for(name),
        _ => None,
    }
}

/// Whether `name` is a driver's function that capture has to see.
pub fn is_captured(name: &CStr) -> bool {
    handler_for(name).is_some()
}

/// Finds the other functions that the handlers call. False if `real` is not to be captured.
pub(super) fn prepare(
    name: &CStr,
    real: *mut c_void,
    look_up: &dyn Fn(&CStr) -> *mut c_void,
) -> bool {
    if name.to_bytes().starts_with(b"cu") {
        cuda_functions::prepare(look_up);
        return true;
    }
    // The loader looks up the same names in layers and drivers.
    let is_loader = symbols::is_in_module_named(real, "libvulkan.so");
    is_loader.then(|| vulkan::prepare(look_up)).is_some()
}

/// What a module that links the driver is to call for `name`. `target` is what it calls now, if the
/// loader has looked that up.
pub fn for_import(name: &CStr, target: Option<usize>) -> Option<usize> {
    let driver =
        if name.to_bytes().starts_with(b"vk") { c"libvulkan.so.1" } else { c"libcuda.so.1" };
    let look_up = |name: &CStr| match (symbols::next_definition(name), target) {
        (global, _) if !global.is_null() => global,
        // The driver was loaded for a plug-in alone.
        (_, Some(target)) => symbols::near(target as *const c_void, name),
        (_, None) => symbols::in_loaded_library(driver, name),
    };
    if target.is_some_and(|target| target == 0 || thunks::is_thunk(target as *mut c_void)) {
        return None;
    }
    let (handler, real) = (handler_for(name)?, look_up(name));
    let is_the_drivers = !real.is_null() && target.is_none_or(|target| target == real.addr());
    (is_the_drivers && prepare(name, real, &look_up)).then(|| thunks::bind(real, handler).addr())
}
