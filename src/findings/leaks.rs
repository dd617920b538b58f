//! The rows of the leak verdict.

use super::Findings;
use super::rows::{Entry, Listing};
use crate::order::OrderBy;
use crate::report::{HEAP, Leak, LeakClass, MALLOC};
use std::cmp::Reverse;

/// This many of the largest leaks are always shown, whatever their class.
const LARGEST_LEAKS: usize = 10;
/// Each class shows at least this many, so that a large one does not crowd out the others.
const MIN_OF_A_CLASS: usize = 3;
/// Up to this many leaks, there is room to show their callers.
const FEW_LEAKS: usize = 3;

/// The leaks of one class.
pub struct Class<'a> {
    pub class: LeakClass,
    pub bytes: u64,
    pub listing: Listing<'a>,
    /// How many rows to show, and how many callers with each.
    pub limit: usize,
    pub callers: usize,
}

impl<'a> Findings<'a> {
    /// The classes that may be leaks, without the empty ones.
    pub fn leaks(&self) -> Vec<Class<'a>> {
        let leaks = &self.report.leaks;
        let totals = [
            (LeakClass::Lost, leaks.lost_bytes),
            (LeakClass::Indirect, leaks.indirect_bytes),
            (LeakClass::Unfreed, Some(leaks.unfreed_bytes)),
            (LeakClass::PossiblyLost, leaks.possibly_lost_bytes),
        ];
        let mut classes = Vec::from(totals.map(|(class, bytes)| Class {
            class,
            bytes: bytes.unwrap_or(0),
            listing: self.of_class(class),
            limit: 0,
            callers: 0,
        }));
        classes.retain(|it| it.bytes > 0 || !it.listing.is_empty());
        let weights = classes
            .iter()
            .flat_map(|it| it.listing.rows.iter().map(|row| (row.sum.weight(), it.class)));
        let mut ranked: Vec<_> = weights.collect();
        // Fixing a lost block also fixes its indirect ones, so those get no callers.
        let are_few = ranked.iter().filter(|it| it.1 != LeakClass::Indirect).count() <= FEW_LEAKS;
        ranked.order_by(|&(weight, _)| Reverse(weight));
        ranked.truncate(LARGEST_LEAKS);
        for Class { class, listing, limit, callers, .. } in &mut classes {
            *limit = ranked.iter().filter(|it| it.1 == *class).count();
            if *class == LeakClass::Indirect {
                // Device memory is scarcer than the heap: its largest leaks are shown however they rank.
                let rest = &mut listing.rows[*limit..];
                rest.order_by(|row| row.site.domain == HEAP);
                *limit +=
                    rest.iter().take(MIN_OF_A_CLASS).filter(|row| row.site.domain != HEAP).count();
            } else if are_few {
                *callers = 2;
            }
            *limit = MIN_OF_A_CLASS.max(*limit);
        }
        classes
    }

    pub fn of_class(&self, class: LeakClass) -> Listing<'a> {
        let groups = self.report.leaks.groups.iter().filter(|group| group.class == class);
        self.list(groups.map(|group| self.entry_of(group)))
    }

    pub(super) fn entry_of(&self, group: &'a Leak) -> Entry<'a> {
        let made = self.site(group.site);
        let is_on_heap = made.is_some_and(|site| [HEAP, MALLOC].contains(&&*site.domain));
        Entry {
            retained_bytes: group.retained_bytes,
            cycle: group.cycle && group.class == LeakClass::Lost,
            is_leak: group.class.may_be_leak(),
            reason: group.reason.as_deref(),
            label: group.label.as_deref(),
            // For heap blocks, the holder is already listed among the leaks.
            held_by: if is_on_heap { None } else { group.held_by.and_then(|it| self.site(it)) },
            members: &group.members,
            test: group.test,
            ..Entry::new(made, group.bytes, group.blocks)
        }
    }

    /// The live blocks that have no verdict.
    pub fn unjudged(&self) -> Listing<'a> {
        if self.report.leaks.groups.is_empty() {
            self.live(None)
        } else {
            self.of_class(LeakClass::Unjudged)
        }
    }
}
