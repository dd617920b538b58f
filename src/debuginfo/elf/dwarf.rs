//! Finding the units of DWARF, whether it is in one file or split, and following references between them.
//!
//! Only a few units are parsed at a time, and the pages of the files are let go on the way. So naming frames
//! takes little memory, however large the debug info is.

use super::files::{Elf, Stash, path_of};
use crate::hash::Map;
use gimli::{
    AttributeValue, DebugInfoOffset, DwAt, DwarfPackage, EndianSlice, NativeEndian, Unit,
    UnitOffset, UnitRef,
};
use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

pub type Slice<'a> = EndianSlice<'a, NativeEndian>;
pub type Sections<'a> = gimli::Dwarf<Slice<'a>>;

/// How many units that others refer to are kept parsed.
const CACHED_UNITS: usize = 16;
/// How far a chain of declarations and abstract origins is followed.
const MAX_HOPS: u8 = 8;

pub type SharedUnit<'a> = Rc<Unit<Slice<'a>>>;

pub struct Dwarf<'a> {
    pub stash: &'a Stash,
    pub sections: Sections<'a>,
    package: Option<DwarfPackage<Slice<'a>>>,
    /// Where the units start: the file's own, then those of the common file.
    starts: [Vec<usize>; 2],
    /// By whether they are in the common file, and their start.
    units: RefCell<Map<(bool, usize), SharedUnit<'a>>>,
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

/// The indices of the sorted `offsets` that lie in `range`. The linker leaves 0 for code that it has dropped.
pub fn within(offsets: &[usize], range: gimli::Range) -> std::ops::Range<usize> {
    let index = |address: u64| offsets.partition_point(|&it| (it as u64) < address);
    if range.begin == 0 { 0..0 } else { index(range.begin)..index(range.end.max(range.begin)) }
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
        let starts = [Some(&sections), sections.sup()].map(|sections| {
            let mut headers = sections.map(Sections::units);
            let next = || {
                stash.touch(1);
                Some(stash.noting(headers.as_mut()?.next())??.offset().0)
            };
            std::iter::from_fn(next).collect()
        });
        Some(Self { stash, sections, package, starts, units: RefCell::default() })
    }

    /// For each of the sorted `offsets`, the start of the unit that has its code.
    pub fn units_with(&self, offsets: &[usize]) -> Vec<Option<usize>> {
        let (mut found, mut listed) = (vec![None; offsets.len()], Map::default());
        let mut headers = self.sections.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let (start, mut entries) = (header.debug_info_offset().0, header.entries());
            while let Ok(Some(entry)) = entries.next() {
                listed.insert(start, ());
                found[within(offsets, entry.range())].fill(Some(start));
            }
        }
        // clang lists no ranges apart from the units.
        for &start in self.starts[0].iter().filter(|it| !listed.contains_key(it)) {
            if !found.contains(&None) {
                break;
            }
            let Some(unit) = self.unit(false, start) else { continue };
            let mut ranges = self.sections.unit_ranges(&unit).ok();
            while let Some(range) = ranges.as_mut().and_then(|it| it.next().ok()?) {
                found[within(offsets, range)].iter_mut().for_each(|it| _ = it.get_or_insert(start));
            }
        }
        found
    }

    fn sections_of(&self, is_common: bool) -> Option<&Sections<'a>> {
        if is_common { self.sections.sup() } else { Some(&self.sections) }
    }

    pub fn unit(&self, is_common: bool, start: usize) -> Option<SharedUnit<'a>> {
        let (sections, mut units) = (self.sections_of(is_common)?, self.units.borrow_mut());
        if let Some(known) = units.get(&(is_common, start)) {
            return Some(known.clone());
        }
        self.stash.touch(4);
        let header = sections.debug_info.header_from_offset(DebugInfoOffset(start));
        let unit = Rc::new(self.stash.noting(header.and_then(|it| sections.unit(it)))?);
        if units.len() == CACHED_UNITS {
            units.clear();
        }
        units.insert((is_common, start), unit.clone());
        Some(unit)
    }

    /// The entries of a unit that has only a skeleton in this file.
    pub fn split_part(
        &self,
        skeleton: &Unit<Slice<'a>>,
    ) -> Option<(Sections<'a>, Unit<Slice<'a>>)> {
        let id = skeleton.dwo_id?;
        let packaged = self.package.as_ref().and_then(|it| it.find_cu(id, &self.sections).ok()?);
        let sections = packaged.or_else(|| {
            let name = self.sections.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?;
            let path = path_of(skeleton.comp_dir?.slice()).join(path_of(name.slice()));
            let Some(file) = self.stash.open(&path) else {
                self.stash.note_unread(|| {
                    format!("a part of it is in {}, which is missing", path.display())
                });
                return None;
            };
            let mut sections = Sections::load(loader(self.stash, &file, true)).ok()?;
            sections.make_dwo(&self.sections);
            Some(sections)
        })?;
        let header = self.stash.noting(sections.units().next())??;
        let mut unit = self.stash.noting(sections.unit(header))?;
        unit.copy_relocated_attributes(skeleton);
        Some((sections, unit))
    }

    /// The first of the `wanted` names that the entry has, or else its declaration or its abstract origin.
    pub fn name(
        &self,
        unit: UnitRef<Slice<'a>>,
        offset: UnitOffset,
        wanted: &[DwAt],
    ) -> Option<String> {
        self.stash.touch(1);
        self.name_within(unit, offset, wanted, MAX_HOPS)
    }

    fn name_within(
        &self,
        unit: UnitRef<Slice<'a>>,
        offset: UnitOffset,
        wanted: &[DwAt],
        hops: u8,
    ) -> Option<String> {
        let entry = self.stash.noting(unit.entry(offset))?;
        if let Some(name) = wanted.iter().find_map(|&it| entry.attr_value(it)) {
            return Some(unit.attr_string(name).ok()?.to_string_lossy().into_owned());
        }
        let (links, hops) =
            ([gimli::DW_AT_abstract_origin, gimli::DW_AT_specification], hops.checked_sub(1)?);
        let (is_common, offset) = match links.into_iter().find_map(|link| entry.attr_value(link))? {
            AttributeValue::UnitRef(offset) => return self.name_within(unit, offset, wanted, hops),
            AttributeValue::DebugInfoRef(offset) => {
                (self.sections.sup().is_some_and(|it| std::ptr::eq(it, unit.dwarf)), offset)
            }
            AttributeValue::DebugInfoRefSup(offset) => (true, offset),
            _ => return None,
        };
        let starts = &self.starts[usize::from(is_common)];
        let start = starts[starts.partition_point(|&start| start <= offset.0).checked_sub(1)?];
        let other = self.unit(is_common, start)?;
        let offset = offset.to_unit_offset(&other.header)?;
        self.name_within(other.unit_ref(self.sections_of(is_common)?), offset, wanted, hops)
    }
}
