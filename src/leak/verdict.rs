//! What the leak check found, before sites have names.

use super::doubt::{Doubt, Doubts, Weakness};
use crate::hash::Map;
use crate::ledger::ids::{DomainId, SiteId};
use crate::ledger::tests::TestId;
use crate::report::{
    ExcessCount, Field, FieldSite, Held, LeakClass, LeakStatus, Moment, Root, Shared,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The scan's result for one block or token.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Classification {
    pub class: LeakClass,
    /// For a block that a lost or possibly lost one keeps: the sites of that, and of its direct holder.
    pub root_site: SiteId,
    pub holder_site: SiteId,
    /// For a lost block, whether a word of what it keeps points back to it. `holder_site` is then that word's.
    pub in_cycle: bool,
    /// For a possibly lost block.
    pub weakness: Weakness,
    /// For a leak, the test that made it, or that made the lost block which keeps it.
    pub test: TestId,
}

impl Classification {
    pub fn of(class: LeakClass) -> Self {
        Self { class, ..Self::default() }
    }
}

/// The blocks of one site that share a classification.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Finding {
    pub site: SiteId,
    pub classification: Classification,
    pub bytes: u64,
    pub blocks: u64,
    pub largest_bytes: u64,
    /// The label of the largest block.
    pub label: Option<String>,
}

/// The rows of what a root holds, each with its site.
pub type Holds = Vec<(SiteId, Held)>;

/// A field, whose sites are not numbered yet.
#[cfg_attr(not(leak_scan), allow(dead_code))]
#[derive(Serialize, Deserialize)]
pub struct FieldRow {
    pub field: Field,
    pub sites: Vec<(SiteId, FieldSite)>,
}

#[cfg_attr(not(leak_scan), allow(dead_code))]
#[derive(Serialize, Deserialize)]
pub struct Fields {
    pub rows: Vec<FieldRow>,
    pub excess_counts: Vec<(SiteId, ExcessCount)>,
}

/// What keeps the memory alive.
#[cfg_attr(not(leak_scan), allow(dead_code))]
#[derive(Serialize, Deserialize)]
pub struct Holders {
    pub roots: Vec<(Root, Holds)>,
    pub shared: Vec<(Shared, Holds)>,
    pub fields: Option<Fields>,
    /// How to get them, if there are none and there is a way.
    pub why_no_fields: Option<String>,
    pub moment: Moment,
}

/// The holders of a report's two moments.
#[derive(Clone, Default)]
pub struct Moments {
    /// Absent if the peak is now.
    pub peak: Option<Arc<Holders>>,
    pub now: Option<Arc<Holders>>,
    /// Whether the report's roots are those of now, though there is an earlier peak.
    pub leads_with_now: bool,
}

#[derive(Default)]
pub struct Verdict {
    pub holders: Moments,
    pub doubts: Doubts,
    /// What the reader should know besides.
    pub notes: Vec<String>,
    pub unstopped_threads: u32,
    /// In a check of one closure: the heap bytes that threads which may have worked for it lost.
    pub unclear_bytes: u64,
    /// Whether the findings cover the heap. If not, all of it is unjudged.
    pub covers_heap: bool,
    pub findings: Map<(SiteId, Classification), Finding>,
    /// Bytes in pools' segments that no block uses.
    pub spare_bytes: u64,
    /// The classification of each token that the scan looked for, by domain and serial number.
    pub(in crate::leak) tokens: Map<(DomainId, u64), Classification>,
}

impl Verdict {
    pub(super) fn not_run(why: Doubt) -> Self {
        let mut verdict = Self::default();
        verdict.doubts.add(why);
        verdict
    }

    pub fn status(&self) -> LeakStatus {
        self.doubts.status()
    }

    pub fn add(
        &mut self,
        site: SiteId,
        classification: Classification,
        [bytes, blocks, largest_bytes]: [u64; 3],
        label: Option<&str>,
    ) {
        let finding = self.findings.entry((site, classification)).or_insert(Finding {
            site,
            classification,
            ..Finding::default()
        });
        if largest_bytes >= finding.largest_bytes {
            (finding.largest_bytes, finding.label) = (largest_bytes, label.map(str::to_owned));
        }
        (finding.bytes, finding.blocks) =
            (finding.bytes.saturating_add(bytes), finding.blocks + blocks);
    }
}
