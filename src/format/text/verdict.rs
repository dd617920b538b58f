//! The leak verdict, and the sites behind it.

use super::headline;
use super::listing::{Entry, Listing};
use super::page::{self, Page};
use crate::format::words::{bytes, counted};
use crate::report::topics::Topic;
use crate::report::{HEAP, LeakClass, LeakStatus, MALLOC, Report, Site, SiteRole};

/// This many of the largest leaks are always listed, whatever their class.
const LARGEST_LEAKS: usize = 10;
/// Each class lists at least this many, so that a large one does not crowd out the others.
const MIN_OF_A_CLASS: usize = 3;
/// Up to this many leaks, there is room to show their callers.
const FEW_LEAKS: usize = 3;
const LIVE_SITES: usize = 5;
const REACHABLE_SITES: usize = 20;
const SUPPRESSIONS: usize = 10;

pub(super) fn write(page: &mut Page, report: &Report, topics: &[Topic]) {
    let leaks = &report.leaks;
    page.gap();
    first_line(page, report, topics);
    leak_listing(page, report);
    if leaks.unjudged_bytes > 0 || leaks.status != LeakStatus::Complete {
        unjudged(page, report);
    }
    if let Some(reachable) = leaks.reachable_bytes.filter(|&reachable| reachable > 0) {
        let rest = format!("{}, which the program can still get to: not a leak", bytes(reachable));
        page.heading(page::STRONG, "Reachable:", &rest);
        if page.show.reachable {
            let reachable = entries(report, LeakClass::Reachable);
            Listing::new(report, &reachable).write(page, REACHABLE_SITES, HEAP);
        }
    }
    suppressions(page, report);
    // An incomplete check has named them in its reason.
    if leaks.unstopped_threads > 0 && leaks.status == LeakStatus::Complete {
        let threads = counted(leaks.unstopped_threads.into(), "thread");
        page.paragraph(&format!("{threads} could not be stopped for the scan."));
    }
}

fn first_line(page: &mut Page, report: &Report, topics: &[Topic]) {
    if topics.contains(&Topic::Leaks) {
        let (title, rest) = headline::words(report, Topic::Leaks);
        page.heading(page::BAD, &title, &rest);
    } else if let Some(but) = headline::all_clear(report, topics) {
        let style = if topics.is_empty() { page::GOOD } else { page::STRONG };
        page.heading(style, "Leak check: no leaks", &but);
    }
}

pub(super) fn leak_listing(page: &mut Page, report: &Report) {
    use LeakClass::*;
    let leaks = &report.leaks;
    let possible_bytes = leaks.possibly_lost_bytes;
    let classes = [
        (Lost, leaks.lost_bytes, "Lost:", "that nothing points to"),
        (Indirect, leaks.indirect_bytes, "Indirectly lost:", "that only lost blocks point to"),
        (Unfreed, Some(leaks.unfreed_bytes), "Unfreed:", "given to a hook by key and never freed"),
        (PossiblyLost, possible_bytes, "Possibly lost:", "that may or may not be leaked"),
    ];
    let entries = classes.map(|(class, ..)| entries(report, class));
    let mut listings = entries.each_ref().map(|entries| Listing::new(report, entries));
    // Fixing a lost block also fixes its indirect ones, so those are listed without callers.
    let with_callers = [0, 2, 3].map(|class| Listing::with_callers(report, &entries[class], 2));
    if with_callers.iter().map(|listing| listing.rows.len()).sum::<usize>() <= FEW_LEAKS {
        [listings[0], listings[2], listings[3]] = with_callers;
    }
    let mut ranked: Vec<_> = (listings.iter().enumerate())
        .flat_map(|(class, listing)| {
            listing.rows.iter().map(move |row| (row.entry.weight(), class))
        })
        .collect();
    ranked.sort_by_cached_key(|&(weight, _)| std::cmp::Reverse(weight));
    ranked.truncate(LARGEST_LEAKS);

    for (index, (listing, (class, total, title, meaning))) in
        listings.iter_mut().zip(classes).enumerate()
    {
        let total = total.unwrap_or(0);
        if total == 0 && listing.is_empty() {
            continue;
        }
        let mut limit = ranked.iter().filter(|&&(_, class)| class == index).count();
        if class == LeakClass::Indirect {
            // Device memory is scarcer than the heap: its largest leaks are shown however they rank.
            let rest = &mut listing.rows[limit..];
            rest.sort_by_cached_key(|row| row.site.domain == HEAP);
            limit += rest.iter().take(MIN_OF_A_CLASS).filter(|row| row.site.domain != HEAP).count();
        }
        let style = if class.is_leak() { page::BAD } else { page::WARN };
        page.heading(style, title, &format!("{} {meaning}", bytes(total)));
        listing.write(page, limit.max(MIN_OF_A_CLASS), HEAP);
    }
}

fn entries(report: &Report, class: LeakClass) -> Vec<Entry<'_>> {
    let site = |index: u32| report.sites.get(index as usize);
    let groups = report.leaks.groups.iter().filter(|group| group.class == class);
    groups
        .map(|group| {
            let made = site(group.site);
            let on_heap = made.is_some_and(|site| [HEAP, MALLOC].contains(&&*site.domain));
            Entry {
                retained_bytes: group.retained_bytes,
                cycle: group.cycle && class == LeakClass::Lost,
                is_leak: class.may_be_leak(),
                reason: group.reason.as_deref(),
                label: group.label.as_deref(),
                // For heap blocks, the holder is already listed among the leaks.
                held_by: if on_heap { None } else { group.held_by.and_then(site) },
                ..Entry::new(made, group.bytes, group.blocks)
            }
        })
        .collect()
}

fn unjudged(page: &mut Page, report: &Report) {
    let leaks = &report.leaks;
    let title = match leaks.status {
        LeakStatus::NotRun => "Leak check not run:",
        _ => "Leak check incomplete:",
    };
    let reason = leaks.reason.as_deref().unwrap_or("no reason was recorded");
    page.heading(page::WARN, title, reason);
    if leaks.unjudged_bytes == 0 {
        return;
    }
    let rest =
        format!("{} still live, which may or may not be leaked", bytes(leaks.unjudged_bytes));
    page.heading(page::STRONG, "Unjudged:", &rest);
    let mut live = entries(report, LeakClass::Unjudged);
    if leaks.groups.is_empty() {
        let is_live = |site: &&Site| site.current_bytes > 0 && site.role != SiteRole::Segments;
        let sites = report.sites.iter().filter(is_live);
        live.extend(sites.map(|it| Entry::new(Some(it), it.current_bytes, it.current_blocks)));
    }
    let listing = Listing::new(report, &live);
    if !listing.rows.is_empty() {
        listing.write(page, LIVE_SITES, HEAP);
    }
}

fn suppressions(page: &mut Page, report: &Report) {
    let leaks = &report.leaks;
    if leaks.suppressed_bytes == 0 && leaks.suppressions.is_empty() {
        return;
    }
    let mut used: Vec<_> = leaks.suppressions.iter().filter(|one| one.blocks > 0).collect();
    used.sort_by_cached_key(|one| std::cmp::Reverse(one.bytes));
    let mut rest = bytes(leaks.suppressed_bytes);
    let unused = leaks.suppressions.len() - used.len();
    if unused > 0 {
        rest += &format!("; {} matched nothing", counted(unused as u64, "pattern"));
    }
    page.heading(page::STRONG, "Suppressed:", &rest);
    for one in used.iter().take(SUPPRESSIONS) {
        page.put_right(12, page::STRONG, &bytes(one.bytes));
        page.put(page::PLAIN, &format!("  {}  leak:{}", counted(one.blocks, "block"), one.pattern));
        page.end_line();
    }
    page.left_out(used.len(), SUPPRESSIONS, "pattern");
}
