//! The launcher's two variables. They are taken out of the program's environment, so that neither it nor its
//! children see them, and put back for a program that it becomes by `exec`.

use super::next::Strings;
use crate::host::Launch;
use once_cell::race::OnceBox;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

const PRELOAD: &[u8] = b"LD_PRELOAD=";
/// It lists the settings that were put back for the tracker alone.
const ADDED: &[u8] = b"_MEMLEDGER_ADDED=";

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

struct Carried {
    pid: u32,
    library: CString,
    /// The launcher's instructions and the settings, each as `NAME=value`.
    variables: Vec<CString>,
}

static CARRIED: OnceBox<Carried> = OnceBox::new();

pub fn current() -> Strings {
    // SAFETY: only the pointer is read.
    unsafe { environ }
}

/// # Safety
/// The list is null or ends in null, and it and its C strings live for `'a`.
pub unsafe fn each<'a>(list: Strings) -> impl Iterator<Item = &'a CStr> {
    // SAFETY: the caller's promise.
    (0..).map_while(move |index| unsafe {
        Some(CStr::from_ptr(list.as_ref().map(|_| *list.add(index))?.as_ref()?))
    })
}

fn name_of(variable: &CStr) -> &[u8] {
    variable.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

fn joined(parts: &[&[u8]]) -> CString {
    CString::new(parts.concat()).unwrap_or_default()
}

/// Call it before `main`. The list is changed in place, since a shell has an `unsetenv` of its own, which
/// would not work yet, and takes its variables from `main`'s third argument.
pub fn take_out() {
    // SAFETY: no thread changes the environment before `main`.
    let all: Vec<&'static CStr> = unsafe { each(current()) }.collect();
    let value_of = |start: &[u8]| all.iter().find_map(|it| it.to_bytes().strip_prefix(start));
    let launch = value_of(&[Launch::VARIABLE.to_bytes(), b"="].concat());
    // With `--children` the variables are passed on.
    let Some(Launch { pid: Some(pid), .. }) =
        launch.and_then(|it| Launch::from_value(OsStr::from_bytes(it)))
    else {
        return;
    };
    let (own, others): (Vec<_>, Vec<_>) =
        (value_of(PRELOAD).unwrap_or_default().split(|&it| it == b':'))
            .partition(|library| library.ends_with(b"/memledger-preload"));
    let Some(library) = own.first() else { return };
    let is_launch = |variable: &CStr| name_of(variable) == Launch::VARIABLE.to_bytes();
    let added = value_of(ADDED).unwrap_or_default().split(|&it| it == b',');
    let mut kept = Vec::new();
    for &variable in all.iter().filter(|it| !is_launch(it) && !it.to_bytes().starts_with(ADDED)) {
        if variable.to_bytes().starts_with(PRELOAD) {
            let rest = || joined(&[PRELOAD, &others.join(&b':')]).into_raw().cast_const();
            kept.extend((!others.is_empty()).then(rest));
        } else if added.clone().all(|name| name != name_of(variable)) {
            kept.push(variable.as_ptr());
        }
    }
    kept.resize(all.len(), std::ptr::null());
    // SAFETY: the list has that many places before its null.
    unsafe { environ.copy_from_nonoverlapping(kept.as_ptr(), kept.len()) };
    let variables = all.iter().filter(|it| is_launch(it) || name_of(it).starts_with(b"MEMLEDGER_"));
    let variables = variables.map(|&it| it.into()).collect();
    CARRIED.get_or_init(|| Box::new(Carried { pid, library: joined(&[library]), variables }));
}

/// Whether the loader would still find the library, as it may not after `setuid` or `chroot`.
pub fn can_preload() -> bool {
    // SAFETY: the path is a C string.
    CARRIED.get().is_some_and(|it| unsafe { libc::access(it.library.as_ptr(), libc::R_OK) } == 0)
}

/// Whether an `exec` by this process is to be followed. It is safe to ask between `vfork` and `exec`.
pub fn is_followed() -> bool {
    CARRIED.get().is_some_and(|carried| carried.pid == std::process::id())
}

/// The `given` variables, with the launcher's and with the settings that they lack.
pub fn put_back<'a>(given: impl Iterator<Item = &'a CStr>) -> Vec<CString> {
    let mut all: Vec<_> = given.map(CString::from).collect();
    let Some(carried) = CARRIED.get() else { return all };
    let is_missing = |it: &&CString| all.iter().all(|given| name_of(given) != name_of(it));
    let missing: Vec<_> = carried.variables.iter().filter(is_missing).collect();
    let names: Vec<_> = missing.iter().map(|it| name_of(it)).collect();
    all.extend(missing.into_iter().cloned().chain([joined(&[ADDED, &names.join(&b',')])]));
    let others = all.extract_if(.., |it| it.to_bytes().starts_with(PRELOAD)).last();
    all.push(match others {
        Some(others) => joined(&[
            PRELOAD,
            carried.library.to_bytes(),
            b":",
            &others.to_bytes()[PRELOAD.len()..],
        ]),
        None => joined(&[PRELOAD, carried.library.to_bytes()]),
    });
    all
}
