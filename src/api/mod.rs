//! The calls that a program makes, other than hooks.

mod budget;
mod control;
mod future;
mod queries;
pub(crate) mod scope;
pub mod testing;

pub use budget::{Budget, Crossing};
pub use control::{keep_forever, mark, pause, paused, reset, reset_peaks, resume, step};
pub use future::{Scoped, scoped};
pub use queries::{check_leaks, counters, holders, labeled_snapshot, snapshot};
pub use scope::{OpenScope, ScopeGuard, ScopeHandle, current_scope, scope};
