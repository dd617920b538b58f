//! The files, lines and inlined functions at some addresses. Each unit that has any is read through once.

use super::dwarf::{Dwarf, Slice, within};
use crate::debuginfo::{Function, type_names};
use crate::order::grouped;
use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, UnitRef};

/// The index of a file in the unit's table, and a line.
type Place = (Option<u64>, u64);

/// What a unit says of one address.
#[derive(Clone, Default)]
struct Found {
    place: Place,
    /// From the outermost: each function's entry, and the place that it was inlined at.
    functions: Vec<(UnitOffset, Place)>,
}

/// For each of the sorted `offsets`, innermost first. A name is mangled or, with `debug = "line-tables-only"`,
/// has no path.
pub fn functions_at(dwarf: &Dwarf, offsets: &[usize]) -> Vec<Vec<Function>> {
    let mut all = vec![Vec::new(); offsets.len()];
    let units = dwarf.units_with(offsets).into_iter().zip(0..).filter_map(|it| Some((it.0?, it.1)));
    for (start, indices) in grouped(units.collect::<Vec<(usize, usize)>>()) {
        let Some(unit) = dwarf.unit(false, start) else { continue };
        let (own, split) =
            (Vec::from_iter(indices.iter().map(|&it| offsets[it])), dwarf.split_part(&unit));
        let lines = unit.unit_ref(&dwarf.sections);
        let entries = split.as_ref().map_or(lines, |(sections, unit)| unit.unit_ref(sections));
        let mut found = vec![Found::default(); own.len()];
        dwarf.stash.noting(find_places(lines, &own, &mut found));
        dwarf.stash.noting(find_functions(dwarf, entries, &own, &mut found));
        for (index, found) in indices.into_iter().zip(found) {
            all[index] = describe(dwarf, [lines, entries], found);
        }
    }
    all
}

fn find_places(unit: UnitRef<Slice>, offsets: &[usize], found: &mut [Found]) -> gimli::Result<()> {
    let Some(mut rows) = unit.line_program.clone().map(|it| it.rows()) else { return Ok(()) };
    // The row before, and whether its sequence is of code that the linker has dropped.
    let mut last = None::<(u64, Place, bool)>;
    while let Some((_, row)) = rows.next_row()? {
        if let Some((begin, place, false)) = last {
            let covered = within(offsets, gimli::Range { begin, end: row.address() });
            found[covered].iter_mut().for_each(|it| it.place = place);
        }
        let place = (Some(row.file_index()), row.line().map_or(0, u64::from));
        let is_dropped = last.map_or(row.address() == 0, |it| it.2);
        last = (!row.end_sequence()).then_some((row.address(), place, is_dropped));
    }
    Ok(())
}

fn find_functions(
    dwarf: &Dwarf,
    unit: UnitRef<Slice>,
    offsets: &[usize],
    found: &mut [Found],
) -> gimli::Result<()> {
    let (mut entries, mut entry) = (unit.entries_raw(None)?, DebuggingInformationEntry::null());
    // The functions around the present entry that have any of the offsets: the depth of each, and those.
    let (mut open, mut windows) = (Vec::<(isize, Vec<usize>)>::new(), 0);
    while !entries.is_empty() {
        let (offset, depth, mut start) =
            (entries.next_offset(), entries.next_depth(), entries.clone());
        dwarf.stash.touch((offset.0 >> 16) - std::mem::replace(&mut windows, offset.0 >> 16));
        let Some(kind) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(kind.attributes())?;
        open.truncate(open.partition_point(|it| it.0 < depth));
        let is_inlined = kind.tag() == gimli::DW_TAG_inlined_subroutine && !open.is_empty();
        let has_code = || {
            kind.attributes()
                .iter()
                .any(|it| [gimli::DW_AT_low_pc, gimli::DW_AT_ranges].contains(&it.name()))
        };
        if !(is_inlined || kind.tag() == gimli::DW_TAG_subprogram && has_code()) {
            continue;
        }
        start.read_entry(&mut entry)?;
        let (mut ranges, mut covered) = (unit.die_ranges(&entry)?, Vec::new());
        while let Some(range) = ranges.next()? {
            covered.extend(within(offsets, range));
        }
        if let (true, Some((_, around))) = (is_inlined, open.last()) {
            covered.retain(|index| around.contains(index));
        }
        let file = match entry.attr_value(gimli::DW_AT_call_file) {
            Some(AttributeValue::FileIndex(index)) => Some(index),
            _ => None,
        };
        let line = entry.attr_value(gimli::DW_AT_call_line).and_then(|it| it.udata_value());
        for &index in &covered {
            // Two entries claim one address if the compiler or the linker has merged their code. The last counts.
            let functions = &mut found[index].functions;
            let around = open.iter().filter(|it| is_inlined && it.1.contains(&index)).count();
            functions.truncate(around);
            functions.push((offset, (file, line.unwrap_or(0))));
        }
        if !covered.is_empty() {
            open.push((depth, covered));
        }
    }
    Ok(())
}

fn path_of(unit: UnitRef<Slice>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    // Before DWARF 5 the files count from 1.
    let file = header.file(index).filter(|_| index > 0 || header.version() >= 5)?;
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let [folder, name] = [folder, Some(file.path_name())].map(|it| unit.attr_string(it?).ok());
    let parts = [unit.comp_dir, folder, name].into_iter().flatten();
    let path = std::path::PathBuf::from_iter(parts.map(|it| it.to_string_lossy().into_owned()));
    path.into_os_string().into_string().ok()
}

/// `lines` has the table of files, and `entries` the functions.
fn describe<'a>(
    dwarf: &Dwarf<'a>,
    [lines, entries]: [UnitRef<Slice<'a>>; 2],
    found: Found,
) -> Vec<Function> {
    let at = |(file, line): Place| Function {
        file: file.and_then(|index| path_of(lines, index)),
        line: u32::try_from(line).ok().filter(|&line| line > 0),
        ..Function::default()
    };
    if found.functions.is_empty() {
        return Vec::from_iter(found.place.0.map(|_| at(found.place)));
    }
    let mut place = found.place;
    let named = found.functions.into_iter().rev().map(|(offset, inlined_at)| {
        let mut function = at(std::mem::replace(&mut place, inlined_at));
        let names = [gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name];
        function.name = dwarf.name(entries, offset, &names);
        if function.file.as_deref().is_some_and(type_names::may_tell) {
            // The plain name has the generic arguments that a legacy linkage name lacks.
            function.instance = dwarf.name(entries, offset, &[gimli::DW_AT_name]);
        }
        function
    });
    named.collect()
}
