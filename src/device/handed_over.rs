//! The hook calls that a [guest](crate::host::guest) hands to the launcher's copy of the tracker.

use super::allocation::{Allocation, Flag};
use super::calls::{self, BlockName};
use super::domain::Domain;
use crate::host::guest::{Call, Maybe, NewBlock, Text};
use crate::ledger::domains::KINDS;
use crate::ledger::ids::DomainId;

fn allocation(block: NewBlock<'_>) -> Allocation<'_> {
    let plain = Allocation {
        requested: block.requested.get(),
        address: block.address.get(),
        label: block.label.get().map(Text::get),
        ..Allocation::new(DomainId(block.domain), block.bytes)
    };
    Flag::ALL
        .into_iter()
        .zip(block.flags)
        .filter(|it| it.1)
        .fold(plain, |all, (flag, _)| all.flag(flag))
}

/// Makes the call, and returns its answer if it has one.
pub fn take(call: Call<'_>) -> Option<u64> {
    match call {
        Call::OpenDomain { name, kind, is_in_place, pool_of } => {
            let opened = match (pool_of.get(), *KINDS.get(kind as usize)?) {
                (Some(parent), _) => Domain { id: DomainId(parent) }.pool(name.get()),
                (None, kind) if is_in_place => Domain::in_place(name.get(), kind),
                (None, kind) => Domain::new(name.get(), kind),
            };
            return Some(opened.id.0.into());
        }
        Call::Track(block) => return calls::track(&allocation(block)).map(u64::from),
        Call::Alloc(block, key) => calls::alloc(&allocation(block), key),
        Call::Reserve(block, key) => calls::reserve(&allocation(block), key),
        Call::Fail(block, is_final) => calls::fail(&allocation(block), is_final),
        Call::Free(block) => calls::free(BlockName::from_guest(block)),
        Call::Resize(block, bytes) => calls::resize(BlockName::from_guest(block), bytes),
        Call::Flag(block, flag) => {
            calls::flag(BlockName::from_guest(block), *Flag::ALL.get(flag as usize)?)
        }
        Call::Unreserve(pool, key) => calls::unreserve(DomainId(pool), key),
        Call::ReleaseAll(id) => calls::release_all(DomainId(id)),
        Call::SetGauges(id, figures) => calls::set_gauges(DomainId(id), figures.map(Maybe::get)),
        _ => {}
    }
    None
}
