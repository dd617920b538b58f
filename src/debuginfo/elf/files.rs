//! Finding and opening a module's file, and the files that hold its debug info.

use crate::sys::{self, FileView, LoadedModule, image};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, NativeEndian, Object, ObjectSection};
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

pub type Elf<'a> = ElfFile64<'a, NativeEndian>;
type OwnedBytes = Box<dyn std::ops::Deref<Target = [u8]>>;

/// Keeps files and unpacked sections for as long as the debug info that borrows them.
#[derive(Default)]
pub struct Stash(OnceCell<Box<(OwnedBytes, Stash)>>);

impl Stash {
    fn keep(&self, bytes: OwnedBytes) -> &[u8] {
        let last = std::iter::successors(Some(self), |it| Some(&it.0.get()?.1)).last();
        &last.unwrap_or(self).0.get_or_init(|| Box::new((bytes, Self::default()))).0
    }

    pub fn open(&self, path: &Path) -> Option<Elf<'_>> {
        Elf::parse(self.keep(Box::new(FileView::open(path).ok()?))).ok()
    }

    /// Empty if there is no such section, or it cannot be unpacked.
    pub fn section<'a>(&'a self, file: &Elf<'a>, name: &str) -> &'a [u8] {
        let read = || {
            let packed = file.section_by_name(name)?.compressed_data().ok()?;
            if packed.format == CompressionFormat::None {
                return Some(packed.data);
            }
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(packed.uncompressed_size as usize).ok()?;
            bytes.resize(packed.uncompressed_size as usize, 0);
            let input = std::iter::once(packed.data);
            miniz_oxide::inflate::decompress_slice_iter_to_slice(&mut bytes, input, true, true)
                .ok()?;
            Some(self.keep(Box::new(bytes)))
        };
        read().unwrap_or_default()
    }

    /// The very build that was loaded, wherever it is now, or why it cannot be had.
    pub fn open_module(&self, module: &LoadedModule) -> Result<Elf<'_>, String> {
        let mut first_cause = None;
        // The link leads to the program even if it has been replaced.
        let paths = [module.path.clone(), "/proc/thread-self/exe".into()].into_iter();
        for path in paths
            .chain(std::iter::once_with(|| sys::maps::path_at(module.addresses.start)).flatten())
        {
            let cause = match FileView::open(Path::new(&path)) {
                Ok(view) if image::identity(&view) == module.identity => {
                    return Elf::parse(self.keep(Box::new(view)))
                        .map_err(|error| error.to_string());
                }
                Ok(_) => "another build has replaced its file".into(),
                Err(error) => format!("its file cannot be opened, as after `chroot`: {error}"),
            };
            first_cause.get_or_insert(cause);
        }
        Err(first_cause.unwrap_or_default())
    }

    /// The separate file with the debug info of a stripped module, found as gdb finds it.
    pub fn open_debug_file<'a>(&'a self, file: &Elf<'a>, path: &Path) -> Option<Elf<'a>> {
        let id = file.build_id().ok().flatten();
        let by_id = id.and_then(<[u8]>::split_first).map(|(first, rest)| {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            PathBuf::from(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug"))
        });
        let folder = path.parent().unwrap_or(path);
        let mirror = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let link = file.gnu_debuglink().ok().flatten().map(|(name, _)| OsStr::from_bytes(name));
        let by_link =
            link.map(|name| [folder, &folder.join(".debug"), &mirror].map(|it| it.join(name)));
        let mut files =
            by_id.into_iter().chain(by_link.into_iter().flatten()).filter_map(|it| self.open(&it));
        files.find(|found| has_dwarf(found) && found.build_id().ok().flatten() == id)
    }
}

impl Drop for Stash {
    /// In a loop, since there can be thousands of `.dwo` files.
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut entry) = next {
            next = entry.1.0.take();
        }
    }
}

pub fn has_dwarf(file: &Elf) -> bool {
    file.section_by_name(".debug_info").is_some()
}
