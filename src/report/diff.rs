//! What changed between two reports.

use super::{
    FORMAT_VERSION, Frame, HEAP, Mode, Origin, Part, Report, RootKind, ScopeFigures, Site,
    SiteRole, When, lines, paths,
};
use crate::order::{OrderBy, grouped, sum};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

rows! {
    /// The later report minus the earlier one: see [`Report::diff`]. It displays as a summary.
    pub struct Diff {
        /// See [`FORMAT_VERSION`].
        pub format_version: u32,
        /// Every domain of either report.
        pub domains: Vec<DomainChange>,
        /// The scopes whose bytes or blocks changed, by the rise in live bytes.
        pub scopes: Vec<ScopeChange>,
        /// The sites that changed, by the rise in live bytes and then in bytes at the peak.
        pub sites: Vec<SiteChange>,
        /// The tests that both reports have and whose figures changed, the worst first.
        pub tests: Vec<TestChange>,
        /// The roots that changed, by the rise in what they keep alive, if both reports have roots.
        pub roots: Vec<RootChange>,
        /// The fields that changed, parents first, if both reports have fields.
        pub fields: Vec<FieldChange>,
        /// Change in the resident size, if both reports know it.
        pub resident_bytes: Option<i64>,
        /// The change in each of its parts, if both reports know them.
        pub resident: Vec<ResidentChange>,
    }

    /// The change in a test's figures, where both reports know them.
    pub struct TestChange {
        /// Its name.
        pub name: String,
        /// The name of its target.
        pub target: String,
        /// Change in leaked bytes.
        pub leaked_bytes: Option<i64>,
        /// Change in blocks allocated.
        pub total_blocks: Option<i64>,
        /// Change in bytes allocated.
        pub total_bytes: Option<i64>,
        /// Change in the peak.
        pub peak_bytes: Option<i64>,
    }

    /// The change in what a root keeps alive.
    pub struct RootChange {
        /// Where it is.
        pub kind: RootKind,
        /// Its name.
        pub name: String,
        /// If the bytes are shared, the names of the other roots.
        pub shared_with: Vec<String>,
        /// Change in the bytes.
        pub retained_bytes: i64,
    }

    /// The change in what a field keeps alive.
    pub struct FieldChange {
        /// Its path.
        pub path: String,
        /// The index of an earlier row, whose path this one's starts with.
        pub parent: Option<u32>,
        /// Whether it compares the reports' peaks, or their own moments.
        pub moment: When,
        /// Whose code declares it.
        pub origin: Origin,
        /// Change in the bytes.
        pub retained_bytes: i64,
        /// Change in how many of those are unused capacity.
        pub spare_bytes: i64,
    }

    /// The change in a part of the resident size.
    pub struct ResidentChange {
        /// The part.
        pub part: Part,
        /// Change in its bytes.
        pub bytes: i64,
        /// Whether either figure was an estimate.
        pub estimated: bool,
    }

    /// The change in a domain's figures.
    pub struct DomainChange {
        /// Its name.
        pub name: String,
        /// Change in live bytes.
        pub current_bytes: i64,
        /// Change in live blocks.
        pub current_blocks: i64,
        /// Change in the peak.
        pub peak_bytes: i64,
        /// The error bound (±) of that change: the sum of both peaks' error bounds.
        pub peak_error_bytes: u64,
        /// Change in bytes ever allocated.
        pub total_bytes: i64,
        /// Change in blocks ever allocated.
        pub total_blocks: i64,
    }

    /// The change in what a scope did in one domain.
    pub struct ScopeChange {
        /// Its path.
        pub path: String,
        /// The name of the domain.
        pub domain: String,
        /// Change in live bytes, if both reports know them.
        pub current_bytes: Option<i64>,
        /// Change in the peak, if both reports know it.
        pub peak_bytes: Option<i64>,
        /// Change in bytes ever allocated.
        pub total_bytes: i64,
        /// Change in blocks ever allocated.
        pub total_blocks: i64,
        /// Whether live and peak rest on estimates from sampling.
        pub estimated: bool,
    }

    /// The change in a call site's figures.
    pub struct SiteChange {
        /// The name of its domain.
        pub domain: String,
        /// The path of its scope.
        pub scope: Option<String>,
        /// Whether it is a call stack or a synthetic site.
        pub role: SiteRole,
        /// The frame that names it and that frame's callers, without runtime frames.
        /// Once the larger changes have 250,000 frames in all, the callers are left out.
        pub frames: Vec<Frame>,
        /// Change in live bytes.
        pub current_bytes: i64,
        /// Change in live blocks.
        pub current_blocks: i64,
        /// Change in bytes held at the domain's peak.
        pub at_peak_bytes: i64,
        /// Change in bytes ever allocated.
        pub total_bytes: i64,
        /// Change in blocks ever allocated.
        pub total_blocks: i64,
        /// Whether these rest on estimates from sampling.
        pub estimated: bool,
    }
}

impl Report {
    /// What changed since `earlier`, which may be of another run or another build.
    ///
    /// Sites match by domain, scope and the names of their functions; by line as well, if both
    /// reports are of one build. A domain's sites are compared only if both reports have them.
    ///
    /// ```
    /// # let (before, after) = (memledger::Report::default(), memledger::Report::default());
    /// let diff = after.diff(&before);
    /// assert!(diff.domains.iter().all(|domain| domain.current_bytes <= 0), "{diff}");
    /// ```
    #[must_use]
    pub fn diff(&self, earlier: &Report) -> Diff {
        let reports = [self, earlier];
        let has_sites = reports.iter().all(|report| !report.process.counters_only);
        let resident_bytes = self.process.resident_bytes.zip(earlier.process.resident_bytes);
        Diff {
            roots: roots(reports),
            fields: fields(reports),
            resident_bytes: resident_bytes
                .map(|(later, earlier)| later.wrapping_sub(earlier) as i64),
            resident: resident(reports),
            format_version: FORMAT_VERSION,
            domains: domains(reports),
            scopes: scopes(reports),
            tests: tests(reports),
            sites: if has_sites { sites(reports) } else { Vec::new() },
        }
    }
}

/// The rows that share one key, from the later report and from the earlier one.
struct Pair<'a, T>([Vec<&'a T>; 2]);

impl<'a, T> Pair<'a, T> {
    fn rows(&self) -> impl Iterator<Item = &'a T> {
        self.0.iter().flatten().copied()
    }

    fn any_row(&self) -> &'a T {
        self.rows().next().expect("a pair is made for a row")
    }

    fn change(&self, figure: impl Fn(&T) -> u64) -> i64 {
        let [later, earlier] = (self.0.each_ref())
            .map(|rows| rows.iter().map(|row| i128::from(figure(row))).sum::<i128>());
        (later - earlier).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn known_change(&self, figure: impl Fn(&T) -> Option<u64>) -> Option<i64> {
        let known = self.rows().all(|row| figure(row).is_some());
        known.then(|| self.change(|row| figure(row).unwrap_or(0)))
    }
}

fn pair_up<'a, T, K: Eq + Hash>(
    reports: [&'a Report; 2],
    rows: fn(&Report) -> &[T],
    key: impl Fn(&'a Report, &'a T) -> K,
) -> Vec<Pair<'a, T>> {
    let (mut pairs, mut places) = (Vec::new(), HashMap::new());
    for (side, report) in reports.into_iter().enumerate() {
        for row in rows(report) {
            let place = *places.entry(key(report, row)).or_insert_with(|| {
                pairs.push(Pair(Default::default()));
                pairs.len() - 1
            });
            pairs[place].0[side].push(row);
        }
    }
    pairs
}

fn domains(reports: [&Report; 2]) -> Vec<DomainChange> {
    let pairs = pair_up(reports, |report| &report.domains, |_, domain| &domain.name);
    let changes = pairs.iter().map(|pair| DomainChange {
        name: pair.any_row().name.clone(),
        current_bytes: pair.change(|row| row.current_bytes),
        current_blocks: pair.change(|row| row.current_blocks),
        peak_bytes: pair.change(|row| row.peak_bytes),
        peak_error_bytes: sum(pair.rows().map(|row| row.peak_error_bytes)),
        total_bytes: pair.change(|row| row.total_bytes),
        total_blocks: pair.change(|row| row.total_blocks),
    });
    changes.collect()
}

fn resident(reports: [&Report; 2]) -> Vec<ResidentChange> {
    if reports.iter().any(|report| report.process.resident.is_empty()) {
        return Vec::new();
    }
    let pairs = pair_up(reports, |report| &report.process.resident, |_, row| row.part);
    let changes = pairs.iter().map(|pair| ResidentChange {
        part: pair.any_row().part,
        bytes: pair.change(|row| row.bytes),
        estimated: pair.rows().any(|row| row.estimated),
    });
    changes.collect()
}

fn signed(bytes: u64, sign: i64) -> i64 {
    sign * i64::try_from(bytes).unwrap_or(i64::MAX)
}

fn roots(reports: [&Report; 2]) -> Vec<RootChange> {
    if reports.iter().any(|report| report.roots_moment.is_none()) {
        return Vec::new();
    }
    let mut held = Vec::new();
    for (report, sign) in reports.into_iter().zip([1, -1]) {
        let alone =
            (0..).zip(&report.roots).map(|(index, root)| (vec![index], root.retained_bytes));
        let shared = report.shared.iter().map(|it| (it.roots.clone(), it.retained_bytes));
        for (indices, bytes) in alone.chain(shared) {
            let roots = indices.iter().filter_map(|&index| report.roots.get(index as usize));
            let mut names: Vec<_> = roots.map(|it| (it.kind, paths::plain(&it.name))).collect();
            names.sort_unstable();
            held.push((names, signed(bytes, sign)));
        }
    }
    let changes = grouped(held).into_iter().filter_map(|(names, bytes)| {
        let retained_bytes =
            bytes.into_iter().reduce(i64::saturating_add).filter(|&sum| sum != 0)?;
        let mut names = names.into_iter();
        let (kind, name) = names.next()?;
        Some(RootChange { kind, name, shared_with: names.map(|it| it.1).collect(), retained_bytes })
    });
    let mut changes: Vec<_> = changes.collect();
    changes.order_by(|it| Reverse(it.retained_bytes));
    changes
}

/// A report that was made near its peak has one moment, which stands for both.
fn fields(reports: [&Report; 2]) -> Vec<FieldChange> {
    let has_peak = reports.map(|it| it.fields_peak.is_some());
    let has_now = reports.map(|it| it.fields_now.is_some());
    let peaks = has_peak.map(|has| if has { When::Peak } else { When::Now });
    let has_fields = (0..2).all(|index| has_peak[index] || has_now[index]);
    let pairs = [
        (has_fields && has_peak.contains(&true)).then_some((When::Peak, peaks)),
        (has_now == [true; 2]).then_some((When::Now, [When::Now; 2])),
    ];
    let mut all = Vec::<FieldChange>::new();
    for (moment, compared) in pairs.into_iter().flatten() {
        let mut indices = HashMap::new();
        for ((report, when), sign) in reports.into_iter().zip(compared).zip([1, -1]) {
            for field in report.fields.iter().filter(|it| it.moment == when) {
                let parent = field.parent.and_then(|it| report.fields.get(it as usize));
                let parent = parent.and_then(|it| indices.get(&it.path).copied());
                let index = *indices.entry(&field.path).or_insert_with(|| {
                    let (path, origin) = (field.path.clone(), field.origin);
                    all.push(FieldChange { path, parent, moment, origin, ..Default::default() });
                    all.len() as u32 - 1
                });
                let row = &mut all[index as usize];
                row.retained_bytes =
                    row.retained_bytes.saturating_add(signed(field.retained_bytes, sign));
                row.spare_bytes = row.spare_bytes.saturating_add(signed(field.spare_bytes, sign));
            }
        }
    }
    // A row that did not change stays if one under it did.
    let mut stays: Vec<_> =
        all.iter().map(|it| (it.retained_bytes, it.spare_bytes) != (0, 0)).collect();
    for (index, row) in all.iter().enumerate().rev() {
        row.parent.into_iter().for_each(|parent| stays[parent as usize] |= stays[index]);
    }
    let (mut changes, mut moved) = (Vec::new(), Vec::new());
    for (row, stays) in all.into_iter().zip(stays) {
        moved.push(changes.len() as u32);
        changes.extend(
            stays.then(|| FieldChange { parent: row.parent.map(|it| moved[it as usize]), ..row }),
        );
    }
    changes
}

fn scopes(reports: [&Report; 2]) -> Vec<ScopeChange> {
    let pairs = pair_up(reports, |report| &report.scopes, |_, scope| (&scope.path, &scope.domain));
    let change = |pair: &Pair<ScopeFigures>| ScopeChange {
        path: pair.any_row().path.clone(),
        domain: pair.any_row().domain.clone(),
        current_bytes: pair.known_change(|row| row.current_bytes),
        peak_bytes: pair.known_change(|row| row.peak_bytes),
        total_bytes: pair.change(|row| row.total_bytes),
        total_blocks: pair.change(|row| row.total_blocks),
        estimated: pair.rows().any(|row| row.estimated),
    };
    let figures = |it: &ScopeChange| {
        [it.current_bytes.unwrap_or(0), it.peak_bytes.unwrap_or(0), it.total_bytes, it.total_blocks]
    };
    let mut changes: Vec<_> = pairs.iter().map(change).filter(|it| figures(it) != [0; 4]).collect();
    changes.order_by(|it| Reverse(figures(it)));
    changes
}

fn tests(reports: [&Report; 2]) -> Vec<TestChange> {
    let pairs = pair_up(reports, |report| &report.tests, |_, test| (&test.target, &test.name));
    let changes =
        pairs.iter().filter(|pair| pair.0.iter().all(|side| !side.is_empty())).map(|pair| {
            TestChange {
                name: pair.any_row().name.clone(),
                target: pair.any_row().target.clone(),
                leaked_bytes: pair.known_change(|row| row.leaked_bytes),
                total_blocks: pair.known_change(|row| row.total_blocks),
                total_bytes: pair.known_change(|row| row.total_bytes),
                peak_bytes: pair.known_change(|row| row.peak_bytes),
            }
        });
    let figures = |it: &TestChange| {
        [it.leaked_bytes, it.total_blocks, it.total_bytes, it.peak_bytes].map(|it| it.unwrap_or(0))
    };
    let mut changes: Vec<_> = changes.filter(|it| figures(it) != [0; 4]).collect();
    changes.order_by(|it| Reverse(figures(it)));
    changes
}

fn sites(reports: [&Report; 2]) -> Vec<SiteChange> {
    let by_line = same_build(reports);
    let functions = reports.iter().flat_map(|it| &it.frames).flat_map(|it| &it.function);
    let plain: HashMap<_, _> = functions.map(|name| (name, paths::plain(name))).collect();
    // Stacks are compared as lists of small numbers, which frames of one name share.
    let mut numbers = HashMap::new();
    let frame_numbers = reports.map(|report| {
        let number = |frame: &Frame| {
            let name = frame.function.as_ref().map(|name| &plain[name]);
            let offset = if name.is_none() { frame.offset } else { None };
            let line = if by_line { frame.line } else { None };
            let next = numbers.len() as u32;
            *numbers.entry((name, line, offset)).or_insert(next)
        };
        report.frames.iter().map(number).collect::<Vec<_>>()
    });
    let pairs = pair_up(
        reports,
        |report| &report.sites,
        |report, site| {
            let numbers = &frame_numbers[usize::from(!std::ptr::eq(report, reports[0]))];
            let (frames, is_recursive) = (telling_frames(report, site), is_recursive(site));
            // What is left of a recursion depends on the input, and on whether it was folded.
            let lead = is_recursive.then(|| lines::lead(report, site)).flatten();
            let (mut names, mut is_past_lead) = (Vec::new(), false);
            for (index, frame) in frames {
                let is_lead = !is_past_lead && Some(frame) == lead;
                is_past_lead |= is_lead;
                names.extend(
                    (!is_recursive || names.is_empty() || is_lead).then_some(numbers[index]),
                );
            }
            (&site.domain, &site.scope, site.role, is_recursive, names)
        },
    );
    let heap_sites = reports.iter().all(|it| matches!(it.process.mode, Mode::Full | Mode::Sampled));
    let cut = reports.map(|report| {
        let overflow = report.sites.iter().filter(|site| site.role == SiteRole::Overflow);
        overflow.map(|site| site.domain.clone()).collect::<Vec<_>>()
    });
    let figures = |it: &SiteChange| {
        [it.current_bytes, it.at_peak_bytes, it.total_bytes, it.current_blocks, it.total_blocks]
    };
    let mut changes = Vec::new();
    for pair in pairs.iter().filter(|pair| heap_sites || pair.any_row().domain != HEAP) {
        let site = pair.any_row();
        // A site that one report lacks may be among those that it has added up without their stacks.
        let is_unlisted = |side: usize| pair.0[side].is_empty() && cut[side].contains(&site.domain);
        let change = SiteChange {
            domain: site.domain.clone(),
            scope: site.scope.clone(),
            role: site.role,
            frames: Vec::new(),
            current_bytes: pair.change(|row| row.current_bytes),
            current_blocks: pair.change(|row| row.current_blocks),
            at_peak_bytes: pair.change(|row| row.at_peak_bytes),
            total_bytes: pair.change(|row| row.total_bytes),
            total_blocks: pair.change(|row| row.total_blocks),
            estimated: pair.rows().any(|row| row.estimated) || (0..2).any(is_unlisted),
        };
        if figures(&change) != [0; 5] {
            changes.push((change, reports[usize::from(pair.0[0].is_empty())], site));
        }
    }
    changes.order_by(|it| Reverse(figures(&it.0)));
    let mut room = MAX_FRAMES;
    let with_frames = |(change, report, site): (SiteChange, &Report, &Site)| {
        let (lead, frames) = (lines::lead(report, site), telling_frames(report, site));
        let frames = frames.map(|(_, frame)| frame).skip_while(|&frame| Some(frame) != lead);
        let frames: Vec<_> = frames.take(room.max(1)).cloned().collect();
        room = room.saturating_sub(frames.len());
        SiteChange { frames, ..change }
    };
    changes.into_iter().map(with_frames).collect()
}

/// Reports of earlier releases have their recursions whole.
fn is_recursive(site: &Site) -> bool {
    site.folded || site.stack.iter().enumerate().any(|(at, frame)| site.stack[..at].contains(frame))
}

/// Each change has copies of its frames, which take 50 times the room that they do in a file.
const MAX_FRAMES: usize = 250_000;

/// Each with its index. The runtime's frames change with the compiler, so they count only where
/// there are no others.
fn telling_frames<'a>(
    report: &'a Report,
    site: &'a Site,
) -> impl Iterator<Item = (usize, &'a Frame)> {
    let only_runtime = report.stack(site).all(|frame| frame.origin == Origin::Runtime);
    let frames = site.stack.iter().map(|&index| index as usize);
    let frames = frames.filter_map(|index| Some((index, report.frames.get(index)?)));
    frames.filter(move |(_, frame)| only_runtime || frame.origin != Origin::Runtime)
}

fn same_build(reports: [&Report; 2]) -> bool {
    // The user's code is the program, unless its frames say that it is a library.
    let builds = reports.map(|report| {
        let users = report.frames.iter().find(|frame| frame.origin == Origin::User);
        let module = users.and_then(|frame| frame.module).unwrap_or(0);
        report.modules.get(module as usize)?.build_id.as_ref()
    });
    let runs = reports.map(|report| report.process.pid.zip(report.process.started_unix_ms));
    match builds {
        [Some(later), Some(earlier)] => later == earlier,
        _ => runs[0].is_some() && runs[0] == runs[1],
    }
}
