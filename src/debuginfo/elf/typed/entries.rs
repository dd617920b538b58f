//! From an entry of the debug info to a [`Type`].

use super::{Entry, TypeReader};
use crate::debuginfo::types::{Form, Member, Parameter, Type, TypeId, Types, Variant};
use crate::hash;
use crate::report::Origin;
use std::sync::Arc;

/// Arrays of arrays, and aliases, go no deeper than this.
const MAX_DEPTH: u32 = 8;

impl Types for TypeReader<'_> {
    fn get(&mut self, id: TypeId) -> Arc<Type> {
        if let Some(known) = self.catalog.types.get(&id) {
            return known.clone();
        }
        let read = Arc::new(self.read_type(id).unwrap_or_default());
        self.catalog.types.insert(id, read.clone());
        read
    }

    fn of_vtable(&mut self, address: usize) -> Option<TypeId> {
        if let Some(&known) = self.catalog.vtables.get(&address) {
            return known;
        }
        let (module, offset, unit) = self.unit_at(address)?;
        let mut read = || {
            let (start, entry) = self.index(module)?.units[unit].variable_before(offset)?;
            (start == offset).then_some(())?;
            let variable = self.entry(TypeId { module, offset: entry })?;
            self.entry(variable.reference(gimli::DW_AT_type)?)?
                .reference(gimli::DW_AT_containing_type)
        };
        let found = read();
        self.catalog.vtables.insert(address, found);
        found
    }
}

fn member(entry: &Entry) -> Option<Member> {
    Some(Member {
        name: entry.text(gimli::DW_AT_name).unwrap_or_default().into(),
        offset: entry.number(gimli::DW_AT_data_member_location).unwrap_or(0) as usize,
        id: entry.reference(gimli::DW_AT_type)?,
    })
}

fn members(entry: &Entry) -> Option<Vec<Member>> {
    entry.children(&[gimli::DW_TAG_member]).iter().map(member).collect()
}

fn array_of(entry: &Entry) -> Option<(TypeId, usize)> {
    let range = entry.children(&[gimli::DW_TAG_subrange_type]).pop()?;
    Some((entry.reference(gimli::DW_AT_type)?, range.number(gimli::DW_AT_count)? as usize))
}

fn form_of(entry: &Entry) -> Option<Form> {
    Some(match entry.die.tag() {
        gimli::DW_TAG_base_type => match entry.die.attr_value(gimli::DW_AT_encoding)? {
            gimli::AttributeValue::Encoding(gimli::DW_ATE_signed | gimli::DW_ATE_unsigned) => {
                Form::Integer
            }
            _ => Form::Scalar,
        },
        gimli::DW_TAG_enumeration_type => Form::Scalar,
        gimli::DW_TAG_pointer_type => Form::Pointer(entry.reference(gimli::DW_AT_type)),
        gimli::DW_TAG_array_type => {
            array_of(entry).map(|(element, count)| Form::Array(element, count))?
        }
        gimli::DW_TAG_union_type => Form::Union(members(entry)?),
        gimli::DW_TAG_structure_type if entry.die.has_attr(gimli::DW_AT_declaration) => {
            return None;
        }
        gimli::DW_TAG_structure_type => {
            match entry.children(&[gimli::DW_TAG_variant_part]).pop() {
                None => Form::Struct(members(entry)?),
                Some(part) => {
                    let variant = |it: &Entry| {
                        // A tag of 128 bits is written as a block, and is not read.
                        let tag = it.number(gimli::DW_AT_discr_value);
                        (tag.is_some() == it.die.has_attr(gimli::DW_AT_discr_value))
                            .then_some(())?;
                        Some(Variant { tag, contents: members(it)?.pop()? })
                    };
                    let variants = part.children(&[gimli::DW_TAG_variant]);
                    Form::Enum(
                        members(&part)?.pop(),
                        variants.iter().map(variant).collect::<Option<_>>()?,
                    )
                }
            }
        }
        _ => return None,
    })
}

impl<'a> TypeReader<'a> {
    fn read_type(&mut self, id: TypeId) -> Option<Type> {
        let entry = self.entry(id)?;
        let (name, size) = self.name_and_size(&entry, MAX_DEPTH)?;
        let index = self.index(id.module)?;
        let namespace = index.namespace_of(id.offset);
        let crate_name = namespace.split("::").next().filter(|it| !it.is_empty());
        let origin = crate_name.map_or(Origin::Unknown, |it| index.origin_of(it));
        // An enum's generic parameters are given with each of its variants.
        let variant = entry.children(&[gimli::DW_TAG_structure_type]).pop();
        let given =
            variant.as_ref().unwrap_or(&entry).children(&[gimli::DW_TAG_template_type_parameter]);
        let parameters = given.iter().filter_map(|it| {
            let id = it.reference(gimli::DW_AT_type)?;
            let argument = self.entry(id)?;
            let identity = hash::of_bytes(0, self.name_and_size(&argument, MAX_DEPTH)?.0);
            Some(Parameter { name: it.text(gimli::DW_AT_name)?, id, identity })
        });
        let (parameters, form) = (parameters.collect(), form_of(&entry).unwrap_or_default());
        Some(Type { identity: hash::of_bytes(0, &name), name, size, origin, parameters, form })
    }

    fn name_and_size(&mut self, entry: &Entry<'a>, depth: u32) -> Option<(String, usize)> {
        if entry.die.tag() == gimli::DW_TAG_array_type {
            let (element, count) = array_of(entry)?;
            let element = self.entry(element)?;
            let (name, size) = self.name_and_size(&element, depth.checked_sub(1)?)?;
            return Some((format!("[{name}; {count}]"), size.checked_mul(count)?));
        }
        let is_pointer = entry.die.tag() == gimli::DW_TAG_pointer_type;
        let size = if is_pointer {
            size_of::<usize>()
        } else {
            entry.number(gimli::DW_AT_byte_size)? as usize
        };
        let name = entry.text(gimli::DW_AT_name).unwrap_or_default();
        let namespace = self.index(entry.id.module)?.namespace_of(entry.id.offset);
        Some((if namespace.is_empty() { name } else { format!("{namespace}::{name}") }, size))
    }
}
