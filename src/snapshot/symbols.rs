//! Turning return addresses into functions, files and lines.

use crate::debuginfo::{self, Classifier, Function, Functions, Owner, type_names};
use crate::hash::Map;
use crate::modules::{self, KnownModule, Role};
use crate::order::grouped;
use crate::report::{Frame, Key, Module, NO_NAMES, Origin, Report};
use crate::stack::{Stack, caller_frames};
use std::ops::Range;

/// A site's stack as the report has it.
#[derive(Default)]
pub struct NamedStack {
    /// Indices of its frames, without the tracker's own at the innermost end.
    pub frames: Vec<u32>,
    pub cut: bool,
    pub type_name: Option<String>,
}

struct Named {
    /// The function is `functions[index]`, if there are any.
    functions: Functions,
    index: usize,
    module: Option<u32>,
    offset: Option<Key>,
    owner: Owner,
}

impl Named {
    fn function(&self) -> Option<&Function> {
        self.functions.get(self.index)
    }

    fn name(&self) -> &str {
        self.function().and_then(|it| it.name.as_deref()).unwrap_or_default()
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
            instance: None,
        };
        let (first, owner) = (self.frames.len() as u32, Owner::Code(Origin::User));
        let functions = [function].into();
        self.frames.push(Named { functions, index: 0, module: None, offset: None, owner });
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
        let read = (can_read && has_file).then(|| debuginfo::functions_at(file, &offsets));
        let mut read = read
            .unwrap_or(Ok(Vec::new()))
            .unwrap_or_else(|cause| {
                let whose = if file.role == Role::Users {
                    String::new()
                } else {
                    format!("in {}, ", file.path)
                };
                self.notes.push(format!("{whose}{NO_NAMES}: {cause}"));
                Vec::new()
            })
            .into_iter();
        for &(offset, key) in calls {
            let (functions, first) = (read.next().unwrap_or_default(), self.frames.len() as u32);
            for index in 0..functions.len().max(1) {
                let owner = classifier
                    .owner(functions.get(index).unwrap_or(&Function::default()), file.role);
                let offset = Some(Key::new(offset as u64));
                let functions = functions.clone();
                self.frames.push(Named { functions, index, module, offset, owner });
            }
            self.known.insert(key, first..self.frames.len() as u32);
        }
    }

    /// `stack` is one of those given to [`Self::new`].
    pub fn name(&self, stack: Stack) -> NamedStack {
        let ranges = stack.frames().filter_map(|key| self.known.get(&key).cloned());
        let mut frames: Vec<u32> = ranges.flatten().collect();
        let at = |index: &u32| &self.frames[*index as usize];
        let is_plumbing =
            |it: &&Named| matches!(it.owner, Owner::Tracker | Owner::Code(Origin::Runtime));
        let leading = frames.iter().map(at).take_while(is_plumbing).enumerate();
        let own = leading
            .filter(|(_, it)| it.owner == Owner::Tracker)
            .last()
            .map_or(0, |(last, _)| last + 1);
        frames.drain(..own.min(frames.len().saturating_sub(1)));
        if let Some(cache) = backtrace_cache(frames.iter().map(at)) {
            return NamedStack { frames: vec![frames[cache]], ..NamedStack::default() };
        }
        let is_table = |it: &&Named| it.name().contains("hashbrown::");
        let in_std = frames.iter().map(at).take_while(|it| is_plumbing(it) || is_table(it));
        let type_name = type_names::of(in_std.filter_map(Named::function));
        NamedStack { type_name, frames, cut: stack.cut }
    }

    /// Moves the frames that the report's sites use into it.
    pub fn finish(self, report: &mut Report) {
        let mut new_index: Map<u32, u32> = Map::default();
        for index in report.sites.iter_mut().flat_map(|site| &mut site.stack) {
            *index = *new_index.entry(*index).or_insert_with(|| {
                let named = &self.frames[*index as usize];
                let Function { name, file, line, .. } =
                    named.function().cloned().unwrap_or_default();
                let origin =
                    if let Owner::Code(origin) = named.owner { origin } else { Origin::Runtime };
                let (module, offset) = (named.module, named.offset);
                report.frames.push(Frame { function: name, file, line, module, offset, origin });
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
    reading
        .filter(|(_, it)| it.name().starts_with("std::backtrace_rs::symbolize::"))
        .last()
        .map(|(index, _)| index)
}
