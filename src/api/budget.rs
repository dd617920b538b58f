//! Budgets, and the thread that calls back when a domain's pressure changes.

use crate::config;
use crate::device::Domain;
use crate::internal::ArenaKind;
use crate::ledger::domains::budget::{self, Thresholds};
use crate::ledger::threads::{self, guard};
use crate::report::Level;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A soft limit on a domain's live bytes. Exceeding it makes no allocation fail.
///
/// ```
/// use memledger::{Budget, Domain, Kind, Level};
///
/// let gpu = Domain::new("cuda:0", Kind::Device);
/// gpu.set_budget(Budget::new(1000));
/// gpu.on_pressure(|crossing| eprintln!("{:?} is now {:?}", crossing.domain, crossing.to))?;
/// let _token = gpu.track(800);
/// assert_eq!(gpu.pressure(), Some(Level::High));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Budget {
    bytes: u64,
    percents: [u8; 3],
    hysteresis_percent: u8,
}

impl Budget {
    /// A budget whose pressure is medium from 50%, high from 75% and critical from 90%.
    pub const fn new(bytes: u64) -> Self {
        Self { bytes, percents: [50, 75, 90], hysteresis_percent: 5 }
    }

    /// Sets the percentages at which the levels begin. Each is raised, if needed, to the previous
    /// level's.
    pub fn thresholds(self, medium: u8, high: u8, critical: u8) -> Self {
        Self { percents: [medium, high.max(medium), critical.max(high).max(medium)], ..self }
    }

    /// Sets how far use must fall below a threshold, in percent of the budget, before callbacks
    /// are told that the level dropped. The default is 5.
    pub const fn hysteresis(self, percent: u8) -> Self {
        Self { hysteresis_percent: percent, ..self }
    }

    fn in_bytes(self) -> Thresholds {
        let share = |percent: u8| {
            (u128::from(self.bytes) * u128::from(percent)).div_ceil(100).min(i64::MAX as u128)
                as i64
        };
        let hysteresis = share(self.hysteresis_percent);
        Thresholds { budget: self.bytes, starts: self.percents.map(share), hysteresis }
    }
}

/// A change of a domain's pressure, up or down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Crossing {
    /// The domain.
    pub domain: Domain,
    /// Its level before.
    pub from: Level,
    /// Its level after. One large block can take it past several thresholds.
    pub to: Level,
    /// Its live bytes when the level changed, which may be long before the callback runs.
    pub bytes: u64,
    /// Its budget.
    pub budget_bytes: u64,
}

type Callback = Arc<Mutex<dyn FnMut(Crossing) + Send>>;

struct Listeners {
    callbacks: Vec<(Domain, Callback)>,
    /// The fork generation in which the callback thread was started.
    started_in: Option<u32>,
}

/// One set per fork generation: a child may inherit its parent's mutex in the locked state.
fn listeners() -> MutexGuard<'static, Listeners> {
    static BY_GENERATION: [Mutex<Listeners>; 16] =
        [const { Mutex::new(Listeners { callbacks: Vec::new(), started_in: None }) }; 16];
    lock(&BY_GENERATION[config::fork_generation() as usize % BY_GENERATION.len()])
}

fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Domain {
    /// Sets the domain's budget or, with `None`, removes it.
    pub fn set_budget(self, budget: impl Into<Option<Budget>>) {
        let thresholds = budget.into().map(Budget::in_bytes);
        guard::visit(ArenaKind::Unscanned, || {
            if let Some(domain) = self.domain() {
                domain.budget.set(thresholds, domain.id, &domain.meter);
            }
            threads::all().for_each(|thread| thread.heaps().iter().for_each(|heap| heap.tighten()));
        });
    }

    /// How full its budget is now. `None` if it has none, or is not being tracked.
    pub fn pressure(self) -> Option<Level> {
        let thresholds =
            guard::visit(ArenaKind::Unscanned, || self.domain()?.budget.thresholds())??;
        Some(thresholds.level(self.usage()?.current_bytes))
    }

    /// Registers `callback` to run once for each change of the domain's pressure, however brief.
    ///
    /// All callbacks run in order on one thread, which the first registration starts. They are
    /// never called inside the allocator or a hook, so they may allocate, print and take snapshots.
    /// A callback stays until the process ends.
    ///
    /// # Errors
    /// If that thread cannot be started.
    pub fn on_pressure(
        self,
        callback: impl FnMut(Crossing) + Send + 'static,
    ) -> std::io::Result<()> {
        if config::get().is_off() {
            return Ok(());
        }
        let mut listeners = listeners();
        if listeners.started_in != Some(config::fork_generation()) {
            let builder = std::thread::Builder::new().name("memledger-budget".into());
            let thread = builder.spawn(deliver)?.thread().clone();
            guard::visit(ArenaKind::Unscanned, || budget::set_listener(Some(thread)));
            listeners.started_in = Some(config::fork_generation());
        }
        listeners.callbacks.push((self, Arc::new(Mutex::new(callback))));
        Ok(())
    }
}

fn deliver() {
    loop {
        for crossed in
            guard::visit(ArenaKind::Unscanned, budget::take_crossings).unwrap_or_default()
        {
            let domain = Domain { id: crossed.domain };
            let budget::Crossed { from, to, bytes, budget, .. } = crossed;
            let crossing = Crossing { domain, from, to, bytes, budget_bytes: budget };
            // The list is unlocked during each call, so that a callback may register another.
            let nth = |index: usize| listeners().callbacks.get(index).cloned();
            for (_, callback) in (0..).map_while(nth).filter(|(wanted, _)| *wanted == domain) {
                let _ = catch_unwind(AssertUnwindSafe(|| lock(&callback)(crossing)));
            }
        }
        // A callback that parks may consume the unpark for new crossings, so check the queue first.
        if guard::visit(ArenaKind::Unscanned, budget::has_crossings) != Some(true) {
            std::thread::park();
        }
    }
}
