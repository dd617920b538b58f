//! Reading a module's ELF headers. They are in its first bytes, the same in memory and on disk.

use crate::hash;
use crate::sys::LoadedModule;
use object::read::elf::{FileHeader as _, Note, NoteIterator, ProgramHeader as _};
use object::{NativeEndian, elf};
use std::ffi::CStr;
use std::ops::Range;

type FileHeader = elf::FileHeader64<NativeEndian>;
pub type ProgramHeader = elf::ProgramHeader64<NativeEndian>;

/// How much of a module's start is surely mapped.
const HEAD_BYTES: usize = 4096;

/// A module that the loader has found.
#[derive(Clone)]
pub struct FoundModule {
    pub addresses: Range<usize>,
    pub bias: usize,
    /// The address of its `.eh_frame_hdr`.
    pub unwind_tables: usize,
    pub name: *const std::ffi::c_char,
}

impl FoundModule {
    /// # Safety
    /// The module stays loaded while the result is used.
    pub unsafe fn head<'a>(&self) -> &'a [u8] {
        let bytes = HEAD_BYTES.min(self.addresses.len());
        // SAFETY: the first page of a module is readable.
        unsafe { std::slice::from_raw_parts(self.addresses.start as *const u8, bytes) }
    }

    /// # Safety
    /// The module stays loaded during the call.
    pub unsafe fn describe(&self) -> LoadedModule {
        // SAFETY: the caller's promise.
        unsafe { self.describe_by(program_headers(self.head())) }
    }

    /// `headers` are its own. A tool such as patchelf may have moved them out of the head.
    ///
    /// # Safety
    /// The module stays loaded during the call.
    pub unsafe fn describe_by(&self, headers: &[ProgramHeader]) -> LoadedModule {
        // SAFETY: the caller's promise. A name that is not null is a C string.
        let (head, name) =
            unsafe { (self.head(), self.name.as_ref().map(|it| CStr::from_ptr(it))) };
        let mut constants = Vec::new();
        let in_memory = |header| addresses(header, self.bias);
        // Constants lie before each writable segment, and in what is made read-only after relocation.
        let mut from = self.addresses.start;
        for data in writable_segments(headers).map(in_memory) {
            constants.push(std::mem::replace(&mut from, data.end)..data.start);
        }
        constants.extend(segments(headers, libc::PT_GNU_RELRO).map(in_memory));
        let build_id = build_id(headers, |header| {
            let notes = addresses(header, self.bias);
            // SAFETY: segments of notes are loaded.
            Some(unsafe { std::slice::from_raw_parts(notes.start as *const u8, notes.len()) })
        });
        LoadedModule {
            path: name.unwrap_or_default().to_string_lossy().into_owned(),
            build_id: build_id.map(<[u8]>::to_vec),
            identity: identity(head),
            bias: self.bias,
            addresses: self.addresses.clone(),
            unwind_tables: self.unwind_tables,
            constants,
            thread_locals: 0..0,
        }
    }
}

/// The program headers, if they lie in `head`, where linkers put them.
fn program_headers(head: &[u8]) -> &[ProgramHeader] {
    let header = FileHeader::parse(head);
    header.and_then(|header| header.program_headers(NativeEndian, head)).unwrap_or_default()
}

/// The GNU build id. `contents` gives the bytes of a segment of notes.
fn build_id<'a>(
    headers: &[ProgramHeader],
    contents: impl Fn(&ProgramHeader) -> Option<&'a [u8]>,
) -> Option<&'a [u8]> {
    segments(headers, libc::PT_NOTE).find_map(|header| {
        let mut notes =
            notes(header, contents(header)?).filter(|it| it.name() == elf::ELF_NOTE_GNU);
        notes.find(|it| it.n_type(NativeEndian) == elf::NT_GNU_BUILD_ID).map(|it| it.desc())
    })
}

/// The notes of a segment that has these `contents`.
pub fn notes<'a>(
    header: &ProgramHeader,
    contents: &'a [u8],
) -> impl Iterator<Item = Note<'a, FileHeader>> + use<'a> {
    let notes = NoteIterator::new(NativeEndian, header.p_align(NativeEndian), contents);
    notes.into_iter().flatten().map_while(Result::ok)
}

pub fn segments(headers: &[ProgramHeader], kind: u32) -> impl Iterator<Item = &ProgramHeader> {
    headers.iter().filter(move |header| header.p_type(NativeEndian).0 == kind)
}

/// Where a segment lies in a module with that bias.
pub fn addresses(header: &ProgramHeader, bias: usize) -> Range<usize> {
    let start = bias.wrapping_add(header.p_vaddr(NativeEndian) as usize);
    start..start.saturating_add(header.p_memsz(NativeEndian) as usize)
}

pub fn writable_segments(headers: &[ProgramHeader]) -> impl Iterator<Item = &ProgramHeader> {
    segments(headers, libc::PT_LOAD).filter(|it| it.p_flags(NativeEndian).0 & libc::PF_W != 0)
}

/// From the start of the first loaded segment to the end of the last.
pub fn span(headers: &[ProgramHeader], bias: usize) -> Range<usize> {
    let ranges = segments(headers, libc::PT_LOAD).map(|header| addresses(header, bias));
    ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or(0..0)
}

/// A hash of the build id or, without one, of the program headers, which have every segment's size.
pub fn identity(image: &[u8]) -> u64 {
    let head = image.get(..HEAD_BYTES).unwrap_or(image);
    let headers = program_headers(head);
    let build_id = build_id(headers, |notes| notes.data(NativeEndian, head).ok());
    hash::of_bytes(0, build_id.unwrap_or(object::bytes_of_slice(headers)))
}
