//! The account of what a check could not run, stop, read or finish. The status and its reason follow
//! from this alone, and the summary's first line and the gates from those.

#![cfg_attr(not(has_launcher), allow(dead_code, reason = "each platform has some of the doubts"))]

use crate::config;
use crate::report::{LeakStatus, Mode};
use serde::{Deserialize, Serialize};

/// Declares each doubt, with the best status that it allows and its words.
macro_rules! doubts {
    ($($name:ident: $status:ident, $words:expr;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Doubt {
            $($name,)*
        }

        impl Doubt {
            const ALL: &[Self] = &[$(Self::$name,)*];

            fn status(self) -> LeakStatus {
                match self {
                    $(Self::$name => LeakStatus::$status,)*
                }
            }

            pub fn reason(self) -> String {
                match self {
                    $(Self::$name => $words.into(),)*
                }
            }
        }
    };
}

doubts! {
    // There was no scan.
    TrackingOff: NotRun, if config::get().settings.mode == Mode::Off {
        "tracking is off"
    } else {
        "tracking had to stop, since another thread held one of its locks as the process forked"
    };
    TurnedOff: NotRun, "the leak check is turned off";
    NotFullMode: NotRun,
        format!("the leak check needs full or sampled mode, and the mode is {}", config::get().mode());
    NotAskedAtExit: NotRun, "in sampled mode it runs only when asked: by `memledger inspect`, or at \
        exit with MEMLEDGER_HOLDERS=on or MEMLEDGER_EXIT_CODE";
    NoBlockList: NotRun, "there is no verdict in sampled mode over this allocator, since only \
        glibc's can list its blocks; full mode has one";
    NoRoom: NotRun, "it was declined, since it could have taken more memory than the process's \
        limit leaves";
    CopyEnded: NotRun, "the copy of the process that it ran in was killed, as for lack of memory";
    NotAsked: NotRun, "a snapshot does not look for leaks; `check_leaks` does";
    Unsupported: NotRun,
        "the leak check needs Linux or Windows on x86-64, or Linux with glibc on aarch64";
    Sandboxed: NotRun, "the program has installed a seccomp filter; if it allows the check's \
        system calls, set MEMLEDGER_IN_SANDBOX=on";
    OthersGone: NotRun,
        "the system had already ended the other threads, and their registers with them";
    NoProc: NotRun, if cfg!(windows) {
        "the leak check cannot list the threads"
    } else {
        "the leak check cannot read /proc/self"
    };

    // The scan did not reach its end.
    NoMemory: Partial, "there was no memory to finish the leak check";
    OutOfTime: Partial, format!(
        "the leak check passed its time limit of {:?} (MEMLEDGER_LEAK_TIMEOUT)",
        config::get().leak_time_limit()
    );
    LocalsGone: Partial, "with `panic = \"abort\"`, the callers of `process::exit` need not keep \
        their locals, so these cannot be told from leaks";

    // A block that was not reached may be held where the scan could not look.
    Unstopped: Partial, "a thread could not be stopped, so its registers were not read, and stale \
        words on its stack can hide a leak";
    LeftAsleep: Partial, "a thread waits in a call that a stop would disturb, such as a write or a \
        read with a timeout, so its registers were not read";
    UnknownOwners: Partial, "without their stacks, the program's blocks cannot be told from a \
        driver's, from Python's, or from those of the threads that a fork left behind";
    UnreadPages: Partial, "some pages that are in use could not be read";
    UnreadDevice: Partial, "some managed or pinned memory could not be read from the host";
    UnreadRing: Partial, "an io_uring has requests under way, whose user data only the kernel has";

    // A block that was reached may be held only by the allocator's own records.
    UnknownAllocator: Partial, "the allocator's memory has a layout that the check does not know, \
        so its records may hide leaks";
    KeepsPointers: Partial,
        "the allocator keeps pointers to its blocks, which makes leaked ones look reachable";
    Unprobed: Partial, "the allocator could not be tested for records that hide leaks, since a \
        signal handler or a fork may have interrupted it";
    SharedWithC: Partial, "C's `malloc` is not the system's, so its blocks cannot be told from the \
        allocator's own records, and some blocks are reached only from those";
    Busy: Partial, "a block had no record, as during a realloc, so what only the allocator's \
        memory points to cannot be judged";
    Unclear: Partial, "some blocks are reached only from a part of the heap that may be free space";

    // Some blocks were not looked for.
    Unrecorded: Partial,
        "blocks made while the tracker was at work, as in a signal handler, have no records";
    LockedArena: Partial, "a thread was always inside one of the allocator's arenas, so the blocks \
        there were not judged";
    Mimalloc: Partial, own_allocator("mimalloc", "mimalloc::MiMalloc");
    Jemalloc: Partial, own_allocator("jemalloc", "tikv_jemallocator::Jemalloc");
    OwnAllocator: Partial, own_allocator("an allocator of its own", "YourAllocator");
    MallocTurnedOff: Partial, "MEMLEDGER_CAPTURE leaves out `malloc`, so no heap block was seen";
    KeyedBlocks: Complete, "keyed blocks are judged only at exit";
}

fn own_allocator(name: &str, path: &str) -> String {
    format!(
        "the program uses {name}, whose blocks the launcher cannot see. In Rust, write \
         `memledger::install!(inner = {path});` in the place of its `#[global_allocator]`"
    )
}

/// A set of doubts. It needs no memory, so a scan can add to it while threads are stopped.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubts(u64);

const _: () = assert!(Doubt::ALL.len() <= u64::BITS as usize);

impl Doubts {
    pub fn add(&mut self, doubt: Doubt) {
        self.0 |= 1 << doubt as u32;
    }

    pub fn has(self, doubt: Doubt) -> bool {
        self.0 & 1 << doubt as u32 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Doubt> {
        Doubt::ALL.iter().copied().filter(move |&doubt| self.has(doubt))
    }

    pub fn status(self) -> LeakStatus {
        let allows_only = |status| self.iter().any(|doubt| doubt.status() == status);
        let worst =
            [LeakStatus::NotRun, LeakStatus::Partial].into_iter().find(|&it| allows_only(it));
        worst.unwrap_or(LeakStatus::Complete)
    }

    /// The words of each doubt that the status is due to.
    pub fn reason(self) -> Option<String> {
        let worst = self.iter().filter(|doubt| doubt.status() == self.status());
        worst.map(Doubt::reason).reduce(|all, next| all + "; " + &next)
    }
}

/// Why a block is only possibly lost.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Weakness {
    #[default]
    MayBeNumber,
    MayBeStale,
    NoPointerByType,
    Constant,
    Unaligned,
    Unstopped,
    Unread,
    Asleep,
    MayBeSystems,
    MayBeNoBlock,
}

impl Weakness {
    pub fn reason(self) -> &'static str {
        match self {
            Self::MayBeNumber => "held only by words that may be numbers",
            Self::MayBeStale => "held only by words that may be stale",
            Self::NoPointerByType => "held only by numbers, spare capacity or other stale words",
            Self::Constant => "held only by words among a module's constants",
            Self::Unaligned => "held only by an unaligned word on a stack",
            Self::Unstopped => "no pointer was found, but a thread kept running",
            Self::Unread => "no pointer was found, but some memory was not read",
            Self::Asleep => "no pointer was found, but a thread's registers were not read",
            Self::MayBeSystems => "no pointer was found, but it may not be the program's own",
            Self::MayBeNoBlock => "no pointer was found, but it may only look like a block",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_doubts_give_the_status_and_the_reason() {
        let mut doubts = Doubts::default();
        assert_eq!((doubts.status(), doubts.reason()), (LeakStatus::Complete, None));
        doubts.add(Doubt::KeyedBlocks);
        assert_eq!(doubts.status(), LeakStatus::Complete);
        doubts.add(Doubt::UnreadPages);
        doubts.add(Doubt::Unstopped);
        let both = format!("{}; {}", Doubt::Unstopped.reason(), Doubt::UnreadPages.reason());
        assert_eq!((doubts.status(), doubts.reason()), (LeakStatus::Partial, Some(both)));
        doubts.add(Doubt::NoProc);
        assert_eq!(doubts.status(), LeakStatus::NotRun);
        assert_eq!(doubts.reason(), Some(Doubt::NoProc.reason()));
    }
}
