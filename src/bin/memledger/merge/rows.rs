//! Merging the matching rows of different processes.

use memledger::Mode;
use memledger::report::{
    DomainFigures, DomainGrowth, ExcessCount, Field, Growth, Held, KindUsage, Leak, LeakStatus,
    Leaks, Moment, Process, Root, ScopeFigures, Shared, Site, Sizes, ThreadFigures, Usage,
};

trait Figure {
    fn add(&mut self, other: Self);
}

impl Figure for u64 {
    fn add(&mut self, other: Self) {
        *self = self.saturating_add(other);
    }
}

/// A sum is unknown if a part of it is.
impl Figure for Option<u64> {
    fn add(&mut self, other: Self) {
        *self = self.zip(other).map(|(one, other)| one.saturating_add(other));
    }
}

/// Adds the named fields of one row to those of another.
macro_rules! add {
    ($into:ident, $from:ident: $($field:ident)+) => {{ $( $into.$field.add($from.$field); )+ }};
}

/// Copies all the named fields from the row whose first named field is higher.
macro_rules! highest {
    ($into:ident, $from:ident: $peak:ident $($field:ident)*) => {
        if $from.$peak > $into.$peak {
            $into.$peak = $from.$peak;
            $( $into.$field = $from.$field; )*
        }
    };
}

/// Joins two values where both exist, and otherwise keeps the one that does.
pub fn either<T>(into: &mut Option<T>, from: Option<T>, join: impl FnOnce(&mut T, T)) {
    match (into.as_mut(), from) {
        (Some(into), Some(from)) => join(into, from),
        (None, from) => *into = from,
        (Some(_), None) => {}
    }
}

/// The mean of two means, weighted by their counts.
fn mean(parts: [(Option<u64>, u64); 2]) -> Option<u64> {
    let known =
        || parts.iter().filter_map(|&(mean, count)| Some((u128::from(mean?), u128::from(count))));
    let total = known().map(|(mean, count)| mean * count).fold(0, u128::saturating_add);
    total.checked_div(known().map(|(_, count)| count).sum()).map(|mean| mean as u64)
}

pub fn usage(into: &mut Usage, from: Usage) {
    add!(into, from: current_bytes);
    highest!(into, from: peak_bytes peak_error_bytes);
}

pub fn kind(into: &mut KindUsage, from: KindUsage) {
    add!(into, from: current_bytes);
    highest!(into, from: peak_bytes peak_error_bytes);
}

pub fn domain(into: &mut DomainFigures, from: DomainFigures) {
    add!(into, from: current_bytes current_blocks total_bytes total_blocks frees reallocs failures);
    add!(into, from: estimated_bytes permanent_bytes pending_bytes reserved_bytes requested_bytes);
    highest!(into, from: peak_bytes peak_error_bytes at_peak_blocks peak_at_ns);
    highest!(into, from: peak_reserved_bytes);
    highest!(into, from: peak_requested_bytes);
    into.misuse.unknown_frees.add(from.misuse.unknown_frees);
    into.misuse.missed_frees.add(from.misuse.missed_frees);
    into.ever_estimated |= from.ever_estimated;
    into.first_failure = into.first_failure.take().or(from.first_failure);
    into.sizes = into.sizes.take().zip(from.sizes).map(|(one, other)| sizes(one, other));
}

fn sizes(mut into: Sizes, from: Sizes) -> Sizes {
    let count =
        |sizes: &Sizes| sizes.histogram.iter().map(|it| it.blocks).fold(0, u64::saturating_add);
    into.mean_bytes = mean([&into, &from].map(|it| (Some(it.mean_bytes), count(it)))).unwrap_or(0);
    into.least_bytes = into.least_bytes.min(from.least_bytes);
    highest!(into, from: greatest_bytes);
    into.histogram.extend(from.histogram);
    into.histogram.sort_by_key(|bucket| bucket.from_bytes);
    into.histogram.dedup_by(|next, kept| {
        let same = next.from_bytes == kept.from_bytes;
        if same {
            add!(kept, next: blocks);
        }
        same
    });
    into
}

pub fn site(into: &mut Site, from: Site) {
    let life = |it: &Site| (it.mean_lifetime_ns, it.total_blocks.saturating_sub(it.current_blocks));
    into.mean_lifetime_ns = mean([life(into), life(&from)]);
    add!(into, from: current_bytes current_blocks at_peak_bytes at_peak_blocks);
    add!(into, from: total_bytes total_blocks short_lived_blocks reallocs resized_blocks resized_bytes);
    into.estimated |= from.estimated;
    into.cut |= from.cut;
    into.folded |= from.folded;
}

pub fn scope(into: &mut ScopeFigures, from: ScopeFigures) {
    add!(into, from: calls total_duration_ns total_bytes total_blocks);
    add!(into, from: freed_bytes freed_blocks current_bytes);
    let peak_known = into.peak_bytes.is_some() && from.peak_bytes.is_some();
    highest!(into, from: peak_bytes peak_error_bytes);
    if !peak_known {
        (into.peak_bytes, into.peak_error_bytes) = (None, None);
    }
    highest!(into, from: longest_duration_ns);
    either(&mut into.least_duration_ns, from.least_duration_ns, |least, other| {
        *least = other.min(*least)
    });
    into.mean_duration_ns = into.total_duration_ns.checked_div(into.calls);
    into.estimated |= from.estimated;
}

pub fn thread(into: &mut ThreadFigures, from: ThreadFigures) {
    add!(into, from: threads total_bytes total_blocks current_bytes);
}

pub fn leak(into: &mut Leak, from: Leak) {
    add!(into, from: bytes blocks retained_bytes);
    into.cycle |= from.cycle;
    into.members.extend(from.members);
}

pub fn growth(into: &mut Growth, from: Growth) {
    add!(into, from: bytes_per_step current_bytes);
    highest!(into, from: steps);
    into.until_ns = into.until_ns.zip(from.until_ns).map(|(one, other)| one.max(other));
    into.members.extend(from.members);
}

pub fn domain_growth(into: &mut DomainGrowth, from: DomainGrowth) {
    add!(into, from: bytes_per_step current_bytes);
    highest!(into, from: steps);
    into.until_ns = into.until_ns.zip(from.until_ns).map(|(one, other)| one.max(other));
    into.members.extend(from.members);
}

fn append_holds(into: &mut Vec<Held>, mut from: Vec<Held>) {
    from.iter_mut()
        .flat_map(|it| &mut it.parent)
        .for_each(|parent| *parent = parent.saturating_add(into.len() as u32));
    into.append(&mut from);
}

pub fn root(into: &mut Root, from: Root) {
    add!(into, from: retained_bytes);
    append_holds(&mut into.holds, from.holds);
}

pub fn shared(into: &mut Shared, from: Shared) {
    add!(into, from: retained_bytes);
    append_holds(&mut into.holds, from.holds);
}

/// Adds each of `from` to the row with its key, or else appends it.
fn join<T, K: PartialEq>(
    into: &mut Vec<T>,
    from: Vec<T>,
    key: impl Fn(&T) -> K,
    add: impl Fn(&mut T, T),
) {
    for row in from {
        match into.iter_mut().find(|known| key(known) == key(&row)) {
            Some(known) => add(known, row),
            None => into.push(row),
        }
    }
}

pub fn field(into: &mut Field, from: Field) {
    add!(into, from: retained_bytes spare_bytes);
    into.is_recursive |= from.is_recursive;
    join(&mut into.domains, from.domains, |it| it.domain.clone(), |sum, row| add!(sum, row: bytes));
    join(&mut into.sites, from.sites, |it| it.site, |sum, row| add!(sum, row: bytes blocks));
    join(&mut into.waste, from.waste, |it| it.kind, |sum, row| add!(sum, row: bytes blocks used));
    join(&mut into.shared_with, from.shared_with, String::clone, |_, _| {});
}

pub fn excess_count(into: &mut ExcessCount, from: ExcessCount) {
    add!(into, from: blocks references pointers);
}

pub fn moment(into: &mut Moment, from: Moment) {
    add!(into, from: live_bytes);
    highest!(into, from: at_ns);
}

pub fn leaks(into: &mut Leaks, from: Leaks) {
    // The reason is that of a check which was not complete, if there is one.
    let is_worse = into.status == LeakStatus::Complete && from.reason.is_some();
    into.reason = if is_worse { from.reason } else { into.reason.take().or(from.reason) };
    if into.status != from.status {
        into.status = LeakStatus::Partial;
    }
    either(&mut into.turned_off, from.turned_off, |all, other| *all &= other);
    // A process without a scan has these bytes under `unjudged_bytes`.
    either(&mut into.lost_bytes, from.lost_bytes, Figure::add);
    either(&mut into.indirect_bytes, from.indirect_bytes, Figure::add);
    either(&mut into.possibly_lost_bytes, from.possibly_lost_bytes, Figure::add);
    either(&mut into.reachable_bytes, from.reachable_bytes, Figure::add);
    add!(into, from: unfreed_bytes suppressed_bytes unjudged_bytes);
    into.unstopped_threads = into.unstopped_threads.saturating_add(from.unstopped_threads);
    join(
        &mut into.suppressions,
        from.suppressions,
        |it| it.pattern.clone(),
        |sum, row| add!(sum, row: bytes blocks),
    );
}

pub fn process(into: &mut Process, from: Process) {
    add!(into, from: resident_bytes ended_stack_bytes allocator_reserved_bytes tracker_bytes);
    into.resident.retain_mut(|own| {
        let Some(other) = from.resident.iter().find(|it| it.part == own.part) else { return false };
        own.bytes.add(other.bytes);
        own.estimated |= other.estimated;
        true
    });
    highest!(into, from: elapsed_ns);
    highest!(into, from: sample_period_bytes);
    either(&mut into.started_unix_ms, from.started_unix_ms, |first, other| {
        *first = other.min(*first)
    });
    into.program.take_if(|program| Some(&*program) != from.program.as_ref());
    into.shim_installed |= from.shim_installed;
    into.at_exit &= from.at_exit;
    // The merged mode is the least detailed of the two.
    let modes = [Mode::Off, Mode::Counters, Mode::Sampled];
    into.mode =
        modes.into_iter().find(|mode| [into.mode, from.mode].contains(mode)).unwrap_or(into.mode);
}
