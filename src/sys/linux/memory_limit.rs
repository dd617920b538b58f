//! How much more memory the process can have before the kernel ends something. It allocates.

#![deny(unsafe_code)]

use super::proc_file::field;
use std::path::{Path, PathBuf};

/// A version of control groups: where it is mounted, its files for the limit and the usage, and the two
/// figures of cached files, which the kernel takes back first.
struct Version {
    mount: &'static str,
    files: [&'static str; 2],
    cached: [&'static str; 2],
}

const SECOND: Version = Version {
    mount: "",
    files: ["memory.max", "memory.current"],
    cached: ["inactive_file ", "active_file "],
};
const FIRST: Version = Version {
    mount: "memory",
    files: ["memory.limit_in_bytes", "memory.usage_in_bytes"],
    cached: ["total_inactive_file ", "total_active_file "],
};

/// The control groups around the process that have a limit, each with that.
pub struct MemoryLimits(Vec<(PathBuf, &'static Version, u64)>);

fn figure(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| field(line.as_bytes(), name, 10))
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

impl MemoryLimits {
    pub fn find() -> Self {
        Self::under(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup"))
    }

    /// A container may have its own group mounted as the root, so the folders that are missing do not matter.
    fn under(root: &Path, memberships: &str) -> Self {
        /// The first version writes "no limit" as the largest multiple of a page.
        const UNLIMITED: u64 = 1 << 62;
        let mut groups = Vec::new();
        for line in memberships.lines() {
            let (version, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", path] => (&SECOND, path),
                [_, names, path] if names.split(',').any(|it| it == "memory") => (&FIRST, path),
                _ => continue,
            };
            for group in Path::new(path.trim_start_matches('/')).ancestors() {
                let folder = root.join(version.mount).join(group);
                let limit = figure(&read(folder.join(version.files[0])), "");
                groups.extend(limit.filter(|&it| it < UNLIMITED).map(|it| (folder, version, it)));
            }
        }
        Self(groups)
    }

    fn room_in_groups(&self) -> Option<u64> {
        let rooms = self.0.iter().filter_map(|(folder, version, limit)| {
            let (used, details) = (
                figure(&read(folder.join(version.files[1])), "")?,
                read(folder.join("memory.stat")),
            );
            let cached: u64 = version.cached.iter().filter_map(|it| figure(&details, it)).sum();
            Some(limit.saturating_sub(used.saturating_sub(cached)))
        });
        rooms.min()
    }

    /// The bytes that are left under the tightest limit, or on the machine.
    pub fn room(&self) -> Option<u64> {
        let on_machine = figure(&read("/proc/meminfo"), "MemAvailable:").map(|kib| kib << 10);
        on_machine.into_iter().chain(self.room_in_groups()).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts_without_cached_files() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "900\n"),
            ("pod/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.current", "500\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
            ("memory/memory.usage_in_bytes", "650\n"),
            ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 20\n"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let room = |memberships| MemoryLimits::under(root.path(), memberships).room_in_groups();
        assert_eq!(room("0::/pod/app\n"), Some(400));
        assert_eq!(room("5:cpu:/a\n4:memory:/docker/1f\n0::/\n"), Some(70));
        assert_eq!(room("0::/other\n"), None);
    }
}
