//! The `exec` family. The launched process takes the tracker along, and any other passes the call on as it is.

use super::next::{self, Strings};
use super::{environment, programs};
use crate::internal::route::{self, InnerCall};
use crate::internal::{self, ArenaKind};
use crate::lifecycle::outputs;
use crate::sys;
use std::arch::naked_asm;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Calls `exec` with the variables that the new program is to have. `find` gives its file.
///
/// # Safety
/// `variables` is null, or a list of C strings that ends in null.
unsafe fn follow(
    find: impl FnOnce() -> Option<PathBuf>,
    variables: Strings,
    exec: impl FnOnce(Strings) -> c_int,
) -> c_int {
    if !environment::is_followed() {
        return exec(variables);
    } else if route::get().is_inside() {
        sys::write_stderr_plainly(
            "memledger: there will be no report: a signal handler called `exec` inside the tracker\n",
        );
        return exec(variables);
    }
    let prepare = || {
        let _uncaptured = InnerCall::begin();
        let unreadable = || Err("the program can no longer read memledger's library".into());
        let check = |path: PathBuf| {
            if environment::can_preload() { programs::check(&path) } else { unreadable() }
        };
        if let Some(Err(why)) = find().map(check) {
            outputs::warn(&format!("there will be no report: {why}"));
            return None;
        }
        // SAFETY: the caller's promise.
        let all = environment::put_back(unsafe { environment::each(variables) });
        let list: Vec<_> = all.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
        Some((all, list))
    };
    let prepared = internal::with_arena(ArenaKind::Unscanned, prepare);
    let result = exec(prepared.as_ref().map_or(variables, |(_, list)| list.as_ptr()));
    sys::keeping_errno(|| drop(prepared));
    result
}

/// # Safety
/// `path` is null or a C string.
unsafe fn name<'a>(path: *const c_char) -> Option<&'a OsStr> {
    // SAFETY: the caller's promise.
    (!path.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()))
}

pub unsafe extern "C" fn execve(
    path: *const c_char,
    arguments: Strings,
    variables: Strings,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        follow(
            || Some(name(path)?.into()),
            variables,
            |all| next::EXECVE.get()(path, arguments, all),
        )
    }
}

pub unsafe extern "C" fn execvpe(
    file: *const c_char,
    arguments: Strings,
    variables: Strings,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        follow(
            || programs::find(name(file)?),
            variables,
            |all| next::EXECVPE.get()(file, arguments, all),
        )
    }
}

pub unsafe extern "C" fn fexecve(file: c_int, arguments: Strings, variables: Strings) -> c_int {
    let find = || Some(format!("/proc/self/fd/{file}").into());
    // SAFETY: the caller's promise.
    unsafe { follow(find, variables, |all| next::FEXECVE.get()(file, arguments, all)) }
}

pub unsafe extern "C" fn execv(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { execve(path, arguments, environment::current()) }
}

pub unsafe extern "C" fn execvp(file: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { execvpe(file, arguments, environment::current()) }
}

/// The variables follow the null that ends the arguments.
unsafe extern "C" fn execv_with_variables(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        execve(path, arguments, (*arguments.add(environment::each(arguments).count() + 1)).cast())
    }
}

/// Defines a function that takes its arguments one by one. It stores those that came in registers just
/// below those that came on the stack, which makes them the list that `$function` takes.
macro_rules! with_a_list {
    ($($name:ident => $function:ident),*) => {$(
        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() -> c_int {
            naked_asm!(
                "pop r11; push r9; push r8; push rcx; push rdx; push rsi",
                "mov rsi, rsp; push r11",
                "call {function}",
                "pop r11; add rsp, 40; push r11; ret",
                function = sym $function,
            )
        }

        #[cfg(target_arch = "aarch64")]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() -> c_int {
            naked_asm!(
                "stp x29, x30, [sp, #-80]!",
                "str x1, [sp, #24]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
                "add x1, sp, #24",
                "bl {function}",
                "ldp x29, x30, [sp], #80; ret",
                function = sym $function,
            )
        }
    )*};
}

with_a_list!(execl => execv, execlp => execvp, execle => execv_with_variables);
