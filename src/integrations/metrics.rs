//! Publishes the figures of domains and scopes through the [`metrics`] crate.
//!
//! Call [`publish`] before each scrape or push. No thread is started.
//!
//! ```
//! use memledger::{Domain, Kind};
//! use metrics_exporter_prometheus::PrometheusBuilder;
//!
//! let exporter = PrometheusBuilder::new().install_recorder().unwrap();
//! let _weights = Domain::new("cuda:0", Kind::Device).track(4096);
//!
//! memledger::metrics::publish();
//! assert!(exporter.render().contains("memledger_total_current_bytes 4096"));
//! ```

use crate::counters;
use crate::report::{DomainFigures, ScopeFigures};
use metrics::{Label, counter, describe_counter, describe_gauge, gauge};
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

const GAUGES: [(&str, &str); 13] = [
    ("memledger_total_current_bytes", "Live bytes of all domains, each byte once."),
    ("memledger_total_peak_bytes", "The most bytes live at once in all domains."),
    ("memledger_total_peak_error_bytes", "The most by which the total's peak can be off."),
    ("memledger_current_bytes", "Live bytes of a domain."),
    ("memledger_current_blocks", "Live blocks of a domain."),
    ("memledger_peak_bytes", "The most bytes live at once in a domain."),
    ("memledger_peak_error_bytes", "The most by which a domain's peak can be off."),
    ("memledger_reserved_bytes", "Bytes in a pool's segments."),
    ("memledger_budget_bytes", "A domain's budget."),
    ("memledger_pressure", "How full a budget is: 0 low, 1 medium, 2 high, 3 critical."),
    ("memledger_scope_current_bytes", "Live bytes that were allocated in a scope."),
    ("memledger_scope_peak_bytes", "The most bytes of a scope live at once."),
    ("memledger_scope_peak_error_bytes", "The most by which a scope's peak can be off."),
];

const COUNTERS: [(&str, &str); 6] = [
    ("memledger_allocated_bytes_total", "Bytes ever allocated in a domain."),
    ("memledger_allocations_total", "Blocks ever allocated in a domain."),
    ("memledger_failures_total", "Allocations that failed in a domain."),
    ("memledger_scope_allocated_bytes_total", "Bytes ever allocated in a scope."),
    ("memledger_scope_allocations_total", "Blocks ever allocated in a scope."),
    ("memledger_scope_calls_total", "Calls of a scope that have ended."),
];

/// Sets the current recorder's `memledger_*` metrics from [`counters`].
///
/// A figure that is not known is not published. When tracking is off, nothing is.
pub fn publish() {
    let report = counters();
    let Some(total) = report.total else { return };
    GAUGES.into_iter().for_each(|(name, text)| describe_gauge!(name, text));
    COUNTERS.into_iter().for_each(|(name, text)| describe_counter!(name, text));
    set("memledger_total_current_bytes", &[], total.current_bytes);
    set("memledger_total_peak_bytes", &[], total.peak_bytes);
    set("memledger_total_peak_error_bytes", &[], total.peak_error_bytes);
    report.domains.iter().for_each(publish_domain);
    report.scopes.iter().for_each(publish_scope);
}

fn set(name: &'static str, labels: &[Label], figure: impl Into<Option<u64>>) {
    if let Some(figure) = figure.into() {
        gauge!(name, labels.iter()).set(figure as f64);
    }
}

fn count(name: &'static str, labels: &[Label], figure: u64) {
    counter!(name, labels.iter()).absolute(figure);
}

fn flag(name: &'static str, is_set: bool) -> Label {
    Label::new(name, if is_set { "true" } else { "false" })
}

fn publish_domain(domain: &DomainFigures) {
    let labels = &[
        Label::new("domain", domain.name.clone()),
        Label::new("kind", domain.kind.to_string()),
        flag("counts_in_total", domain.counts_in_total),
    ];
    set("memledger_current_bytes", labels, domain.current_bytes);
    set("memledger_current_blocks", labels, domain.current_blocks);
    set("memledger_peak_bytes", labels, domain.peak_bytes);
    set("memledger_peak_error_bytes", labels, domain.peak_error_bytes);
    set("memledger_reserved_bytes", labels, domain.reserved_bytes);
    count("memledger_allocated_bytes_total", labels, domain.total_bytes);
    count("memledger_allocations_total", labels, domain.total_blocks);
    count("memledger_failures_total", labels, domain.failures);
    publish_budget(domain, labels);
}

/// `metrics` cannot unregister a gauge, so a removed budget's gauges are set to NaN.
fn publish_budget(domain: &DomainFigures, labels: &[Label]) {
    static EVER_BUDGETED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut ever_budgeted = EVER_BUDGETED.lock().unwrap_or_else(PoisonError::into_inner);
    if domain.budget_bytes.is_some() {
        ever_budgeted.insert(domain.name.clone());
    }
    if ever_budgeted.contains(&domain.name) {
        let budget = domain.budget_bytes.map_or(f64::NAN, |bytes| bytes as f64);
        let pressure = domain.pressure.map_or(f64::NAN, |level| f64::from(level as u8));
        gauge!("memledger_budget_bytes", labels.iter()).set(budget);
        gauge!("memledger_pressure", labels.iter()).set(pressure);
    }
}

fn publish_scope(scope: &ScopeFigures) {
    let labels = &[
        Label::new("scope", scope.path.clone()),
        Label::new("domain", scope.domain.clone()),
        flag("estimated", scope.estimated),
    ];
    set("memledger_scope_current_bytes", labels, scope.current_bytes);
    set("memledger_scope_peak_bytes", labels, scope.peak_bytes);
    set("memledger_scope_peak_error_bytes", labels, scope.peak_error_bytes);
    // No `estimated` label, as totals are exact. Calls have no `domain`: they are the same in all.
    count("memledger_scope_allocated_bytes_total", &labels[..2], scope.total_bytes);
    count("memledger_scope_allocations_total", &labels[..2], scope.total_blocks);
    count("memledger_scope_calls_total", &labels[..1], scope.calls);
}
