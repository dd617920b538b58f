//! Programs that listen, and their clients.

use crate::support::started::{Started, eventually};
use crate::support::{self, Program, assert_says, program, program_under, sites_in};
use memledger::Report;
use memledger::report::LeakStatus;
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, thread};

static CACHE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

#[inline(never)]
fn lose_block() {
    std::mem::forget(black_box(vec![1u8; 1000]));
}

pub fn serves() {
    thread::spawn(|| (0..10_000).for_each(|_| lose_block())).join().unwrap();
    black_box(&CACHE).lock().unwrap().extend((0..5000).map(|_| vec![1; 2008]));
    println!("{}", std::process::id());
    while !Path::new("go").exists() {
        thread::sleep(Duration::from_millis(5));
    }
}

/// As daemons do, it closes every descriptor that it does not know, and leaves its parent.
pub fn serves_as_a_daemon() {
    // SAFETY: the program has no thread of its own, and uses none of those descriptors.
    unsafe {
        (3..1024).for_each(|descriptor| _ = libc::close(descriptor));
        if libc::fork() != 0 {
            libc::wait(std::ptr::null_mut());
            libc::_exit(0);
        }
    }
    serves();
}

fn listening(program: Program, mode: &str) -> Started {
    program.env("MEMLEDGER_LISTEN", "on").env("MEMLEDGER_MODE", mode).start()
}

fn command(name: &str, pid: u32) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_memledger"));
    command.args([name, &pid.to_string()]);
    command
}

#[track_caller]
fn inspect(pid: u32) -> Report {
    let output = command("inspect", pid).args(["--format", "json"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    Report::read(&output.stdout[..]).unwrap()
}

#[track_caller]
fn assert_right(report: &Report) {
    assert_eq!(
        (report.leaks.status, report.process.at_exit),
        (LeakStatus::Complete, false),
        "{report}"
    );
    // Chunks of both sizes have no spare bytes. Without wiping, a stale pointer may hide a few.
    assert!((9_990_000..=10_000_064).contains(&report.leaks.suspect_bytes()), "{report}");
    assert!(sites_in(report, "lose_block").iter().any(|site| site.current_bytes > 0), "{report}");
    let cache = &report.roots[0];
    assert!(cache.name.ends_with("CACHE") && cache.retained_bytes >= 5000 * 2008, "{report}");
}

#[track_caller]
fn assert_fails(output: Output, phrase: &str) {
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    assert_says(&String::from_utf8_lossy(&output.stderr), &[phrase]);
}

fn finish(started: Started) {
    fs::write(started.folder().join("go"), "").unwrap();
    assert!(started.wait().succeeded().report().process.at_exit);
}

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub fn a_running_program_answers_in_both_modes_and_goes_on() {
    for mode in ["full", "sampled"] {
        let started = listening(program("serves"), mode);
        assert_right(&inspect(started.pid()));
        let summary = command("inspect", started.pid()).output().unwrap().stdout;
        assert_says(&String::from_utf8_lossy(&summary), &["Leaked", "lose_block", "CACHE"]);
        let screens =
            command("watch", started.pid()).args(["--count", "2"]).output().unwrap().stdout;
        assert_eq!(String::from_utf8_lossy(&screens).matches("Live now:").count(), 2);

        let pid = started.pid();
        let quiet = program("serves").env("MEMLEDGER_LISTEN", "off").start();
        let descriptors = |pid| entries(format!("/proc/{pid}/fd")).len();
        assert_eq!(descriptors(pid), descriptors(quiet.pid()), "the program sees no descriptor");
        let prefix = format!("/dev/shm/.memledger-{pid}-");
        assert!(!entries("/dev/shm").iter().any(|it| it.to_string_lossy().starts_with(&prefix)));
        assert_eq!(started.read("stderr"), "");
        finish(started);
    }
}

pub fn a_program_that_does_not_listen_is_told_how() {
    let started = program("serves").env("MEMLEDGER_LISTEN", "off").start();
    for name in ["inspect", "watch"] {
        assert_fails(command(name, started.pid()).output().unwrap(), "MEMLEDGER_LISTEN=on");
    }
    assert_fails(command("inspect", i32::MAX as u32).output().unwrap(), "there is no process");
    finish(started);
}

pub fn a_daemon_can_be_asked() {
    let started = listening(program("serves_as_a_daemon"), "sampled");
    assert_right(&inspect(started.read("stdout").trim().parse().unwrap()));
    fs::write(started.folder().join("go"), "").unwrap();
    started.wait().succeeded();
}

fn socket_of(pid: u32) -> PathBuf {
    let all =
        entries(format!("/proc/{pid}/task")).into_iter().flat_map(|it| entries(it.join("fd")));
    let is_it =
        |it: &PathBuf| it.read_link().is_ok_and(|it| it.ends_with("memledger.sock (deleted)"));
    all.into_iter().find(is_it).unwrap()
}

pub fn bad_clients_do_no_harm() {
    let started = listening(program("serves"), "sampled");
    let socket = socket_of(started.pid());
    let client = |question: &[u8]| {
        let mut stream = UnixStream::connect(&socket).unwrap();
        let _ = stream.write_all(question);
        stream
    };
    let (mut silent, mut noisy, _deaf) = (client(b""), client(&[b'x'; 9999]), client(b"i"));
    (0..20).for_each(|_| drop(client(b"i")));
    thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| assert_right(&inspect(started.pid())))))
    });
    assert_eq!([&mut silent, &mut noisy].map(|it| it.read(&mut [0]).unwrap_or(0)), [0, 0]);
    // The program ends while a question is being answered.
    let _last = client(b"i");
    finish(started);
}

pub fn a_program_in_a_container_can_be_asked() {
    let runner = "unshare --user --map-root-user --pid --fork --kill-child --net --mount-proc";
    let started = listening(program_under(runner, "serves"), "sampled");
    let report = inspect(started.pid());
    assert_right(&report);
    assert_eq!(report.process.pid, Some(1));
    finish(started);
}

const NOBODY: u32 = 65534;

/// A copy that any user can run.
fn copy_of(path: impl AsRef<Path>, folder: &Path, mode: u32) -> PathBuf {
    use std::os::unix::fs::PermissionsExt;
    let copy = folder.join(path.as_ref().file_name().unwrap());
    // Another thread's child could inherit the open file, and so keep it from being run.
    assert!(Command::new("cp").arg(path.as_ref()).arg(&copy).status().unwrap().success());
    fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    fs::set_permissions(&copy, fs::Permissions::from_mode(mode)).unwrap();
    copy
}

pub fn another_user_cannot_ask() {
    let started = listening(program("serves"), "sampled");
    let mut other = Command::new(copy_of(env!("CARGO_BIN_EXE_memledger"), started.folder(), 0o755));
    other.args(["inspect", &started.pid().to_string()]).uid(NOBODY);
    assert_fails(other.output().unwrap(), "only by its own user or root");
    finish(started);
}

pub fn a_setuid_program_does_not_listen() {
    let mut program = program("serves");
    let copy = copy_of(std::env::current_exe().unwrap(), program.folder.path(), 0o4755);
    let mut setuid = Command::new(copy);
    setuid.current_dir(&program.folder).env("TEST_PROGRAM", "serves").uid(NOBODY);
    setuid.stdout(fs::File::create(program.folder.path().join("stdout")).unwrap());
    setuid.stderr(fs::File::create(program.folder.path().join("stderr")).unwrap());
    program.command = setuid;
    let started = program.start();
    assert_says(&started.read("stderr"), &["a setuid program does not listen"]);
    assert_eq!(entries(format!("/proc/{}/task", started.pid())).len(), 1);
}

pub fn a_program_under_the_launcher_can_be_asked() {
    let mut launcher = Command::new(env!("CARGO_BIN_EXE_memledger"));
    launcher.args(["run", "cat"]).env("MEMLEDGER_LISTEN", "on").env("MEMLEDGER_SUMMARY", "off");
    let mut child =
        support::started::Owned(launcher.stdin(std::process::Stdio::piped()).spawn().unwrap());
    eventually(|| {
        command("inspect", child.0.id()).output().unwrap().status.success().then_some(())
    });
    let report = inspect(child.0.id());
    assert!(
        report.leaks.is_clean() && report.process.program.as_deref() == Some("cat"),
        "{report}"
    );
    assert!(child.0.wait().unwrap().success());
}
