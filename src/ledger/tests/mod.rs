//! The tests of a test program: which threads work for each, and what they have allocated.
//!
//! A block belongs to the test of the thread that made it, which its record tells. So tests add no sites.

#![cfg_attr(not(has_launcher), allow(dead_code, reason = "each platform uses its own part"))]

#[cfg(linux_sys)]
mod harness;

use super::ids::{SiteId, ThreadTag};
use super::threads::ancestry::MAIN;
use crate::config;
use crate::host::Host;
use crate::internal::{self, ArenaKind, Table};
use crate::sync::Count;
use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// 1 more than the index of a test's row, or 0 for none.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct TestId(pub u32);

#[derive(Default)]
pub struct Test {
    pub name: OnceBox<String>,
    pub blocks: Count,
    pub bytes: Count,
    pub peak_bytes: Count,
    live_bytes: Count,
}

/// A number for each index below 2^20, which takes memory only where one has been set.
struct Sparse([OnceBox<[Count; 4096]>; 256]);

impl Sparse {
    const fn new() -> Self {
        Self([const { OnceBox::new() }; _])
    }

    fn get(&self, index: usize) -> i64 {
        self.0.get(index / 4096).and_then(OnceBox::get).map_or(0, |chunk| chunk[index % 4096].get())
    }

    fn set(&self, index: usize, value: i64) {
        let chunk = self
            .0
            .get(index / 4096)
            .and_then(|it| it.get_or_try_init(|| internal::zeroed().ok_or(())).ok());
        chunk.into_iter().for_each(|chunk| chunk[index % 4096].set(value));
    }
}

static TESTS: Table<Test, 256, 1024> = Table::new();
/// By a thread's number: its test, which is negative on the thread that the harness started.
static THREADS: Sparse = Sparse::new();
static ARE_NAMED: AtomicBool = AtomicBool::new(false);
#[cfg(linux_sys)]
static COUNTED: OnceBox<harness::Harness> = OnceBox::new();

/// `app`, if the program's file is called as Cargo calls those of tests: `app-0123456789abcdef`.
pub fn target_of(program: &str) -> Option<&str> {
    let (name, hash) = program.rsplit('/').next()?.rsplit_once('-')?;
    (hash.len() == 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(name)
}

/// Call it before `main`. Figures are kept only if the launcher asks, since they take the slow path.
#[cfg(linux_sys)]
pub fn prepare() {
    let config = config::get();
    if config.mode() != crate::Mode::Full {
        return;
    }
    if config.launch.as_ref().is_some_and(|it| it.counts_tests)
        && let Some(harness) = crate::sys::on_side_stack(harness::Harness::find)
    {
        COUNTED.get_or_init(|| Box::new(harness));
    }
    let may_be_test = config.host == Host::Executable
        && crate::sys::program_path().is_some_and(|it| target_of(&it).is_some());
    ARE_NAMED.store(may_be_test || are_counted(), Relaxed);
}

/// Whether the threads that were taken for tests are tests. This may read the program's file.
pub fn have_harness() -> bool {
    #[cfg(linux_sys)]
    return are_counted()
        || crate::debuginfo::can_read_names() && harness::Harness::find().is_some();
    #[cfg(not(linux_sys))]
    false
}

#[inline(always)]
pub fn are_counted() -> bool {
    #[cfg(linux_sys)]
    return COUNTED.get().is_some();
    #[cfg(not(linux_sys))]
    false
}

pub fn are_named() -> bool {
    ARE_NAMED.load(Relaxed)
}

pub fn all() -> impl Iterator<Item = (TestId, &'static Test)> {
    TESTS.iter().map(|(index, test)| (TestId(index + 1), test))
}

pub fn of_thread(thread: ThreadTag) -> TestId {
    TestId(THREADS.get(thread.number() as usize).unsigned_abs() as u32)
}

/// Makes `thread` that of a new test.
pub fn begin(thread: ThreadTag, name: &str) {
    if let Some((index, test)) = TESTS.push() {
        internal::with_arena(ArenaKind::Unscanned, || {
            test.name.get_or_init(|| Box::new(name.into()))
        });
        THREADS.set(thread.number() as usize, -i64::from(index + 1));
    }
}

/// Makes `thread` one that `test` has started.
pub fn join(thread: ThreadTag, test: TestId) {
    if test.0 != 0 {
        THREADS.set(thread.number() as usize, test.0.into());
    }
}

/// For a thread of the standard library's that has just started, and has its name.
pub fn on_thread_start(thread: ThreadTag, parent: ThreadTag) {
    // The launcher's standard library is not the program's, and knows nothing of the thread.
    if !are_named() || config::get().host == Host::Preloaded {
        return;
    }
    join(thread, of_thread(parent));
    // The standard library promises that this does not call the global allocator.
    if parent.number() == MAIN
        && let Some(name) = std::thread::current().name()
    {
        begin(thread, name);
    }
}

/// Gives a thread's new number the test that its old one has.
pub fn renumber(old: ThreadTag, new: ThreadTag) {
    let test = THREADS.get(old.number() as usize);
    if test != 0 {
        THREADS.set(new.number() as usize, test);
    }
}

/// The test that a block counts for.
#[cfg(linux_sys)]
fn owner(thread: ThreadTag, site: SiteId) -> Option<&'static Test> {
    use harness::Maker;
    static MAKERS: Sparse = Sparse::new();
    let test = THREADS.get(thread.number() as usize);
    let row = TESTS.get((test.unsigned_abs() as u32).checked_sub(1)?)?;
    let mut maker = MAKERS.get(site.index());
    if maker == 0 {
        let stored = super::sites::get(site)?;
        let has_stack = stored.place()?.role == crate::report::SiteRole::Stack;
        maker =
            if has_stack { COUNTED.get()?.maker_of(stored.stack()) } else { Maker::Test } as i64;
        MAKERS.set(site.index(), maker);
    }
    (maker == Maker::Test as i64 || maker == Maker::Thread as i64 && test > 0).then_some(row)
}

#[cfg(not(linux_sys))]
fn owner(_thread: ThreadTag, _site: SiteId) -> Option<&'static Test> {
    None
}

#[cold]
pub fn allocated(thread: ThreadTag, site: SiteId, size: u64) {
    if let Some(test) = owner(thread, site) {
        test.blocks.add_shared(1);
        test.bytes.add_shared(size as i64);
        test.peak_bytes.raise(test.live_bytes.add_shared(size as i64) + size as i64);
    }
}

/// `thread` is the one that made the block.
#[cold]
pub fn freed(thread: ThreadTag, site: SiteId, size: u64) {
    owner(thread, site).into_iter().for_each(|test| _ = test.live_bytes.add_shared(-(size as i64)));
}
