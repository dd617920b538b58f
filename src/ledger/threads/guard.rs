//! Entering the tracker, which gives a thread access to its own state.

use super::{ThreadLocalState, ThreadShared};
use crate::host::Host;
use crate::internal::{self, ArenaKind, Route, deferred, route};
use crate::ledger::ids::{DomainId, NO_SCOPE, ScopeId, SiteId, ThreadTag};
use crate::ledger::sites::{self, Place};
use crate::report::{Mode, SiteRole};
use crate::stack::Registers;
use crate::sync::rarely;
use crate::sys::local;
use crate::{config, sys};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// The calling thread's shared state, if it has any.
#[inline(always)]
pub fn current_thread() -> Option<&'static ThreadShared> {
    // SAFETY: only `attach` sets it, to a state that is never freed.
    unsafe { local::get().shared_state.get().cast::<ThreadShared>().as_ref() }
}

/// The thread's own state, from a `Box`. It has one whenever its route is that of a mode's fast path.
#[inline(always)]
fn own_state() -> Option<NonNull<ThreadLocalState>> {
    NonNull::new(local::get().state.get().cast())
}

/// Marks the thread as exiting. Each later call then attaches a state, and detaches it again.
fn end_as(tag: ThreadTag) {
    local::get().last_tag.set(tag.0);
    local::get().has_ended.set(true);
}

/// Whether the thread is on its own stack, and that is known to have this much room.
#[inline(always)]
pub fn has_stack_room(bytes: usize) -> bool {
    let local = 0u8;
    let Some(thread) = current_thread() else { return false };
    let (stack, here) = (thread.stack(), (&raw const local).addr());
    stack.start + bytes < here && here < stack.end
}

/// While this lives, the thread's route is `Busy`, and so nothing else can reach its state.
pub struct TrackerGuard {
    state: NonNull<ThreadLocalState>,
    /// The route to go back to.
    route: Route,
}

/// Enters from `route`, a fast-path route. `None` if the thread's route has changed, as when a
/// signal handler has forked and so turned tracking off.
#[inline(always)]
pub fn enter_from(route: Route) -> Option<TrackerGuard> {
    if route::get() != route || route.is_inside() {
        return None;
    }
    let state = own_state();
    debug_assert!(state.is_some() || route != Route::Full);
    // SAFETY: a thread has a state for as long as it is on this route.
    let state = if route == Route::Full { unsafe { state.unwrap_unchecked() } } else { state? };
    route::set(Route::Busy);
    Some(TrackerGuard { state, route })
}

/// Enters from any route. `None` if tracking is off, if the thread is already inside, or if there
/// is no memory for its state.
#[inline]
pub fn enter() -> Option<TrackerGuard> {
    match route::get() {
        route @ (Route::Counters | Route::Sampled | Route::Full) => enter_from(route),
        Route::Slow => enter_slowly(),
        _ => None,
    }
}

#[cold]
fn enter_slowly() -> Option<TrackerGuard> {
    if config::get().is_off() {
        route::set(Route::Off);
        return None;
    }
    route::set(Route::Busy);
    let Some(state) = own_state().or_else(|| internal::with_arena(ArenaKind::Unscanned, attach))
    else {
        route::set(Route::Slow);
        return None;
    };
    let mut guard = TrackerGuard { state, route: Route::Slow };
    if guard.name_checks > 0 {
        internal::with_arena(ArenaKind::Unscanned, || super::check_name(&mut guard));
    }
    guard.choose_route();
    Some(guard)
}

fn attach() -> Option<NonNull<ThreadLocalState>> {
    let local = local::get();
    let state = super::attach(local.has_ended.get().then(|| ThreadTag(local.last_tag.get())))?;
    if !local.has_ended.get() && !sys::at_thread_exit(on_thread_exit) {
        end_as(state.thread.tag());
    }
    local.shared_state.set(std::ptr::from_ref(state.thread).cast());
    local.state.set(Box::into_raw(state).cast());
    own_state()
}

fn on_thread_exit() {
    if let Some(mut guard) = enter() {
        end_as(guard.thread.tag());
        guard.choose_route();
        #[cfg(leak_scan)]
        if config::get().checks_leaks() {
            sys::wipe_dead_stack(guard.thread.stack());
        }
    }
}

#[cold]
fn detach_if_ended() {
    let local = local::get();
    // The state must stay this thread's until the second half of a realloc.
    if local.has_ended.get()
        && let Some(state) = own_state()
        && !current_thread().is_some_and(ThreadShared::is_reallocating)
    {
        local.state.set(std::ptr::null_mut());
        local.shared_state.set(std::ptr::null());
        // SAFETY: the pointer is from `attach`, and was the only one left.
        let state = unsafe { Box::from_raw(state.as_ptr()) };
        internal::with_arena(ArenaKind::Unscanned, || super::detach(state));
    }
}

impl Drop for TrackerGuard {
    #[inline(always)]
    fn drop(&mut self) {
        debug_assert!(!self.route.is_inside(), "a guard is made only outside the tracker");
        if self.route == Route::Slow {
            detach_if_ended();
        }
        route::set(self.route);
        deferred::run();
    }
}

impl Deref for TrackerGuard {
    type Target = ThreadLocalState;

    #[inline(always)]
    fn deref(&self) -> &ThreadLocalState {
        // SAFETY: the state is this thread's, and there is one `TrackerGuard` at a time.
        unsafe { self.state.as_ref() }
    }
}

impl DerefMut for TrackerGuard {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut ThreadLocalState {
        // SAFETY: as above.
        unsafe { self.state.as_mut() }
    }
}

impl TrackerGuard {
    /// Recomputes the route that is restored when the guard drops.
    #[inline]
    pub fn choose_route(&mut self) {
        self.route = usual_route(self);
    }

    /// Updates `scope` from the top of the scope stack. An active scope disables the counters' fast
    /// path.
    #[inline]
    pub fn sync_scope(&mut self) {
        let scope = self.scope_stack.current();
        self.set_scope(scope);
        if self.scope != NO_SCOPE {
            self.thread.counters.slow_path_at_bytes.set(i64::MIN);
        }
    }

    #[inline(always)]
    pub fn is_paused(&self) -> bool {
        self.pauses != 0 || config::is_paused()
    }

    /// The scope that a new block counts in.
    #[inline(always)]
    pub fn counting_scope(&self) -> ScopeId {
        if self.is_paused() { NO_SCOPE } else { self.scope }
    }

    /// The site of a block that is being allocated in `domain`.
    #[inline(always)]
    pub fn site(&mut self, domain: DomainId, role: SiteRole, start: Registers) -> SiteId {
        if self.is_paused() {
            return sites::without_stack(Place { domain, scope: NO_SCOPE, role: SiteRole::Paused });
        }
        self.site_of_stack(Place { domain, scope: self.scope, role }, start)
    }

    #[inline(always)]
    pub fn site_of_stack(&mut self, place: Place, start: Registers) -> SiteId {
        sites::find_or_add(place, self.walker.walk(start), &mut self.walker)
    }

    /// The same as [`Self::site`] for Rust's heap, when attribution is not paused.
    #[inline(always)]
    pub fn heap_site(&mut self, start: Registers) -> SiteId {
        #[inline(never)]
        fn add(state: &mut ThreadLocalState, key: u64) -> SiteId {
            let hash = key ^ state.heap_key;
            sites::find_or_add(Place::on_heap(state.scope), hash, &mut state.walker)
        }
        let key = self.walker.walk(start) ^ self.heap_key;
        if key != self.last_site.0 {
            // Only after a walk, which costs far more than a jump to here.
            rarely();
            self.last_site = (key, sites::cached_or(key, || add(self, key)));
        }
        self.last_site.1
    }
}

#[cold]
fn usual_route(state: &ThreadLocalState) -> Route {
    let config = config::get();
    let watched = config.settings.heap_limit > 0
        || config.settings.event_log > 0
        || state.name_checks > 0
        || crate::ledger::tests::are_counted() && config.host != Host::Preloaded
        || !state.measuring.is_empty();
    match config.mode() {
        _ if watched || local::get().has_ended.get() => Route::Slow,
        Mode::Full => Route::Full,
        Mode::Sampled => Route::Sampled,
        Mode::Counters | Mode::Off => Route::Counters,
    }
}

/// Runs `work` inside the tracker, after publishing this thread's counts. Does not attach a state
/// to the thread. `None` if the thread is already inside.
pub fn visit<R>(kind: ArenaKind, work: impl FnOnce() -> R) -> Option<R> {
    (!route::get().is_inside()).then(|| {
        config::get();
        internal::with_arena(kind, || {
            if let Some(thread) = current_thread() {
                thread.publish();
            }
            work()
        })
    })
}

/// Turns tracking off for good, in a process that has no other thread.
#[cfg(any(has_fork, windows_sys))]
pub fn abandon() {
    config::abandon();
    internal::arena::set_holding(true);
    if route::get().is_inside() {
        deferred::push(|_| route::set(Route::Off), [0; 3]);
    } else {
        route::set(Route::Off);
    }
}
