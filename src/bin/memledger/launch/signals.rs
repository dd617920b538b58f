//! Leaving a program's signals as they would be without the launcher.

use crate::Outcome;
use std::ffi::c_int;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::OnceLock;

/// Those that are passed on to a child. A terminal sends its own to the child directly.
const FORWARDED: [c_int; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];
/// Rust's runtime changes the first before `main`, and waiting for a child needs the second's default.
const CHANGED: [c_int; 2] = [libc::SIGPIPE, libc::SIGCHLD];

/// The signal mask that this process was started with, and whether it ignored each of [`CHANGED`].
static AT_START: OnceLock<(libc::sigset_t, [bool; 2])> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_start;

extern "C" fn note_start() {
    // SAFETY: all zeros is an action, and a null pointer changes nothing.
    let is_ignored = |signal| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    };
    AT_START.get_or_init(|| (change_mask(libc::SIG_BLOCK, &set_of([])), CHANGED.map(is_ignored)));
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: all zeros is the empty set.
    let mut set = unsafe { std::mem::zeroed() };
    // SAFETY: the set is valid.
    signals.into_iter().for_each(|signal| _ = unsafe { libc::sigaddset(&mut set, signal) });
    set
}

/// Returns the mask as it was.
fn change_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut old = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut old) };
    old
}

fn set_ignored(signal: c_int, is_ignored: bool) {
    // SAFETY: neither action runs any code.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Has `command` start with the signals that this process started with.
pub fn restore_in(command: &mut Command) {
    let Some(&(mask, were_ignored)) = AT_START.get() else { return };
    let restore = move || {
        CHANGED
            .into_iter()
            .zip(were_ignored)
            .for_each(|(signal, is_ignored)| set_ignored(signal, is_ignored));
        change_mask(libc::SIG_SETMASK, &mask);
        Ok(())
    };
    // SAFETY: it makes only calls that are safe between `fork` and `exec`.
    unsafe { command.pre_exec(restore) };
}

/// Runs `command` as a child, and passes on to it the signals that other processes send to this one.
pub fn run_to_its_end(command: &mut Command) -> Outcome<ExitStatus> {
    let awaited = set_of(FORWARDED.into_iter().chain([libc::SIGCHLD]));
    set_ignored(libc::SIGCHLD, false);
    let mask = change_mask(libc::SIG_BLOCK, &awaited);
    let mut child = command
        .spawn()
        .map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    loop {
        // SAFETY: all zeros is a description, and both pointers are valid.
        let (signal, about) = unsafe {
            let mut about = std::mem::zeroed();
            (libc::sigwaitinfo(&awaited, &mut about), about)
        };
        // SAFETY: this only asks. A terminal that hangs up tells only the leader of its session.
        let is_hang_up = signal == libc::SIGHUP && unsafe { libc::getsid(0) == libc::getpid() };
        if is_hang_up || FORWARDED.contains(&signal) && about.si_code <= libc::SI_USER {
            // SAFETY: the child has not been waited for, so the id is still its own.
            unsafe { libc::kill(child.id() as i32, signal) };
        } else if signal == libc::SIGCHLD
            && let Some(status) = child.try_wait()?
        {
            change_mask(libc::SIG_SETMASK, &mask);
            return Ok(status);
        }
    }
}

/// Ends as a child did, by its signal or with its status. `instead_of_zero` takes the place of a success.
pub fn end_like(status: ExitStatus, instead_of_zero: u8) -> ExitCode {
    let Some(signal) = status.signal() else {
        return status
            .code()
            .filter(|&code| code != 0)
            .map_or(instead_of_zero, |code| code as u8)
            .into();
    };
    set_ignored(signal, false);
    change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
    // SAFETY: the limit is valid. A core of this process would replace the child's.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::raise(signal);
    }
    (128 + signal as u8).into()
}
