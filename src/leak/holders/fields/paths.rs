//! From the steps between a variable and a pointer to a path that reads as the source does.
//!
//! The insides of the standard library's types, and of a dependency's generic ones, are left out. So locks,
//! cells and smart pointers vanish, and any collection reads as `[]`.

use crate::debuginfo::type_names;
use crate::debuginfo::types::{Type, VariableName};
use crate::hash::Map;
use crate::leak::ownership::{Place, PlaceId, Step};
use crate::report::{Origin, paths};

const MAX_DEPTH: u32 = 32;
/// Past this many rows, further fields count under those above them.
const MAX_ROWS: usize = 100_000;

/// What a path starts with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Static,
    Local,
    /// One of the user's types, in a value that none of the user's variables holds alone.
    Type,
}

pub struct Row {
    pub parent: Option<u32>,
    pub path: String,
    pub type_name: Option<String>,
    pub origin: Origin,
    pub start: Start,
    pub is_recursive: bool,
    depth: u32,
    /// The identities of the types whose fields are this row's children.
    types: Vec<u64>,
}

/// How the next steps are read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reading {
    /// Fields are named. Code of that origin declares them.
    Named(Origin),
    /// Nothing is named until a generic argument of the type at `outer`, or one of the user's types.
    Skipped { outer: PlaceId, is_element: bool },
    /// Fields are the locals of the async function whose state is at that place.
    Locals(PlaceId),
}

/// How far a path has come.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cursor {
    row: Option<u32>,
    reading: Reading,
}

impl Cursor {
    /// It waits for one of the user's types.
    fn gap(row: Option<u32>) -> Self {
        Self { row, reading: Reading::Skipped { outer: 0, is_element: false } }
    }
}

/// A block's place on a path, as an index into [`Paths::cursors`].
pub type CursorId = u32;
/// That of a block to which no path leads.
pub const UNNAMED: CursorId = 0;

pub struct Paths<'a> {
    places: &'a [Place],
    pub rows: Vec<Row>,
    by_path: Map<String, u32>,
    cursors: Vec<Cursor>,
    ids: Map<Cursor, CursorId>,
    /// By the cursor, the place, and whether a variable's name is left out.
    followed: Map<(CursorId, PlaceId, bool), CursorId>,
}

/// The function that an async function's or block's state belongs to.
fn function_of(state: &Type) -> String {
    state.base().split("::").filter(|it| !it.starts_with('{')).collect::<Vec<_>>().join("::")
}

impl<'a> Paths<'a> {
    pub fn new(places: &'a [Place]) -> Self {
        let (rows, by_path, cursors, ids, followed) = Default::default();
        let mut paths = Self { places, rows, by_path, cursors, ids, followed };
        paths.id(Cursor::gap(None));
        paths
    }

    fn id(&mut self, cursor: Cursor) -> CursorId {
        *self.ids.entry(cursor).or_insert_with(|| {
            self.cursors.push(cursor);
            self.cursors.len() as CursorId - 1
        })
    }

    #[inline]
    pub fn row_of(&self, cursor: CursorId) -> Option<u32> {
        self.cursors[cursor as usize].row
    }

    pub fn start_of(&self, cursor: CursorId) -> Option<Start> {
        Some(self.rows[self.row_of(cursor)? as usize].start)
    }

    /// `row`, and the rows above it.
    pub fn upwards(&self, row: Option<u32>) -> impl Iterator<Item = u32> {
        std::iter::successors(row, |&row| self.rows[row as usize].parent)
    }

    /// For a block that counts under `row`, and that no type is known to lead to.
    pub fn gap(&mut self, row: Option<u32>) -> CursorId {
        self.id(Cursor::gap(row))
    }

    /// The steps that lead to `place`, from the last.
    pub fn steps_to(&self, place: PlaceId) -> impl Iterator<Item = (PlaceId, &'a Step)> + use<'a> {
        let places = self.places;
        let all = std::iter::successors(Some(place), move |&it| Some(places[it as usize].parent));
        all.take_while(|&it| it != 0).map(move |it| (it, &places[it as usize].step))
    }

    /// The cursor of the block that the pointer at `place` leads to, in a block whose own is `from`.
    pub fn follow(&mut self, from: CursorId, place: PlaceId) -> CursorId {
        self.follow_as(from, place, false)
    }

    /// The same, if the path starts at the first of the user's types around the pointer.
    pub fn follow_from_type(&mut self, place: PlaceId) -> CursorId {
        self.follow_as(UNNAMED, place, true)
    }

    fn follow_as(&mut self, from: CursorId, place: PlaceId, skips_variable: bool) -> CursorId {
        if let Some(&known) = self.followed.get(&(from, place, skips_variable)) {
            return known;
        }
        let steps: Vec<_> = self.steps_to(place).collect();
        let mut cursor = self.cursors[from as usize];
        for (place, step) in steps.into_iter().rev() {
            cursor = match step {
                Step::Variable(name) if !skips_variable => self.variable(name),
                Step::Variable(_) | Step::Start => cursor,
                Step::Enter(described) => self.enter(cursor, described, place),
                Step::Field(name) => self.field(cursor, name),
                Step::Element => match cursor.reading {
                    Reading::Skipped { outer, .. } => {
                        Cursor { reading: Reading::Skipped { outer, is_element: true }, ..cursor }
                    }
                    _ => self.child(cursor.row, "[]", None),
                },
            };
        }
        let id = self.id(cursor);
        self.followed.insert((from, place, skips_variable), id);
        id
    }

    fn row(&mut self, parent: Option<u32>, path: String, origin: Origin, start: Start) -> Cursor {
        let depth = parent.map_or(0, |it| self.rows[it as usize].depth + 1);
        let row = match self.by_path.get(&path) {
            Some(&known) => known,
            None if depth > MAX_DEPTH || self.rows.len() >= MAX_ROWS => return Cursor::gap(parent),
            None => {
                self.by_path.insert(path.clone(), self.rows.len() as u32);
                self.rows.push(Row {
                    parent,
                    path,
                    type_name: None,
                    origin,
                    start,
                    is_recursive: false,
                    depth,
                    types: Vec::new(),
                });
                self.rows.len() as u32 - 1
            }
        };
        Cursor { row: Some(row), reading: Reading::Named(origin) }
    }

    /// Without an `origin`, it has its parent's.
    fn child(&mut self, parent: Option<u32>, step: &str, origin: Option<Origin>) -> Cursor {
        let Some(above) = parent.map(|it| &self.rows[it as usize]) else {
            return Cursor::gap(None);
        };
        self.row(
            parent,
            format!("{}{step}", above.path),
            origin.unwrap_or(above.origin),
            above.start,
        )
    }

    /// A dependency's locals are a runtime's business, so paths start at the user's types in them.
    fn variable(&mut self, VariableName { function, name, origin }: &VariableName) -> Cursor {
        match (function, origin) {
            (None, Origin::User | Origin::Library) => {
                self.row(None, name.to_string(), *origin, Start::Static)
            }
            (Some(function), Origin::User) => {
                self.row(None, format!("{function}::{name}"), *origin, Start::Local)
            }
            _ => Cursor::gap(None),
        }
    }

    fn field(&mut self, cursor: Cursor, name: &str) -> Cursor {
        // A closure names what it borrows with this prefix.
        let name = name.strip_prefix("_ref__").unwrap_or(name);
        match cursor.reading {
            Reading::Skipped { .. } => cursor,
            _ if name == "__awaitee" => Cursor::gap(cursor.row),
            Reading::Named(origin) => self.child(cursor.row, &format!(".{name}"), Some(origin)),
            Reading::Locals(state) => match self.type_at(state) {
                Some(state) => self.row(
                    None,
                    format!("{}::{name}", function_of(state)),
                    Origin::User,
                    Start::Local,
                ),
                None => cursor,
            },
        }
    }

    fn type_at(&self, place: PlaceId) -> Option<&'a Type> {
        if let Step::Enter(described) = &self.places[place as usize].step {
            Some(described)
        } else {
            None
        }
    }

    fn enter(&mut self, cursor: Cursor, described: &Type, place: PlaceId) -> Cursor {
        let (outer, is_element) = match cursor.reading {
            Reading::Named(_) => return self.enter_named(cursor, described, place),
            Reading::Skipped { outer, is_element } => (outer, is_element),
            Reading::Locals(_) => (0, false),
        };
        let parameters = self.type_at(outer).map_or(&[][..], |it| &it.parameters);
        let names = Vec::from_iter(
            parameters.iter().filter(|it| it.identity == described.identity).map(|it| &*it.name),
        );
        if names.is_empty() && described.origin != Origin::User {
            return cursor;
        }
        let origin = cursor.row.map(|it| self.rows[it as usize].origin);
        let mut inner = Cursor { reading: Reading::Named(origin.unwrap_or_default()), ..cursor };
        if is_element {
            inner = self.child(cursor.row, if names == ["K"] { ".keys()" } else { "[]" }, None);
        }
        if names.is_empty() && !self.folds(&mut inner, cursor.row, described) {
            let name = if described.is_coroutine() {
                function_of(described)
            } else {
                type_names::tidy(&described.name)
            };
            inner = match origin {
                Some(Origin::User) => self.child(
                    inner.row,
                    &format!(".({})", paths::without_modules(&name, |_| true)),
                    None,
                ),
                _ if described.is_coroutine() => {
                    return Cursor { row: None, reading: Reading::Locals(place) };
                }
                _ => self.row(None, name, Origin::User, Start::Type),
            };
        }
        self.enter_named(inner, described, place)
    }

    /// Moves the cursor up to a row that has the type already, if there is one. That row is recursive unless it is
    /// the last one named, as when a path starts with the type of a collection's elements.
    fn folds(&mut self, cursor: &mut Cursor, last_named: Option<u32>, described: &Type) -> bool {
        let found = self
            .upwards(cursor.row)
            .find(|&it| self.rows[it as usize].types.contains(&described.identity));
        if let Some(row) = found {
            self.rows[row as usize].is_recursive |=
                found != last_named && described.origin == Origin::User;
            cursor.row = found;
        }
        found.is_some()
    }

    fn enter_named(&mut self, mut cursor: Cursor, described: &Type, place: PlaceId) -> Cursor {
        let Some(row) = cursor.row.map(|it| &mut self.rows[it as usize]) else {
            return Cursor::gap(None);
        };
        row.type_name.get_or_insert_with(|| type_names::tidy(&described.name));
        let skipped =
            Cursor { reading: Reading::Skipped { outer: place, is_element: false }, ..cursor };
        match described.origin {
            Origin::User if described.is_coroutine() && row.origin != Origin::User => {
                return Cursor { row: None, reading: Reading::Locals(place) };
            }
            Origin::Runtime => return skipped,
            Origin::Library if !described.parameters.is_empty() || described.is_coroutine() => {
                return skipped;
            }
            Origin::Unknown if described.member("vtable").is_some() => {
                return Cursor::gap(cursor.row);
            }
            Origin::Unknown => return cursor,
            _ => {}
        }
        let last_named = cursor.row;
        if !self.folds(&mut cursor, last_named, described) {
            cursor
                .row
                .into_iter()
                .for_each(|it| self.rows[it as usize].types.push(described.identity));
        }
        Cursor { reading: Reading::Named(described.origin), ..cursor }
    }
}
