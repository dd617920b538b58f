//! The launcher's two variables. They are taken out of the program's environment, so that neither it nor its
//! children see them, and put back for a program that it becomes by `exec`.

use super::next::Strings;
use crate::host::Launch;
use once_cell::race::OnceBox;
use std::ffi::{CStr, CString, c_char};

const PRELOAD: &[u8] = b"LD_PRELOAD=";

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

struct Carried {
    pid: u32,
    library: Vec<u8>,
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
pub fn take_out(follows_exec: bool) {
    // SAFETY: no thread changes the environment before `main`.
    let all: Vec<&'static CStr> = unsafe { each(current()) }.collect();
    let is_launch = |variable: &CStr| name_of(variable) == Launch::VARIABLE.to_bytes();
    let (mut kept, mut library) = (Vec::new(), None);
    for &variable in all.iter().filter(|it| !is_launch(it)) {
        // The launcher has put its library first.
        let mut libraries = variable
            .to_bytes()
            .strip_prefix(PRELOAD)
            .unwrap_or_default()
            .splitn(2, |&it| it == b':');
        match libraries.next().filter(|first| first.ends_with(b"/memledger-preload")) {
            Some(own) => {
                library = Some(own.to_vec());
                kept.extend(
                    libraries.next().map(|rest| joined(&[PRELOAD, rest]).into_raw().cast_const()),
                );
            }
            None => kept.push(variable.as_ptr()),
        }
    }
    let (Some(library), true) = (library, all.iter().any(|it| is_launch(it))) else { return };
    kept.resize(all.len(), std::ptr::null());
    // SAFETY: the list has that many places before its null.
    unsafe { environ.copy_from_nonoverlapping(kept.as_ptr(), kept.len()) };
    if follows_exec {
        let variables =
            all.into_iter().filter(|it| is_launch(it) || name_of(it).starts_with(b"MEMLEDGER_"));
        let variables = variables.map(CString::from).collect();
        CARRIED.get_or_init(|| Box::new(Carried { pid: std::process::id(), library, variables }));
    }
}

/// Whether an `exec` by this process is to be followed. It is safe to ask between `vfork` and `exec`.
pub fn is_followed() -> bool {
    CARRIED.get().is_some_and(|carried| carried.pid == std::process::id())
}

/// The `given` variables, with the launcher's and with the settings that they lack.
pub fn put_back<'a>(given: impl Iterator<Item = &'a CStr>) -> Vec<CString> {
    let mut all: Vec<_> = given.map(CString::from).collect();
    let Some(carried) = CARRIED.get() else { return all };
    for variable in &carried.variables {
        if all.iter().all(|given| name_of(given) != name_of(variable)) {
            all.push(variable.clone());
        }
    }
    let others = all.extract_if(.., |it| it.to_bytes().starts_with(PRELOAD)).last();
    all.push(match others {
        Some(others) => {
            joined(&[PRELOAD, &carried.library, b":", &others.to_bytes()[PRELOAD.len()..]])
        }
        None => joined(&[PRELOAD, &carried.library]),
    });
    all
}
