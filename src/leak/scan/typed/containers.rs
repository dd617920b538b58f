//! The few types whose members do not tell how to read them. All other collections are built from these.
//!
//! Each rule finds members by name. If a version of the standard library has other members, the rule does
//! not apply, and the type's raw pointers are followed like any others.

use super::plans::{
    Action, Buffer, Hold, Plans, Pointee, Setting, Table, Target, TreeNode, WORD, Width,
    may_hide_addresses,
};
use crate::debuginfo::types::{Form, Type, TypeId, Types};
use crate::report::Origin;

/// How far down in nested structs a member is looked for.
const MAX_DEPTH: u32 = 6;

/// The offset and the type of the nearest member with that name.
fn find(types: &mut dyn Types, outer: &Type, name: &str, depth: u32) -> Option<(usize, TypeId)> {
    if let Some(member) = outer.member(name) {
        return Some((member.offset, member.id));
    }
    let depth = depth.checked_sub(1)?;
    outer.members().iter().take(4).find_map(|member| {
        let inner = types.get(member.id);
        find(types, &inner, name, depth)
            .map(|(offset, id)| (member.offset.wrapping_add(offset), id))
    })
}

/// The offset of a member that takes one word.
fn word(types: &mut dyn Types, outer: &Type, name: &str) -> Option<usize> {
    find(types, outer, name, MAX_DEPTH).filter(|it| types.get(it.1).size == WORD).map(|it| it.0)
}

pub fn setting_inside(types: &mut dyn Types, described: &Type, outer: Setting) -> Setting {
    let base = described.base();
    let hold = match base {
        _ if outer.hold.is_some() && described.origin != Origin::User => outer.hold,
        "alloc::sync::Arc" | "alloc::rc::Rc" => Some(Hold::Strong),
        "alloc::sync::Weak" | "alloc::rc::Weak" => Some(Hold::Weak),
        "alloc::boxed::Box" if described.size > 2 * WORD => Some(Hold::Raw),
        _ if base.ends_with("::counter::Receiver") || base.ends_with("::mpsc::chan::Rx") => {
            Some(Hold::Receiver)
        }
        _ => None,
    };
    let is_wrapper = base.starts_with("core::cell::")
        || base.starts_with("core::mem::")
        || matches!(described.form, Form::Union(_)) && described.origin == Origin::Runtime;
    let is_set_once = outer.is_set_once && is_wrapper
        || base.starts_with("std::sys::thread_local::")
        || described.origin != Origin::User
            && described.members().iter().any(|it| types.get(it.id).name.ends_with("::once::Once"));
    let numbers_may_point = described.origin != Origin::User
        && (outer.numbers_may_point || may_hide_addresses(described));
    Setting { numbers_may_point, is_set_once, hold, variant: None }
}

/// The actions of a type that has a rule, each with its offset.
pub fn actions(
    plans: &mut Plans,
    types: &mut dyn Types,
    described: &Type,
    setting: Setting,
) -> Option<Vec<(usize, Action)>> {
    if described.origin == Origin::User {
        return None;
    }
    let action = match described.base().rsplit("::").next()? {
        _ if described.origin == Origin::Unknown => {
            return pointer(plans, types, described, setting).map(|it| vec![it]);
        }
        "Vec" if described.size == 3 * WORD => buffer(plans, types, (described, setting), None)?,
        "VecDeque" if described.size == 4 * WORD => {
            let head = word(types, described, "head")?;
            buffer(plans, types, (described, setting), Some(head))?
        }
        "RawTable" if described.size == 4 * WORD => {
            let [control, mask, items] =
                ["ctrl", "bucket_mask", "items"].map(|name| word(types, described, name));
            let entry = plans.of_elements(described.parameter("T")?, setting.numbers_may_point);
            Action::Table(Table { entry, control: control?, mask: mask?, items: items? })
        }
        "NodeRef" if described.name.contains("btree::node::marker::Owned,") => {
            return tree(plans, types, described, setting).map(|it| vec![it]);
        }
        "Bytes" if described.name.starts_with("bytes::") => {
            return shared_bytes(plans, types, described, "len");
        }
        "BytesMut" if described.name.starts_with("bytes::") => {
            return shared_bytes(plans, types, described, "cap");
        }
        _ => return None,
    };
    Some(vec![(0, action)])
}

fn buffer(
    plans: &mut Plans,
    types: &mut dyn Types,
    (described, setting): (&Type, Setting),
    head: Option<usize>,
) -> Option<Action> {
    described.member("buf")?;
    let [pointer, capacity, length] =
        ["ptr", "cap", "len"].map(|name| word(types, described, name));
    let element = plans.of_elements(described.parameter("T")?, setting.numbers_may_point);
    Some(Action::Buffer(Buffer {
        element,
        pointer: pointer?,
        capacity: capacity?,
        length: length?,
        head,
    }))
}

fn tree(
    plans: &mut Plans,
    types: &mut dyn Types,
    described: &Type,
    setting: Setting,
) -> Option<(usize, Action)> {
    let (offset, id) = find(types, described, "pointer", MAX_DEPTH)?;
    let Form::Pointer(Some(leaf)) = types.get(id).form else { return None };
    let leaf = types.get(leaf);
    let Form::Array(_, capacity) = types.get(leaf.member("keys")?.id).form else { return None };
    let length = leaf.member("len").filter(|it| types.get(it.id).size == 2)?.offset;
    let mut array = |member, parameter| {
        Some((
            leaf.member(member)?.offset,
            plans.of_elements(leaf.parameter(parameter)?, setting.numbers_may_point),
        ))
    };
    let arrays = [array("keys", "K")?, array("vals", "V")?];
    plans.trees.push(TreeNode { leaf_bytes: leaf.size, capacity, length, arrays });
    Some((offset, Action::Tree(plans.trees.len() - 1)))
}

/// The `bytes` crate's views of a buffer. `data` leads to the buffer again, or to its count.
fn shared_bytes(
    plans: &mut Plans,
    types: &mut dyn Types,
    described: &Type,
    length: &str,
) -> Option<Vec<(usize, Action)>> {
    let [pointer, length, data] = ["ptr", length, "data"].map(|name| word(types, described, name));
    let pointee = plans.add_pointee(Target {
        id: TypeId::default(),
        width: Width::Thin,
        is_array: false,
        numbers_may_point: true,
    });
    let count = Action::Pointer { hold: Hold::Borrowed, width: Width::Thin, pointee };
    Some(vec![(pointer?, Action::Slice { length: length?.wrapping_sub(pointer?) }), (data?, count)])
}

/// A reference, a raw pointer or a `Box`. A wide one is described as a struct of two words.
fn pointer(
    plans: &mut Plans,
    types: &mut dyn Types,
    described: &Type,
    setting: Setting,
) -> Option<(usize, Action)> {
    let name = &*described.name;
    let (hold, target) = match name.strip_prefix("alloc::boxed::Box<") {
        Some(target) => (Hold::Owned, target),
        None if name.starts_with('&') => (Hold::Borrowed, name[1..].trim_start_matches("mut ")),
        None => (setting.hold.unwrap_or(Hold::Raw), name.split_once(' ').map_or("", |it| it.1)),
    };
    let wide = |address, second: &str| {
        let (address, second) = (described.member(address)?, described.member(second)?);
        (described.size == 2 * WORD)
            .then_some((address, second.offset.wrapping_sub(address.offset)))
    };
    let (offset, form, width) = match (wide("data_ptr", "length"), wide("pointer", "vtable")) {
        (Some((address, at)), _) => {
            (address.offset, Some(types.get(address.id)), Width::Length(at))
        }
        (_, Some((address, at))) => {
            (address.offset, Some(types.get(address.id)), Width::Vtable(at))
        }
        _ => (0, None, Width::Thin),
    };
    let Form::Pointer(id) = form.as_deref().unwrap_or(described).form else { return None };
    let counted = ["alloc::sync::ArcInner<", "alloc::rc::RcInner<"]
        .iter()
        .find_map(|it| target.strip_prefix(it));
    let inner = counted.unwrap_or(target);
    let is_array = inner.starts_with('[') || inner.split([',', '>']).next() == Some("str");
    let pointee = plans.add_pointee(Target {
        id: id.unwrap_or_default(),
        width,
        is_array,
        numbers_may_point: setting.numbers_may_point,
    });
    Some((offset, Action::Pointer { hold, width, pointee }))
}

/// The debug info gives a slice the type of one element, and a trait object that of an empty struct.
pub fn pointee(
    plans: &mut Plans,
    types: &mut dyn Types,
    Target { id, width, is_array, numbers_may_point }: Target,
) -> Pointee {
    let mut described = types.get(id);
    let (plan, offsets) = match width {
        Width::Thin if matches!(described.form, Form::Unknown) => (None, Vec::new()),
        Width::Thin => (Some(plans.of_block(id, numbers_may_point)), Vec::new()),
        Width::Length(_) if !is_array => (None, Vec::new()),
        Width::Length(_) => match described.members() {
            [_, _, tail]
                if ["alloc::sync::ArcInner", "alloc::rc::RcInner"].contains(&described.base()) =>
            {
                (Some(plans.of_elements(tail.id, numbers_may_point)), vec![tail.offset])
            }
            _ => (Some(plans.of_elements(id, numbers_may_point)), Vec::new()),
        },
        Width::Vtable(_) => {
            let mut offsets = Vec::new();
            while let Some(tail) = described.members().last().cloned()
                && offsets.len() < MAX_DEPTH as usize
            {
                offsets.push(tail.offset);
                described = types.get(tail.id);
            }
            (None, offsets)
        }
    };
    Pointee { plan, offsets: offsets.into() }
}
