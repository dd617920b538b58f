//! The verdict on the blocks that hooks reported.

use super::Request;
use super::verdict::{Fate, Verdict};
use crate::ledger::accounts::{self, Account, HEAP_ID, Standing};
use crate::ledger::book::{self, BlockId};
use crate::ledger::config;
use crate::report::{LeakClass, LeakStatus};
use crate::sync::figure;

/// Whether the account's bytes are its own, and not another domain's seen a second time.
pub fn is_judged(account: &Account) -> bool {
    std::iter::successors(Some(account), |inner| inner.parent())
        .all(|owner| owner.standing != Standing::InPlace && owner.id != HEAP_ID)
}

pub fn add_findings(verdict: &mut Verdict, request: Request) {
    let no_leak = if verdict.status == LeakStatus::NotRun {
        LeakClass::Unjudged
    } else {
        LeakClass::Reachable
    };
    for account in accounts::hooked().filter(|account| is_judged(account)) {
        let Some(book) = book::of(account).map(|book| book.lock()) else { continue };
        let spare = book.reserved.current.saturating_sub(figure(account.meter.published()));
        verdict.spare_bytes = verdict.spare_bytes.saturating_add(spare);
        for (&id, block) in book.blocks.iter().filter(|(_, block)| request.selects(block.maker)) {
            let of_class = |class| Fate { class, ..Fate::default() };
            let is_meant =
                block.flags.permanent || block.fork_generation != config::fork_generation();
            let fate = match id {
                // A pool's blocks and spare bytes stand for its segments.
                BlockId::Segment(..) => continue,
                _ if is_meant || block.size == 0 => of_class(no_leak),
                // A token that the scan did not look for was made after it.
                BlockId::Token(serial) => {
                    verdict.tokens.get(&(account.id, serial)).copied().unwrap_or(of_class(
                        if verdict.status == LeakStatus::Complete {
                            LeakClass::Reachable
                        } else {
                            LeakClass::Unjudged
                        },
                    ))
                }
                // Its user has let go of it, and only the backend has yet to.
                _ if block.flags.pending => of_class(no_leak),
                _ if request.at_exit && !request.killed => of_class(LeakClass::Unfreed),
                _ => {
                    verdict
                        .reason
                        .get_or_insert_with(|| "keyed blocks are judged only at exit".into());
                    of_class(LeakClass::Unjudged)
                }
            };
            verdict.add(block.site, fate, [block.size, 1, block.size], block.label.as_deref());
        }
    }
}
