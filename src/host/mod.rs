//! What the tracker lives in. It is settled once, as tracking starts, and nothing else guesses at it.

pub mod guest;
mod launch;

pub use launch::Launch;

use crate::report::Build;
use crate::sys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// The user's executable has the line.
    Executable,
    /// A library of the user's has the line, in a program that may be anyone's.
    Library,
    /// The tracker is the launcher's library, in the user's program.
    #[cfg_attr(not(can_capture), allow(dead_code))]
    Preloaded,
}

impl Host {
    pub fn find() -> Self {
        #[cfg(can_capture)]
        if sys::preloaded::is_this() {
            return Self::Preloaded;
        }
        if sys::is_in_executable() { Self::Executable } else { Self::Library }
    }

    /// Whether another copy of the tracker has the process, or the launcher has left it alone. An
    /// executable's own copy comes first, then the launcher's, and then a library's.
    #[cfg_attr(not(can_capture), expect(unused_variables))]
    pub fn stands_down(self, launch: Option<&Launch>) -> bool {
        #[cfg(can_capture)]
        if self == Self::Preloaded {
            return sys::preloaded::program_has_shim()
                || launch.is_some_and(|it| !it.covers_this_process());
        }
        guest::join()
    }

    /// Whether the launcher has started a Python, whose own code is then nobody's to change.
    pub fn is_python(self) -> bool {
        let is_named_so =
            |path: String| path.rsplit('/').next().is_some_and(|it| it.starts_with("python"));
        self == Self::Preloaded && sys::program_path().is_some_and(is_named_so)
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
            unoptimised: !cfg!(optimised),
        }
    }
}
