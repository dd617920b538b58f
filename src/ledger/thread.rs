//! The state that each thread has to itself. When a thread ends, the next one takes it over.

#![deny(unsafe_code)]

use super::blocks::{self, Buffer, Maker};
use super::config;
use super::counters::{self, Counters};
use super::scope_counts::ScopeCounts;
use super::scope_stack::ScopeStack;
use super::shares::{self, OwnShares, Shares};
use super::sizes::Histogram;
use super::tally::Figures;
use super::thread_names::{self, Named};
use crate::hash::{self, Map};
use crate::own::{self, Table};
use crate::stack::Walker;
use crate::sync::{Count, LockVisitor, SpinLock};
use crate::sys;
use once_cell::race::OnceBox;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// Ended threads' stacks are remembered up to this many. glibc keeps far fewer mapped.
const MOST_GRAVES: usize = 4096;

/// The part that other threads may read.
pub struct Thread {
    pub counters: Counters,
    shares: Shares,
    pub scopes: Box<ScopeCounts>,
    pub sizes: Histogram,
    /// Set while a block is between records, in the inner allocator's `realloc`.
    pub reallocating: AtomicBool,
    maker: AtomicU32,
    attached: AtomicBool,
    /// Bytes and blocks that earlier threads counted here.
    inherited: [Count; 2],
    stack: [Count; 2],
}

/// What a closure that is being measured has done so far.
#[derive(Default)]
pub struct Measuring {
    pub blocks: u64,
    pub bytes: u64,
    pub net_bytes: i64,
    pub peak_bytes: i64,
    /// Bytes and blocks by site.
    pub sites: Map<u32, (u64, u64)>,
}

impl Measuring {
    /// Counts a block of `size` that moved the thread's live bytes by `delta`.
    pub fn allocated(&mut self, site: u32, size: u64, delta: i64) {
        (self.blocks, self.bytes) = (self.blocks + 1, self.bytes.saturating_add(size));
        self.net_bytes += delta;
        self.peak_bytes = self.peak_bytes.max(self.net_bytes);
        if self.sites.try_reserve(1).is_ok() {
            let (bytes, blocks) = self.sites.entry(site).or_default();
            (*bytes, *blocks) = (bytes.saturating_add(size), *blocks + 1);
        }
    }
}

/// The part that only the thread itself uses.
pub struct Private {
    pub thread: &'static Thread,
    pub buffer: &'static Buffer,
    pub shares: OwnShares,
    /// The innermost entry of `scope_stack`.
    pub scope: u32,
    /// How many closures that pause attribution it is inside.
    pub pauses: u32,
    /// Whether the thread that started it is still to be found.
    pub is_new: bool,
    /// Whether it has seen that the tracker is out of memory.
    pub is_degraded: bool,
    pub walker: Walker,
    pub scope_stack: ScopeStack,
    /// The count of bytes at which the next sample is due, and the sampler's random state.
    pub sample_at: Option<i64>,
    pub random: u64,
    pub measuring: Vec<Measuring>,
}

struct Registry {
    #[expect(clippy::vec_box, reason = "a thread holds its state by pointer")]
    idle: Vec<Box<Private>>,
    names: Vec<Named>,
    /// By the top of an ended thread's stack: its bottom, and the address of its tombstone.
    graves: Map<usize, (usize, usize)>,
}

static THREADS: Table<OnceBox<Thread>, 64, 1024> = Table::new();
static REGISTRY: SpinLock<Registry> =
    SpinLock::new(Registry { idle: Vec::new(), names: Vec::new(), graves: hash::new_map() });

/// Every state, in use or not.
pub fn all() -> impl Iterator<Item = &'static Thread> {
    THREADS.iter().filter_map(|(_, thread)| thread.get())
}

/// The figures of each site, at its id.
pub fn site_figures() -> Vec<Figures> {
    shares::read_all(all().map(|thread| &thread.shares))
}

/// One site's live bytes, without a lock or an allocation.
pub fn live_bytes_of(site: u32) -> i64 {
    shares::live_bytes(site, all().map(|thread| &thread.shares))
}

impl Thread {
    #[inline(always)]
    pub fn maker(&self) -> Maker {
        Maker(self.maker.load(Relaxed))
    }

    pub fn set_maker(&self, maker: Maker) {
        self.maker.store(maker.0, Relaxed);
    }

    /// Its thread's stack. Empty if it has no thread.
    #[cfg(leak_scan)]
    pub fn stack(&self) -> Range<usize> {
        self.stack[0].get() as usize..self.stack[1].get() as usize
    }

    fn set_stack(&self, stack: Range<usize>) {
        self.stack[0].set(stack.start as i64);
        self.stack[1].set(stack.end as i64);
    }

    pub fn publish(&self) {
        self.counters.publish_if_changed();
        self.scopes.publish();
    }

    /// Adds what its present thread has allocated to that thread's name.
    fn credit_name(&self, names: &mut [Named]) {
        if let Some(row) =
            names.get_mut(self.maker().name()).filter(|_| self.attached.load(Relaxed))
        {
            row.bytes = row
                .bytes
                .wrapping_add(self.counters.sums.bytes.get().wrapping_sub(self.inherited[0].get()));
            row.blocks = row.blocks.wrapping_add(
                self.counters.sums.blocks.get().wrapping_sub(self.inherited[1].get()),
            );
        }
    }

    fn start_credit(&self) {
        self.inherited[0].set(self.counters.sums.bytes.get());
        self.inherited[1].set(self.counters.sums.blocks.get());
    }

    fn retire(&self, names: &mut [Named]) {
        self.credit_name(names);
        self.attached.store(false, Relaxed);
        self.set_stack(0..0);
        counters::count_attached(-1);
    }
}

fn create() -> Option<Box<Private>> {
    let walker = Walker::new(config::get().settings.max_depth.into())?;
    let thread = Box::new(Thread {
        counters: Counters::default(),
        shares: Shares::new()?,
        scopes: own::zeroed()?,
        sizes: Histogram::new(),
        reallocating: AtomicBool::new(false),
        maker: AtomicU32::new(0),
        attached: AtomicBool::new(false),
        inherited: Default::default(),
        stack: Default::default(),
    });
    let buffer = blocks::new_buffer()?;
    let (index, row) = THREADS.push()?;
    let thread = row.get_or_init(|| thread);
    Some(Box::new(Private {
        thread,
        buffer,
        shares: OwnShares::new(&thread.shares),
        scope: 0,
        pauses: 0,
        is_new: true,
        is_degraded: false,
        walker,
        scope_stack: ScopeStack::default(),
        sample_at: None,
        random: hash::mix(index.into()),
        measuring: Vec::new(),
    }))
}

/// State for the calling thread. One that has had some before gives its `maker`.
pub fn attach(maker: Option<Maker>) -> Option<Box<Private>> {
    let (name, stack) = (sys::thread_name(), sys::stack_bounds());
    let idle = REGISTRY.lock().idle.pop();
    let mut private = idle.or_else(create)?;
    private.walker.move_to(stack.clone());
    private.is_new = maker.is_none();
    let thread = private.thread;
    let mut registry = REGISTRY.lock();
    let new_maker = || {
        Maker::new(thread_names::next_number(), thread_names::register(&mut registry.names, name))
    };
    thread.set_maker(maker.unwrap_or_else(new_maker));
    thread.set_stack(stack);
    thread.start_credit();
    thread.attached.store(true, Relaxed);
    counters::count_attached(1);
    thread.counters.begin();
    Some(private)
}

/// Gives state back. `tombstone` is a word in the thread's TLS that says that it has ended.
pub fn detach(mut private: Box<Private>, tombstone: usize) {
    let thread = private.thread;
    thread.counters.publish();
    thread.scopes.publish();
    private.scope_stack.clear();
    private.measuring.clear();
    (private.scope, private.pauses) = (0, 0);
    let [low, high] = [0, 1].map(|end| thread.stack[end].get() as usize);
    let mut registry = REGISTRY.lock();
    thread.retire(&mut registry.names);
    if registry.graves.len() == MOST_GRAVES {
        registry.graves.clear();
    }
    if (low..high).contains(&tombstone) && registry.graves.try_reserve(1).is_ok() {
        registry.graves.insert(high, (low, tombstone));
    }
    if own::reserve(&mut registry.idle, 1) {
        registry.idle.push(private);
    }
}

/// In a forked child, closes the books of the threads that did not come along.
#[cfg(has_fork)]
pub fn forget_others(own: Option<&Thread>) {
    let is_other = |thread: &&Thread| {
        thread.attached.load(Relaxed) && own.is_none_or(|own| !std::ptr::eq(own, *thread))
    };
    for thread in all().filter(is_other) {
        thread.publish();
        thread.reallocating.store(false, Relaxed);
        thread.retire(&mut REGISTRY.lock().names);
    }
}

/// The figures of each name, at its index, with those of live threads.
pub fn names() -> Vec<Named> {
    let registry = REGISTRY.lock();
    let mut names = registry.names.clone();
    all().for_each(|thread| thread.credit_name(&mut names));
    names
}

pub fn reset_names() {
    let mut registry = REGISTRY.lock();
    registry.names.iter_mut().for_each(|row| (row.bytes, row.blocks) = (0, 0));
    all().for_each(Thread::start_credit);
}

/// The stacks of ended threads, each with the address of its tombstone.
#[cfg(leak_scan)]
pub fn graves() -> Vec<(Range<usize>, usize)> {
    REGISTRY.lock().graves.iter().map(|(&high, &(low, tombstone))| (low..high, tombstone)).collect()
}

pub fn each_lock(visit: LockVisitor<'_>) {
    visit(&REGISTRY);
}
