//! Turning return addresses into functions, files and lines.

use crate::debuginfo::{self, Classifier, Function, Functions, Names, Owner, type_names};
use crate::hash::Map;
use crate::modules::{self, KnownModule, Role};
use crate::order::grouped;
use crate::report::{Frame, Key, Module, NO_LINES, NO_NAMES, Origin, Report, lines};
use crate::stack::{Stack, caller_frames};
use std::cmp::Reverse;
use std::ops::Range;

const BACKTRACE_CACHE: &str = "std::backtrace_rs::symbolize::";

struct Named {
    /// The function is `functions[index]`, if there are any.
    functions: Functions,
    index: usize,
    module: Option<u32>,
    offset: Option<Key>,
    owner: Owner,
    /// See [`lines::rank_in_dependency`].
    rank: u8,
}

impl Named {
    fn function(&self) -> Option<&Function> {
        self.functions.get(self.index)
    }

    fn name(&self) -> &str {
        self.function().and_then(|it| it.name.as_deref()).unwrap_or_default()
    }

    fn is_plumbing(&self) -> bool {
        matches!(self.owner, Owner::Tracker | Owner::Code(Origin::Runtime))
    }
}

#[derive(Default)]
pub struct Symbols {
    modules: Vec<KnownModule>,
    frames: Vec<Named>,
    /// The frames of each address and module: more than one where calls were inlined.
    known: Map<(u64, u32), Range<u32>>,
    notes: Vec<String>,
}

impl Symbols {
    /// Names every frame of `stacks`.
    pub fn new(program: Option<&str>, stacks: impl Iterator<Item = Stack>) -> Self {
        let mut symbols = Self::default();
        symbols.known.extend(stacks.flat_map(Stack::frames).map(|frame| (frame, 0..0)));
        let mut unnamed = Vec::new();
        let mut keys: Vec<_> = symbols.known.keys().copied().collect();
        keys.sort_unstable();
        let is_native = |key: &(u64, u32)| caller_frames::get(key.0).is_none();
        if keys.iter().any(is_native) && debuginfo::may_use_loader() {
            symbols.modules = modules::loaded();
        }
        for key in keys {
            if let Some(given) = caller_frames::get(key.0) {
                symbols.add_given(key, given);
                continue;
            }
            // A return address may already belong to the next line, or the next function.
            let call = (key.0 as usize).wrapping_sub(1);
            let module = symbols.index_of(key.1);
            let bias = module.map_or(0, |index| symbols.modules[index as usize].bias);
            unnamed.push((module, (call.wrapping_sub(bias), key)));
        }
        let (classifier, can_read) = (
            Classifier::new(
                modules::users(&symbols.modules).map_or(program.unwrap_or_default(), |it| &it.path),
            ),
            !unnamed.is_empty() && debuginfo::can_read_names(),
        );
        if !can_read && !unnamed.is_empty() {
            symbols.notes.push(format!("{NO_NAMES}: debug info could not safely be read"));
        }
        for (module, calls) in grouped(unnamed) {
            symbols.add_calls(module, &calls, &classifier, can_read);
        }
        symbols
    }

    /// The index of the module with that number. One that has been closed is added to the list.
    fn index_of(&mut self, number: u32) -> Option<u32> {
        let stored = modules::get(number)?;
        // A walk before the start may have seen one segment of the program alone, without its headers.
        let is_part = |it: &KnownModule| {
            stored.is_permanent && it.addresses.contains(&stored.addresses.start)
        };
        let is_it = |it: &KnownModule| {
            it.bias == stored.bias && (it.identity == stored.identity || is_part(it))
        };
        let index = self.modules.iter().position(is_it).unwrap_or_else(|| {
            self.modules.push(stored.clone());
            self.modules.len() - 1
        });
        Some(index as u32)
    }

    fn add_given(&mut self, key: (u64, u32), given: &caller_frames::StoredFrame) {
        let function = Function {
            name: Some(given.function.clone()),
            file: Some(given.file.clone()).filter(|file| !file.is_empty()),
            line: Some(given.line).filter(|&line| line > 0),
            ..Function::default()
        };
        let (first, owner) = (self.frames.len() as u32, Owner::Code(Origin::User));
        let functions = [function].into();
        self.frames.push(Named { functions, index: 0, module: None, offset: None, owner, rank: 0 });
        self.known.insert(key, first..first + 1);
    }

    /// `calls` are sorted offsets in one module, each with its key.
    fn add_calls(
        &mut self,
        module: Option<u32>,
        calls: &[(usize, (u64, u32))],
        classifier: &Classifier,
        can_read: bool,
    ) {
        let (offsets, unknown): (Vec<_>, _) =
            (calls.iter().map(|it| it.0).collect(), KnownModule::default());
        let file = module.map_or(&unknown, |index| &self.modules[index as usize]);
        // Where modules are not known, `backtrace` finds them. The vDSO has no file.
        let has_file = if module.is_some() {
            !file.path.is_empty() && !file.path.starts_with("linux-")
        } else {
            !cfg!(linux_sys)
        };
        let read = (can_read && has_file && file.role != Role::Tracker)
            .then(|| debuginfo::functions_at(file, &offsets));
        let whose =
            if file.role == Role::Users { String::new() } else { format!("in {}, ", file.path) };
        let read = read.unwrap_or(Ok(Names::default())).unwrap_or_else(|cause| {
            self.notes.push(format!("{whose}{NO_NAMES}: {cause}"));
            Names::default()
        });
        self.notes.extend(read.unread.map(|cause| format!("{whose}{NO_LINES}: {cause}")));
        let (mut read, nameless) = (read.functions.into_iter(), Function::default());
        for &(offset, key) in calls {
            let (functions, first) = (read.next().unwrap_or_default(), self.frames.len() as u32);
            for index in 0..functions.len().max(1) {
                let it = functions.get(index).unwrap_or(&nameless);
                let owner = classifier.owner(it, file);
                let rank = lines::rank_in_dependency(
                    it.name.as_deref(),
                    it.file.as_deref(),
                    it.symbol.is_some(),
                );
                let (functions, offset) = (functions.clone(), Some(Key::new(offset as u64)));
                self.frames.push(Named { functions, index, module, offset, owner, rank });
            }
            self.known.insert(key, first..self.frames.len() as u32);
        }
    }

    fn at(&self, index: &u32) -> &Named {
        &self.frames[*index as usize]
    }

    /// The indices of a stack's frames, without the tracker's own at the innermost end. `stack` is one of
    /// those given to [`Self::new`].
    pub fn frames(&self, stack: Stack) -> Vec<u32> {
        self.first_frames(stack, usize::MAX)
    }

    /// The same, but it may end once it has `users` of the user's frames.
    fn first_frames(&self, stack: Stack, mut users: usize) -> Vec<u32> {
        let mut frames = Vec::new();
        for index in stack.frames().filter_map(|key| self.known.get(&key).cloned()).flatten() {
            frames.push(index);
            let it = self.at(&index);
            users -= usize::from(
                it.owner == Owner::Code(Origin::User) && !lines::gives_way(Some(it.name())),
            );
            if users == 0 {
                break;
            }
        }
        let leading =
            frames.iter().map(|it| self.at(it)).take_while(|it| it.is_plumbing()).enumerate();
        let own = leading
            .filter(|(_, it)| it.owner == Owner::Tracker)
            .last()
            .map_or(0, |(last, _)| last + 1);
        frames.drain(..own.min(frames.len().saturating_sub(1)));
        match backtrace_cache(frames.iter().map(|it| self.at(it))) {
            Some(cache) => vec![frames[cache]],
            None => frames,
        }
    }

    pub fn is_backtrace_cache(&self, frames: &[u32]) -> bool {
        frames.len() == 1 && self.at(&frames[0]).name().starts_with(BACKTRACE_CACHE)
    }

    /// Those of a stack's frames that tell its type and its line, with one caller. Of a dependency's, that
    /// is the one which the user called and those down from the one that allocated.
    pub fn outline(&self, stack: Stack) -> Vec<u32> {
        let frames = self.first_frames(stack, 2);
        let owner = |at: usize| self.at(&frames[at]).owner;
        let Some(users) = (0..frames.len()).find(|&at| owner(at) == Owner::Code(Origin::User))
        else {
            let leading = frames.iter().take_while(|it| self.at(it).is_plumbing()).count();
            return frames.into_iter().take(leading + 2).collect();
        };
        let libraries = || (0..users).filter(|&at| owner(at) == Owner::Code(Origin::Library));
        let inside =
            libraries().min_by_key(|&at| Reverse(self.at(&frames[at]).rank)).unwrap_or(users);
        let called = libraries().next_back();
        let is_kept = |&at: &usize| {
            at <= inside || Some(at) == called || owner(at) == Owner::Code(Origin::User)
        };
        (0..frames.len()).filter(is_kept).map(|at| frames[at]).collect()
    }

    /// The one frame that best names the line: the user's, or else a dependency's, or else the outermost.
    pub fn line_of(&self, frames: &[u32]) -> Vec<u32> {
        let of = |origin| frames.iter().find(|it| self.at(it).owner == Owner::Code(origin));
        of(Origin::User).or(of(Origin::Library)).or(frames.last()).copied().into_iter().collect()
    }

    pub fn type_name(&self, frames: &[u32]) -> Option<String> {
        let frames = frames.iter().map(|it| self.at(it));
        let in_std = frames.take_while(|it| it.is_plumbing() || it.name().contains("hashbrown::"));
        type_names::of(in_std.filter_map(Named::function))
    }

    /// Moves the frames that the report's sites use into it.
    pub fn finish(self, report: &mut Report) {
        let mut new_index: Map<u32, u32> = Map::default();
        for index in report.sites.iter_mut().flat_map(|site| &mut site.stack) {
            *index = *new_index.entry(*index).or_insert_with(|| {
                let named = &self.frames[*index as usize];
                let Function { name, symbol, file, line, .. } =
                    named.function().cloned().unwrap_or_default();
                let origin =
                    if let Owner::Code(origin) = named.owner { origin } else { Origin::Runtime };
                let (module, offset) = (named.module, named.offset);
                report.frames.push(Frame {
                    function: name,
                    symbol,
                    file,
                    line,
                    module,
                    offset,
                    origin,
                });
                report.frames.len() as u32 - 1
            });
        }
        report.notes.extend(self.notes);
        let hex = |id: &Vec<u8>| id.iter().map(|byte| format!("{byte:02x}")).collect();
        let describe = |it: &KnownModule| Module {
            path: it.path.clone(),
            build_id: it.build_id.as_ref().map(hex),
        };
        report.modules = self.modules.iter().map(describe).collect();
    }
}

/// The frame that stands for the cache of debug info which std keeps once it has printed a
/// backtrace. That is not the memory of the line which happened to panic first.
fn backtrace_cache<'a>(frames: impl Iterator<Item = &'a Named>) -> Option<usize> {
    let in_std = frames.take_while(|it| it.owner != Owner::Code(Origin::User));
    // `resolve` calls back into these, for blocks that the caller keeps.
    let is_callback = |it: &&Named| {
        ["std::backtrace::", "std::sys::backtrace::"].iter().any(|name| it.name().starts_with(name))
    };
    let reading = in_std.take_while(|it| !is_callback(it)).enumerate();
    reading.filter(|(_, it)| it.name().starts_with(BACKTRACE_CACHE)).last().map(|(index, _)| index)
}
