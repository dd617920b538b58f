//! Tokens: RAII handles that record a block's free when dropped.

use super::allocation::Flag;
use super::calls::{self, BlockName};
use crate::internal::ArenaKind;
use crate::ledger::threads::guard;
use std::fmt;
use std::num::NonZeroU64;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Stands for one block. Dropping it records the free.
///
/// Keep it beside the resource. The leak check looks for it as it does for a pointer: a token that
/// was forgotten, or that lies in a lost heap block, makes its bytes a leak.
///
/// ```
/// use memledger::{Domain, Kind};
///
/// let gpu = Domain::new("cuda:0", Kind::Device);
/// let token = gpu.track(4096);
/// assert_eq!(gpu.usage().unwrap().current_bytes, 4096);
/// drop(token);
/// assert_eq!(gpu.usage().unwrap().current_bytes, 0);
/// ```
#[must_use = "dropping the token records the free"]
pub struct Token(pub(super) Option<NonZeroU64>);

impl Token {
    /// For a resource that is counted in some other way.
    #[cfg(feature = "cudarc")]
    pub(crate) const NONE: Self = Self(None);

    fn target(&self) -> Option<BlockName> {
        BlockName::token(self.0?)
    }

    /// Gives the block a new size. Like a realloc, it takes the caller's site and scope.
    pub fn resize(&self, bytes: u64) {
        if let Some(target) = self.target() {
            calls::resize(target, bytes);
        }
    }

    /// Sets a flag on the block.
    pub fn flag(&self, flag: Flag) {
        if let Some(target) = self.target() {
            calls::flag(target, flag);
        }
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        if let Some(target) = self.target() {
            calls::free(target);
        }
        // Keep the token visible to the leak scan until the block has left the ledger.
        std::hint::black_box(self.0);
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

/// A [`Token`] for a resource whose handles are cloned. Dropping the last clone records the free.
///
/// Unlike with an `Arc<Token>`, the block can be released early, and a forgotten clone reports it
/// as lost directly, not indirectly through the `Arc`'s heap block.
///
/// ```
/// use memledger::{Domain, Kind, SharedToken};
///
/// let gpu = Domain::new("vulkan:0", Kind::Device);
/// let first = SharedToken::from(gpu.track(4096));
/// let second = first.clone();
/// drop(first);
/// assert_eq!(gpu.usage().unwrap().current_bytes, 4096);
/// second.release();
/// assert_eq!(gpu.usage().unwrap().current_bytes, 0);
/// ```
#[derive(Clone)]
#[must_use = "dropping the last clone records the free"]
pub struct SharedToken {
    /// Stored inline in every clone, so that the leak scan finds it.
    value: Option<NonZeroU64>,
    /// The reference count. `None` if there is no block, and during `drop`.
    clones: Option<Arc<()>>,
}

impl SharedToken {
    /// Records the free now, for a resource destroyed while handles remain. Later calls do nothing.
    pub fn release(&self) {
        drop(Token(self.value));
    }
}

impl From<Token> for SharedToken {
    fn from(mut token: Token) -> Self {
        // The reference count lives in the arena, so it is never counted or reported as a leak.
        let count = |_| guard::visit(ArenaKind::Unscanned, Arc::default).unwrap_or_default();
        let clones = token.0.map(count);
        Self { value: token.0.take(), clones }
    }
}

impl Drop for SharedToken {
    fn drop(&mut self) {
        if self.clones.take().and_then(Arc::into_inner).is_some() {
            self.release();
        }
    }
}

impl fmt::Debug for SharedToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedToken").finish_non_exhaustive()
    }
}

/// A resource and its [`Token`]. The free is recorded just before the resource is dropped, so
/// that the ledger never shows more than the device holds.
///
/// ```
/// use memledger::{Domain, Kind, Tracked};
///
/// # let allocate_pinned = |bytes| vec![0u8; bytes];
/// let pinned = Domain::new("pinned", Kind::Pinned);
/// let buffer = Tracked::new(allocate_pinned(4096), pinned.track(4096));
/// assert_eq!(buffer.len(), 4096);
/// ```
#[derive(Debug)]
pub struct Tracked<T> {
    // Fields drop in this order.
    token: Token,
    resource: T,
}

impl<T> Tracked<T> {
    /// Pairs the two.
    pub fn new(resource: T, token: Token) -> Self {
        Self { token, resource }
    }

    /// The token. An associated function, so that it cannot shadow a method of `T`.
    pub fn token(this: &Self) -> &Token {
        &this.token
    }

    /// Takes the pair apart.
    pub fn into_parts(this: Self) -> (T, Token) {
        (this.resource, this.token)
    }
}

impl<T> Deref for Tracked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.resource
    }
}

impl<T> DerefMut for Tracked<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.resource
    }
}
