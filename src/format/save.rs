//! Replaces a file atomically.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

type Fill<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// Gives `path` the content that `fill` writes, or leaves it as it was.
pub(super) fn replace(path: &Path, fill: Fill<'_>) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A rename would put a plain file in place of the device or pipe.
        return fill(&mut OpenOptions::new().write(true).open(path)?);
    }
    // Replace a symlink's target, not the link itself.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let (temporary, mut file) = create_beside(&target)?;
    if let Some(old) = old {
        // Some file systems have no permissions, which is no reason to lose the report.
        let _ = file.set_permissions(old.permissions());
    }
    let written = fill(&mut file);
    #[cfg_attr(bare_wasm, expect(clippy::drop_non_drop))]
    drop(file);
    written.and_then(|()| fs::rename(&temporary, &target)).inspect_err(|_| {
        let _ = fs::remove_file(&temporary);
    })
}

fn create_beside(target: &Path) -> io::Result<(PathBuf, File)> {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    // WebAssembly has no processes, and std panics if asked.
    let process = if cfg!(target_family = "wasm") { 0 } else { std::process::id() };
    loop {
        let call = CALLS.fetch_add(1, Ordering::Relaxed);
        let path = target.with_file_name(format!(".memledger-{}-{call}.tmp", process));
        match File::create_new(&path) {
            // Containers that share a folder can share a pid too.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|file| (path, file)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.json");
        fs::write(&path, "old").unwrap();
        let half = |out: &mut dyn Write| {
            out.write_all(b"half")?;
            Err(io::ErrorKind::StorageFull.into())
        };
        assert_eq!(replace(&path, &half).unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
