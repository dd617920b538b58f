//! The quick test of the search for unaligned words, which looks at seven for each word of memory.

use crate::leak::scan::index::BlockIndex;
use crate::ledger::hook_blocks::token_value;

/// The values that could hold a node which has not been reached.
#[derive(Clone, Copy)]
pub struct Search {
    lowest: usize,
    span: usize,
    /// Whether a token's value could.
    has_tokens: bool,
}

impl Search {
    pub fn new(blocks: &BlockIndex) -> Self {
        let (mut lowest, mut highest, mut has_tokens) = (usize::MAX, 0, false);
        for node in blocks.all().filter(|&node| !blocks.is_reached(node)) {
            let range = if node < blocks.nodes.len() {
                blocks.nodes.range(node)
            } else {
                has_tokens = true;
                blocks.handles.bounds()
            };
            if !range.is_empty() {
                (lowest, highest) = (lowest.min(range.start), highest.max(range.end));
            }
        }
        Self { lowest, span: highest.saturating_sub(lowest), has_tokens }
    }

    /// Calls `visit` on each such value that starts in `low` and ends in `high`, the word after it.
    #[inline(always)]
    pub fn each_likely(self, low: usize, high: usize, mut visit: impl FnMut(usize)) {
        if low == 0 && high == 0 {
            return;
        }
        // A plain loop keeps an unoptimised build quick.
        let mut bits = 8;
        while bits < usize::BITS {
            let word = low >> bits | high << (usize::BITS - bits);
            if word.wrapping_sub(self.lowest) < self.span
                || self.has_tokens && token_value::read(word as u64).is_some()
            {
                visit(word);
            }
            bits += 8;
        }
    }
}
