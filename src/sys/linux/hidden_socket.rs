//! A Unix socket that has no name in any folder.
//!
//! It is unlinked at once, and the thread keeps a descriptor of its inode. A client connects by way of
//! `/proc/PID/task/TID/fd`, which leads into any container, and only for those who may debug the process.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// The name that `/proc` still shows for it, by which a client finds it.
const NAME: &str = "memledger.sock";

pub struct HiddenSocket {
    listener: UnixListener,
    _inode: File,
}

impl HiddenSocket {
    /// It needs a folder that it can write to, for a moment.
    pub fn new() -> io::Result<Self> {
        let folders = ["/dev/shm".into(), "/tmp".into(), "/run".into(), PathBuf::from(".")];
        let mut error = io::ErrorKind::NotFound.into();
        for folder in folders.into_iter().chain(super::process::variable(c"TMPDIR").map(Into::into))
        {
            let unique =
                format!(".memledger-{}-{}", std::process::id(), crate::sys::monotonic_ns());
            match Self::by_way_of(&folder.join(unique)) {
                Ok(socket) => return Ok(socket),
                Err(cause) => error = cause,
            }
        }
        Err(error)
    }

    /// Nobody else can enter `folder`, and so connect or make a link while the socket has a name.
    fn by_way_of(folder: &Path) -> io::Result<Self> {
        DirBuilder::new().mode(0o700).create(folder)?;
        let path = folder.join(NAME);
        let made = UnixListener::bind(&path).and_then(|listener| {
            // The process may change its user later.
            fs::set_permissions(&path, Permissions::from_mode(0o666))?;
            // std drops `O_PATH` from the flags under musl, where it is a part of the access mode.
            let name = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
            // SAFETY: the name is a C string.
            match unsafe { libc::open(name.as_ptr(), libc::O_PATH | libc::O_CLOEXEC) } {
                -1 => Err(io::Error::last_os_error()),
                // SAFETY: the descriptor is new, and nothing else owns it.
                inode => Ok(Self { listener, _inode: unsafe { File::from_raw_fd(inode) } }),
            }
        });
        let _ = (fs::remove_file(&path), fs::remove_dir(folder));
        made
    }

    /// Waits for a client that is the process's own user, or root.
    pub fn accept(&self) -> io::Result<UnixStream> {
        loop {
            let (client, _) = self.listener.accept()?;
            // SAFETY: this has no preconditions.
            if peer_of(&client).is_some_and(|peer| may_ask(peer, unsafe { libc::geteuid() })) {
                return Ok(client);
            }
        }
    }
}

/// Waits until the client can be read from, or else written to. A scan can stop a thread in this wait, as it
/// cannot one in a read with a timeout or in a write.
pub fn wait_until_ready(client: &UnixStream, to_write: bool, deadline: Instant) -> io::Result<()> {
    let events = if to_write { libc::POLLOUT } else { libc::POLLIN };
    let mut wanted = libc::pollfd { fd: client.as_raw_fd(), events, revents: 0 };
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let mut time = [left.as_secs(), left.subsec_nanos().into()];
        // SAFETY: the pointers are to one `pollfd` and to a `timespec`, and there is no signal mask.
        if unsafe { libc::syscall(libc::SYS_ppoll, &mut wanted, 1usize, &mut time, 0usize, 8usize) }
            > 0
        {
            return Ok(());
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn peer_of(client: &UnixStream) -> Option<libc::ucred> {
    let (mut peer, mut length) =
        (libc::ucred { pid: 0, uid: u32::MAX, gid: 0 }, size_of::<libc::ucred>() as u32);
    // SAFETY: the kernel writes a `ucred` of at most that length.
    let result = unsafe {
        let value = (&raw mut peer).cast();
        libc::getsockopt(
            client.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            value,
            &mut length,
        )
    };
    (result == 0).then_some(peer)
}

/// The host's root has neither a process id nor a user id inside a container with a user namespace. To have
/// found the socket from there is proof enough.
fn may_ask(peer: libc::ucred, own_user: u32) -> bool {
    const UNMAPPED_USER: u32 = 65534;
    peer.uid == own_user || peer.uid == 0 || (peer.pid, peer.uid) == (0, UNMAPPED_USER)
}

#[cfg(test)]
mod tests {
    #[test]
    fn another_user_may_not_ask() {
        let may_ask = |pid, uid| super::may_ask(libc::ucred { pid, uid, gid: 0 }, 1000);
        assert!(may_ask(7, 1000) && may_ask(7, 0) && may_ask(0, 65534));
        assert!(!may_ask(7, 1001) && !may_ask(7, 65534) && !may_ask(0, 1001));
    }
}
