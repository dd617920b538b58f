//! Describing a block to a hook.

use crate::host::guest::{NewBlock, Text};
use crate::ledger::domains;
use crate::ledger::hook_blocks::Flags;
use crate::ledger::ids::DomainId;

/// An attribute of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Flag {
    /// Its size is only an estimate.
    Estimated,
    /// It is meant to stay until exit, and is never a leak.
    Permanent,
    /// Its user has released it, but it cannot be reused yet: the device may still be reading it.
    Pending,
}

impl Flag {
    pub(super) const ALL: [Self; 3] = [Self::Estimated, Self::Permanent, Self::Pending];

    fn place_in(self, flags: &mut Flags) -> &mut bool {
        match self {
            Self::Estimated => &mut flags.estimated,
            Self::Permanent => &mut flags.permanent,
            Self::Pending => &mut flags.pending,
        }
    }

    pub(super) fn set_in(self, flags: &mut Flags) {
        *self.place_in(flags) = true;
    }

    pub(super) fn is_in(self, mut flags: Flags) -> bool {
        *self.place_in(&mut flags)
    }
}

/// A stack frame supplied by the caller, such as an interpreter frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallerFrame<'a> {
    pub(super) function: &'a str,
    pub(super) file: &'a str,
    pub(super) line: u32,
}

impl<'a> CallerFrame<'a> {
    /// An empty `file` or a `line` of 0 stands for unknown.
    pub const fn new(function: &'a str, file: &'a str, line: u32) -> Self {
        Self { function, file, line }
    }
}

/// A builder for a block with a label, flags or other details. Create it with
/// [`Domain::block`](crate::Domain::block), and record it with `track`, `alloc`, `reserve`,
/// `failed` or `failed_will_retry`.
///
/// ```
/// use memledger::{Domain, Flag, Kind};
///
/// let gpu = Domain::new("cuda:0", Kind::Device);
/// let weights = gpu.block(512 << 20).label("weights").flag(Flag::Permanent).track();
/// gpu.block(80 << 30).label("activations").failed();
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is recorded until `track`, `alloc`, `reserve` or `failed` is called"]
pub struct Allocation<'a> {
    pub(super) domain: DomainId,
    pub(super) bytes: u64,
    pub(super) requested: Option<u64>,
    pub(super) address: Option<u64>,
    pub(super) label: Option<&'a str>,
    pub(super) flags: Flags,
    pub(super) stack: &'a [CallerFrame<'a>],
}

impl<'a> Allocation<'a> {
    pub(super) fn new(domain: DomainId, bytes: u64) -> Self {
        let flags = Flags::default();
        Self { domain, bytes, requested: None, address: None, label: None, flags, stack: &[] }
    }

    /// A stack that the caller gave is left out, so the launcher walks its own.
    pub(super) fn for_launcher(&self) -> NewBlock<'a> {
        NewBlock {
            domain: domains::launchers_id(self.domain),
            bytes: self.bytes,
            requested: self.requested.into(),
            address: self.address.into(),
            label: self.label.map(Text::new).into(),
            flags: Flag::ALL.map(|flag| flag.is_in(self.flags)),
        }
    }

    /// What the block is for. The text is copied.
    pub fn label(self, label: &'a str) -> Self {
        Self { label: Some(label), ..self }
    }

    /// How many bytes a pool's user asked for, before the pool rounded them up.
    pub fn requested(self, bytes: u64) -> Self {
        Self { requested: Some(bytes), ..self }
    }

    /// The block's address, used to compute a pool's fragmentation. Not needed if the key is the
    /// address.
    pub fn address(self, address: u64) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Sets a flag.
    pub fn flag(mut self, flag: Flag) -> Self {
        flag.set_in(&mut self.flags);
        self
    }

    /// Uses these frames, innermost first, in place of the native stack.
    pub fn stack(self, frames: &'a [CallerFrame<'a>]) -> Self {
        Self { stack: frames, ..self }
    }
}
