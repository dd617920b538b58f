//! Capturing call stacks, and keeping them.
//!
//! A [`Walker`] belongs to one thread. `walk` returns the stack's hash, which is enough to find a
//! known site. Its [`Trace`] has the frames, and is needed only for a stack that is new.

pub mod caller_frames;
#[cfg(leak_scan)]
pub mod exited;
#[cfg(not(fast_unwind))]
mod fallback;
#[cfg(fast_unwind)]
mod fast;
mod store;
mod trace;

#[cfg(not(fast_unwind))]
pub use fallback::{Registers, Walker};
#[cfg(can_capture)]
pub use fast::closing::watch_for_closings;
#[cfg(all(fast_unwind, has_fork))]
pub use fast::system_unwinder;
#[cfg(fast_unwind)]
pub use fast::{Registers, Walker, other_thread};
pub use store::Stack;
pub use trace::{Folding, StackSource, Trace};
