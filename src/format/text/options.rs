//! Choices in how the summary is written.

/// What [`Report::summary`](crate::Report::summary) shows beyond the usual.
///
/// ```
/// # let report = memledger::Report::default();
/// println!("{}", report.summary(memledger::Show::new().stacks(true).crates(true)));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Show {
    pub(crate) color: bool,
    pub(crate) reachable: bool,
    pub(crate) stacks: bool,
    pub(crate) crates: bool,
    pub(crate) types: bool,
    pub(crate) churn: bool,
}

impl Show {
    /// Nothing more.
    pub const fn new() -> Self {
        Self {
            color: false,
            reachable: false,
            stacks: false,
            crates: false,
            types: false,
            churn: false,
        }
    }

    /// The sites of reachable memory, which otherwise gets one line.
    pub const fn reachable(self, reachable: bool) -> Self {
        Self { reachable, ..self }
    }

    /// Each listed site's whole stack.
    pub const fn stacks(self, stacks: bool) -> Self {
        Self { stacks, ..self }
    }

    /// A table of memory by the crate that allocated it.
    pub const fn crates(self, crates: bool) -> Self {
        Self { crates, ..self }
    }

    /// A table of memory by type.
    pub const fn types(self, types: bool) -> Self {
        Self { types, ..self }
    }

    /// The lines that allocate most, with what would help.
    pub const fn churn(self, churn: bool) -> Self {
        Self { churn, ..self }
    }
}
