//! Reading types and variables from a module's DWARF, as they are asked for.
//!
//! The files are opened before a scan. The rest runs while threads are stopped, and so makes no call that
//! could take a lock of the C library's.

mod entries;
mod locations;
mod units;
mod variables;

pub use locations::{Machine, Piece};
pub use variables::Variable;

use super::dwarf::{Sections, SharedUnit, Slice};
use super::files::{self, Stash};
use crate::debuginfo::types::{Type, TypeId};
use crate::hash::Map;
use crate::modules::KnownModule;
use gimli::{AttributeValue, DebugInfoOffset, DebuggingInformationEntry, DwAt, NativeEndian};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use units::ModuleIndex;

/// What has been read so far. It borrows no file, and so serves one scan after another.
#[derive(Default)]
pub struct Catalog {
    /// By a module's number. `None` if it has no Rust types.
    modules: Map<usize, Option<ModuleIndex>>,
    types: Map<TypeId, Arc<Type>>,
    locals: Map<usize, Arc<[Variable]>>,
    vtables: Map<usize, Option<TypeId>>,
}

struct OpenModule<'a> {
    bias: usize,
    addresses: Range<usize>,
    sections: Rc<Sections<'a>>,
    units: Map<usize, SharedUnit<'a>>,
}

pub struct TypeReader<'a> {
    catalog: &'a mut Catalog,
    /// By number.
    modules: Map<usize, OpenModule<'a>>,
}

/// An entry of the debug info, with all that it takes to read its attributes.
#[derive(Clone)]
struct Entry<'a> {
    id: TypeId,
    sections: Rc<Sections<'a>>,
    unit: SharedUnit<'a>,
    die: DebuggingInformationEntry<Slice<'a>>,
}

/// Keeps the files that a [`TypeReader`] reads.
#[derive(Default)]
pub struct TypeFiles(Stash);

impl<'a> TypeReader<'a> {
    /// `None` if none of the `modules` has Rust's types.
    pub fn open<'m>(
        TypeFiles(stash): &'a TypeFiles,
        catalog: &'a mut Catalog,
        modules: impl Iterator<Item = &'m KnownModule>,
    ) -> Option<Self> {
        let mut opened = Map::default();
        for module in modules {
            let number = module.number as usize;
            if catalog.modules.get(&number).is_some_and(Option::is_none) {
                continue;
            }
            let Ok((file, _)) = super::open(stash, module) else { continue };
            let load = |id: gimli::SectionId| {
                Ok::<_, ()>(Slice::new(stash.section(&file, id.name()), NativeEndian))
            };
            let sections = files::has_dwarf(&file).then(|| Sections::load(load).ok()).flatten();
            let index = catalog
                .modules
                .entry(number)
                .or_insert_with(|| ModuleIndex::new(&file, sections.as_ref()?));
            if let (Some(_), Some(sections)) = (index, sections) {
                let (bias, addresses, units) =
                    (module.bias, module.addresses.clone(), Map::default());
                opened.insert(
                    number,
                    OpenModule { bias, addresses, sections: Rc::new(sections), units },
                );
            }
        }
        (!opened.is_empty()).then_some(Self { catalog, modules: opened })
    }

    pub fn has_types_of(&self, module: &KnownModule) -> bool {
        self.modules.contains_key(&(module.number as usize))
    }

    fn index(&mut self, module: usize) -> Option<&mut ModuleIndex> {
        self.catalog.modules.get_mut(&module)?.as_mut()
    }

    /// The root of a module's unit with that index. The unit is indexed when it is first asked for.
    fn unit(&mut self, module: usize, index: usize) -> Option<(Rc<Sections<'a>>, SharedUnit<'a>)> {
        let (open, known) =
            (self.modules.get_mut(&module)?, self.catalog.modules.get_mut(&module)?.as_mut()?);
        if !open.units.contains_key(&index) {
            let offset = DebugInfoOffset(known.units.get(index)?.offset);
            let unit = open
                .sections
                .unit(open.sections.debug_info.header_from_offset(offset).ok()?)
                .ok()?;
            known.read_unit(index, unit.unit_ref(&open.sections));
            open.units.insert(index, Rc::new(unit));
        }
        Some((open.sections.clone(), open.units.get(&index)?.clone()))
    }

    fn entry(&mut self, id: TypeId) -> Option<Entry<'a>> {
        let index = self.index(id.module)?.unit_of(id.offset)?;
        let (sections, unit) = self.unit(id.module, index)?;
        let die = unit.entry(DebugInfoOffset(id.offset).to_unit_offset(&unit.header)?).ok()?;
        Some(Entry { id, sections, unit, die })
    }

    /// The module that has `address`, the offset in it, and the index of the unit that describes it.
    fn unit_at(&mut self, address: usize) -> Option<(usize, u64, usize)> {
        let (&module, open) = self.modules.iter().find(|it| it.1.addresses.contains(&address))?;
        let offset = address.wrapping_sub(open.bias) as u64;
        let index = self.index(module)?.unit_at(offset)?;
        self.unit(module, index)?;
        Some((module, offset, index))
    }

    /// `entry`, or the one that it is an instance of, whichever has the attribute.
    fn with_attribute(&mut self, entry: &Entry<'a>, name: DwAt) -> Option<Entry<'a>> {
        let mut entry = entry.clone();
        for _ in 0..4 {
            if entry.die.has_attr(name) {
                return Some(entry);
            }
            let link = entry
                .reference(gimli::DW_AT_abstract_origin)
                .or(entry.reference(gimli::DW_AT_specification));
            entry = self.entry(link?)?;
        }
        None
    }
}

impl<'a> Entry<'a> {
    fn number(&self, name: DwAt) -> Option<u64> {
        let value = self.die.attr_value(name)?;
        value.udata_value().or(value.sdata_value().map(|it| it as u64))
    }

    fn text(&self, name: DwAt) -> Option<String> {
        let text = self.sections.attr_string(&self.unit, self.die.attr_value(name)?).ok()?;
        Some(text.to_string_lossy().into_owned())
    }

    fn reference(&self, name: DwAt) -> Option<TypeId> {
        let offset = match self.die.attr_value(name)? {
            AttributeValue::UnitRef(offset) => self.unit.header.offset().0.checked_add(offset.0)?,
            AttributeValue::DebugInfoRef(offset) => offset.0,
            _ => return None,
        };
        Some(TypeId { offset, ..self.id })
    }

    /// Another entry of the same unit.
    fn beside(&self, die: &DebuggingInformationEntry<Slice<'a>>) -> Self {
        let id = TypeId { offset: self.unit.header.offset().0 + die.offset().0, ..self.id };
        Self { id, sections: self.sections.clone(), unit: self.unit.clone(), die: die.clone() }
    }

    fn children(&self, tags: &[gimli::DwTag]) -> Vec<Self> {
        let mut found = Vec::new();
        if let (true, Ok(mut cursor)) =
            (self.die.has_children(), self.unit.entries_at_offset(self.die.offset()))
            && cursor.next_entry() == Ok(true)
        {
            let mut next = cursor.next_dfs();
            while let Ok(Some(die)) = next
                && die.depth() == 1
            {
                found.extend(tags.contains(&die.tag()).then(|| self.beside(die)));
                next = cursor.next_sibling();
            }
        }
        found
    }
}
