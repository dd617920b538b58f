//! DHAT's JSON, version 2, as Valgrind's `dh_view.html` reads it.
//!
//! The format has one peak, so a file holds one domain: the heap, or else the first.

use super::stacks::{self, Numbering};
use crate::format::names;
use crate::format::words::printable;
use crate::order::{grouped, sum};
use crate::report::{HEAP, Report, SHORT_LIFE_MS, Site};
use serde::Serialize;
use std::io::{self, Write};

const SHORT_LIFE_US: u64 = SHORT_LIFE_MS as u64 * 1000;

#[derive(Serialize)]
struct Profile {
    #[serde(rename = "dhatFileVersion")]
    version: u32,
    mode: String,
    verb: &'static str,
    #[serde(rename = "bklt")]
    has_lifetimes: bool,
    #[serde(rename = "bkacc")]
    has_accesses: bool,
    #[serde(rename = "tu")]
    time_unit: &'static str,
    #[serde(rename = "Mtu")]
    million_time_units: &'static str,
    #[serde(rename = "tuth")]
    short_life: u64,
    cmd: String,
    pid: u32,
    #[serde(rename = "tg")]
    peak_time: u64,
    #[serde(rename = "te")]
    end_time: u64,
    #[serde(rename = "pps")]
    points: Vec<ProgramPoint>,
    #[serde(rename = "ftbl")]
    frames: Vec<String>,
}

/// Bytes (`b`) and blocks (`bk`): total (`t`), maximum (`m`), at global peak (`g`), at end (`e`).
#[derive(Default, Serialize)]
struct ProgramPoint {
    tb: u64,
    tbk: u64,
    mb: u64,
    mbk: u64,
    gb: u64,
    gbk: u64,
    eb: u64,
    ebk: u64,
    #[serde(rename = "tl")]
    total_lifetime: u64,
    #[serde(rename = "fs")]
    stack: Vec<usize>,
}

impl ProgramPoint {
    fn add(&mut self, site: &Site, elapsed_ns: u64) {
        // With no frees, use the run's length: the viewer would show 0 as short-lived.
        let lifetime_us = site.mean_lifetime_ns.unwrap_or(elapsed_ns) / 1000;
        for (total, part) in [
            (&mut self.tb, site.total_bytes),
            (&mut self.tbk, site.total_blocks),
            (&mut self.gb, site.at_peak_bytes),
            (&mut self.gbk, site.at_peak_blocks),
            (&mut self.eb, site.current_bytes),
            (&mut self.ebk, site.current_blocks),
            (&mut self.total_lifetime, lifetime_us.saturating_mul(site.total_blocks)),
        ] {
            *total = sum([*total, part]);
        }
        // A site's own maximum is not recorded, and the viewer requires one: this is a lower bound.
        (self.mb, self.mbk) = (self.gb, self.gbk).max((self.eb, self.ebk));
    }
}

pub(in crate::format) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let domain = report.domain(HEAP).or(report.domains.first());
    let name = domain.map_or(HEAP, |domain| &domain.name);
    let mut table = Numbering::<String>::new();
    table.of("[root]");
    let frames: Vec<_> = (report.frames.iter())
        .map(|frame| {
            let place = names::place(frame).map(|place| format!(" ({place})")).unwrap_or_default();
            table.of(&*printable(&format!("{}{place}", names::function(report, frame))))
        })
        .collect();

    let mut sites = Vec::new();
    let mut estimated = false;
    let counted = stacks::counted_heap(report);
    for site in report.sites.iter().chain(&counted).filter(|site| site.domain == name) {
        let mut stack = stacks::mapped(site, &frames);
        stack.extend(stacks::placeholder(site, &stack).map(|name| table.of(name)));
        sites.push((stack, site));
        estimated |= site.estimated;
    }
    // The viewer throws on two points with the same frames.
    let points = grouped(sites).into_iter().map(|(stack, sites)| {
        let mut point = ProgramPoint { stack, ..ProgramPoint::default() };
        sites.iter().for_each(|site| point.add(site, report.process.elapsed_ns));
        point
    });

    let how = if estimated { ", estimated from samples" } else { "" };
    let profile = Profile {
        version: 2,
        mode: format!(
            "{} (memledger{how}; Max is a lower bound, lifetimes are estimates)",
            printable(name)
        ),
        verb: "Allocated",
        has_lifetimes: true,
        has_accesses: false,
        time_unit: "µs",
        million_time_units: "s",
        short_life: SHORT_LIFE_US,
        cmd: printable(report.process.program.as_deref().unwrap_or_default()).into_owned(),
        pid: report.process.pid.unwrap_or(0),
        peak_time: domain.and_then(|domain| domain.peak_at_ns).unwrap_or(0) / 1000,
        end_time: report.process.elapsed_ns / 1000,
        points: points.collect(),
        frames: table.values,
    };
    crate::format::json::write(&mut *out, &profile)?;
    writeln!(out)
}
