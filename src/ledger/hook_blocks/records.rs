//! The parts of a report that the ledger makes ahead of it. Each row's site lies beside the row, since
//! only the finished report can number it.

use crate::ledger::ids::SiteId;
use crate::report::{Failure, Fragmentation, Holder, Segment, SegmentBlock};

#[derive(Clone)]
pub struct PoolLayout {
    pub figures: Fragmentation,
    pub segments: Vec<(Segment, Vec<(SiteId, SegmentBlock)>)>,
}

#[derive(Clone)]
pub struct FailureRecord {
    pub figures: Failure,
    pub site: SiteId,
    pub holders: Vec<(SiteId, Holder)>,
    pub layout: Option<PoolLayout>,
}
