//! What the tracker lives in. It is settled once, as tracking starts, and nothing else guesses at it.

use crate::report::Build;
use crate::sys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// The user's executable has the line.
    Executable,
    /// A library of the user's has the line, in a program that may be anyone's.
    Library,
    /// The tracker is a library of its own, in the user's program.
    Preloaded,
}

impl Host {
    pub fn find() -> Self {
        if sys::is_in_executable() {
            Self::Executable
        } else if cfg!(feature = "__preload") {
            Self::Preloaded
        } else {
            Self::Library
        }
    }

    /// An address in the user's module, or 0 where modules are not known.
    pub fn in_users_module(self) -> usize {
        let [tracker, program, _] = sys::in_permanent_modules();
        if self == Self::Library { tracker } else { program }
    }

    /// Whether the loader finds the tracker's definitions of C functions before the C library's.
    #[cfg(can_capture)]
    pub fn can_interpose(self) -> bool {
        self != Self::Library && sys::symbols::has_loader()
    }

    /// Whether the compiler may have dropped the locals of a function that calls `process::exit`. Only
    /// landing pads keep them alive in optimised code.
    #[cfg(leak_scan)]
    pub fn may_drop_locals(self) -> bool {
        self == Self::Preloaded || cfg!(all(panic = "abort", any(optimised, not(debug_assertions))))
    }

    /// How the user's code was built. A preloaded copy was built apart from it, and so cannot tell.
    pub fn build(self) -> Build {
        let (profile, debug) = match self {
            Self::Preloaded => ("", ""),
            _ => (env!("MEMLEDGER_BUILD_PROFILE"), env!("MEMLEDGER_BUILD_DEBUG")),
        };
        Build {
            memledger_version: env!("CARGO_PKG_VERSION").into(),
            target: env!("MEMLEDGER_BUILD_TARGET").into(),
            profile: profile.into(),
            debug_info: !matches!(debug, "false" | "0" | "none" | ""),
        }
    }
}
