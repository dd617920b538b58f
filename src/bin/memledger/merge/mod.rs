//! Joins the reports of many processes, one at a time.
//!
//! Counts add up. Peaks do not, as they fell at different moments: a merged peak is the highest of
//! any one process, and the sites at that peak are that process's.

mod rows;

use crate::{check, sites};
use memledger::report::{
    Block, DomainFigures, DomainGrowth, ExcessCount, FORMAT_VERSION, Field, Frame, Growth,
    KindUsage, Leak, LeakClass, LeakStatus, Member, Module, Root, RootKind, ScopeFigures, Shared,
    Site, SiteRole, ThreadFigures, When,
};
use memledger::{Kind, Report};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::mem::take;

const BLOCKS_PER_DOMAIN: usize = 100;

/// Rows in the order that their keys were first seen.
struct Table<K, R> {
    places: HashMap<K, u32>,
    rows: Vec<R>,
}

impl<K, R> Default for Table<K, R> {
    fn default() -> Self {
        Self { places: HashMap::new(), rows: Vec::new() }
    }
}

impl<K: Eq + Hash, R> Table<K, R> {
    /// Inserts `row`, or merges it into the existing row with the same key. Returns its index.
    fn put(&mut self, key: K, row: R, join: impl FnOnce(&mut R, R)) -> u32 {
        let index = *self.places.entry(key).or_insert(self.rows.len() as u32);
        match self.rows.get_mut(index as usize) {
            Some(known) => join(known, row),
            None => self.rows.push(row),
        }
        index
    }
}

#[derive(Default)]
pub struct Merger {
    /// The merged report, except for the rows kept in the tables below.
    merged: Report,
    runs: HashSet<(u32, u64)>,
    modules: Table<Module, Module>,
    frames: Table<Frame, Frame>,
    sites: Table<(String, Option<String>, SiteRole, Vec<u32>), Site>,
    domains: Table<String, DomainFigures>,
    kinds: Table<Kind, KindUsage>,
    scopes: Table<(String, String), ScopeFigures>,
    threads: Table<String, ThreadFigures>,
    groups: Table<(LeakClass, u32, Option<u32>), Leak>,
    growth: Table<u32, Growth>,
    domain_growth: Table<(String, bool), DomainGrowth>,
    roots: Table<(RootKind, String, Option<String>), Root>,
    shared: Table<(Vec<u32>, bool), Shared>,
    fields: Table<(When, String), Field>,
    excess_counts: Table<(Option<u32>, String), ExcessCount>,
}

impl Merger {
    pub fn add(&mut self, mut report: Report, file_name: &str) {
        let name = report
            .label
            .as_ref()
            .map_or(file_name.into(), |label| format!("{file_name} ({label})"));
        if report.leaks.status == LeakStatus::NotRun {
            report.leaks.turned_off = Some(check::is_turned_off(&report));
        }
        self.add_sites(&mut report);
        self.add_notes(&mut report, &name);
        self.mark_members(&mut report);
        self.convert_rates(&mut report, &name);
        for mut domain in take(&mut report.domains) {
            // These describe one process's view, and several processes may share one device.
            (domain.driver, domain.fragmentation) = (None, None);
            (domain.budget_bytes, domain.pressure) = (None, None);
            self.domains.put(domain.name.clone(), domain, rows::domain);
        }
        for kind in take(&mut report.kinds) {
            self.kinds.put(kind.kind, kind, rows::kind);
        }
        for scope in take(&mut report.scopes) {
            self.scopes.put((scope.path.clone(), scope.domain.clone()), scope, rows::scope);
        }
        for thread in take(&mut report.threads) {
            self.threads.put(thread.name.clone(), thread, rows::thread);
        }
        for mut group in take(&mut report.leaks.groups) {
            group.test = group.test.map(|test| test.saturating_add(self.merged.tests.len() as u32));
            self.groups.put((group.class, group.site, group.test), group, rows::leak);
        }
        self.merged.tests.append(&mut report.tests);
        for growth in take(&mut report.growth) {
            self.growth.put(growth.site, growth, rows::growth);
        }
        for growth in take(&mut report.domain_growth) {
            let key = (growth.domain.clone(), growth.from_gauges);
            self.domain_growth.put(key, growth, rows::domain_growth);
        }
        self.add_holders(&mut report);
        self.add_fields(&mut report);

        let merged = &mut self.merged;
        if self.growth.rows.is_empty() && self.domain_growth.rows.is_empty() {
            merged.step_interval_ns = merged.step_interval_ns.or(report.step_interval_ns);
        }
        let is_first = merged.members.is_empty();
        if report.members.is_empty() {
            let mut member = Member::default();
            (member.label, member.pid, member.total) =
                (Some(name), report.process.pid, report.total);
            member.leaked_bytes = report.leaks.leaked_bytes();
            report.members.push(member);
        }
        merged.members.append(&mut report.members);
        merged.blocks.append(&mut report.blocks);
        merged.steps = merged.steps.max(report.steps);
        rows::either(&mut merged.growth_checked, report.growth_checked, |all, other| *all &= other);
        rows::either(&mut merged.total, report.total, rows::usage);
        if is_first {
            (merged.process, merged.leaks) = (report.process, report.leaks);
        } else {
            rows::process(&mut merged.process, report.process);
            rows::leaks(&mut merged.leaks, report.leaks);
        }
    }

    /// Gives each leak and growth the numbers that its processes will have in the merged report.
    fn mark_members(&self, report: &mut Report) {
        let (first, is_single) = (self.merged.members.len() as u32, report.members.is_empty());
        let leaks = report
            .leaks
            .groups
            .iter_mut()
            .filter(|it| it.class.may_be_leak())
            .map(|it| &mut it.members);
        let growth = report.growth.iter_mut().map(|it| &mut it.members);
        for members in
            leaks.chain(growth).chain(report.domain_growth.iter_mut().map(|it| &mut it.members))
        {
            if is_single {
                *members = vec![0];
            }
            members.iter_mut().for_each(|member| *member = member.saturating_add(first));
        }
    }

    /// Rates can be added only if they are for the same interval, which is that of the first report that grows.
    fn convert_rates(&mut self, report: &mut Report, name: &str) {
        if report.growth.is_empty() && report.domain_growth.is_empty() {
            return;
        }
        if self.growth.rows.is_empty() && self.domain_growth.rows.is_empty() {
            self.merged.step_interval_ns = report.step_interval_ns;
        }
        match (self.merged.step_interval_ns, report.step_interval_ns) {
            (None, None) => {}
            (Some(merged), Some(own)) => {
                let sites = report.growth.iter_mut().map(|it| (&mut it.bytes_per_step, &mut it.steps));
                let whole = report.domain_growth.iter_mut().map(|it| (&mut it.bytes_per_step, &mut it.steps));
                let factor = merged as f64 / own as f64;
                for (rate, steps) in sites.chain(whole) {
                    (*rate, *steps) = ((*rate as f64 * factor).round() as u64, (*steps as f64 / factor).round() as u64);
                }
            }
            _ => self.merged.notes.push(format!(
                "the growth of {name} is in the sum, though some of the reports count steps and others intervals"
            )),
        }
    }

    fn add_holders(&mut self, report: &mut Report) {
        let roots = take(&mut report.roots).into_iter();
        let moved = roots.map(|it| {
            self.roots.put((it.kind, it.name.clone(), it.thread.clone()), it, rows::root)
        });
        let moved: Vec<_> = moved.collect();
        for mut shared in take(&mut report.shared) {
            shared.roots =
                shared.roots.iter().filter_map(|&root| moved.get(root as usize).copied()).collect();
            // The same roots may be in another order in another report.
            shared.roots.sort_unstable();
            self.shared.put((shared.roots.clone(), shared.has_more_roots), shared, rows::shared);
        }
        rows::either(&mut self.merged.roots_moment, report.roots_moment, rows::moment);
    }

    /// The roots' moment of each process counts as its peak, so that fields and roots add up alike.
    fn add_fields(&mut self, report: &mut Report) {
        let is_one_moment = report.fields_peak.is_none();
        let peak = report.fields_peak.or(report.fields_now);
        for moment in [When::Peak, When::Now] {
            let mut moved = Vec::<Option<u32>>::new();
            for field in &report.fields {
                let parent = field.parent.and_then(|it| *moved.get(it as usize)?);
                moved.push((field.moment == moment || is_one_moment).then(|| {
                    let mut row = field.clone();
                    (row.parent, row.moment) = (parent, moment);
                    self.fields.put((moment, field.path.clone()), row, rows::field)
                }));
            }
        }
        for count in take(&mut report.excess_counts) {
            self.excess_counts.put(
                (count.site, count.type_name.clone()),
                count,
                rows::excess_count,
            );
        }
        let merged = &mut self.merged;
        rows::either(&mut merged.fields_peak, peak, rows::moment);
        rows::either(&mut merged.fields_now, report.fields_now, rows::moment);
        merged.why_no_fields = merged.why_no_fields.take().or(report.why_no_fields.take());
    }

    fn add_notes(&mut self, report: &mut Report, name: &str) {
        let notes = &mut self.merged.notes;
        let run = report.process.pid.zip(report.process.started_unix_ms);
        if run.is_some_and(|run| !self.runs.insert(run)) {
            notes.push(format!(
                "{name} is of a process that was already merged, which now counts twice"
            ));
        }
        for domain in report.domains.iter().filter(|domain| domain.first_failure.is_some()) {
            notes.push(format!("{name} ran out of memory in {}", domain.name));
        }
        notes.append(&mut report.notes);
    }

    fn add_sites(&mut self, report: &mut Report) {
        let modules = take(&mut report.modules).into_iter();
        let modules: Vec<_> =
            modules.map(|it| self.modules.put(it.clone(), it, |_, _| ())).collect();
        let frames = take(&mut report.frames).into_iter().map(|mut frame| {
            frame.module = frame.module.and_then(|index| modules.get(index as usize).copied());
            self.frames.put(frame.clone(), frame, |_, _| ())
        });
        let frames: Vec<_> = frames.collect();

        let is_highest = |domain: &&DomainFigures| {
            let known = self.domains.places.get(&domain.name);
            known.is_none_or(|&index| {
                domain.peak_bytes > self.domains.rows[index as usize].peak_bytes
            })
        };
        let highest: HashSet<_> =
            report.domains.iter().filter(is_highest).map(|it| it.name.clone()).collect();
        for site in self.sites.rows.iter_mut().filter(|site| highest.contains(&site.domain)) {
            (site.at_peak_bytes, site.at_peak_blocks) = (0, 0);
        }
        let moved = take(&mut report.sites).into_iter().map(|mut site| {
            if !highest.contains(&site.domain) {
                (site.at_peak_bytes, site.at_peak_blocks) = (0, 0);
            }
            site.stack = site
                .stack
                .iter()
                .filter_map(|&index| frames.get(index as usize).copied())
                .collect();
            let key = (site.domain.clone(), site.scope.clone(), site.role, site.stack.clone());
            Some(self.sites.put(key, site, rows::site))
        });
        let moved: Vec<_> = moved.collect();
        sites::renumber(report, &moved);
    }

    pub fn finish(self) -> Report {
        let mut report = self.merged;
        report.format_version = FORMAT_VERSION;
        (report.process.pid, report.process.peak_resident_bytes) = (None, None);
        report.process.program_peak_resident_bytes = None;
        (report.modules, report.frames, report.sites) =
            (self.modules.rows, self.frames.rows, self.sites.rows);
        (report.domains, report.kinds) = (self.domains.rows, self.kinds.rows);
        (report.scopes, report.threads) = (self.scopes.rows, self.threads.rows);
        (report.leaks.groups, report.growth) = (self.groups.rows, self.growth.rows);
        (report.roots, report.shared) = (self.roots.rows, self.shared.rows);
        (report.fields, report.excess_counts) = (self.fields.rows, self.excess_counts.rows);
        report.domain_growth = self.domain_growth.rows;
        let groups = &mut report.leaks.groups;
        groups.sort_by_key(|it| {
            let bytes = it.bytes.saturating_add(it.retained_bytes);
            Reverse((it.class.is_leak(), it.class.may_be_leak(), bytes))
        });
        report.growth.sort_by_key(|it| Reverse(it.bytes_per_step));
        order_holders(&mut report);
        keep_largest(&mut report.blocks);
        // The summary of a run of tests has none of those figures.
        if report.tests.iter().all(|test| test.total_blocks.is_none()) {
            report.notes.push(
                "live and allocated figures are sums; a peak is the highest of any one process, not of all \
                 at once; timelines, segments and drivers' figures are only in the single reports"
                    .into(),
            );
        }
        let mut seen = HashSet::new();
        report.notes.retain(|note| seen.insert(note.clone()));
        report
    }
}

/// Puts those that hold the most first. The shared rows go on naming the same roots.
fn order_holders(report: &mut Report) {
    let mut roots: Vec<_> = take(&mut report.roots).into_iter().zip(0..).collect();
    roots.sort_by_key(|(root, _)| Reverse(root.retained_bytes));
    let moved: HashMap<u32, u32> = roots.iter().map(|&(_, old)| old).zip(0..).collect();
    report.roots = roots.into_iter().map(|(root, _)| root).collect();
    for shared in &mut report.shared {
        shared.roots.iter_mut().for_each(|root| *root = moved[root]);
        shared.roots.sort_unstable();
    }
    report.shared.sort_by_key(|it| Reverse(it.retained_bytes));
}

fn keep_largest(blocks: &mut Vec<Block>) {
    blocks.sort_by_key(|block| Reverse(block.size_bytes));
    let mut counts = HashMap::<String, usize>::new();
    blocks.retain(|block| {
        let count = counts.entry(block.domain.clone()).or_default();
        *count += 1;
        *count <= BLOCKS_PER_DOMAIN
    });
}
