//! Scopes: named stretches of work that memory is counted under.

use crate::config;
use crate::host::guest::{Call, Text, hand_over};
use crate::ledger::ids::{NO_SCOPE, ScopeId};
use crate::ledger::logs;
use crate::ledger::threads::guard::{self, TrackerGuard};
use std::marker::PhantomData;

/// Counts what this thread allocates, in any domain, under `name` until the guard is dropped.
///
/// Scopes nest, and a scope's figures include its children's. A free is credited to the scope that
/// allocated, wherever it happens. In async code use [`scoped`](crate::scoped): a guard that is
/// held across an `await` would count other tasks' memory too.
///
/// ```
/// memledger::install!();
///
/// fn main() {
///     let _step = memledger::scope("step");
///     {
///         let _forward = memledger::scope("forward");
///         drop(vec![0u8; 1 << 20]);
///     }
///     let report = memledger::counters();
///     assert_eq!(report.scope("step/forward", "heap").unwrap().peak_bytes, Some(1 << 20));
/// }
/// ```
#[inline]
pub fn scope(name: impl AsRef<str>) -> ScopeGuard {
    enter_named(name.as_ref())
}

fn enter_named(name: &str) -> ScopeGuard {
    let Some(mut guard) = guard::enter() else { return enter_named_as_guest(name) };
    let parent = guard.scope;
    let scope = guard.scope_stack.child(parent, name);
    let ticket = push(&mut guard, scope);
    ScopeGuard { ticket, call: Some((scope, config::now_ns())), _same_thread: PhantomData }
}

#[cold]
fn enter_named_as_guest(name: &str) -> ScopeGuard {
    let Some(scope) = child(current(), name) else { return ScopeGuard::INERT };
    ScopeGuard {
        ticket: enter(scope),
        call: Some((scope, config::now_ns())),
        _same_thread: PhantomData,
    }
}

pub(crate) fn current() -> ScopeId {
    let as_guest = || Some(ScopeId(hand_over(|| Call::CurrentScope)? as u32));
    guard::enter().map(|guard| guard.scope).or_else(as_guest).unwrap_or(NO_SCOPE)
}

/// `None` if nothing is being recorded.
pub(crate) fn child(parent: ScopeId, name: &str) -> Option<ScopeId> {
    let as_guest =
        || Some(ScopeId(hand_over(|| Call::ChildScope(parent.0, Text::new(name)))? as u32));
    guard::enter().map(|mut guard| guard.scope_stack.child(parent, name)).or_else(as_guest)
}

/// Returns the ticket to leave by, or 0.
pub(crate) fn enter(scope: ScopeId) -> u64 {
    let Some(mut guard) = guard::enter() else {
        return hand_over(|| Call::EnterScope(scope.0)).unwrap_or(0);
    };
    push(&mut guard, scope)
}

#[inline]
fn push(guard: &mut TrackerGuard, scope: ScopeId) -> u64 {
    let ticket = guard.scope_stack.enter(scope);
    guard.sync_scope();
    ticket
}

pub(crate) fn leave(ticket: u64) {
    match guard::enter() {
        Some(mut guard) => pop(&mut guard, ticket),
        None => _ = hand_over(|| Call::LeaveScope(ticket)),
    }
}

#[inline]
fn pop(guard: &mut TrackerGuard, ticket: u64) {
    guard.scope_stack.leave(ticket);
    guard.sync_scope();
}

pub(crate) fn end(scope: ScopeId, start_ns: u64) {
    match guard::enter() {
        Some(guard) => end_call(&guard, scope, start_ns),
        None => _ = hand_over(|| Call::Time(scope.0, config::now_ns().saturating_sub(start_ns))),
    }
}

/// The scope that this thread is in, to hand to another thread or to a future.
///
/// ```
/// let _load = memledger::scope("load");
/// let load = memledger::current_scope();
/// std::thread::spawn(move || {
///     let _in_load = load.enter();
///     vec![0u8; 4096]
/// })
/// .join()
/// .unwrap();
/// ```
pub fn current_scope() -> ScopeHandle {
    ScopeHandle(current())
}

/// Keeps its thread in a scope until it is dropped. Guards may be dropped in any order.
#[derive(Debug)]
#[must_use = "the scope ends when the guard is dropped"]
pub struct ScopeGuard {
    /// Identifies this guard's entry in the thread's scope stack. 0 if nothing was entered.
    ticket: u64,
    /// The scope and start time (ns) of the call to end on drop. `None` if no call was started.
    call: Option<(ScopeId, u64)>,
    _same_thread: PhantomData<*const ()>,
}

impl ScopeGuard {
    const INERT: Self = Self { ticket: 0, call: None, _same_thread: PhantomData };
}

impl Drop for ScopeGuard {
    fn drop(&mut self) {
        if self.ticket == 0 {
            return;
        }
        let Some(mut guard) = guard::enter() else {
            leave(self.ticket);
            return self.call.into_iter().for_each(|(scope, start_ns)| end(scope, start_ns));
        };
        pop(&mut guard, self.ticket);
        if let Some((scope, start_ns)) = self.call {
            end_call(&guard, scope, start_ns);
        }
    }
}

#[inline]
fn end_call(guard: &TrackerGuard, scope: ScopeId, start_ns: u64) {
    let duration_ns = config::now_ns().saturating_sub(start_ns);
    guard.thread.scopes.called(scope, duration_ns);
    logs::span(logs::LoggedSpan { scope, thread_tag: guard.thread.tag(), start_ns, duration_ns });
}

/// A reference to a scope, usable on any thread. The default handle means no scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ScopeHandle(ScopeId);

impl ScopeHandle {
    /// Counts what this thread allocates under the scope. The scope's call count is unchanged.
    pub fn enter(self) -> ScopeGuard {
        ScopeGuard { ticket: enter(self.0), ..ScopeGuard::INERT }
    }

    /// Starts a call of the scope `name` inside this one, without entering it: for work that
    /// starts and stops, or moves between threads.
    pub fn open(self, name: impl AsRef<str>) -> OpenScope {
        let scope = child(self.0, name.as_ref());
        OpenScope {
            handle: Self(scope.unwrap_or(self.0)),
            start_ns: scope.map(|_| config::now_ns()),
        }
    }
}

/// One call of a scope, which lasts until this is dropped. See [`ScopeHandle::open`].
///
/// ```
/// let request = memledger::current_scope().open("request");
/// for _ in 0..3 {
///     let _working = request.handle().enter();
/// }
/// drop(request); // one call
/// ```
#[derive(Debug)]
#[must_use = "the call ends when this is dropped"]
pub struct OpenScope {
    handle: ScopeHandle,
    start_ns: Option<u64>,
}

impl OpenScope {
    /// The scope, to enter.
    pub fn handle(&self) -> ScopeHandle {
        self.handle
    }
}

impl Drop for OpenScope {
    fn drop(&mut self) {
        if let Some(start_ns) = self.start_ns {
            end(self.handle.0, start_ns);
        }
    }
}
