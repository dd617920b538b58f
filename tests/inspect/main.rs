//! `memledger inspect` and `memledger watch`, on a program that runs.
#![cfg_attr(not(glibc), allow(unused))]

#[path = "../support/mod.rs"]
mod support;

#[cfg(glibc)]
mod asking;

#[cfg(glibc)]
use asking::*;

// The setting is in the code too, since a setuid program ignores the variables.
memledger::install!(settings = memledger::Settings::new().listen(true));

#[cfg(not(glibc))]
fn main() {}

#[cfg(glibc)]
support::main! {
    programs: [serves, serves_as_a_daemon],
    tests: [
        a_running_program_answers_in_both_modes_and_goes_on,
        a_program_that_does_not_listen_is_told_how,
        a_daemon_can_be_asked,
        bad_clients_do_no_harm,
        a_program_under_the_launcher_can_be_asked,
    ],
    ignored: [
        a_program_in_a_container_can_be_asked = "needs root",
        another_user_cannot_ask = "needs root",
        a_setuid_program_does_not_listen = "needs root",
    ],
}
