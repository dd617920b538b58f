//! Reading the elements of a large collection in the order of the blocks that they point to.
//!
//! Those may lie anywhere, and in the collection's own order each would miss the caches several times: here,
//! and in every later pass over the edges.

use super::plans::{Action, Plan, WORD};
use super::walk::{Holder, Memory, Walk};
use crate::internal::MmapVec;

/// The blocks of a smaller collection fit in the caches.
const MIN_COUNT: usize = 8192;
/// How many values before its turn one is fetched.
const AHEAD: usize = 12;

/// How much of a collection is sorted at a time, for a heap of that many blocks.
pub fn batch_bytes(nodes: usize) -> usize {
    (nodes / 2).next_power_of_two().clamp(512 << 10, 8 << 20)
}

/// Values of one plan that wait to be read, each with its first pointer and its address.
pub struct Batch {
    plan: Plan,
    /// Where that pointer lies in a value. `None` if values are read at once.
    offset: Option<usize>,
    values: MmapVec<(usize, usize)>,
    first_address: usize,
}

impl<M: Memory> Walk<'_, M> {
    #[inline(always)]
    pub(super) fn batch(&self, plan: Plan, count: usize) -> Batch {
        let actions =
            if count < MIN_COUNT { &[][..] } else { &self.plans.actions[plan.actions.clone()] };
        let offset = actions.iter().find_map(|it| {
            let within = match it.action {
                Action::Pointer { .. } | Action::Tree(_) => 0,
                Action::Buffer(buffer) => buffer.pointer,
                Action::Table(table) => table.control,
                // The tag of an `Option` of a pointer is that pointer.
                Action::Choice { tag, tag_bytes: WORD, .. } => tag,
                _ => return None,
            };
            Some(it.offset.wrapping_add(within))
        });
        Batch { plan, offset, values: MmapVec::default(), first_address: 0 }
    }

    /// Reads the value at `address`, now or with the rest of the batch. Returns whether the walk is to go on.
    #[inline(always)]
    pub(super) fn add_to(&mut self, batch: &mut Batch, holder: Holder, address: usize) -> bool {
        let pointer =
            batch.offset.and_then(|at| self.memory.word(address.wrapping_add(at), holder.node));
        let Some(pointer) = pointer else {
            return self.actions(holder, batch.plan.actions.clone(), address);
        };
        if batch.values.is_empty() {
            batch.first_address = address;
        }
        self.is_whole &= batch.values.push((pointer, address)).is_some();
        address.abs_diff(batch.first_address) < batch_bytes(self.found.nodes.len())
            || self.finish_batch(batch, holder)
    }

    pub(super) fn finish_batch(&mut self, batch: &mut Batch, holder: Holder) -> bool {
        batch.values.sort_unstable_by_key(|it| it.0);
        let goes_on = batch.values.iter().enumerate().all(|(index, it)| {
            if let Some(&(pointer, address)) = batch.values.get(index + AHEAD) {
                self.memory.prefetch(address, pointer);
            }
            self.actions(holder, batch.plan.actions.clone(), it.1)
        });
        batch.values.truncate(0);
        goes_on
    }
}
