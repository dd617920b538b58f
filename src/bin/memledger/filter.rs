//! Cuts a report down to some domains, scopes or functions.

use crate::sites;
use clap::Args;
use memledger::Report;
use memledger::report::{Leak, LeakClass, Site};
use std::collections::{BTreeSet, HashSet};

/// Each option may be repeated. A site must match one value of every option that is given.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct Filter {
    /// Keep only this domain and its pools
    #[arg(long, value_name = "NAME")]
    domain: Vec<String>,
    /// Keep only this scope and those inside it
    #[arg(long, value_name = "PATH")]
    scope: Vec<String>,
    /// Keep only sites with this text in the name of a function on their stack
    #[arg(long, value_name = "TEXT")]
    function: Vec<String>,
}

/// Whether `path` equals or is nested in one of `wanted`. An empty `wanted` matches every path.
fn inside(wanted: &[String], path: &str) -> bool {
    let inside = |outer: &String| {
        path.strip_prefix(outer.as_str())
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    wanted.is_empty() || wanted.iter().any(inside)
}

impl Filter {
    /// Rejects a value that matches nothing: a typo would otherwise read as "no leaks".
    pub fn validate(&self, reports: &[&Report]) -> Result<(), String> {
        let domains = reports.iter().flat_map(|it| &it.domains).map(|it| &it.name);
        let site_scopes = reports.iter().flat_map(|it| &it.sites).flat_map(|it| &it.scope);
        let scopes = reports.iter().flat_map(|it| &it.scopes).map(|it| &it.path).chain(site_scopes);
        for (what, wanted, known) in [
            ("domain", &self.domain, domains.collect::<BTreeSet<_>>()),
            ("scope", &self.scope, scopes.collect()),
        ] {
            for name in wanted.chunks(1) {
                if !known.iter().any(|known| inside(name, known)) {
                    let some: Vec<_> = known.iter().take(20).collect();
                    return Err(format!(
                        "there is no {what} {:?}; the {what}s include {some:?}",
                        name[0]
                    ));
                }
            }
        }
        let functions = reports.iter().flat_map(|it| &it.frames).flat_map(|it| &it.function);
        match self.function.iter().find(|&text| !functions.clone().any(|name| name.contains(text)))
        {
            Some(text) => Err(format!("no function has {text:?} in its name")),
            None => Ok(()),
        }
    }

    pub fn apply(&self, report: &mut Report) {
        let options =
            [("domain", &self.domain), ("scope", &self.scope), ("function", &self.function)];
        let given = options.iter().filter(|(_, values)| !values.is_empty());
        let given: Vec<_> =
            given.map(|(what, values)| format!("{what} {}", values.join(" or "))).collect();
        if given.is_empty() {
            return;
        }
        let only = format!("only {}", given.join(", "));
        // Name the filter in the label, so that the verdict is not mistaken for the whole run's.
        report.label =
            Some(report.label.take().map_or(only.clone(), |label| format!("{label}, {only}")));
        if self.picks_sites() {
            let note = "sites and leaks are filtered; the figures of a domain or scope are still its whole use";
            report.notes.push(note.into());
        }
        // Outside `full` mode the heap's unjudged bytes are in no group, so a recount misses them.
        let ungrouped = report
            .leaks
            .unjudged_bytes
            .saturating_sub(class_bytes(&report.leaks.groups, LeakClass::Unjudged));
        self.cut_rows(report);
        self.cut_sites(report);
        recount_leaks(report);
        if !self.picks_sites() && report.domain("heap").is_some() {
            report.leaks.unjudged_bytes = report.leaks.unjudged_bytes.saturating_add(ungrouped);
        }
        drop_unused_frames(report);
    }

    fn picks_sites(&self) -> bool {
        !self.scope.is_empty() || !self.function.is_empty()
    }

    fn cut_rows(&self, report: &mut Report) {
        let domain = |name: &str| inside(&self.domain, name);
        if !report.domains.iter().all(|it| domain(&it.name)) {
            // The combined peak of a subset of domains cannot be computed from the report.
            report.total = None;
            report.kinds.clear();
        }
        if !domain("heap") {
            report.threads.clear();
        }
        report.domains.retain(|it| domain(&it.name));
        report.scopes.retain(|it| domain(&it.domain) && inside(&self.scope, &it.path));
        report.timeline.series.retain(|it| domain(&it.domain));
        report.timeline.gauges.retain(|it| domain(&it.domain));
        report.domain_growth.retain(|it| domain(&it.domain));
        for reading in &mut report.timeline.readings {
            reading
                .sites
                .retain(|it| domain(&it.domain) && (it.site.is_some() || !self.picks_sites()));
        }
        report.timeline.failures.retain(|it| domain(&it.domain));
        report.timeline.spans.retain(|it| inside(&self.scope, &it.path));
    }

    fn cut_sites(&self, report: &mut Report) {
        let wanted = |name: &String| self.function.iter().any(|text| name.contains(text));
        let matches = |site: &Site| {
            inside(&self.domain, &site.domain)
                && inside(&self.scope, site.scope.as_deref().unwrap_or_default())
                && (self.function.is_empty()
                    || report.stack(site).flat_map(|it| &it.function).any(wanted))
        };
        let matching: Vec<_> = report.sites.iter().map(matches).collect();
        let kept = |site: u32| matching.get(site as usize) == Some(&true);
        let row_kept = |domain: &str, site: Option<u32>| {
            inside(&self.domain, domain) && site.map_or(!self.picks_sites(), kept)
        };
        report.leaks.groups.retain(|it| kept(it.site));
        report.growth.retain(|it| kept(it.site));
        report.blocks.retain(|it| row_kept(&it.domain, it.site));
        if let Some(log) = &mut report.events {
            log.events.retain(|it| row_kept(&it.domain, it.site));
        }

        // A filtered-out site that holds others' blocks stays, with zeroed figures.
        let shared = report.shared.iter().flat_map(|it| &it.holds);
        let holds = report.roots.iter().flat_map(|it| &it.holds).chain(shared);
        let holders = report.leaks.groups.iter().filter_map(|it| it.held_by);
        let of_fields = report.fields.iter().flat_map(|it| &it.sites).map(|it| it.site);
        let holders =
            holders.chain(of_fields.chain(report.excess_counts.iter().map(|it| it.site)).flatten());
        let holders: HashSet<_> = holders.chain(holds.filter_map(|it| it.site)).collect();
        let mut moved = Vec::new();
        for (mut site, index) in std::mem::take(&mut report.sites).into_iter().zip(0..) {
            let stays = kept(index) || holders.contains(&index);
            moved.push(stays.then_some(report.sites.len() as u32));
            if !kept(index) {
                (site.current_bytes, site.at_peak_bytes, site.total_bytes) = (0, 0, 0);
                (site.current_blocks, site.at_peak_blocks, site.total_blocks) = (0, 0, 0);
                (site.short_lived_blocks, site.resized_blocks, site.resized_bytes) = (0, 0, 0);
                site.reallocs = site.reallocs.and(Some(0));
            }
            report.sites.extend(stays.then_some(site));
        }
        sites::renumber(report, &moved);
    }
}

fn class_bytes(groups: &[Leak], class: LeakClass) -> u64 {
    let groups = groups.iter().filter(|group| group.class == class);
    groups.map(|group| group.bytes).fold(0, u64::saturating_add)
}

fn recount_leaks(report: &mut Report) {
    let leaks = &mut report.leaks;
    let bytes = |class| class_bytes(&leaks.groups, class);
    leaks.lost_bytes = leaks.lost_bytes.and(Some(bytes(LeakClass::Lost)));
    leaks.indirect_bytes = leaks.indirect_bytes.and(Some(bytes(LeakClass::Indirect)));
    leaks.possibly_lost_bytes = leaks.possibly_lost_bytes.and(Some(bytes(LeakClass::PossiblyLost)));
    leaks.reachable_bytes = leaks.reachable_bytes.and(Some(bytes(LeakClass::Reachable)));
    leaks.unfreed_bytes = bytes(LeakClass::Unfreed);
    leaks.suppressed_bytes = bytes(LeakClass::Suppressed);
    leaks.unjudged_bytes = bytes(LeakClass::Unjudged);
    report.members.iter_mut().for_each(|member| member.leaked_bytes = None);
    report.tests.iter_mut().for_each(|test| test.leaked_bytes = None);
    // Suppression totals are not broken down by site, so they cannot be filtered.
    leaks.suppressions.clear();
}

fn drop_unused_frames(report: &mut Report) {
    let old = std::mem::take(&mut report.frames);
    let mut moved = vec![None; old.len()];
    for site in &mut report.sites {
        site.stack.retain(|&index| (index as usize) < old.len());
        for index in &mut site.stack {
            *index = *moved[*index as usize].get_or_insert_with(|| {
                report.frames.push(old[*index as usize].clone());
                report.frames.len() as u32 - 1
            });
        }
    }
}
