//! The walk by types, where there is no DWARF to read them from.

use crate::internal::MmapVec;
use crate::leak::ownership::Ownership;
use crate::modules::KnownModule;
use std::ops::Range;

pub enum Session {}

pub fn with_session<R>(_: &[KnownModule], work: impl FnOnce(Option<&mut Session>) -> R) -> R {
    work(None)
}

impl Session {
    pub fn walk<M, T>(&mut self, _memory: M, _threads: T) -> Option<Ownership> {
        match *self {}
    }

    pub fn discover<M, T>(&mut self, _memory: M, _threads: T) -> Option<MmapVec<Range<usize>>> {
        match *self {}
    }
}
