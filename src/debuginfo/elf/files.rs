//! Finding and opening a module's file, and the files that hold its debug info.

use crate::sys::{self, FileView, LoadedModule, image};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, NativeEndian, Object, ObjectSection};
use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

pub type Elf<'a> = ElfFile64<'a, NativeEndian>;
/// The kernel maps 64 KiB of a file around each page that is read, and all of that counts as resident. After
/// about this many such windows, the pages are let go.
const MAX_WINDOWS: usize = 48;

enum OwnedBytes {
    File(FileView),
    Unpacked(Vec<u8>),
}

/// A list that can grow while its items are borrowed.
#[derive(Default)]
struct Kept(OnceCell<Box<(OwnedBytes, Kept)>>);

/// Keeps files and unpacked sections for as long as the debug info that borrows them.
#[derive(Default)]
pub struct Stash {
    kept: Kept,
    /// The first reason why some debug info could not be read.
    unread: OnceCell<String>,
    windows: Cell<usize>,
}

impl Stash {
    fn keep(&self, bytes: OwnedBytes) -> &[u8] {
        let last = std::iter::successors(Some(&self.kept), |it| Some(&it.0.get()?.1)).last();
        match &last.unwrap_or(&self.kept).0.get_or_init(|| Box::new((bytes, Kept::default()))).0 {
            OwnedBytes::File(view) => view,
            OwnedBytes::Unpacked(bytes) => bytes,
        }
    }

    /// Notes that about that many more windows of the files have been read.
    pub fn touch(&self, windows: usize) {
        self.windows.update(|it| it + windows);
        if self.windows.get() >= MAX_WINDOWS {
            self.windows.set(0);
            for (bytes, _) in
                std::iter::successors(self.kept.0.get(), |it| it.1.0.get()).map(|it| &**it)
            {
                if let OwnedBytes::File(view) = bytes {
                    view.let_pages_go();
                }
            }
        }
    }

    /// Keeps an error as the reason why some debug info was not read.
    pub fn noting<T>(&self, result: gimli::Result<T>) -> Option<T> {
        result.map_err(|error| self.note_unread(|| error.to_string())).ok()
    }

    pub fn note_unread(&self, why: impl FnOnce() -> String) {
        self.unread.get_or_init(why);
    }

    pub fn unread(&self) -> Option<String> {
        self.unread.get().cloned()
    }

    pub fn open(&self, path: &Path) -> Option<Elf<'_>> {
        Elf::parse(self.keep(OwnedBytes::File(FileView::open(path).ok()?))).ok()
    }

    /// Empty if there is no such section, or it cannot be unpacked.
    pub fn section<'a>(&'a self, file: &Elf<'a>, name: &str) -> &'a [u8] {
        let gnu_name = || file.section_by_name(&name.replacen(".debug", ".zdebug", 1));
        let Some(section) = file.section_by_name(name).or_else(gnu_name) else { return &[] };
        let read = || {
            let packed = section.compressed_data().ok()?;
            if packed.format == CompressionFormat::None {
                return Some(packed.data);
            }
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(packed.uncompressed_size as usize).ok()?;
            bytes.resize(packed.uncompressed_size as usize, 0);
            let length = if packed.format == CompressionFormat::Zstandard {
                // The decoder panics if it cannot have its window, which may be as large as the section.
                sys::has_room_for(bytes.len().saturating_mul(2)).then_some(())?;
                ruzstd::decoding::FrameDecoder::new().decode_all(packed.data, &mut bytes).ok()?
            } else {
                let input = std::iter::once(packed.data);
                miniz_oxide::inflate::decompress_slice_iter_to_slice(&mut bytes, input, true, true)
                    .ok()?
            };
            (length == bytes.len()).then(|| self.keep(OwnedBytes::Unpacked(bytes)))
        };
        read().unwrap_or_else(|| {
            self.note_unread(|| format!("the section {name} cannot be unpacked"));
            &[]
        })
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
                    return Elf::parse(self.keep(OwnedBytes::File(view)))
                        .map_err(|error| error.to_string());
                }
                Ok(_) => "another build has replaced its file".into(),
                Err(error) => format!("its file cannot be opened, as after `chroot`: {error}"),
            };
            first_cause.get_or_insert(cause);
        }
        Err(first_cause.unwrap_or_default())
    }

    /// The name and the checksum of DWARF 5's common file, which follow a version and a flag.
    fn supplement<'a>(&'a self, file: &Elf<'a>) -> Option<(&'a [u8], &'a [u8])> {
        let section = self.section(file, ".debug_sup").get(3..)?;
        Some(section.split_at(section.iter().position(|&byte| byte == 0)?))
    }

    /// The file into which `dwz` has moved what several files' debug info has in common. `path` is `file`'s.
    pub fn open_common_file<'a>(&'a self, file: &Elf<'a>, path: &Path) -> Option<Elf<'a>> {
        let standard = self.supplement(file);
        let link = file.gnu_debugaltlink().ok().flatten();
        let (name, id) =
            link.map(|(name, id)| (name, Some(id))).or(standard.map(|(name, _)| (name, None)))?;
        let name = path_of(name);
        // A relative name starts from where the file really is, and not from a link to it.
        let beside = target_of(path).with_file_name("").join(name);
        let mut files =
            [beside].into_iter().chain(id.and_then(path_by_id)).filter_map(|it| self.open(&it));
        let found = files.find(|found| match id {
            Some(_) => found.build_id().ok().flatten() == id,
            None => self.supplement(found).map(|it| it.1) == standard.map(|it| it.1),
        });
        if found.is_none() {
            self.note_unread(|| {
                format!(
                    "a part of it is in {}, which is missing or of another build",
                    name.display()
                )
            });
        }
        found
    }

    /// The separate file with the debug info of a stripped module, found as gdb finds it, with its path.
    pub fn open_debug_file<'a>(
        &'a self,
        file: &Elf<'a>,
        path: &Path,
    ) -> Option<(Elf<'a>, PathBuf)> {
        let id = file.build_id().ok().flatten();
        let folder = path.parent().unwrap_or(path);
        let mirror = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let by_link = debug_link(file)
            .map(|name| [folder, &folder.join(".debug"), &mirror].map(|it| it.join(name)));
        let paths = id.and_then(path_by_id).into_iter().chain(by_link.into_iter().flatten());
        let mut files = paths.filter_map(|path| Some((self.open(&path)?, path)));
        files.find(|(found, _)| has_dwarf(found) && found.build_id().ok().flatten() == id)
    }
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Follows links. `canonicalize` calls `malloc`, whose lock a copy of the process may find held.
fn target_of(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let next = |it: &PathBuf| Some(it.with_file_name("").join(it.read_link().ok()?));
    std::iter::successors(Some(path.into()), next).take(MAX_LINKS).last().unwrap_or_default()
}

fn path_by_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into())
}

impl Drop for Kept {
    /// In a loop, since there can be thousands of `.dwo` files.
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some(mut entry) = next {
            next = entry.1.0.take();
        }
    }
}

/// The name of the separate file that a stripped module's debug info was moved to.
pub fn debug_link<'a>(file: &Elf<'a>) -> Option<&'a Path> {
    file.gnu_debuglink().ok().flatten().map(|(name, _)| path_of(name))
}

pub fn has_dwarf(file: &Elf) -> bool {
    [".debug_info", ".zdebug_info"].iter().any(|name| file.section_by_name(name).is_some())
}
