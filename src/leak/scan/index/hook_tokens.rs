//! The hook blocks that a scan judges: those with a token, and those that were captured.

use super::handles::Handles;
use crate::capture::owners;
use crate::config;
use crate::internal::MmapVec;
use crate::leak::scan::halt::Halt;
use crate::leak::verdict::Classification;
use crate::leak::{Request, hook_verdict};
use crate::ledger::domains::{self, DomainState};
use crate::ledger::hook_blocks::{self, BlockId, HookBlock, HookBlocks};
use crate::ledger::ids::{DomainId, SiteId};
use crate::ledger::mappings::{Interval, Intervals};
use crate::ledger::tests::{self, TestId};
use crate::modules::Role;
use crate::report::{Kind, LeakClass};
use crate::sync::{Locked, retry_until};
use crate::sys::Deadline;
use std::ops::Range;

pub struct TokenNode {
    /// Its domain and serial number.
    pub key: (DomainId, u64),
    pub site: SiteId,
    /// 0 for a segment, whose bytes count in the blocks that are bound in it.
    pub bytes: u64,
    pub classification: Classification,
    pub test: TestId,
    /// The index of the token that is judged in its place. The pieces of a mapping share a verdict.
    pub head: usize,
    /// Whether the check was asked about it.
    pub is_selected: bool,
    /// Whether it was reached only from memory that may be the allocator's own.
    pub is_doubtful: bool,
    /// Whether a shared library asked for it, and so may keep it in memory of C's.
    pub is_from_library: bool,
    /// Whether a driver made it for itself.
    pub is_drivers: bool,
    pub is_mapping: bool,
    /// For a device's block, what the program would keep of it. Else zeros.
    handle: usize,
    addresses: Range<usize>,
    /// Whether the host can use those addresses too.
    pub is_on_host: bool,
}

impl TokenNode {
    fn new(domain: &DomainState, id: BlockId, block: &HookBlock, request: Request) -> Option<Self> {
        let captured = block.captured.clone();
        let serial =
            if let BlockId::Token(serial) = id { serial } else { captured.as_ref()?.serial };
        let is_drivers = captured.is_some() && owners::owner_of(block.site) == Role::Driver;
        let is_pythons = captured.is_some() && owners::caller_of(block.site) == Role::Interpreter;
        let is_held =
            is_drivers || is_pythons || block.fork_generation != config::fork_generation();
        let class = if is_held { LeakClass::Reachable } else { LeakClass::Unjudged };
        let is_from_library = captured.is_some() && owners::caller_of(block.site) != Role::Users;
        let captured = captured.unwrap_or_default();
        Some(Self {
            key: (domain.id, serial),
            site: block.site,
            bytes: if matches!(id, BlockId::Segment(..)) { 0 } else { block.size },
            classification: Classification::of(class),
            test: tests::of_thread(block.thread_tag),
            head: 0,
            is_selected: request.selects(block.thread_tag, block.born_ms),
            is_doubtful: false,
            is_from_library,
            is_drivers,
            is_mapping: false,
            handle: captured.handle as usize,
            addresses: captured.addresses.start as usize..captured.addresses.end as usize,
            is_on_host: matches!(domain.kind, Kind::Pinned | Kind::Unified),
        })
    }
}

pub type LockedDomains = Vec<(&'static DomainState, Locked<'static, HookBlocks>)>;

/// Locks every judged domain's blocks until the guards are dropped.
pub fn freeze(deadline: Deadline) -> Result<LockedDomains, Halt> {
    let mut locked = Vec::new();
    for domain in domains::hooked().filter(|domain| hook_verdict::is_judged(domain)) {
        let Some(hooked) = hook_blocks::of(domain) else { continue };
        locked.push((domain, retry_until(deadline, || hooked.try_lock()).ok_or(Halt::OutOfTime)?));
    }
    Ok(locked)
}

/// The tokens, what holds each, and what each holds.
#[derive(Default)]
pub struct Tokens {
    /// In order of key.
    all: MmapVec<TokenNode>,
    /// The memory of the tokens that have any, with the index of each one's head, in order of that.
    memory: MmapVec<(usize, Range<usize>)>,
}

impl Tokens {
    pub fn new(
        locked: &LockedDomains,
        mapped: &Intervals,
        request: Request,
    ) -> Option<(Self, Handles)> {
        let mut all = MmapVec::default();
        for (domain, hooked) in locked {
            let mut nodes = hooked
                .blocks
                .iter()
                .filter_map(|(&id, it)| TokenNode::new(domain, id, it, request));
            nodes.try_for_each(|node| all.push(node))?;
        }
        all.sort_unstable_by_key(|token| token.key);
        let (mut tokens, mut handles) = (Self { all, ..Self::default() }, Handles::default());
        for (index, token) in tokens.all.iter_mut().enumerate() {
            token.head = index;
            handles.add(index, token.handle..token.handle)?;
            handles.add(index, token.addresses.clone())?;
            if token.is_on_host && !token.addresses.is_empty() {
                tokens.memory.push((index, token.addresses.clone()))?;
            }
        }
        let mut pieces = MmapVec::default();
        mapped.iter().filter(|it| it.domain.is_some()).try_for_each(|it| pieces.push(it))?;
        pieces.sort_unstable_by_key(|piece| (piece.origin.serial, piece.addresses.start));
        for mapping in pieces.chunk_by(|a, b| a.origin == b.origin) {
            tokens.add_mapping(mapping, &mut handles)?;
        }
        tokens.memory.sort_unstable_by_key(|(head, addresses)| (*head, addresses.start));
        handles.finish();
        Some((tokens, handles))
    }

    /// Any address in what is left of a mapping holds all of that, and so does the one it began at.
    fn add_mapping(&mut self, pieces: &[&Interval], handles: &mut Handles) -> Option<()> {
        let mut head = None;
        for piece in pieces {
            let key = piece.domain.zip(piece.block).map(|(domain, serial)| (domain.id, serial));
            let Some(index) = key.and_then(|key| self.index_of(key)) else { continue };
            let head = *head.get_or_insert(index);
            (self.all[index].head, self.all[index].is_mapping) = (head, true);
            self.all[head].is_selected |= self.all[index].is_selected;
            if self.all[index].classification.class == LeakClass::Reachable {
                self.all[head].classification = self.all[index].classification;
            }
            self.memory.push((head, piece.addresses.clone()))?;
        }
        let Some(head) = head else { return Some(()) };
        let start = pieces[0].origin.start;
        handles.add(head, start..start)?;
        pieces.iter().try_for_each(|piece| handles.add(head, piece.addresses.clone()))
    }

    pub fn index_of(&self, key: (DomainId, u64)) -> Option<usize> {
        self.all.binary_search_by_key(&key, |token| token.key).ok()
    }

    /// The memory of every token, with the index of its head.
    pub fn memory(&self) -> &[(usize, Range<usize>)] {
        &self.memory
    }

    /// The part of [`Self::memory`] that is one token's.
    pub fn memory_of(&self, head: usize) -> Range<usize> {
        self.memory.partition_point(|it| it.0 < head)
            ..self.memory.partition_point(|it| it.0 <= head)
    }
}

impl std::ops::Deref for Tokens {
    type Target = [TokenNode];

    fn deref(&self) -> &[TokenNode] {
        &self.all
    }
}

impl std::ops::DerefMut for Tokens {
    fn deref_mut(&mut self) -> &mut [TokenNode] {
        &mut self.all
    }
}
