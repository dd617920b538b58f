//! Finding things in the debug info. A module's index says which unit to look in, and a unit is read
//! through only when something in it is first needed.

use crate::debuginfo::elf::demangle;
use crate::debuginfo::elf::dwarf::{Sections, Slice};
use crate::debuginfo::elf::files::Elf;
use crate::debuginfo::origin::{RUNTIME_CRATES, origin_of_file};
use crate::hash::Map;
use crate::order::OrderBy;
use crate::report::{Origin, paths};
use gimli::{AttributeValue, DebuggingInformationEntry, Operation, UnitRef};
use object::{Object, ObjectSymbol, SymbolKind};
use std::ops::Range;

pub struct ModuleIndex {
    /// Those of Rust, in order of offset.
    pub units: Vec<UnitIndex>,
    /// The addresses of code and data, in order, each with the offset of its unit.
    spans: Vec<(Range<u64>, usize)>,
    /// The offsets of each thread-local, and its symbol. The spans do not cover these.
    thread_locals: Vec<(Range<u64>, String)>,
    crates: Map<String, Origin>,
}

/// All offsets are from the start of the section. The lists are empty until the unit is read.
#[derive(Default)]
pub struct UnitIndex {
    pub offset: usize,
    end: usize,
    /// An incremental build does not name it.
    crate_name: Option<String>,
    pub is_read: bool,
    namespaces: Vec<Namespace>,
    /// Whether it is a thread-local, its address and its entry, in that order.
    variables: Vec<(bool, u64, usize)>,
    /// In order of address.
    functions: Vec<(Range<u64>, usize)>,
}

struct Namespace {
    offsets: Range<usize>,
    parent: Option<usize>,
    name: String,
}

fn text(slice: Option<Slice>) -> String {
    slice.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default()
}

/// `file` is relative to the folder that the unit was compiled in, unless it is absolute.
fn origin_in(unit: &gimli::Unit<Slice>, file: &str) -> Origin {
    let folder = if file.starts_with('/') { String::new() } else { text(unit.comp_dir) };
    origin_of_file(&format!("{folder}/{file}"))
}

impl ModuleIndex {
    /// `None` if no unit of Rust's describes a type.
    pub fn new(file: &Elf, sections: &Sections) -> Option<Self> {
        let (mut units, mut crates, mut has_types) = (Vec::new(), Map::default(), false);
        let mut headers = sections.units();
        while let Ok(Some(header)) = headers.next() {
            let Ok(unit) = sections.unit(header) else { continue };
            // rustc calls a unit `src/lib.rs/@/name.0123abcd-cgu.0`.
            let name = text(unit.name);
            let Some((source, piece)) = name.split_once("/@/") else { continue };
            let (crate_name, origin) =
                (piece.split_once('.').map(|it| it.0.to_owned()), origin_in(&unit, source));
            crates.extend(crate_name.clone().map(|name| (name, origin)));
            let mut kinds = (1..).map_while(|code| unit.abbreviations.get(code));
            has_types |= origin == Origin::User
                && crate_name.as_deref() != Some("memledger")
                && kinds.any(|it| it.tag() == gimli::DW_TAG_member);
            let offset = header.offset().0;
            units.push(UnitIndex {
                offset,
                end: offset + header.length_including_self(),
                crate_name,
                ..UnitIndex::default()
            });
        }
        has_types.then_some(())?;
        let (mut spans, mut headers) = (Vec::new(), sections.debug_aranges.headers());
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                // The linker leaves 0 for what it has dropped.
                let span = entry.range().begin..entry.range().end;
                spans.extend((span.start > 0).then_some((span, header.debug_info_offset().0)));
            }
        }
        spans.order_by(|it| it.0.start);
        let thread_locals =
            file.symbols().filter(|it| it.kind() == SymbolKind::Tls).filter_map(|it| {
                Some((
                    it.address()..it.address().saturating_add(it.size()),
                    it.name().ok()?.to_owned(),
                ))
            });
        Some(Self { units, spans, thread_locals: thread_locals.collect(), crates })
    }

    /// The index of the unit that has the entry at `offset`.
    pub fn unit_of(&self, offset: usize) -> Option<usize> {
        let index = self.units.partition_point(|unit| unit.offset <= offset).checked_sub(1)?;
        (offset < self.units[index].end).then_some(index)
    }

    pub fn unit_at(&self, address: u64) -> Option<usize> {
        self.unit_of(covering(&self.spans, address)?)
    }

    /// The start and the symbol of the thread-local at `offset`, and the units that may describe it.
    pub fn units_for_thread_local(&self, offset: u64) -> Option<(u64, String, Vec<usize>)> {
        let (offsets, symbol) = self.thread_locals.iter().find(|it| it.0.contains(&offset))?;
        let path = demangle(symbol)?;
        let name = paths::crate_of(&path)?;
        (self.origin_of(name) != Origin::Runtime).then_some(())?;
        let may_have =
            |index: &usize| self.units[*index].crate_name.as_ref().is_none_or(|it| it == name);
        Some((offsets.start, symbol.clone(), (0..self.units.len()).filter(may_have).collect()))
    }

    pub fn origin_of(&self, crate_name: &str) -> Origin {
        if crate_name == "memledger" || RUNTIME_CRATES.contains(&crate_name) {
            return Origin::Runtime;
        }
        // A crate without a unit of its own was built without debug info, as only dependencies are.
        self.crates.get(crate_name).copied().unwrap_or(Origin::Library)
    }

    /// The path of the namespace that the entry at `offset` lies in.
    pub fn namespace_of(&self, offset: usize) -> String {
        let all = self.unit_of(offset).map_or(&[][..], |index| &self.units[index].namespaces);
        let last = all.partition_point(|it| it.offsets.start < offset).checked_sub(1);
        let around =
            std::iter::successors(last, |&index| all[index].parent).map(|index| &all[index]);
        let mut names: Vec<_> =
            around.filter(|it| it.offsets.contains(&offset)).map(|it| &*it.name).collect();
        names.reverse();
        names.join("::")
    }

    /// Reads a unit through, unless that has been done. A damaged one keeps what came before the damage.
    pub fn read_unit(&mut self, index: usize, unit: UnitRef<Slice>) {
        let Some(known) = self.units.get_mut(index).filter(|it| !it.is_read) else { return };
        known.is_read = true;
        let _ = known.read(unit, &mut self.crates);
        known.variables.sort_unstable();
        known.functions.order_by(|it| it.0.start);
    }
}

fn covering(spans: &[(Range<u64>, usize)], address: u64) -> Option<usize> {
    let (span, offset) =
        &spans[spans.partition_point(|it| it.0.start <= address).checked_sub(1)?];
    span.contains(&address).then_some(*offset)
}

impl UnitIndex {
    pub fn function_at(&self, address: u64) -> Option<usize> {
        covering(&self.functions, address)
    }

    /// The address and the entry of the last static, or piece of one, that starts at or before `address`.
    pub fn variable_before(&self, address: u64) -> Option<(u64, usize)> {
        let count = self.variables.partition_point(|it| (it.0, it.1) <= (false, address));
        self.variables[..count].last().map(|it| (it.1, it.2))
    }

    /// The entries of the thread-locals that start at `offset`.
    pub fn thread_locals_at(&self, offset: u64) -> Vec<usize> {
        self.variables.iter().filter(|it| (it.0, it.1) == (true, offset)).map(|it| it.2).collect()
    }

    fn read(
        &mut self,
        unit: UnitRef<Slice>,
        crates: &mut Map<String, Origin>,
    ) -> gimli::Result<()> {
        let (mut entries, mut die) = (unit.entries_raw(None)?, DebuggingInformationEntry::null());
        // The namespaces that are open, from the crate inwards, and the origin of each source file.
        let (mut open, mut files) = (Vec::<usize>::new(), Map::default());
        while !entries.is_empty() {
            let (offset, depth) =
                (self.offset + entries.next_offset().0, entries.next_depth().max(1) as usize);
            for index in open.drain((depth - 1).min(open.len())..) {
                self.namespaces[index].offsets.end = offset;
            }
            let mut start = entries.clone();
            let Some(kind) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(kind.attributes())?;
            let is_wanted =
                [gimli::DW_TAG_namespace, gimli::DW_TAG_variable, gimli::DW_TAG_subprogram]
                    .contains(&kind.tag());
            if !is_wanted || depth != open.len() + 1 || !start.read_entry(&mut die)? {
                continue;
            }
            match kind.tag() {
                gimli::DW_TAG_namespace => {
                    let name = text(
                        die.attr_value(gimli::DW_AT_name).and_then(|it| unit.attr_string(it).ok()),
                    );
                    self.namespaces.push(Namespace {
                        offsets: offset..usize::MAX,
                        parent: open.last().copied(),
                        name,
                    });
                    open.push(self.namespaces.len() - 1);
                }
                gimli::DW_TAG_variable => self.add_variable(unit, &die, offset)?,
                _ => {
                    let mut ranges = unit.die_ranges(&die)?;
                    while let Some(range) = ranges.next()? {
                        self.functions
                            .extend((range.begin > 0).then_some((range.begin..range.end, offset)));
                    }
                    // A crate is the user's if any of its functions is. The others may come from a macro.
                    if let (Some(&top), Some(AttributeValue::FileIndex(file))) =
                        (open.first(), die.attr_value(gimli::DW_AT_decl_file))
                    {
                        let is_users =
                            *files.entry(file).or_insert_with(|| origin_of_source(unit, file))
                                == Some(Origin::User);
                        let name = &self.namespaces[top].name;
                        if crates.get(name).is_none_or(|&known| is_users && known != Origin::User) {
                            crates.insert(
                                name.clone(),
                                if is_users { Origin::User } else { Origin::Library },
                            );
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// A static that the compiler has split has an address for each piece.
    fn add_variable<'a>(
        &mut self,
        unit: UnitRef<Slice<'a>>,
        die: &DebuggingInformationEntry<Slice<'a>>,
        offset: usize,
    ) -> gimli::Result<()> {
        let Some(AttributeValue::Exprloc(expression)) = die.attr_value(gimli::DW_AT_location)
        else {
            return Ok(());
        };
        let (mut operations, mut constant) = (expression.operations(unit.encoding()), 0);
        while let Some(operation) = operations.next()? {
            match operation {
                Operation::Address { address } => self.variables.push((false, address, offset)),
                Operation::AddressIndex { index } => {
                    self.variables.push((false, unit.address(index)?, offset))
                }
                Operation::UnsignedConstant { value } => constant = value,
                Operation::TLS => self.variables.push((true, constant, offset)),
                _ => {}
            }
        }
        Ok(())
    }
}

fn origin_of_source(unit: UnitRef<Slice>, file: u64) -> Option<Origin> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(file)?;
    let [folder, name] =
        [file.directory(header)?, file.path_name()].map(|it| text(unit.attr_string(it).ok()));
    Some(origin_in(&unit, &if name.starts_with('/') { name } else { format!("{folder}/{name}") }))
}
