//! Per-thread state. When a thread exits, its state is reused by a later one.

pub mod ancestry;
#[cfg(leak_scan)]
mod frozen;
#[expect(unsafe_code, reason = "it owns each thread's state by pointer")]
pub mod guard;
pub mod local_heap;
pub mod local_scopes;
pub mod local_sites;
mod measurement;
pub mod names;
pub mod scope_stack;
mod usual;

#[cfg(leak_scan)]
pub use frozen::FrozenThreads;
pub use measurement::ClosureStats;

use super::blocks::{self, Buffer};
use super::ids::{HEAPS, NO_SCOPE, NO_SITE, ScopeId, SiteId, ThreadTag};
use super::sites::Place;
use super::stats::site_stats::SiteTotals;
use crate::hash;
use crate::host::Host;
use crate::internal::{self, Table};
use crate::stack::Walker;
use crate::sync::{Count, LockVisitor, SpinLock, retry};
use crate::{config, sys};
use local_heap::Counters;
use local_scopes::LocalScopes;
use local_sites::{LocalSites, LocalSitesWriter};
use names::NameTotals;
use once_cell::race::OnceBox;
use scope_stack::ScopeStack;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};
use usual::Usual;

/// Set while a leak scan needs every block to have a record.
static REALLOCS_PAUSED: AtomicBool = AtomicBool::new(false);

/// The part of a thread's state that other threads may read.
pub struct ThreadShared {
    pub counters: Counters,
    pub malloc_counters: Counters,
    sites: LocalSites,
    pub scopes: Box<LocalScopes>,
    /// Reallocs in progress, whose blocks have no record for the moment.
    reallocs: Count,
    /// See [`ThreadShared::stale_word`].
    stale_word: Count,
    thread_tag: AtomicU32,
    attached: AtomicBool,
    /// The byte and block counts at attach or the last reset: the baseline for per-name totals.
    inherited: [Count; 2],
    stack: [Count; 2],
    /// The address of the thread's [`Local`](sys::local::Local).
    pub local_address: Count,
}

/// The part of a thread's state that only the thread itself uses.
pub struct ThreadLocalState {
    pub thread: &'static ThreadShared,
    pub buffer: &'static Buffer,
    pub sites: LocalSitesWriter,
    /// The innermost entry of `scope_stack`.
    pub scope: ScopeId,
    /// What that scope and Rust's heap add to a site's key.
    heap_key: u64,
    /// The key of the last heap site that was looked up, and that site.
    last_site: (u64, SiteId),
    pub usual: Usual,
    /// The nesting depth of closures that pause attribution.
    pub pauses: u32,
    /// True until the parent thread has been identified.
    pub is_new: bool,
    /// How many more calls look at the thread's name again.
    name_checks: u8,
    /// Whether the program, and not glibc, may own the thread's stack.
    is_stack_lent: bool,
    /// Whether it has seen that the tracker is out of memory.
    pub is_degraded: bool,
    pub walker: Walker,
    pub scope_stack: ScopeStack,
    /// The value of `sums.bytes` at which the next sample is due; then the sampler's RNG state.
    pub sample_at: [Option<i64>; HEAPS],
    pub random: u64,
    pub measuring: Vec<ClosureStats>,
}

impl ThreadLocalState {
    pub fn set_tag(&mut self, thread_tag: ThreadTag) {
        self.thread.thread_tag.store(thread_tag.0, Relaxed);
        self.renew_usual();
    }

    /// Call it after a change to `pauses`.
    pub fn renew_usual(&mut self) {
        self.usual =
            if self.pauses == 0 { Usual::new(self.thread.tag()) } else { Usual::default() };
    }

    #[inline]
    fn set_scope(&mut self, scope: ScopeId) {
        (self.scope, self.heap_key) = (scope, Place::on_heap(scope).key(0));
    }
}

struct Registry {
    #[expect(clippy::vec_box, reason = "a thread holds its state by pointer")]
    idle: Vec<Box<ThreadLocalState>>,
    names: Vec<NameTotals>,
}

static THREADS: Table<OnceBox<ThreadShared>, 64, 1024> = Table::new();
static REGISTRY: SpinLock<Registry> =
    SpinLock::new(Registry { idle: Vec::new(), names: Vec::new() });

/// Every state, in use or not.
pub fn all() -> impl Iterator<Item = &'static ThreadShared> {
    THREADS.iter().filter_map(|(_, thread)| thread.get())
}

/// Every site's totals, indexed by site id.
pub fn site_totals() -> Vec<SiteTotals> {
    local_sites::read_all(all().map(|thread| &thread.sites))
}

/// The live bytes of each of these sites.
pub fn live_bytes_of_each(ids: &[SiteId]) -> Vec<i64> {
    if ids.len() > super::sites::count() / 4 + 64 {
        let totals = site_totals();
        return ids.iter().map(|id| totals.get(id.index()).map_or(0, |it| it.live.bytes)).collect();
    }
    let read = |&id: &SiteId| {
        // The lock keeps a thread from moving its counts to the shared ones meanwhile.
        let mut bytes = 0;
        super::sites::with_stats(id, |_| bytes = live_bytes_of(id));
        bytes
    };
    ids.iter().map(read).collect()
}

/// One site's live bytes, without a lock or an allocation.
pub fn live_bytes_of(site: SiteId) -> i64 {
    local_sites::live_bytes(site, all().map(|thread| &thread.sites))
}

impl ThreadShared {
    #[inline(always)]
    pub fn tag(&self) -> ThreadTag {
        ThreadTag(self.thread_tag.load(Relaxed))
    }

    /// The thread's stack. Empty if no thread is attached.
    pub fn stack(&self) -> Range<usize> {
        self.stack[0].get() as usize..self.stack[1].get() as usize
    }

    /// Call it before taking the block's record. It waits while a leak scan is under way.
    #[inline(always)]
    pub fn begin_realloc(&self) {
        #[cold]
        fn wait(thread: &ThreadShared) {
            while REALLOCS_PAUSED.load(Relaxed) {
                thread.reallocs.set(0);
                retry(|| (!REALLOCS_PAUSED.load(Relaxed)).then_some(()));
                thread.reallocs.set(1);
            }
        }
        if self.reallocs.add(1) == 1 && REALLOCS_PAUSED.load(Relaxed) {
            wait(self);
        }
    }

    #[inline(always)]
    pub fn end_realloc(&self) {
        debug_assert!(self.is_reallocating());
        compiler_fence(SeqCst);
        self.reallocs.add(-1);
    }

    pub fn is_attached(&self) -> bool {
        self.attached.load(Relaxed)
    }

    pub fn is_reallocating(&self) -> bool {
        self.reallocs.get() > 0
    }

    /// Called as the thread frees what may be its start argument, a box that `parent` allocated.
    #[cold]
    pub fn note_start_box(&self, address: usize, parent: ThreadTag) {
        let start_argument = sys::find_start_argument(address);
        // A thread that C started may begin by freeing any thread's block. Only Linux can tell.
        if start_argument.is_some() || !cfg!(linux_sys) {
            ancestry::set_parent(self.tag().number(), parent.number());
            super::tests::on_thread_start(self.tag(), parent);
        }
        self.stale_word.set(start_argument.unwrap_or(0) as i64);
    }

    /// The address of glibc's dangling pointer to the thread's freed start argument, or 0.
    #[cfg(leak_scan)]
    pub fn stale_word(&self) -> usize {
        self.stale_word.get() as usize
    }

    fn set_stack(&self, stack: Range<usize>) {
        self.stack[0].set(stack.start as i64);
        self.stack[1].set(stack.end as i64);
    }

    /// The counters of each heap, at its id.
    pub fn heaps(&self) -> [&Counters; HEAPS] {
        [&self.counters, &self.malloc_counters]
    }

    pub fn publish(&self) {
        self.heaps().into_iter().for_each(Counters::publish_if_changed);
        self.scopes.publish();
    }

    /// Adds the attached thread's allocations to the totals for its name.
    fn add_to_name_totals(&self, names: &mut [NameTotals]) {
        if let Some(row) = names.get_mut(self.tag().name())
            && self.is_attached()
        {
            let [bytes, blocks] = self.name_totals();
            row.bytes = row.bytes.wrapping_add(bytes.wrapping_sub(self.inherited[0].get()));
            row.blocks = row.blocks.wrapping_add(blocks.wrapping_sub(self.inherited[1].get()));
        }
    }

    fn start_name_totals(&self) {
        self.inherited
            .iter()
            .zip(self.name_totals())
            .for_each(|(inherited, now)| inherited.set(now));
    }

    /// The bytes and blocks of the heap that is the program's own, which under the launcher is C's.
    fn name_totals(&self) -> [i64; 2] {
        let sums = &self.heaps()[usize::from(config::get().host == Host::Preloaded)].sums;
        [sums.bytes.get(), sums.blocks.get()]
    }

    fn retire(&self, names: &mut [NameTotals]) {
        self.add_to_name_totals(names);
        self.attached.store(false, Relaxed);
        self.set_stack(0..0);
        self.stale_word.set(0);
        local_heap::count_attached(-1);
    }
}

fn create() -> Option<Box<ThreadLocalState>> {
    let walker = Walker::new(config::get().settings.max_depth.into())?;
    let thread = Box::new(ThreadShared {
        counters: Counters::default(),
        sites: LocalSites::new()?,
        scopes: internal::zeroed()?,
        malloc_counters: Counters::of_malloc(),
        reallocs: Count::new(0),
        stale_word: Count::new(0),
        thread_tag: AtomicU32::new(0),
        attached: AtomicBool::new(false),
        inherited: Default::default(),
        stack: Default::default(),
        local_address: Count::new(0),
    });
    let buffer = blocks::new_buffer()?;
    let (index, row) = THREADS.push()?;
    let thread = row.get_or_init(|| thread);
    Some(Box::new(ThreadLocalState {
        thread,
        buffer,
        sites: LocalSitesWriter::new(&thread.sites),
        scope: NO_SCOPE,
        heap_key: Place::on_heap(NO_SCOPE).key(0),
        last_site: (0, NO_SITE),
        usual: Usual::default(),
        pauses: 0,
        is_new: true,
        name_checks: 0,
        is_stack_lent: true,
        is_degraded: false,
        walker,
        scope_stack: ScopeStack::default(),
        sample_at: [None; HEAPS],
        random: hash::mix(index.into()),
        measuring: Vec::new(),
    }))
}

/// See [`sys::stack_bounds`].
pub fn stack_bounds() -> (Range<usize>, bool) {
    // A thread's first captured call may come from inside `pthread_getattr_np`, under its lock.
    #[cfg(can_capture)]
    if config::get().settings.installed.sources != 0 && !sys::is_main_thread() {
        return sys::stack_bounds_without_lock();
    }
    sys::stack_bounds()
}

/// Gets a state for the calling thread. An exiting thread that reattaches passes its `thread_tag`.
pub fn attach(thread_tag: Option<ThreadTag>) -> Option<Box<ThreadLocalState>> {
    let (name, (stack, is_stack_lent)) = (sys::thread_name(), stack_bounds());
    let idle = REGISTRY.lock().idle.pop();
    // A new thread identifies its parent by its first free that misses the buffer, so empty that.
    if let (Some(idle), None) = (&idle, thread_tag) {
        blocks::flush_all(idle.buffer);
    }
    let mut state = idle.or_else(create)?;
    state.is_stack_lent = is_stack_lent;
    state.walker.move_to(stack.clone());
    state.is_new = thread_tag.is_none();
    // On Windows std allocates as it names a thread, so the name comes a few calls later.
    state.name_checks = if cfg!(windows) && state.is_new { 5 } else { 0 };
    let thread = state.thread;
    let mut registry = REGISTRY.lock();
    let new_tag =
        || ThreadTag::new(ancestry::next_number(), names::register(&mut registry.names, name));
    state.set_tag(thread_tag.unwrap_or_else(new_tag));
    thread.set_stack(stack);
    thread.local_address.set(sys::local::get().address() as i64);
    thread.start_name_totals();
    thread.attached.store(true, Relaxed);
    local_heap::count_attached(1);
    thread.heaps().into_iter().for_each(Counters::begin);
    Some(state)
}

/// Moves a thread that has just started to the name that it has now.
fn check_name(state: &mut ThreadLocalState) {
    let (name, tag) = (sys::thread_name(), state.thread.tag());
    state.name_checks -= 1;
    let names = &mut REGISTRY.lock().names;
    if let Some(row) = names.get_mut(tag.name()) {
        row.threads = row.threads.saturating_sub(1);
    }
    names.pop_if(|row| row.threads == 0);
    state.set_tag(ThreadTag::new(tag.number(), names::register(names, name)));
}

/// Releases the calling thread's state for reuse.
pub fn detach(mut state: Box<ThreadLocalState>) {
    let thread = state.thread;
    thread.counters.publish();
    thread.publish();
    state.scope_stack.clear();
    state.measuring.clear();
    state.set_scope(NO_SCOPE);
    state.pauses = 0;
    let mut registry = REGISTRY.lock();
    if !state.is_stack_lent {
        #[cfg(leak_scan)]
        crate::stack::exited::add(thread.stack(), thread.stale_word());
    }
    thread.retire(&mut registry.names);
    if internal::reserve(&mut registry.idle, 1) {
        registry.idle.push(state);
    }
}

/// In a forked child, publishes and retires the states of the threads that no longer exist.
#[cfg(has_fork)]
pub fn forget_others(own: Option<&ThreadShared>) {
    let is_other = |thread: &&ThreadShared| {
        thread.attached.load(Relaxed) && own.is_none_or(|own| !std::ptr::eq(own, *thread))
    };
    REALLOCS_PAUSED.store(false, Relaxed);
    for thread in all().filter(is_other) {
        thread.publish();
        thread.reallocs.set(0);
        thread.retire(&mut REGISTRY.lock().names);
    }
}

/// Totals by thread name, indexed like [`ThreadTag::name`], including live threads.
pub fn names() -> Vec<NameTotals> {
    // The room is made first, since the program's allocator may have a lock of its own.
    let mut names = Vec::with_capacity(ThreadTag::NAMES);
    let registry = REGISTRY.lock();
    names.extend_from_slice(&registry.names);
    all().for_each(|thread| thread.add_to_name_totals(&mut names));
    names
}

/// Where the stacks of ended threads were. Some have been unmapped or used again since.
#[cfg(linux_sys)]
pub fn ended_stacks() -> Vec<Range<usize>> {
    let _registry = REGISTRY.lock();
    crate::stack::exited::EXITED.lock().0.values().map(|it| it.addresses.clone()).collect()
}

pub fn reset_names() {
    let mut registry = REGISTRY.lock();
    registry.names.iter_mut().for_each(|row| (row.bytes, row.blocks) = (0, 0));
    all().for_each(ThreadShared::start_name_totals);
}

pub fn each_lock(visit: LockVisitor<'_>) {
    visit(&REGISTRY);
}
