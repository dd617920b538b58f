//! Totals by thread name. The list is bounded, however many threads come and go.

use crate::internal;
use crate::ledger::ids::ThreadTag;
use crate::sys::ThreadName;

const OVERFLOW_NAME: ThreadName = *b"(other threads)\0";

/// Totals for one thread name. In the registry, `bytes` and `blocks` cover only exited threads.
#[derive(Clone, Copy, Default)]
pub struct NameTotals {
    name: ThreadName,
    pub threads: u64,
    pub bytes: i64,
    pub blocks: i64,
}

impl NameTotals {
    pub fn name(&self) -> String {
        String::from_utf8_lossy(self.name.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    }
}

/// Counts one more thread of that name, and returns the name's index.
pub fn register(names: &mut Vec<NameTotals>, name: ThreadName) -> usize {
    let find = |names: &[NameTotals], name| names.iter().position(|row| row.name == name);
    let is_full = names.len() >= ThreadTag::NAMES - 1;
    let name = if is_full && find(names, name).is_none() { OVERFLOW_NAME } else { name };
    let index = find(names, name).unwrap_or(names.len());
    if index == names.len() && internal::reserve(names, 1) {
        names.push(NameTotals { name, ..NameTotals::default() });
    }
    if let Some(row) = names.get_mut(index) {
        row.threads += 1;
    }
    index
}
