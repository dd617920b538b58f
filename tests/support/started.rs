//! A program that the test deals with while it runs.

use super::{PATIENCE, Program, Run};
use memledger::Report;
use std::fs;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Asks until there is an answer, and fails if none comes.
#[track_caller]
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed() < PATIENCE / 2, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Kills its process when it is dropped, so that a failed test leaves none behind.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Started {
    child: Owned,
    folder: TempDir,
}

impl Program {
    /// Starts it, and returns once it has printed a line.
    #[track_caller]
    pub fn start(mut self) -> Started {
        let mut started =
            Started { child: Owned(self.command.spawn().unwrap()), folder: self.folder };
        eventually(|| {
            let has_ended = started.has_ended();
            let has_printed = started.read("stdout").contains('\n');
            assert!(has_printed || !has_ended, "{}", started.read("stderr"));
            has_printed.then_some(())
        });
        started
    }
}

impl Started {
    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A file in its folder, such as `stderr`. Empty if there is none.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join(name)).unwrap_or_default()).into()
    }

    /// The report that it has written so far. One that is not whole fails the test.
    pub fn report(&self) -> Option<Report> {
        let path = self.folder().join("report.json");
        path.exists().then(|| Report::load(path).unwrap())
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.0.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: i32) {
        assert!(!self.has_ended(), "{}", self.read("stderr"));
        // SAFETY: the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, signal) }, 0);
    }

    #[track_caller]
    pub fn wait(mut self) -> Run {
        let status = eventually(|| self.child.0.try_wait().unwrap());
        Run {
            status,
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
            folder: self.folder,
        }
    }
}
