//! Which variable lies at an address, which locals a frame has, and which type a call puts in a box.

use super::locations::Location;
use super::{Entry, TypeReader};
use crate::debuginfo::elf::{demangle, variable_name};
use crate::debuginfo::types::{TypeId, VariableName};
use crate::report::{Origin, paths};
use gimli::AttributeValue;
use std::sync::Arc;

#[derive(Clone)]
pub struct Variable {
    pub name: VariableName,
    pub id: TypeId,
    pub location: Location,
}

/// The expression that an attribute gives for the code at `address`.
fn expression_at(entry: &Entry, name: gimli::DwAt, address: u64) -> Option<Vec<u8>> {
    let value = entry.die.attr_value(name)?;
    if let AttributeValue::Exprloc(expression) = value {
        return Some(expression.0.to_vec());
    }
    let mut list = entry.sections.attr_locations(&entry.unit, value).ok()??;
    let mut items = std::iter::from_fn(|| list.next().ok()?);
    items.find(|it| (it.range.begin..it.range.end).contains(&address)).map(|it| it.data.0.to_vec())
}

fn covers(entry: &Entry, address: u64) -> bool {
    entry.sections.die_ranges(&entry.unit, &entry.die).is_ok_and(|mut ranges| {
        std::iter::from_fn(|| ranges.next().ok()?).any(|it| (it.begin..it.end).contains(&address))
    })
}

impl<'a> TypeReader<'a> {
    /// The entry of the static that may have the byte at `address`.
    pub fn static_at(&mut self, address: usize) -> Option<TypeId> {
        let (module, offset, unit) = self.unit_at(address)?;
        Some(TypeId { module, offset: self.index(module)?.units[unit].variable_before(offset)?.1 })
    }

    /// The entry of the thread-local at `offset` among those of the module with that number.
    pub fn thread_local_at(&mut self, module: usize, offset: usize) -> Option<TypeId> {
        let (start, symbol, units) = self.index(module)?.units_for_thread_local(offset as u64)?;
        units.into_iter().find_map(|unit| {
            if !self.index(module)?.units[unit].is_read {
                self.unit(module, unit)?;
            }
            // The linker leaves an offset of 0 for those that it has dropped, too.
            let entries = self.index(module)?.units[unit].thread_locals_at(start).into_iter();
            entries.map(|offset| TypeId { module, offset }).find(|&id| {
                let name = self.entry(id).and_then(|it| it.text(gimli::DW_AT_linkage_name));
                name.is_some_and(|name| symbol.starts_with(&name))
            })
        })
    }

    /// The static or thread-local with that entry.
    pub fn variable(&mut self, id: TypeId) -> Option<Variable> {
        let entry = self.entry(id)?;
        let symbol = entry.text(gimli::DW_AT_linkage_name).or(entry.text(gimli::DW_AT_name))?;
        let name = VariableName {
            function: None,
            name: variable_name(&symbol).into(),
            origin: self.origin_at(id)?,
        };
        Some(Variable {
            name,
            id: entry.reference(gimli::DW_AT_type)?,
            location: self.location(&entry, 0, &[])?,
        })
    }

    fn origin_at(&mut self, id: TypeId) -> Option<Origin> {
        let index = self.index(id.module)?;
        Some(index.origin_of(index.namespace_of(id.offset).split("::").next()?))
    }

    fn location(&self, entry: &Entry, address: u64, frame_base: &[u8]) -> Option<Location> {
        Some(
            Location {
                expression: expression_at(entry, gimli::DW_AT_location, address)?,
                frame_base: frame_base.into(),
                encoding: entry.unit.encoding(),
                bias: self.modules.get(&entry.id.module)?.bias,
                addresses: Vec::new(),
            }
            .with_addresses(entry.unit.unit_ref(&entry.sections)),
        )
    }

    /// The function at `address`, and the blocks and inlined functions in it that cover the address, from
    /// the outermost. The address comes too, as the debug info has it.
    fn scopes_at(&mut self, address: usize) -> Option<(Vec<Entry<'a>>, u64)> {
        const MAX_SCOPES: usize = 512;
        let (module, address, unit) = self.unit_at(address)?;
        let offset = self.index(module)?.units[unit].function_at(address)?;
        let tags = [gimli::DW_TAG_lexical_block, gimli::DW_TAG_inlined_subroutine];
        let inner =
            |scope: &Entry<'a>| scope.children(&tags).into_iter().find(|it| covers(it, address));
        let scopes = std::iter::successors(self.entry(TypeId { module, offset }), inner);
        Some((scopes.take(MAX_SCOPES).collect(), address))
    }

    /// The path of the function that `scope` is, and its origin.
    fn function(&mut self, scope: &Entry<'a>) -> Option<(String, Origin)> {
        let named = self.with_attribute(scope, gimli::DW_AT_name)?;
        let own = named.text(gimli::DW_AT_name)?;
        let path = named.text(gimli::DW_AT_linkage_name).and_then(|it| demangle(&it));
        let path = path.as_deref().map_or(own.clone(), paths::plain);
        // An async function's locals go by one name, whether it runs or waits.
        let path =
            if own.starts_with("{async_") { path.trim_end_matches("::{{closure}}") } else { &path };
        Some((path.into(), self.origin_at(named.id)?))
    }

    /// The locals that have a place while the code at `address` runs, the latest first. Those of the
    /// standard library only borrow, and are left out.
    pub fn locals_at(&mut self, address: usize) -> Arc<[Variable]> {
        if let Some(known) = self.catalog.locals.get(&address) {
            return known.clone();
        }
        let (scopes, offset) = self.scopes_at(address).unwrap_or_default();
        let frame_base =
            scopes.first().and_then(|it| expression_at(it, gimli::DW_AT_frame_base, offset));
        let (mut locals, mut function) = (Vec::new(), None);
        for scope in &scopes {
            if scope.die.tag() != gimli::DW_TAG_lexical_block {
                function =
                    self.function(scope).map(|(path, origin)| (Arc::<str>::from(path), origin));
            }
            let Some((path, origin)) = function.as_ref().filter(|it| it.1 != Origin::Runtime)
            else {
                continue;
            };
            let entries = scope.children(&[gimli::DW_TAG_variable, gimli::DW_TAG_formal_parameter]);
            locals.extend(entries.iter().filter_map(|entry| {
                let location =
                    self.location(entry, offset, frame_base.as_deref().unwrap_or_default())?;
                let declared = self.with_attribute(entry, gimli::DW_AT_name)?;
                let name = VariableName {
                    function: Some(path.clone()),
                    name: declared.text(gimli::DW_AT_name)?.into(),
                    origin: *origin,
                };
                Some(Variable { name, id: declared.reference(gimli::DW_AT_type)?, location })
            }));
        }
        let locals: Arc<[_]> = locals.into_iter().rev().collect();
        self.catalog.locals.insert(address, locals.clone());
        locals
    }

    /// The `T` of the `Box::new` that made a block, given the addresses of its calls from the innermost.
    pub fn boxed_by(&mut self, calls: impl Iterator<Item = usize>) -> Option<TypeId> {
        const MAX_CALLS: usize = 10;
        for call in calls.take(MAX_CALLS) {
            let (scopes, _) = self.scopes_at(call).unwrap_or_default();
            for scope in
                scopes.iter().rev().filter(|it| it.die.tag() != gimli::DW_TAG_lexical_block)
            {
                let (path, origin) = self.function(scope)?;
                if path == "alloc::boxed::Box::new" {
                    let declared = self.with_attribute(scope, gimli::DW_AT_name)?;
                    let parameters = declared.children(&[gimli::DW_TAG_template_type_parameter]);
                    return parameters.first()?.reference(gimli::DW_AT_type);
                } else if origin != Origin::Runtime && !path.contains("__rust_") {
                    return None;
                }
            }
        }
        None
    }
}
