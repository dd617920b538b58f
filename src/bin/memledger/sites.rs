//! Updates a report's site indices after sites are dropped or reordered.

use memledger::Report;
use memledger::report::Fragmentation;

/// Replaces each site index `i` with `moved[i]`. Where that is `None`, a row that requires a site
/// is dropped.
pub fn renumber(report: &mut Report, moved: &[Option<u32>]) {
    let new = |site: u32| moved.get(site as usize).copied().flatten();
    let required = |site: &mut u32| new(*site).map(|index| *site = index).is_some();
    let optional = |site: &mut Option<u32>| *site = site.and_then(new);
    let in_segments = |spare: &mut Option<Fragmentation>| {
        let segments = spare.iter_mut().flat_map(|spare| &mut spare.segments);
        segments
            .flat_map(|segment| &mut segment.blocks)
            .for_each(|block| optional(&mut block.site));
    };
    report.leaks.groups.retain_mut(|group| required(&mut group.site));
    report.leaks.groups.iter_mut().for_each(|group| optional(&mut group.held_by));
    report.growth.retain_mut(|growth| required(&mut growth.site));
    let shared = report.shared.iter_mut().map(|it| &mut it.holds);
    let holds = report.roots.iter_mut().map(|it| &mut it.holds).chain(shared);
    holds.flatten().for_each(|held| optional(&mut held.site));
    report.fields.iter_mut().flat_map(|it| &mut it.sites).for_each(|it| optional(&mut it.site));
    report.excess_counts.iter_mut().for_each(|it| optional(&mut it.site));
    let read = report.timeline.readings.iter_mut().map(|reading| &mut reading.sites);
    read.for_each(|rows| rows.retain_mut(|row| row.site.as_mut().is_none_or(required)));
    report.blocks.iter_mut().for_each(|block| optional(&mut block.site));
    let logged = report.events.iter_mut().flat_map(|log| &mut log.events);
    logged.chain(&mut report.timeline.failures).for_each(|event| optional(&mut event.site));
    for domain in &mut report.domains {
        in_segments(&mut domain.fragmentation);
        if let Some(failure) = &mut domain.first_failure {
            optional(&mut failure.site);
            failure.holders.retain_mut(|holder| required(&mut holder.site));
            in_segments(&mut failure.fragmentation);
        }
    }
}
