//! Types as the debug info describes them, and the variables that have them.

#![cfg_attr(not(linux_sys), allow(dead_code, reason = "only Linux reads types"))]

use crate::report::Origin;
use std::sync::Arc;

/// Where a type is described. One type has a description in each unit that uses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TypeId {
    pub module: usize,
    pub offset: usize,
}

#[derive(Default)]
pub struct Type {
    /// Its whole path, with generic arguments.
    pub name: String,
    /// A hash of the name, which all descriptions of the type share.
    pub identity: u64,
    pub size: usize,
    /// That of its crate. Pointers, tuples and arrays have none.
    pub origin: Origin,
    pub parameters: Vec<Parameter>,
    pub form: Form,
}

/// A generic parameter, and the type that it stands for.
pub struct Parameter {
    pub name: String,
    pub id: TypeId,
    pub identity: u64,
}

#[derive(Default)]
pub enum Form {
    #[default]
    Unknown,
    /// A float, a `bool`, a `char`, or an enum without fields.
    Scalar,
    Integer,
    Pointer(Option<TypeId>),
    Array(TypeId, usize),
    Struct(Vec<Member>),
    Union(Vec<Member>),
    /// An enum with one variant has no tag.
    Enum(Option<Member>, Vec<Variant>),
}

#[derive(Clone)]
pub struct Member {
    pub name: Arc<str>,
    pub offset: usize,
    pub id: TypeId,
}

pub struct Variant {
    /// `None` stands for all values that no other variant has.
    pub tag: Option<u64>,
    /// A struct of its fields.
    pub contents: Member,
}

/// A static, a thread-local or a local.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct VariableName {
    /// For a local, the path of its function.
    pub function: Option<Arc<str>>,
    pub name: Arc<str>,
    pub origin: Origin,
}

/// What a walk asks of the debug info.
pub trait Types {
    /// A type that cannot be read has the form `Unknown`.
    fn get(&mut self, id: TypeId) -> Arc<Type>;
    /// The type behind a trait object with the vtable at `address`.
    fn of_vtable(&mut self, address: usize) -> Option<TypeId>;
}

impl Type {
    /// Its path without generic arguments.
    pub fn base(&self) -> &str {
        self.name.split('<').next().unwrap_or_default()
    }

    /// Whether it is the state of an async function or block.
    pub fn is_coroutine(&self) -> bool {
        let last = self.base().rsplit("::").next().unwrap_or_default();
        last.starts_with("{async_") || last.starts_with("{coroutine")
    }

    pub fn parameter(&self, name: &str) -> Option<TypeId> {
        self.parameters.iter().find(|it| it.name == name).map(|it| it.id)
    }

    pub fn members(&self) -> &[Member] {
        if let Form::Struct(members) = &self.form { members } else { &[] }
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members().iter().find(|it| &*it.name == name)
    }
}
