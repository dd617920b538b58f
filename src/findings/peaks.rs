//! The range that each peak lies in, as narrow as all of a report's figures make it.

use crate::order::sum;
use crate::report::{DomainFigures, Report, ScopeFigures, Usage};

#[derive(Clone, Copy)]
pub struct Peak {
    /// The figure that was measured.
    pub bytes: u64,
    pub least: u64,
    pub most: u64,
    /// Whether it rests on samples, or on sizes that a caller could only estimate.
    pub estimated: bool,
}

impl Peak {
    /// `floor` is known to have been live at some time.
    fn new(bytes: u64, error: u64, floor: u64, estimated: bool) -> Self {
        let least = bytes.saturating_sub(error).max(floor);
        Self {
            bytes: bytes.max(least),
            least,
            most: bytes.saturating_add(error).max(least),
            estimated,
        }
    }

    pub fn of_usage(usage: Usage) -> Self {
        Self::new(usage.peak_bytes, usage.peak_error_bytes, usage.current_bytes, false)
    }

    pub fn of_domain(report: &Report, domain: &DomainFigures) -> Self {
        let floor = live_at_once(report, domain.current_bytes);
        Self::new(domain.peak_bytes, domain.peak_error_bytes, floor, domain.has_estimated_past())
    }

    pub fn of_scope(report: &Report, scope: &ScopeFigures) -> Option<Self> {
        let floor = live_at_once(report, scope.current_bytes.unwrap_or(0));
        Some(Self::new(
            scope.peak_bytes?,
            scope.peak_error_bytes.unwrap_or(0),
            floor,
            scope.estimated,
        ))
    }

    /// It is at least any one domain's peak, and at most the sum of all.
    pub fn of_total(report: &Report) -> Option<Self> {
        let total = report.total?;
        let counted = report.domains.iter().filter(|it| it.counts_in_total);
        let parts: Vec<_> = counted.map(|it| Self::of_domain(report, it)).collect();
        let floor = parts
            .iter()
            .map(|it| it.least)
            .fold(live_at_once(report, total.current_bytes), u64::max);
        let estimated = report.domains.iter().any(DomainFigures::has_estimated_past);
        let peak = Self::new(total.peak_bytes, total.peak_error_bytes, floor, estimated);
        Some(Self {
            most: peak.most.min(sum(parts.iter().map(|it| it.most))).max(peak.bytes),
            ..peak
        })
    }
}

/// A merged report's live bytes are the sum of all processes', and its peaks are those of one.
fn live_at_once(report: &Report, current_bytes: u64) -> u64 {
    if report.members.is_empty() { current_bytes } else { 0 }
}
