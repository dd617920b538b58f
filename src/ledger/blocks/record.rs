//! What is known of a live heap block, in two words.

use crate::ledger::ids::{SiteId, ThreadTag};

/// Word 0: size in bits 0-39, fork generation in 40-43, site id (which implies the scope) in 44-63.
/// Word 1: allocation time in ms in bits 0-31, thread tag in 32-63.
/// Two fields are passed in registers, where an array would go through memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Record(pub(super) u64, pub(super) u64);

impl Record {
    pub const MAX_BYTES: u64 = (1 << 40) - 1;

    #[inline(always)]
    pub fn new(
        size: usize,
        site: SiteId,
        fork_generation: u32,
        born_ms: u32,
        thread_tag: ThreadTag,
    ) -> Self {
        let first = (size as u64).min(Self::MAX_BYTES)
            | u64::from(fork_generation % 16) << 40
            | (site.index() as u64) << 44;
        Self(first, u64::from(born_ms) | u64::from(thread_tag.0) << 32)
    }

    /// Fills in a record in which these three are 0. The size is at most [`Self::MAX_BYTES`].
    #[inline(always)]
    pub fn filled(self, size: usize, site: SiteId, born_ms: u32) -> Self {
        Self(self.0 | size as u64 | (site.index() as u64) << 44, self.1 | u64::from(born_ms))
    }

    #[inline(always)]
    pub(super) fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0) | u128::from(self.1) << 64).to_le_bytes()
    }

    #[inline(always)]
    pub(super) fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self(both as u64, (both >> 64) as u64)
    }

    #[inline(always)]
    pub fn size(self) -> u64 {
        self.0 & Self::MAX_BYTES
    }

    #[inline(always)]
    pub fn site(self) -> SiteId {
        SiteId::from_index((self.0 >> 44) as usize)
    }

    #[cfg(leak_scan)]
    pub fn is_of_generation(self, fork_generation: u32) -> bool {
        self.0 >> 40 & 15 == u64::from(fork_generation % 16)
    }

    #[inline(always)]
    pub fn born_ms(self) -> u32 {
        self.1 as u32
    }

    pub fn tag(self) -> ThreadTag {
        ThreadTag((self.1 >> 32) as u32)
    }
}
