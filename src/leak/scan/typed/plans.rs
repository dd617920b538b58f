//! Turning a type into a plan: the places in its bytes that may point somewhere, and how to read each.
//!
//! Structs are flattened into one list. Variants and what pointers lead to get plans of their own, which
//! are made when a value first needs them.

use super::containers;
use crate::debuginfo::types::{Form, Member, Type, TypeId, Types, VariableName};
use crate::hash::Map;
use crate::leak::ownership::{Place, PlaceId, Step};
use crate::report::Origin;
use std::ops::Range;
use std::sync::Arc;

pub const WORD: usize = size_of::<usize>();
/// Structs that nest deeper than this go on in a plan of their own, so that little stack is needed.
const MAX_DEPTH: u32 = 16;
/// Past this many actions, further values are read as if they had no type.
const MAX_ACTIONS: usize = if cfg!(test) { 5000 } else { 2_000_000 };

pub type PlanId = u32;

/// What a pointer says about its block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hold {
    Owned,
    Strong,
    Weak,
    /// It is a channel's receiving end, which the messages are put down to.
    Receiver,
    Borrowed,
    Raw,
}

/// The second word of a wide pointer, with its offset from the first.
#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    Thin,
    Length(usize),
    Vtable(usize),
}

/// Offsets in an action are from that of its step.
#[derive(Clone, Copy)]
pub enum Action {
    /// An integer as wide as a pointer. It may be a device's handle. In unsafe code it may be an address too.
    Number {
        may_point: bool,
    },
    /// Bytes that the type says nothing of.
    Opaque,
    /// `variants` is a range of [`Plans::variants`].
    Choice {
        tag: usize,
        tag_bytes: usize,
        variants: (usize, usize),
    },
    Repeat {
        plan: PlanId,
        count: usize,
    },
    /// A value that may not be initialised, or may have been moved out. If it `is_set_once`, a static
    /// has either the value or zeros.
    Maybe {
        plan: PlanId,
        is_set_once: bool,
    },
    /// `pointee` is an index into [`Plans::pointees`].
    Pointer {
        hold: Hold,
        width: Width,
        pointee: usize,
    },
    /// A pointer to some of a block's bytes, with the offset of their number.
    Slice {
        length: usize,
    },
    Buffer(Buffer),
    Table(Table),
    /// An index into [`Plans::trees`].
    Tree(usize),
}

/// A `Vec` or, with a `head`, a `VecDeque`.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub element: PlanId,
    pub pointer: usize,
    pub capacity: usize,
    pub length: usize,
    pub head: Option<usize>,
}

/// hashbrown's `RawTable`.
#[derive(Clone, Copy)]
pub struct Table {
    pub entry: PlanId,
    pub control: usize,
    pub mask: usize,
    pub items: usize,
}

/// A node of a `BTreeMap`. An inner one is a leaf with a pointer to each child after it.
#[derive(Clone, Copy)]
pub struct TreeNode {
    pub leaf_bytes: usize,
    pub capacity: usize,
    pub length: usize,
    /// The offset and the plan of its keys, and of its values.
    pub arrays: [(usize, PlanId); 2],
}

#[derive(Clone, Copy)]
pub struct PlannedAction {
    pub offset: usize,
    pub place: PlaceId,
    pub action: Action,
}

/// What the structs around a value say about it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Setting {
    pub numbers_may_point: bool,
    pub is_set_once: bool,
    /// What a raw pointer here really is.
    pub hold: Option<Hold>,
    /// For a variant, whose fields are those of the enum: whether it is of an async function.
    pub variant: Option<bool>,
}

/// The most that any action of a plan does.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    Nothing,
    /// It only has numbers that cannot be addresses of the heap.
    Handles,
    /// It only has bytes that the type says nothing of.
    Opaque,
    Reading,
}

#[derive(Clone)]
pub struct Plan {
    pub size: usize,
    pub actions: Range<usize>,
    pub demand: Demand,
}

/// What a pointer's type says of its target.
#[derive(Clone, Copy)]
pub struct Target {
    pub id: TypeId,
    pub width: Width,
    /// Whether a wide pointer's name says that its length counts elements.
    pub is_array: bool,
    pub numbers_may_point: bool,
}

/// What a pointer leads to.
pub struct Pointee {
    /// The plan of the value, or of each element. `None` for a trait object, and for what cannot be read.
    pub plan: Option<PlanId>,
    /// For an unsized value in structs, its offset in each, from the outermost, before it is aligned.
    pub offsets: Arc<[usize]>,
}

pub struct Plans {
    pub places: Vec<Place>,
    pub actions: Vec<PlannedAction>,
    pub variants: Vec<(Option<u64>, PlanId)>,
    pub trees: Vec<TreeNode>,
    pointees: Vec<(Target, Option<Pointee>)>,
    plans: Vec<((TypeId, PlaceId, Setting), Option<Plan>)>,
    ids: Map<(TypeId, PlaceId, Setting), PlanId>,
    variables: Map<VariableName, PlaceId>,
}

/// The place of each element of a block.
const ELEMENT: PlaceId = 1;

impl Default for Plans {
    fn default() -> Self {
        let places = [Step::Start, Step::Element].map(|step| Place { parent: 0, step }).into();
        let (actions, variants, trees, pointees, plans, ids, variables) = Default::default();
        Self { places, actions, variants, trees, pointees, plans, ids, variables }
    }
}

impl Plans {
    fn id(&mut self, key: (TypeId, PlaceId, Setting)) -> PlanId {
        *self.ids.entry(key).or_insert_with(|| {
            self.plans.push((key, None));
            self.plans.len() as PlanId - 1
        })
    }

    pub fn at(&mut self, id: TypeId, place: PlaceId) -> PlanId {
        self.id((id, place, Setting::default()))
    }

    /// For a value that fills a block.
    pub fn of_block(&mut self, id: TypeId, numbers_may_point: bool) -> PlanId {
        self.id((id, 0, Setting { numbers_may_point, ..Setting::default() }))
    }

    pub fn of_elements(&mut self, id: TypeId, numbers_may_point: bool) -> PlanId {
        self.id((id, ELEMENT, Setting { numbers_may_point, ..Setting::default() }))
    }

    pub fn of_variable(&mut self, name: &VariableName, id: TypeId) -> PlanId {
        let place = self
            .variables
            .get(name)
            .copied()
            .unwrap_or_else(|| self.place(0, Step::Variable(name.clone())));
        self.variables.insert(name.clone(), place);
        self.at(id, place)
    }

    fn place(&mut self, parent: PlaceId, step: Step) -> PlaceId {
        self.places.push(Place { parent, step });
        self.places.len() as PlaceId - 1
    }

    pub fn add_pointee(&mut self, target: Target) -> usize {
        self.pointees.push((target, None));
        self.pointees.len() - 1
    }

    pub fn type_of_pointee(&self, index: usize) -> TypeId {
        self.pointees[index].0.id
    }

    #[inline]
    pub fn pointee(&mut self, index: usize, types: &mut dyn Types) -> &Pointee {
        if let (target, None) = self.pointees[index] {
            self.pointees[index].1 = Some(containers::pointee(self, types, target));
        }
        self.pointees[index].1.get_or_insert_with(|| Pointee { plan: None, offsets: [].into() })
    }

    #[inline]
    pub fn get(&mut self, id: PlanId, types: &mut dyn Types) -> Plan {
        self.plans[id as usize].1.clone().unwrap_or_else(|| self.make(id, types))
    }

    #[cold]
    fn make(&mut self, plan: PlanId, types: &mut dyn Types) -> Plan {
        let ((id, place, setting), start) = (self.plans[plan as usize].0, self.actions.len());
        self.add(types, id, (0, place), setting, 0);
        // A library's buffer of bytes may be the store of values whose type it has erased.
        if place == ELEMENT && setting.numbers_may_point && types.get(id).size == 1 {
            self.actions.push(PlannedAction { offset: 0, place, action: Action::Opaque });
        }
        let demands = self.actions[start..].iter().map(|it| match it.action {
            Action::Number { may_point: false } => Demand::Handles,
            Action::Opaque => Demand::Opaque,
            _ => Demand::Reading,
        });
        let demand = demands
            .reduce(|a, b| if a == b { a } else { Demand::Reading })
            .unwrap_or(Demand::Nothing);
        let made = Plan { size: types.get(id).size, actions: start..self.actions.len(), demand };
        self.plans[plan as usize].1 = Some(made.clone());
        made
    }

    /// Adds the actions of a value at an offset and a place.
    fn add(
        &mut self,
        types: &mut dyn Types,
        id: TypeId,
        (offset, outer): (usize, PlaceId),
        mut setting: Setting,
        depth: u32,
    ) {
        let described = types.get(id);
        // Nothing that is shorter than a word holds a pointer. Single bytes may be part of one, though.
        let is_tiny =
            described.size < WORD && !matches!(described.form, Form::Unknown | Form::Union(_));
        if is_tiny || matches!(described.form, Form::Scalar) {
            return;
        }
        let variant = setting.variant.take();
        let place = if variant.is_some() {
            outer
        } else {
            self.place(outer, Step::Enter(described.clone()))
        };
        let push =
            |plans: &mut Self, action| plans.actions.push(PlannedAction { offset, place, action });
        if self.actions.len() > MAX_ACTIONS {
            return push(self, Action::Opaque);
        } else if depth > MAX_DEPTH {
            let plan = self.id((id, outer, setting));
            return push(self, Action::Repeat { plan, count: 1 });
        } else if variant.is_none() {
            setting = containers::setting_inside(types, &described, setting);
            if let Some(known) = containers::actions(self, types, &described, setting) {
                let actions = known.into_iter().map(|(at, action)| PlannedAction {
                    offset: offset.wrapping_add(at),
                    place,
                    action,
                });
                return self.actions.extend(actions);
            }
        }
        match &described.form {
            Form::Integer if described.size == WORD => {
                push(self, Action::Number { may_point: setting.numbers_may_point })
            }
            Form::Integer if !setting.numbers_may_point => {}
            Form::Array(element, count) => {
                let element_place = self.place(place, Step::Element);
                let plan = self.id((*element, element_place, setting));
                // A library's array of bytes may be the store of a value whose type it has erased.
                let is_store = setting.numbers_may_point && types.get(*element).size == 1;
                push(
                    self,
                    if is_store { Action::Opaque } else { Action::Repeat { plan, count: *count } },
                );
            }
            Form::Struct(members) if described.base().ends_with("::ManuallyDrop") => {
                members.iter().for_each(|it| self.add_maybe(types, it, (offset, place), setting));
            }
            Form::Struct(members) => {
                for (index, member) in members.iter().enumerate() {
                    // An async function's state lists an argument twice.
                    if variant == Some(true)
                        && members[..index]
                            .iter()
                            .any(|it| (it.offset, it.id) == (member.offset, member.id))
                    {
                        continue;
                    }
                    let (places, actions, plans) =
                        (self.places.len(), self.actions.len(), self.plans.len());
                    let inner =
                        match member.name.strip_prefix("__").filter(|it| it.parse::<u32>().is_ok())
                        {
                            Some(_) if members.len() == 1 => place,
                            Some(number) => self.place(place, Step::Field(number.into())),
                            None => self.place(place, Step::Field(member.name.clone())),
                        };
                    self.add(
                        types,
                        member.id,
                        (offset.wrapping_add(member.offset), inner),
                        setting,
                        depth + 1,
                    );
                    if (self.actions.len(), self.plans.len()) == (actions, plans) {
                        self.places.truncate(places);
                    }
                }
            }
            Form::Union(members) => {
                let is_lazy = setting.is_set_once && members.iter().any(|it| &*it.name == "value");
                let setting = Setting { is_set_once: is_lazy, ..setting };
                let values = members.iter().filter(|it| !is_lazy || &*it.name == "value");
                values.for_each(|it| self.add_maybe(types, it, (offset, place), setting));
            }
            Form::Enum(tag, variants) => {
                let (start, is_coroutine) = (self.variants.len(), described.is_coroutine());
                for variant in variants {
                    let Member { name, id, .. } = &variant.contents;
                    let inner = if is_coroutine {
                        place
                    } else {
                        self.place(place, Step::Field(name.clone()))
                    };
                    let plan =
                        self.id((*id, inner, Setting { variant: Some(is_coroutine), ..setting }));
                    self.variants.push((variant.tag, plan));
                }
                let (tag, tag_bytes) =
                    tag.as_ref().map_or((0, 0), |it| (it.offset, types.get(it.id).size));
                let choice =
                    Action::Choice { tag, tag_bytes, variants: (start, self.variants.len()) };
                // Where only one variant can exist there is no tag, and nothing says which that is.
                let is_clear = variants.iter().filter(|it| it.tag.is_none()).count() < 2;
                push(self, if is_clear && tag_bytes <= WORD { choice } else { Action::Opaque });
            }
            _ => push(self, Action::Opaque),
        }
    }

    fn add_maybe(
        &mut self,
        types: &mut dyn Types,
        member: &Member,
        (offset, place): (usize, PlaceId),
        setting: Setting,
    ) {
        let mut inner = types.get(member.id);
        for _ in 0..MAX_DEPTH {
            let ([only], true) = (inner.members(), inner.name.starts_with("core::mem::")) else {
                break;
            };
            inner = types.get(only.id);
        }
        let action = match inner {
            inner if inner.size == 0 => return,
            inner if inner.size < WORD || matches!(inner.form, Form::Integer | Form::Scalar) => {
                Action::Opaque
            }
            _ => Action::Maybe {
                plan: self.id((member.id, place, setting)),
                is_set_once: setting.is_set_once,
            },
        };
        self.actions.push(PlannedAction {
            offset: offset.wrapping_add(member.offset),
            place,
            action,
        });
    }
}

/// Whether code that the user cannot see may keep addresses in the type's integers.
pub fn may_hide_addresses(described: &Type) -> bool {
    described.origin == Origin::Library || described.name.starts_with("core::sync::atomic::")
}
