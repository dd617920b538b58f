//! Value types that the ledger counts with. They have no statics.

pub mod changed_sites;
pub mod histogram;
pub mod peak_meter;
pub mod site_stats;
pub mod time_series;
