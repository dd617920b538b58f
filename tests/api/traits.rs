//! The traits that users rely on. Losing one would break them, so this must go on compiling.

use memledger::report::{Diff, Key, Usage};
use memledger::*;
use std::fmt::{Debug, Display};
use std::hash::Hash;

fn is_shared<T: Debug + Send + Sync + Unpin + 'static>() {}
fn is_value<T: Debug + Copy + Eq + Hash + Send + Sync>() {}
fn is_shown<T: Display>() {}
fn is_error<T: std::error::Error + Send + Sync + 'static>() {}

const _: &[fn()] = &[
    is_shared::<(Token, SharedToken, Tracked<u8>, Allocation<'static>, OpenScope)>,
    is_shared::<(Report, Diff, Settings, Tracker, testing::Measurement)>,
    is_shared::<Scoped<std::future::Ready<u8>>>,
    is_value::<(Domain, Kind, Flag, Gauges, CallerFrame<'static>, Usage, Key)>,
    is_value::<(Budget, Crossing, Level, Mode, Format, ScopeHandle)>,
    is_shown::<Report>,
    is_shown::<Diff>,
    is_shown::<Level>,
    is_error::<Error>,
];
