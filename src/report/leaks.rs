//! The leak verdict, and growth between steps.

use crate::order::sum;
use serde::{Deserialize, Serialize};

/// How far the leak check got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LeakStatus {
    /// The scan stopped every thread, and read everything that could change a block's class.
    Complete,
    /// The scan started, but there is something that it could not stop, read or finish.
    Partial,
    /// There was no scan.
    #[default]
    #[serde(other)]
    NotRun,
}

/// How the leak check classified a block.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LeakClass {
    /// Nothing points to it. Of a cycle, one block is lost and the rest are indirect.
    Lost,
    /// Only lost blocks point to it.
    Indirect,
    /// A keyed hook block that was still there at exit.
    Unfreed,
    /// The evidence is weak either way. [`Leak::reason`] says why.
    PossiblyLost,
    /// The program can still reach it.
    Reachable,
    /// A leak that a suppression or the size threshold hides.
    Suppressed,
    /// No scan reached a verdict.
    #[default]
    #[serde(other)]
    Unjudged,
}

impl LeakClass {
    /// Whether this class is a leak: lost, indirect or unfreed.
    pub fn is_leak(self) -> bool {
        matches!(self, Self::Lost | Self::Indirect | Self::Unfreed)
    }

    /// Whether this class is a leak, or possibly lost. Both fail a gate.
    pub fn may_be_leak(self) -> bool {
        self.is_leak() || self == Self::PossiblyLost
    }
}

rows! {
    /// The verdict on all live blocks. The classes count each live byte once.
    pub struct Leaks {
        /// How far the check got.
        pub status: LeakStatus,
        /// What the check could not do, or why some blocks are unjudged.
        pub reason: Option<String>,
        /// Whether the settings rule a check out: it is turned off, or the mode is not `full`.
        /// Absent in reports of earlier releases.
        pub turned_off: Option<bool>,
        /// Bytes that nothing points to. Absent if there was no scan.
        pub lost_bytes: Option<u64>,
        /// Bytes that only lost blocks point to. Absent if there was no scan.
        pub indirect_bytes: Option<u64>,
        /// Bytes with only weak evidence either way. Absent if there was no scan.
        pub possibly_lost_bytes: Option<u64>,
        /// Bytes that the program can reach, with permanent blocks and pools' spare bytes.
        /// Absent if there was no scan.
        pub reachable_bytes: Option<u64>,
        /// Bytes of keyed hook blocks that were still there at exit.
        pub unfreed_bytes: u64,
        /// Leaked bytes that a suppression or the size threshold hides.
        pub suppressed_bytes: u64,
        /// Bytes with no verdict.
        pub unjudged_bytes: u64,
        /// Threads that could not be stopped. Their whole stacks were scanned.
        pub unstopped_threads: u32,
        /// Live blocks grouped by class and site: leaks first, then by own plus retained bytes.
        pub groups: Vec<Leak>,
        /// Each suppression, with what it hid.
        pub suppressions: Vec<Suppression>,
    }

    /// The live blocks of one class that one site made.
    pub struct Leak {
        /// Their class.
        pub class: LeakClass,
        /// An index into the report's sites.
        pub site: u32,
        /// Their bytes.
        pub bytes: u64,
        /// How many they are.
        pub blocks: u64,
        /// For lost blocks, the indirect bytes that they keep alive, in all domains.
        pub retained_bytes: u64,
        /// Whether one of them is in a cycle through an `Rc`, an `Arc` or a `shared_ptr`. If the site has
        /// no lines to tell that by, whether any word of what they keep alive points back to one.
        pub cycle: bool,
        /// For indirect blocks, the site of the heap block that holds the largest of them.
        pub held_by: Option<u32>,
        /// The label of the largest of them.
        pub label: Option<String>,
        /// For possibly lost blocks, why the largest of them is in doubt.
        pub reason: Option<String>,
        /// The test that leaked them: an index into the report's tests.
        pub test: Option<u32>,
        /// In a merged report, the processes that have them, as indices into its members.
        pub members: Vec<u32>,
    }

    /// One pattern of the suppressions file.
    pub struct Suppression {
        /// The text after `leak:`.
        pub pattern: String,
        /// Bytes that it hid.
        pub bytes: u64,
        /// Blocks that it hid.
        pub blocks: u64,
    }

    /// A site whose live bytes keep growing from step to step, alone or with the rest of its line.
    pub struct Growth {
        /// An index into the report's sites.
        pub site: u32,
        /// The mean rise per step since the warm-up. An estimate if the site's figures are.
        pub bytes_per_step: u64,
        /// Its live bytes at the last step.
        pub current_bytes: u64,
        /// The steps over which that was measured.
        pub steps: u64,
        /// Whether the figures are those of the site's stack in several scopes.
        pub spans_scopes: bool,
        /// If it grew until the program went idle, and kept what it had gained: when that was.
        pub until_ns: Option<u64>,
        /// In a merged report, the processes in which it grew, as indices into its members.
        pub members: Vec<u32>,
    }

    /// A domain that keeps growing, where no single site accounts for it.
    pub struct DomainGrowth {
        /// Its name.
        pub domain: String,
        /// Whether the figures are the driver's gauge, and not tracked bytes.
        pub from_gauges: bool,
        /// The mean rise per step since the warm-up.
        pub bytes_per_step: u64,
        /// Its bytes at the last step.
        pub current_bytes: u64,
        /// The steps over which that was measured.
        pub steps: u64,
        /// If it grew until the program went idle, and kept what it had gained: when that was.
        pub until_ns: Option<u64>,
        /// In a merged report, the processes in which it grew, as indices into its members.
        pub members: Vec<u32>,
    }
}

impl Leaks {
    /// Lost, indirect and unfreed bytes together. `None` if no scan ran and nothing was unfreed.
    ///
    /// More may be leaked, unless the [status](Self::status) is complete and no bytes are
    /// [possibly lost](Self::possibly_lost_bytes).
    pub fn leaked_bytes(&self) -> Option<u64> {
        let classes = [self.lost_bytes, self.indirect_bytes, Some(self.unfreed_bytes)];
        let known = sum(classes.into_iter().flatten());
        (known > 0 || self.status != LeakStatus::NotRun).then_some(known)
    }

    /// Whether the check is complete, judged every block, and found none leaked or possibly lost.
    pub fn is_clean(&self) -> bool {
        self.status == LeakStatus::Complete && self.unjudged_bytes == 0 && self.suspect_bytes() == 0
    }

    /// The leaked bytes, if there are any.
    pub(crate) fn found_bytes(&self) -> Option<u64> {
        self.leaked_bytes().filter(|&bytes| bytes > 0)
    }

    /// The bytes that are leaked or possibly lost.
    pub fn suspect_bytes(&self) -> u64 {
        self.leaked_bytes().unwrap_or(0).saturating_add(self.possibly_lost_bytes.unwrap_or(0))
    }
}
