//! Asking a running program for a report.

use crate::Outcome;
use memledger::Report;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

/// A program that has only just started gets this long to open its socket.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Question {
    /// With a verdict and holders.
    Inspect = b'i' as isize,
    Snapshot = b's' as isize,
}

/// A process that listens.
pub struct Running {
    pub pid: u32,
    socket: PathBuf,
}

fn entries(folder: impl AsRef<std::path::Path>) -> io::Result<impl Iterator<Item = PathBuf>> {
    Ok(fs::read_dir(folder)?.flatten().map(|entry| entry.path()))
}

/// The socket has no name, so it is reached through a descriptor of the thread that listens.
fn socket_of(pid: u32) -> io::Result<Option<PathBuf>> {
    let is_listener =
        |task: &PathBuf| fs::read(task.join("comm")).is_ok_and(|it| it == b"memledger-ask\n");
    for task in entries(format!("/proc/{pid}/task"))?.filter(is_listener) {
        for descriptor in entries(task.join("fd"))? {
            match descriptor.read_link() {
                Ok(target) if target.ends_with("memledger.sock (deleted)") => {
                    return Ok(Some(descriptor));
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                _ => {}
            }
        }
    }
    Ok(None)
}

/// The nearest descendants that listen, as under `memledger run`, Cargo or a shell.
fn listening_below(pid: u32) -> Vec<Running> {
    let parent_of = |process: &PathBuf| {
        let status = fs::read(process.join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let parent =
            status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok();
        parent.zip(process.file_name()?.to_str()?.parse::<u32>().ok())
    };
    let all: Vec<(u32, u32)> =
        entries("/proc").into_iter().flatten().filter_map(|it| parent_of(&it)).collect();
    let (mut found, mut parents) = (Vec::new(), vec![pid]);
    while let Some(parent) = parents.pop() {
        for &(_, pid) in all.iter().filter(|it| it.0 == parent) {
            match socket_of(pid) {
                Ok(Some(socket)) => found.push(Running { pid, socket }),
                _ => parents.push(pid),
            }
        }
    }
    found
}

impl Running {
    pub fn find(pid: u32) -> Outcome<Self> {
        if !cfg!(target_os = "linux") {
            return Err("a running program can be asked only on Linux".into());
        }
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let own = socket_of(pid).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => format!("there is no process {pid}"),
                io::ErrorKind::PermissionDenied => format!(
                    "process {pid} can be asked only by its own user or root, and only by root if it \
                     has changed its user since it started"
                ),
                _ => format!("process {pid} cannot be looked at: {error}"),
            })?;
            let mut found =
                own.map_or_else(|| listening_below(pid), |socket| vec![Self { pid, socket }]);
            if found.len() > 1 {
                let pids: Vec<_> = found.iter().map(|it| it.pid.to_string()).collect();
                let pids = pids.join(", ");
                return Err(format!(
                    "process {pid} does not listen, but these under it do: {pids}"
                )
                .into());
            } else if let Some(only) = found.pop() {
                return Ok(only);
            }
            std::thread::sleep(PATIENCE / 10);
        }
        Err(format!(
            "process {pid} does not listen. Start it with MEMLEDGER_LISTEN=on, and with \
             `memledger::install!()` in its code or under `memledger run`. MEMLEDGER_MODE=sampled \
             keeps the cost low"
        )
        .into())
    }

    pub fn has_ended(&self) -> bool {
        self.socket.read_link().is_err()
    }

    #[cfg(unix)]
    pub fn ask(&self, question: Question) -> Outcome<Report> {
        use std::io::Write;
        let pid = self.pid;
        let mut stream = std::os::unix::net::UnixStream::connect(&self.socket)
            .and_then(|mut stream| stream.write_all(&[question as u8]).map(|()| stream))
            .map_err(|error| format!("process {pid} could not be asked: {error}"))?;
        let mut answer = Vec::new();
        // The answer is read at once, since the program does not wait long for a client.
        let _ = io::copy(&mut io::Read::take(&mut stream, 2 << 30), &mut answer);
        Report::read(&answer[..]).map_err(|error| {
            std::thread::sleep(PATIENCE / 5);
            match (self.has_ended(), answer.is_empty()) {
                (true, _) => format!("process {pid} ended before it had answered"),
                (_, true) => format!(
                    "process {pid} gave no answer: it is another user's, or is ending, or has no \
                     memory for a report"
                ),
                _ => format!("the answer of process {pid} cannot be read: {error}"),
            }
            .into()
        })
    }

    #[cfg(not(unix))]
    pub fn ask(&self, _: Question) -> Outcome<Report> {
        unreachable!("`find` has failed")
    }
}
