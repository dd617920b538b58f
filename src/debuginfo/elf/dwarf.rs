//! Files, lines and inlined functions from DWARF, whether it is in one file or split.

use super::files::{Elf, Stash};
use crate::debuginfo::{Function, type_names};
use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{
    AttributeValue, DebugInfoOffset, DwarfPackage, EndianSlice, NativeEndian, Unit, UnitHeader,
    UnitOffset, UnitRef,
};
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

pub type Slice<'a> = EndianSlice<'a, NativeEndian>;
pub type Sections<'a> = gimli::Dwarf<Slice<'a>>;
type LazyUnit<'a> = OnceCell<Option<Box<Unit<Slice<'a>>>>>;

pub struct Dwarf<'a> {
    stash: &'a Stash,
    sections: Arc<Sections<'a>>,
    context: Context<Slice<'a>>,
    package: Option<DwarfPackage<Slice<'a>>>,
    /// The file's own, then those of the common file. They are in order of offset, and each is parsed when an
    /// entry of another unit first refers to it.
    units: [Vec<(UnitHeader<Slice<'a>>, LazyUnit<'a>)>; 2],
}

type Loader<'a, 'b> = Box<dyn Fn(gimli::SectionId) -> Result<Slice<'a>, gimli::Error> + 'b>;

fn loader<'a: 'b, 'b>(stash: &'a Stash, file: &'b Elf<'a>, is_split: bool) -> Loader<'a, 'b> {
    use gimli::SectionId::{DebugLoc, DebugLocLists};
    Box::new(move |id| {
        let name = if is_split { id.dwo_name() } else { Some(id.name()) };
        // Variables' locations are large, and would be unpacked for nothing. But a package's index
        // refers to them.
        let name = if is_split || ![DebugLoc, DebugLocLists].contains(&id) { name } else { None };
        Ok(Slice::new(name.map_or(&[], |name| stash.section(file, name)), NativeEndian))
    })
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl<'a> Dwarf<'a> {
    /// `path` is `file`'s, and `module` the path beside which a `.dwp` package may lie.
    pub fn new(stash: &'a Stash, file: &Elf<'a>, path: &Path, module: &str) -> Option<Self> {
        let mut sections = Sections::load(loader(stash, file, false)).ok()?;
        if let Some(common) = stash.open_common_file(file, path) {
            sections.load_sup(loader(stash, &common, false)).ok()?;
        }
        let package = stash.open(Path::new(&format!("{module}.dwp"))).and_then(|file| {
            DwarfPackage::load(loader(stash, &file, true), Slice::new(&[], NativeEndian)).ok()
        });
        let sections = Arc::new(sections);
        let units = [Some(&*sections), sections.sup()].map(|sections| {
            let mut headers = sections.map(Sections::units);
            std::iter::from_fn(|| Some((headers.as_mut()?.next().ok()??, OnceCell::new())))
                .collect()
        });
        let context = Context::from_arc_dwarf(sections.clone());
        let context = context.map_err(|error| stash.note_unread(|| error.to_string())).ok()?;
        Some(Self { stash, sections, context, package, units })
    }

    fn load_split(&self, load: &SplitDwarfLoad<Slice<'a>>) -> Option<Sections<'a>> {
        let packaged =
            self.package.as_ref().and_then(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
        packaged.or_else(|| {
            let path = path_of(load.comp_dir?.slice()).join(path_of(load.path?.slice()));
            let Some(file) = self.stash.open(&path) else {
                self.stash.note_unread(|| {
                    format!("a part of it is in {}, which is missing", path.display())
                });
                return None;
            };
            let mut sections = Sections::load(loader(self.stash, &file, true)).ok()?;
            sections.make_dwo(&load.parent);
            Some(sections)
        })
    }

    fn finish<L: LookupContinuation<Buf = Slice<'a>>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.load_split(&load).map(Arc::new))
                }
            };
        }
    }

    /// Innermost first. A name is mangled or, with `debug = "line-tables-only"`, has no path.
    pub fn functions_at(&self, offset: u64) -> Vec<Function> {
        let (mut functions, unit) = (Vec::new(), OnceCell::new());
        let note = |error: gimli::Error| self.stash.note_unread(|| error.to_string());
        let Ok(mut frames) = self.finish(self.context.find_frames(offset)).map_err(note) else {
            return functions;
        };
        while let Ok(Some(frame)) = frames.next().map_err(note) {
            let file = frame.location.as_ref().and_then(|it| it.file);
            let instance = file.filter(|file| type_names::may_tell(file)).and_then(|_| {
                let unit =
                    unit.get_or_init(|| self.finish(self.context.find_dwarf_and_unit(offset)));
                self.plain_name((*unit)?, frame.dw_die_offset?, 4)
            });
            functions.push(Function {
                name: frame.function.map(|function| function.name.to_string_lossy().into_owned()),
                file: file.map(str::to_owned),
                line: frame.location.as_ref().and_then(|it| it.line).filter(|&line| line > 0),
                instance,
                symbol: None,
            });
        }
        functions
    }

    fn entry_at(
        &self,
        is_common: bool,
        offset: DebugInfoOffset,
    ) -> Option<(UnitRef<'_, Slice<'a>>, UnitOffset)> {
        let sections = if is_common { self.sections.sup()? } else { &self.sections };
        let units = &self.units[usize::from(is_common)];
        let index = units.partition_point(|(header, _)| header.offset().0 <= offset.0);
        let (header, unit) = &units[index.checked_sub(1)?];
        let unit = unit.get_or_init(|| sections.unit(*header).ok().map(Box::new));
        Some((unit.as_ref()?.unit_ref(sections), offset.to_unit_offset(header)?))
    }

    /// `DW_AT_name`, which has the generic arguments that a legacy linkage name lacks.
    fn plain_name(&self, unit: UnitRef<Slice<'a>>, offset: UnitOffset, hops: u8) -> Option<String> {
        let entry = unit.entry(offset).ok()?;
        if let Some(name) = entry.attr_value(gimli::DW_AT_name) {
            return Some(unit.attr_string(name).ok()?.to_string_lossy().into_owned());
        }
        let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification];
        let (unit, offset) = match links.into_iter().find_map(|link| entry.attr_value(link))? {
            AttributeValue::UnitRef(offset) => (unit, offset),
            AttributeValue::DebugInfoRef(offset) => self.entry_at(
                self.sections.sup().is_some_and(|it| std::ptr::eq(it, unit.dwarf)),
                offset,
            )?,
            AttributeValue::DebugInfoRefSup(offset) => self.entry_at(true, offset)?,
            _ => return None,
        };
        self.plain_name(unit, offset, hops.checked_sub(1)?)
    }
}
