//! Telling a test's own blocks from those that Rust's test harness makes on its threads.

use crate::debuginfo::survey;
use crate::modules::{self, Role};
use crate::stack::Stack;
use std::ops::Range;

/// The buffer of captured output grows within this many frames of the function that writes to it.
const WRITING_FRAMES: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Job {
    RunsTest,
    Prints,
    Writes,
    ReportsPanic,
}

/// The parts of these names are the same in both manglings.
fn job_of(symbol: &str) -> Option<Job> {
    let has = |part: &str| symbol.contains(part);
    Some(match () {
        () if has("4test28__") && has("rust_begin_short_backtrace") => Job::RunsTest,
        () if has("2io5stdio") && has("print") => Job::Prints,
        () if has("3std") && has("Adapter") && !has("PadAdapter") && has("write_") => Job::Writes,
        () if has("9panicking12default_hook") => Job::ReportsPanic,
        () => return None,
    })
}

/// The functions that tell, in order of address.
pub struct Harness(Vec<(Range<usize>, Job)>);

/// Whose a block is, by its stack.
#[derive(Clone, Copy)]
pub enum Maker {
    /// The test function or what it calls.
    Test = 1,
    /// Other code: the harness on a test's own thread, and the test's on a thread that it started.
    Thread,
    Harness,
}

impl Harness {
    /// `None` if the program does not have it. This reads the program's file.
    pub fn find() -> Option<Self> {
        let is_rusts =
            |it: &&modules::KnownModule| it.role == Role::Users || it.path.contains("/libstd-");
        let mut functions: Vec<_> = modules::loaded()
            .iter()
            .filter(is_rusts)
            .flat_map(|it| survey::functions(it, job_of))
            .collect();
        functions.sort_by_cached_key(|it| it.0.start);
        functions.iter().any(|it| it.1 == Job::RunsTest).then_some(Self(functions))
    }

    fn job_at(&self, return_address: usize) -> Option<Job> {
        let before = self.0.partition_point(|it| it.0.start < return_address).checked_sub(1)?;
        Some(&self.0[before]).filter(|it| return_address <= it.0.end).map(|it| it.1)
    }

    /// What a value's `Display` allocates while it is printed is the test's.
    pub fn maker_of(&self, stack: Stack) -> Maker {
        let mut is_writing = false;
        for (depth, (address, _)) in stack.frames().enumerate() {
            match self.job_at(address as usize) {
                Some(Job::Writes) => is_writing |= depth < WRITING_FRAMES,
                Some(Job::Prints) if is_writing => return Maker::Harness,
                Some(Job::ReportsPanic) => return Maker::Harness,
                Some(Job::RunsTest) => return Maker::Test,
                _ => {}
            }
        }
        if stack.cut { Maker::Test } else { Maker::Thread }
    }
}
