//! A training run that keeps its losses, and the same run as other modes and endings report it.

use crate::fixtures::{AWKWARD, KIB, MIB, from_json};
use memledger::Report;
use serde_json::{Value, json};

const MS: u64 = 1_000_000;
const GPU: &str = "cuda:0";

fn frames() -> Value {
    let own = |name: &str, line: u32| json!({"function": format!("app::{name}"), "file": "src/main.rs", "line": line, "origin": "user"});
    let library = |name: &str, line: u32| json!({"function": format!("tensors::{name}"), "file": "/r/tensors-1.0/src/ops.rs", "line": line, "origin": "library"});
    json!([
        own("main", 1), own("main", 12), own("forward", 30), own("remember", 40), own("load", 50),
        library("zeros", 7), library("matmul", 70), library("softmax", 90),
        {"function": "alloc::raw_vec::finish_grow", "origin": "runtime"},
    ])
}

fn sites() -> Value {
    let site = |domain: &str, stack: &[u32], bytes: u64, more: Value| {
        let mut site = json!({
            "domain": domain, "stack": stack, "at_peak_bytes": bytes, "total_bytes": bytes,
            "total_blocks": 20,
        });
        site.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        site
    };
    let deep = [[8].repeat(120), vec![4, 0]].concat();
    json!([
        site(GPU, &[5, 6, 2, 1], 320 * MIB, json!({"scope": "step/forward", "label": "logits"})),
        site(GPU, &[5, 7, 2, 1], 200 * MIB, json!({"scope": "step/forward", "label": "logits"})),
        site(GPU, &[5, 4, 0], 256 * MIB, json!({"label": "weights", "mean_lifetime_ns": 0})),
        site("heap", &[8, 3, 1], 4 * KIB, json!({"type_name": "alloc::vec::Vec<app::Loss>"})),
        site(
            "heap",
            &[8, 5, 2, 1],
            2 * MIB,
            json!({"type_name": "alloc::sync::Arc<tensors::Node>"})
        ),
        site("heap", &[8, 5, 2, 0], MIB, json!({"type_name": "alloc::sync::Arc<tensors::Node>"})),
        site("heap", &deep, 60 * MIB, json!({"current_blocks": 20, "mean_lifetime_ns": 0})),
        site(GPU, &[5, 7, 2, 1], 72 * MIB, json!({"scope": "step/forward", "label": "logits"})),
    ])
}

fn timeline() -> Value {
    let series = |domain: &str, points: &[(u64, u64, u64)]| {
        let greatest = points.iter().map(|it| it.1 * MIB).max();
        let points = points.iter().map(|&(ms, most, last)| json!({"start_ns": ms * MS, "end_ns": ms * MS + 1000, "greatest_bytes": most * MIB, "last_bytes": last * MIB}));
        json!({"domain": domain, "greatest_bytes": greatest, "points": points.collect::<Vec<_>>()})
    };
    let steps = (1..=20).map(|step| (step * 400, 456 + step * 16, 256 + step * 16));
    let gpu = [(100, 256, 256)].into_iter().chain(steps).chain([(8400, 848, 576), (9900, 576, 0)]);
    let readings = (1..=20).map(|step| {
        let row = |domain, site: Option<u32>, bytes| json!({"domain": domain, "site": site, "bytes": bytes});
        let rows = [
            row(GPU, Some(0), step * 15 * MIB),
            row(GPU, Some(2), 256 * MIB),
            row(GPU, None, step * MIB),
            row("heap", Some(6), 60 * MIB),
        ];
        json!({"at_ns": (step * 400 + 1) * MS, "resident_bytes": (200 + step * 10) * MIB, "sites": rows})
    });
    let span = |path, ms: u64, length: u64| json!({"path": path, "start_ns": ms * MS, "duration_ns": length * MS});
    json!({
        "series": [
            series("heap", &[(1500, 63, 63), (2500, 64, 60)]),
            series(GPU, &gpu.collect::<Vec<_>>()),
            series("npu", &[(1000, 10, 10), (5000, 50, 50)]),
        ],
        "gauges": [series(GPU, &[(100, 400, 400), (8000, 900, 900)])],
        "readings": readings.collect::<Vec<_>>(),
        "spans": [span("step", 8200, 600), span("step/forward", 8300, 300)],
    })
}

fn roots() -> Value {
    let held = |parent: Option<u32>, site: u32, blocks: u64, bytes: u64, retained: u64| json!({"parent": parent, "site": site, "blocks": blocks, "bytes": bytes, "retained_bytes": retained});
    json!([
        {"kind": "static", "name": "app::LOSSES", "retained_bytes": 323 * MIB, "holds": [
            held(None, 3, 1, 4 * KIB, 323 * MIB),
            held(Some(0), 4, 12, 2 * MIB, 202 * MIB),
            held(Some(0), 5, 8, MIB, 121 * MIB),
            held(Some(1), 0, 12, 200 * MIB, 200 * MIB),
            held(Some(2), 0, 8, 120 * MIB, 120 * MIB),
        ]},
        {"kind": "stack", "name": "app::main", "thread": "main", "retained_bytes": 256 * MIB,
            "holds": [held(None, 2, 20, 256 * MIB, 256 * MIB)]},
    ])
}

fn growing() -> Value {
    let part = |part, mib: u64, estimated| json!({"part": part, "bytes": mib * MIB, "estimated": estimated});
    json!({
        "format_version": 1,
        "process": {
            "program": "app", "shim_installed": true, "elapsed_ns": 10_000 * MS,
            "resident_bytes": 400 * MIB, "peak_resident_bytes": 450 * MIB,
            "resident": [part("heap", 60, false), part("allocator_free", 300, true), part("files", 40, false)],
        },
        "domains": [
            {"name": "heap", "counts_in_total": true, "peak_bytes": 64 * MIB, "peak_at_ns": 1500 * MS},
            {"name": GPU, "kind": "device", "counts_in_total": true, "peak_bytes": 848 * MIB, "peak_at_ns": 8400 * MS},
            {"name": "npu", "kind": "device", "from_gauges": true, "peak_bytes": 50 * MIB},
        ],
        "total": {"peak_bytes": 908 * MIB},
        "leaks": {"status": "complete", "lost_bytes": 0, "indirect_bytes": 0},
        "steps": 20,
        "growth": [{"site": 0, "bytes_per_step": 15 * MIB, "current_bytes": 300 * MIB, "steps": 17}],
        "domain_growth": [{"domain": "npu", "from_gauges": true, "bytes_per_step": 2 * MIB, "current_bytes": 50 * MIB, "steps": 17}],
        "roots": roots(),
        "shared": [{"roots": [0, 1], "retained_bytes": 60 * MIB, "holds": [{"site": 6, "blocks": 20, "retained_bytes": 60 * MIB}]}],
        "roots_moment": {"at_ns": 8000 * MS, "live_bytes": 639 * MIB},
        "scopes": [
            {"path": "step", "domain": GPU, "peak_bytes": 592 * MIB, "calls": 20},
            {"path": "step/forward", "domain": GPU, "peak_bytes": 590 * MIB, "calls": 20},
            {"path": "load", "domain": "heap", "peak_bytes": 32 * KIB, "peak_error_bytes": 192 * KIB, "calls": 1},
        ],
        "timeline": timeline(), "sites": sites(), "frames": frames(),
    })
}

/// Each report, with the name of its page.
pub fn all() -> Vec<(&'static str, Report)> {
    let with = |change: fn(&mut Value)| {
        let mut json = growing();
        change(&mut json);
        from_json(&json)
    };
    vec![
        ("growing.html", with(|_| {})),
        ("failed.html", with(fail)),
        ("sampled.html", with(sample)),
        ("merged.html", with(merge)),
        ("partial.html", with(cut_short)),
        ("untracked.html", with(hide_in_c)),
        ("fields.html", with(name_fields)),
        ("forged.html", with(forge)),
    ]
}

fn stop_growing(json: &mut Value) {
    (json["growth"], json["domain_growth"]) = (json!([]), json!([]));
}

fn drop_roots(json: &mut Value) {
    (json["roots"], json["shared"], json["roots_moment"]) = (json!([]), json!([]), Value::Null);
}

/// A request fails and is retried, then a larger one fails for good. The heap has the higher peak.
fn fail(json: &mut Value) {
    let failure =
        |ms: u64, mib: u64| json!({"at_ns": ms * MS, "domain": GPU, "size_bytes": mib * MIB});
    json["timeline"]["failures"] = json!([failure(3000, 16), failure(8600, 512)]);
    json["domains"][1]["first_failure"] = failure(8600, 512);
    json["domains"][0]["peak_bytes"] = json!(2048 * MIB);
}

/// A service that marks no steps, where a site of the smaller domain grows.
fn sample(json: &mut Value) {
    drop_roots(json);
    json["process"]["mode"] = json!("sampled");
    json["leaks"] = json!({"status": "not_run", "reason": "the heap is sampled"});
    json["step_interval_ns"] = json!(400 * MS);
    json["growth"][0]["site"] = json!(6);
    (3..=6).for_each(|site| json["sites"][site]["estimated"] = json!(true));
}

fn merge(json: &mut Value) {
    drop_roots(json);
    json["timeline"] = json!({});
    json["process"]["resident"] = json!([]);
    json["members"] = json!([{"label": "rank0", "pid": 7}, {"label": "rank1", "pid": 8}]);
}

fn cut_short(json: &mut Value) {
    stop_growing(json);
    json["leaks"] =
        json!({"status": "partial", "reason": "the scan ran out of time", "unjudged_bytes": MIB});
}

fn hide_in_c(json: &mut Value) {
    stop_growing(json);
    json["process"]["resident"][1]["part"] = json!("malloc");
}

fn name_fields(json: &mut Value) {
    let field = |path: &str, parent: Option<u32>, mib: u64| json!({"path": path, "parent": parent, "origin": "user", "type_name": "Vec<u8>", "retained_bytes": mib * MIB});
    json["fields"] = json!([
        field("app::APP", None, 600),
        field("app::APP.state", Some(0), 500),
        field("app::APP.state.by_user", Some(1), 490),
        field("app::APP.outbox", Some(0), 100),
    ]);
    json["fields"][3]["waste"] = json!([{"bytes": 97 * MIB, "blocks": 1, "used": 200}]);
    json["fields_now"] = json["roots_moment"].clone();
    json["excess_counts"] = json!([{"type_name": "Arc<Model>", "path": "app::MODELS[]", "blocks": 1, "references": 1001, "pointers": 1}]);
}

/// Indices that point nowhere or forwards, parts larger than their whole, and markup for names.
fn forge(json: &mut Value) {
    let holds = &mut json["roots"][0]["holds"];
    (holds[0]["parent"], holds[1]["site"]) = (json!(3), json!(999));
    holds[2]["retained_bytes"] = json!(u64::MAX);
    json["roots"][0]["name"] = json!(AWKWARD);
    json["shared"][0]["roots"] = json!([0, 999]);
    json["growth"][0]["site"] = json!(999);
    (json["sites"][0]["label"], json["sites"][0]["type_name"]) = (json!(AWKWARD), json!(AWKWARD));
    json["timeline"]["readings"][3]["sites"][0]["site"] = json!(999);
    json["timeline"]["readings"][5]["at_ns"] = json!(0);
}
