//! The sentences about fields.

use super::holders;
use super::words::{bytes, counted, number};
use crate::findings::Findings;
use crate::findings::fields::View;
use crate::report::{ExcessCount, Field, Report, Waste, WasteKind, When};

pub(super) const EXCESS_TITLE: &str = "Forgotten clones:";
pub(super) const EXCESS_MEANING: &str =
    "these count more owners than exist, so they will never be freed";
pub(super) const UNNAMED: &str = "is in no field that has a name";

/// `Holders now:` and `what kept 7.0 MiB alive after 1.2 s`
pub(super) fn heading(report: &Report, view: View) -> (&'static str, String) {
    let title = match view.when {
        _ if Some(view.moment) == report.roots_moment => "Holders:",
        When::Peak => "Holders near the peak:",
        When::Now => "Holders now:",
    };
    (title, holders::moment(report, view.moment))
}

/// What a field has besides its path, its type and its bytes.
pub(super) fn tags(found: &Findings, index: usize) -> Vec<String> {
    let field = &found.report.fields[index];
    let domains = field
        .domains
        .iter()
        .filter(|it| it.bytes >= field.retained_bytes / 100)
        .map(|it| format!("{} on {}", bytes(it.bytes), it.domain));
    let levels =
        found.fields_up_from(index).any(|it| it.is_recursive).then(|| "at all levels".into());
    let sharers = found.fields_up_from(index).find(|it| !it.shared_with.is_empty());
    let sharers = sharers.map(|it| format!("also reached from {}", it.shared_with.join(" and ")));
    domains.chain(levels).chain(sharers).collect()
}

/// `app::CACHE.by_id: unused capacity, beside 200 entries`
pub(super) fn waste(field: &Field, waste: Waste) -> String {
    let why = match waste.kind {
        WasteKind::Capacity => {
            let entries = if waste.used == 1 {
                "1 entry".into()
            } else {
                format!("{} entries", number(waste.used))
            };
            let spread =
                (waste.blocks > 1).then(|| format!(" in {}", counted(waste.blocks, "collection")));
            format!("unused capacity, beside {entries}{}", spread.unwrap_or_default())
        }
        WasteKind::Weak => {
            format!("{} that only a Weak keeps", counted(waste.blocks, "dropped value"))
        }
        WasteKind::Slice => format!(
            "the rest of {}, kept by slices of {}",
            counted(waste.blocks, "block"),
            bytes(waste.used)
        ),
    };
    format!("{}: {why}", field.path)
}

/// `Arc<app::Model> counts 1,001 owners, with 1 pointer to it, as in app::MODELS[]`
pub(super) fn excess(it: &ExcessCount) -> String {
    let (owners, pointers) = (counted(it.references, "owner"), counted(it.pointers, "pointer"));
    match it.blocks {
        1 => format!("{} in {} counts {owners}, and has {pointers} to it", it.type_name, it.path),
        blocks => format!(
            "{} {} in {} count {owners}, and have {pointers} to them",
            number(blocks),
            it.type_name,
            it.path
        ),
    }
}
