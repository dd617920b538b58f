//! Makes [`tracing`](https://docs.rs/tracing) spans into [scopes](crate::scope).
//!
//! ```
//! use tracing_subscriber::prelude::*;
//!
//! memledger::install!();
//!
//! fn main() {
//!     tracing_subscriber::registry().with(memledger::tracing::ScopeLayer::new()).init();
//!
//!     tracing::info_span!("load").in_scope(|| drop(vec![0u8; 4096]));
//!     assert_eq!(memledger::counters().scope("load", "heap").unwrap().peak_bytes, Some(4096));
//! }
//! ```

use crate::{OpenScope, ScopeGuard, ScopeHandle, current_scope};
use std::cell::RefCell;
use tracing_core::Subscriber;
use tracing_core::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

thread_local! {
    /// The spans that this thread is in. They may be left in any order.
    static ENTERED: RefCell<Vec<(Id, ScopeGuard)>> = const { RefCell::new(Vec::new()) };
}

/// Counts what is allocated while a span is entered under a scope with the span's name.
///
/// A span is one call, from its creation until it closes. Its fields are not part of the name. Use
/// [`Layer::with_filter`] to choose which spans become scopes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScopeLayer {}

impl ScopeLayer {
    /// A layer for every span.
    pub fn new() -> Self {
        Self {}
    }
}

/// Kept with a span, and dropped when it closes.
struct SpanCall(OpenScope);

fn handle_of<'a>(span: &SpanRef<'a, impl LookupSpan<'a>>) -> Option<ScopeHandle> {
    span.extensions().get::<SpanCall>().map(|call| call.0.handle())
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for ScopeLayer {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        // Prefer the thread's current scope to the parent span: it includes non-span scopes.
        let parent = if attributes.is_contextual() {
            current_scope()
        } else {
            span.parent().as_ref().and_then(handle_of).unwrap_or_default()
        };
        let mut extensions = span.extensions_mut();
        if extensions.get_mut::<SpanCall>().is_none() {
            extensions.insert(SpanCall(parent.open(span.name())));
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(handle) = context.span(id).as_ref().and_then(handle_of) else { return };
        let _ = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            // Reserve before entering, so that the list's growth is not charged to the span.
            entered.reserve(1);
            entered.push((id.clone(), handle.enter()));
        });
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        let _ = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            entered.iter().rposition(|entry| entry.0 == *id).map(|index| entered.remove(index))
        });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(span) = context.span(&id) {
            span.extensions_mut().remove::<SpanCall>();
        }
    }
}
