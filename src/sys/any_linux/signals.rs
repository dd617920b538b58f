//! Catching signals. Everything but [`spawn_with_signals_blocked`] is async-signal-safe.

use std::ffi::c_int;
use std::ptr;

/// The signals that can request a report. [`KILLS`] has those that ask the program to end.
pub const DUMPS: [(&str, c_int); 4] = [
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("HUP", libc::SIGHUP),
    ("QUIT", libc::SIGQUIT),
];
pub const KILLS: [(&str, c_int); 2] = [("INT", libc::SIGINT), ("TERM", libc::SIGTERM)];

pub type Handler = extern "C" fn(c_int);

fn action_of(signal: c_int) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::sigaction(signal, ptr::null(), &mut action) };
    action.sa_sigaction
}

fn set_action(signal: c_int, handler: libc::sighandler_t, flags: c_int) {
    // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESTART | flags);
    // SAFETY: the pointer is valid for the call, and the handler is the default or a `Handler`.
    unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
}

/// Whether the signal is neither handled nor ignored.
pub fn is_unclaimed(signal: c_int) -> bool {
    action_of(signal) == libc::SIG_DFL
}

/// Installs `handler`. The signal is blocked while it runs, so a flood cannot overflow the stack.
pub fn catch(signal: c_int, handler: Handler) {
    set_action(signal, handler as libc::sighandler_t, 0);
}

/// Installs `handler`, which may be entered again while it runs.
pub fn catch_nested(signal: c_int, handler: Handler) {
    set_action(signal, handler as libc::sighandler_t, libc::SA_NODEFER);
}

pub fn is_caught_by(signal: c_int, handler: Handler) -> bool {
    action_of(signal) == handler as libc::sighandler_t
}

/// Ends the process by the signal's default action. PID 1, as in a container, survives this.
pub fn die_by(signal: c_int) {
    set_action(signal, libc::SIG_DFL, 0);
    // SAFETY: all zeros is the empty set, and the pointers are valid for the calls.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::raise(signal);
    }
}

/// Starts a thread that has every signal blocked, and so takes none that is meant for the program.
pub fn spawn_with_signals_blocked(work: fn()) -> bool {
    // SAFETY: all zeros is a valid `sigset_t`.
    let (mut all, mut old) = unsafe { std::mem::zeroed() };
    // SAFETY: both sets are valid.
    unsafe {
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
    }
    let started = crate::sys::spawn_detached(work);
    // SAFETY: the set is valid.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &old, ptr::null_mut()) };
    started
}

/// Marks the calling thread as the tracker's, and names it for `top` and debuggers.
pub fn name_thread(name: &std::ffi::CStr) {
    crate::sys::local::get().is_own_thread.set(true);
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}
