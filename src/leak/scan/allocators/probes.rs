//! Blocks that the scan leaks on purpose. If marking reaches them, the allocator keeps pointers to
//! its blocks in memory that the scan treats as roots, which would hide real leaks too.

use crate::config;
use crate::internal::{self, MmapVec, Route, route};
use crate::leak::scan::halt::Halt;
use crate::leak::scan::traversal::marker::Marker;
use crate::ledger::threads::guard;
use crate::sys::{caller_frame, signal_mask};
use std::alloc::Layout;
use std::ops::Range;

/// Allocators keep track of small, middling and large blocks in different ways.
const LAYOUTS: [Layout; 3] =
    [Layout::new::<[u64; 5]>(), Layout::new::<[u64; 125]>(), Layout::new::<[u64; 2500]>()];
/// Probes per size, since a stale pointer may reach any one of them by chance.
const COPIES: usize = 4;

/// The addresses are kept where the scan does not look.
#[derive(Default)]
pub struct Probes(MmapVec<(usize, Layout)>);

impl Probes {
    /// Whether the allocator can be called. A call that was interrupted would never finish. Call this
    /// on the thread's own stack.
    pub fn are_possible() -> bool {
        !(config::has_lost_threads()
            || route::InnerCall::is_under_way()
            || guard::current_thread().is_some_and(|own| own.is_reallocating())
            || caller_frame::is_in_signal_handler())
    }

    pub fn allocate() -> Result<Self, Halt> {
        let mut probes = Self::default();
        probes.0.reserve(LAYOUTS.len() * COPIES).ok_or(Halt::NoMemory)?;
        let _no_handlers = signal_mask::SignalsHeld::new();
        for layout in LAYOUTS.into_iter().flat_map(|layout| [layout; COPIES]) {
            // SAFETY: the size is not zero.
            let block =
                internal::on_route(Route::Probe, || unsafe { std::alloc::alloc_zeroed(layout) });
            if !block.is_null() {
                probes.0.push((block.expose_provenance(), layout));
            }
        }
        Ok(probes)
    }

    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.0.iter().map(|&(start, layout)| start..start + layout.size())
    }

    /// Whether marking reached every probe of some size. Also drops all probes from the scan.
    pub fn were_reached(&self, marker: &mut Marker<'_>) -> bool {
        let mut retire = |&(start, _): &(usize, Layout)| {
            let index = marker.blocks.rank(start) - 1;
            let was_reached = marker.blocks.is_reached(index);
            marker.retire(index);
            was_reached
        };
        let sizes = self.0.chunk_by(|a, b| a.1 == b.1);
        sizes.filter(|copies| copies.iter().filter(|it| retire(it)).count() == COPIES).count() > 0
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        let _no_handlers = (!self.0.is_empty()).then(signal_mask::SignalsHeld::new);
        for &(start, layout) in self.0.iter() {
            let block = std::ptr::with_exposed_provenance_mut(start);
            // SAFETY: it was allocated by this route with this layout, and nothing else has it.
            internal::on_route(Route::Probe, || unsafe { std::alloc::dealloc(block, layout) });
        }
    }
}
