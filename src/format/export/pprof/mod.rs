//! A gzipped pprof heap profile, in which each live byte of every domain is counted once.

mod proto;

use super::stacks::{self, Numbering};
use crate::format::names;
use crate::format::words::printable;
use crate::order::{grouped, sum};
use crate::report::{Frame, Key, Origin, Report, Site, SiteRole};
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

const SPARE: &str = "(reserved by a pool, not in use)";

/// Readers show the last type by default.
const SAMPLE_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

pub(in crate::format) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut builder = Builder::new(report);
    let locations: Vec<_> = report.frames.iter().map(|frame| builder.location(frame)).collect();
    // Skip in-place domains, which are counted elsewhere, unless the report is filtered (no total).
    let counted_elsewhere: HashSet<_> = (report.domains.iter())
        .filter(|it| !it.counts_in_total && it.parent.is_none() && report.total.is_some())
        .map(|it| &it.name)
        .collect();

    let mut segments = Vec::new();
    let counted = stacks::counted_heap(report);
    for site in report.sites.iter().chain(&counted) {
        if counted_elsewhere.contains(&site.domain) {
            continue;
        }
        if site.role == SiteRole::Segments {
            segments.push((site.domain.as_str(), site.current_bytes));
            continue;
        }
        let mut stack = stacks::mapped(site, &locations);
        // pprof ranks by the innermost frame, which would otherwise always be the allocator's.
        let runtime = report.stack(site).position(|frame| frame.origin != Origin::Runtime);
        stack.drain(..runtime.unwrap_or(0));
        stack.extend(stacks::placeholder(site, &stack).map(|name| builder.stand_in(name)));
        builder.sample(site, stack);
    }
    // A pool's blocks lie in its segments, so count only the segments' unused bytes.
    for (domain, reserved) in grouped(segments) {
        let pools = report.domains.iter().filter(|pool| pool.parent.as_deref() == Some(domain));
        let spare = sum(reserved).saturating_sub(sum(pools.map(|pool| pool.current_bytes)));
        let stack = vec![builder.stand_in(SPARE)];
        builder.sample(
            &Site { domain: domain.into(), current_bytes: spare, ..Site::default() },
            stack,
        );
    }

    write_gzip(&builder.finish().encode()?, out)
}

fn write_gzip(bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
    /// RFC 1952: the magic number and the method, deflate. No flags or time, and no known system.
    const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
    out.write_all(&HEADER)?;
    out.write_all(&miniz_oxide::deflate::compress_to_vec(bytes, 6))?;
    out.write_all([crc32fast::hash(bytes), bytes.len() as u32].map(u32::to_le_bytes).as_flattened())
}

/// pprof's figures are signed.
fn narrow(figure: u64) -> u64 {
    figure.min(i64::MAX as u64)
}

struct Builder<'a> {
    report: &'a Report,
    profile: proto::Profile,
    strings: Numbering<String>,
    /// By name and file.
    functions: Numbering<(u64, u64)>,
    stand_ins: HashMap<&'static str, u64>,
}

impl<'a> Builder<'a> {
    fn new(report: &'a Report) -> Self {
        let mut strings = Numbering::new();
        strings.of("");
        let (profile, functions) = (proto::Profile::default(), Numbering::new());
        Self { report, profile, strings, functions, stand_ins: HashMap::new() }
    }

    fn string(&mut self, text: &str) -> u64 {
        self.strings.of(&*printable(text)) as u64
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let name = self.string(&names::function(self.report, frame));
        let file = self.string(frame.file.as_deref().unwrap_or_default());
        let function_id = self.functions.of(&(name, file)) as u64 + 1;
        let module = frame.module.filter(|&index| (index as usize) < self.report.modules.len());
        let id = self.profile.location.len() as u64 + 1;
        self.profile.location.push(proto::Location {
            id,
            mapping_id: module.map_or(0, |index| u64::from(index) + 1),
            address: frame.offset.map_or(0, Key::get),
            line: vec![proto::Line { function_id, line: frame.line.unwrap_or(0).into() }],
        });
        id
    }

    fn stand_in(&mut self, name: &'static str) -> u64 {
        self.stand_ins.get(name).copied().unwrap_or_else(|| {
            let id = self.location(&Frame { function: Some(name.into()), ..Frame::default() });
            *self.stand_ins.entry(name).or_insert(id)
        })
    }

    fn sample(&mut self, site: &Site, location_id: Vec<u64>) {
        let labels = [
            ("domain", Some(site.domain.as_str())),
            ("scope", site.scope.as_deref()),
            ("estimated", site.estimated.then_some("true")),
        ];
        let label = (labels.into_iter())
            .filter_map(|(key, text)| {
                Some(proto::Label { text: self.string(text?), key: self.string(key) })
            })
            .collect();
        let value = [site.total_blocks, site.total_bytes, site.current_blocks, site.current_bytes];
        self.profile.sample.push(proto::Sample {
            location_id: proto::Packed(location_id),
            value: proto::Packed(value.map(narrow).into()),
            label,
        });
    }

    fn finish(mut self) -> proto::Profile {
        let (report, process) = (self.report, &self.report.process);
        let mut value_type =
            |(name, unit)| proto::ValueType { name: self.string(name), unit: self.string(unit) };
        let sample_type = SAMPLE_TYPES.map(&mut value_type).into();
        let period_type = value_type(("space", "bytes"));
        let mapping = (report.modules.iter().zip(1..))
            .map(|(module, id)| proto::Mapping {
                id,
                filename: self.string(&module.path),
                build_id: self.string(module.build_id.as_deref().unwrap_or_default()),
                // Keeps pprof from looking for the binary.
                has_functions: true.into(),
            })
            .collect();
        let estimates = (report.sites.iter().any(|site| site.estimated))
            .then_some("Samples labelled estimated=true are estimates from sampling");
        let comments = report.notes.iter().map(String::as_str).chain(estimates);
        let comment = proto::Packed(comments.map(|comment| self.string(comment)).collect());
        let started_ns = process.started_unix_ms.map(|ms| ms.saturating_mul(1_000_000));
        proto::Profile {
            sample_type,
            period_type,
            mapping,
            comment,
            period: narrow(process.sample_period_bytes.unwrap_or(1)),
            time_nanos: started_ns.map_or(0, |started| narrow(sum([started, process.elapsed_ns]))),
            function: (self.functions.values.iter().zip(1..))
                .map(|(&(name, filename), id)| proto::Function { id, name, filename })
                .collect(),
            string_table: self.strings.values,
            ..self.profile
        }
    }
}
