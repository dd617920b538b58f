//! The `memledger` command, run as its users run it.

#![cfg(feature = "cli")]

mod fixtures;

use fixtures::{KIB, MIB, V1, assert_says, from_json, heap_of, text, trainer};
use memledger::report::LeakStatus;
use memledger::{Format, Report};
use proptest::prelude::*;
use std::fs;
use std::process::{Command, Stdio};

/// A folder of reports in which the command runs.
struct Desk(tempfile::TempDir);

impl Desk {
    fn with(reports: &[(&str, &Report)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        reports.iter().for_each(|(name, report)| report.save(folder.path().join(name)).unwrap());
        Self(folder)
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_memledger"));
        command.args(line.split(' ')).current_dir(self.0.path());
        command
    }

    /// What it said: on stderr for status 2, and otherwise on stdout.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> String {
        let run = self.command(line).output().unwrap();
        let [out, err] = [run.stdout, run.stderr].map(|it| String::from_utf8(it).unwrap());
        assert_eq!(run.status.code(), Some(status), "{line}\n{out}{err}");
        if status == 2 { err } else { out }
    }

    #[track_caller]
    fn report(&self, line: &str) -> Report {
        Report::read(self.run(&format!("{line} --format json"), 0).as_bytes()).unwrap()
    }
}

#[test]
fn report_prints_and_converts() {
    let desk = Desk::with(&[("a.json", &trainer())]);
    assert_eq!(desk.run("report a.json", 0), trainer().to_string());
    assert_eq!(desk.run("report a.json -f folded", 0), text(&trainer(), Format::Folded));
    assert_says(&desk.run("report a.json --reachable", 0), &["not a leak 120.0 MiB"]);
    assert_eq!(desk.run("report a.json -o b.html -o b.trace.json", 0), "");
    for (name, format) in [("b.html", Format::Html), ("b.trace.json", Format::Trace)] {
        assert_eq!(fs::read_to_string(desk.0.path().join(name)).unwrap(), text(&trainer(), format));
    }
    let file = fs::File::open(desk.0.path().join("a.json")).unwrap();
    let piped = desk.command("report -").stdin(file).output().unwrap();
    assert_eq!(piped.stdout, trainer().to_string().as_bytes());
}

#[test]
fn filters_keep_what_matches_and_recount_the_leaks() {
    let desk = Desk::with(&[("a.json", &trainer())]);
    let device = desk.report("report a.json --domain cuda:0");
    assert_eq!(
        device.domains.iter().map(|it| &*it.name).collect::<Vec<_>>(),
        ["cuda:0", "cuda:0/cache"]
    );
    assert_eq!((device.leaks.leaked_bytes().unwrap(), device.total), (512 * MIB, None));
    assert_says(
        &device.to_string(),
        &["only domain cuda:0", "held by a heap block from trainer::graph::link"],
    );

    let peaks =
        |line| desk.report(line).sites.iter().map(|it| it.at_peak_bytes).collect::<Vec<_>>();
    assert_eq!(peaks("report a.json --scope step"), [40 * MIB, 8 * MIB]);
    assert_eq!(peaks("report a.json --scope step --function remember"), [8 * MIB]);
    assert_eq!(peaks("report a.json --function serde_json --function stage"), [6 * MIB, 2 * MIB]);
    assert_says(
        &desk.run("report a.json --function stage", 0),
        &["Leaked 2.0 MiB", "trainer::io::stage"],
    );
}

#[test]
fn a_heap_without_sites_stays_unjudged_under_a_domain_filter() {
    let mut counted = trainer();
    counted.leaks = Default::default();
    counted.leaks.unjudged_bytes = MIB;
    let desk = Desk::with(&[("a.json", &counted)]);
    assert_eq!(desk.report("report a.json --domain heap").leaks.unjudged_bytes, MIB);
    assert_eq!(desk.report("report a.json --domain staging").leaks.unjudged_bytes, 0);
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let desk = Desk::with(&[("a.json", &trainer())]);
    desk.write("cut.json", &V1[..500]);
    for (line, cause) in [
        ("report absent.json", "cannot read absent.json"),
        ("diff a.json cut.json", "cannot read cut.json: it is cut short"),
        ("report absent.json -o a.xml", "use one of .txt"),
        ("report a.json --domain cuda", "no domain \"cuda\"; the domains include [\"cuda:0\""),
        ("report a.json --scope ste", "no scope \"ste\""),
        ("report a.json --function absent", "no function has \"absent\""),
        ("check a.json --max-peak lots", "give a size such as"),
        ("check a.json --max-peak gpu=1g", "no domain \"gpu\""),
        ("check a.json --allow-leaks", "nothing to check"),
    ] {
        assert_says(&desk.run(line, 2), &[cause]);
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_no_failure() {
    let desk = Desk::with(&[("a.json", &trainer())]);
    for (line, status) in
        [("report a.json -f html", 0), ("report a.json -f csv", 0), ("check a.json", 1)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = desk.command(line).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((run.status.code(), run.stderr), (Some(status), vec![]), "{line}");
    }
}

#[test]
fn a_large_file_is_announced() {
    let desk = Desk::with(&[]);
    desk.write("large.json", &" x".repeat(16 << 20));
    assert_says(&desk.run("report large.json", 2), &["reading \"large.json\"", "cannot read"]);
}

#[test]
fn diff_shows_what_grew() {
    let desk =
        Desk::with(&[("a.json", &from_json(&heap_of(2))), ("b.json", &from_json(&heap_of(3)))]);
    assert_says(
        &desk.run("diff a.json b.json", 0),
        &["heap +3.0 KiB +1", "grew: +3.0 KiB app::f2"],
    );
    assert_says(&desk.run("diff a.json b.json --function f1", 0), &["No site"]);
    let json: serde_json::Value =
        serde_json::from_str(&desk.run("diff b.json a.json --json", 0)).unwrap();
    assert_eq!(json["sites"][0]["current_bytes"], -3072);
}

#[test]
fn merge_adds_counts_but_not_peaks() {
    let desk =
        Desk::with(&[("a.json", &from_json(&heap_of(2))), ("b.json", &from_json(&heap_of(3)))]);
    for line in ["merge a.json b.json", "merge b.json a.json"] {
        let merged = desk.report(line);
        let heap = merged.domain("heap").unwrap();
        assert_eq!((heap.current_bytes, heap.total_blocks, heap.peak_bytes), (9 * KIB, 5, 6 * KIB));
        assert_eq!(merged.total.unwrap().peak_bytes, 6 * KIB);
        let sites: Vec<_> = merged
            .sites
            .iter()
            .map(|it| (it.current_bytes / KIB, it.at_peak_bytes / KIB))
            .collect();
        assert_eq!(sites, [(2, 1), (4, 2), (3, 3)]);
        assert_says(
            &merged.to_string(),
            &["no leaks", "highest peak", "b.json 6.0 KiB", "a.json 3.0 KiB"],
        );
    }
}

#[test]
fn merge_keeps_leaks_with_their_sites_and_doubts_with_the_verdict() {
    let mut unchecked = from_json(&heap_of(2));
    unchecked.leaks.status = LeakStatus::NotRun;
    let desk = Desk::with(&[("a.json", &unchecked), ("b.json", &trainer())]);
    desk.run("merge a.json b.json -o ab.json", 0);
    let merged = desk.report("merge ab.json b.json");
    assert_eq!((merged.members.len(), merged.leaks.status), (3, LeakStatus::Partial));
    assert_eq!(merged.scope("step", "cuda:0/cache").unwrap().peak_bytes, Some(48 * MIB));
    let leak = "1.0 GiB 2 blocks trainer::graph::Node::new at src/graph.rs:18";
    assert_says(&merged.to_string(), &[leak, "held by a heap block from trainer::graph::link"]);
    assert_says(&desk.run("merge b.json b.json", 0), &["counts twice"]);
}

#[test]
fn check_follows_the_verdict() {
    let judged = |status| {
        let mut report = from_json(&heap_of(1));
        report.leaks.status = status;
        report
    };
    let mut turned_off = judged(LeakStatus::NotRun);
    turned_off.leaks.turned_off = Some(true);
    let desk = Desk::with(&[
        ("leaky.json", &trainer()),
        ("clean.json", &judged(LeakStatus::Complete)),
        ("partial.json", &judged(LeakStatus::Partial)),
        ("none.json", &judged(LeakStatus::NotRun)),
        ("off.json", &turned_off),
    ]);
    assert_eq!(desk.run("check clean.json", 0), "ok    no leaks\n");
    assert_says(
        &desk.run("check leaky.json", 1),
        &["trainer::graph::link", "FAIL leaked 514.0 MiB"],
    );
    assert_says(&desk.run("check partial.json", 1), &["FAIL the leak check is incomplete"]);
    assert_says(&desk.run("check none.json", 2), &["nothing to check"]);
    assert_says(&desk.run("check none.json --max-peak 1k", 1), &["FAIL the leak check"]);
    assert_says(&desk.run("check off.json --max-peak 1k", 0), &["warn the leak check was not run"]);
}

#[test]
fn check_holds_peaks_and_growth_to_the_byte() {
    let (small, large) = (from_json(&heap_of(2)), from_json(&heap_of(3)));
    let desk = Desk::with(&[("a.json", &small), ("b.json", &large), ("t.json", &trainer())]);
    for (line, status) in [
        ("check b.json --max-peak 6K", 0),
        ("check b.json --max-peak 6143", 1),
        ("check t.json --allow-leaks --max-peak cuda:0=0.625GiB", 0),
        ("check t.json --allow-leaks --max-peak 1g --max-peak cuda:0/cache=47m", 1),
        ("check a.json --baseline b.json", 0),
        ("check b.json --baseline a.json --max-growth 100%", 0),
        ("check b.json --baseline a.json --max-growth 99.9%", 1),
        ("check b.json --baseline a.json --max-growth 3k", 0),
        ("check b.json --baseline a.json --max-growth 3071", 1),
    ] {
        desk.run(line, status);
    }
    assert_says(
        &desk.run("check b.json --baseline a.json", 1),
        &["app::f2", "FAIL the peak of \"heap\" grew by 3.0 KiB"],
    );
}

#[test]
fn check_gates_on_churn_and_names_the_lines_that_rose() {
    let mut busier = from_json(&heap_of(100));
    (busier.sites[7].total_blocks, busier.domains[0].total_blocks) = (11, 110);
    // Its peak is no concern of this gate.
    busier.domains[0].peak_bytes *= 2;
    let desk = Desk::with(&[("a.json", &from_json(&heap_of(100))), ("b.json", &busier)]);
    desk.run("check b.json --baseline a.json --max-churn 10%", 0);
    desk.run("check a.json --baseline b.json --max-churn 0%", 0);
    desk.run("check b.json --baseline a.json --max-churn 10% --max-growth 0", 1);
    assert_says(
        &desk.run("check b.json --baseline a.json --max-churn 9.9%", 1),
        &[
            "+10 app::f7 at src/main.rs:17",
            "FAIL the allocations of \"heap\" rose by 10.0% from 100 to 110",
        ],
    );
    assert_says(&desk.run("check b.json --baseline a.json --max-churn 5", 2), &["a percentage"]);
    assert_says(&desk.run("report b.json --churn", 0), &["Most allocations: 11 8.0 KiB app::f7"]);
}

#[test]
fn merge_names_the_process_that_leaked() {
    let desk = Desk::with(&[("clean.json", &from_json(&heap_of(2))), ("leaky.json", &trainer())]);
    let merged = desk.report("merge clean.json leaky.json");
    let leaked: Vec<_> = merged.members.iter().map(|it| it.leaked_bytes).collect();
    assert_eq!(leaked, [Some(0), trainer().leaks.leaked_bytes()]);
    let name = merged.members[1].label.as_ref().unwrap();
    assert_says(&merged.to_string(), &[&format!("in {name}")]);
    assert!(!merged.to_string().contains("in clean.json"));
}

/// A command that waits for its input stands for the program.
#[test]
#[cfg(target_os = "linux")]
fn watch_ends_when_the_program_is_killed() {
    let desk = Desk::with(&[]);
    let mut program = desk.command("report -").stdin(Stdio::piped()).spawn().unwrap();
    let mut report = trainer();
    let process = &mut report.process;
    (process.at_exit, process.pid, process.program) =
        (false, Some(program.id()), Some("memledger".into()));
    report.save(desk.0.path().join("run.json")).unwrap();
    let mut watch = desk.command("watch run.json");
    let mut watching = watch.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(watching.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    program.kill().and_then(|()| program.wait()).unwrap();
    let said = String::from_utf8(watching.wait_with_output().unwrap().stderr).unwrap();
    assert_says(&said, &["has ended without a report at exit"]);
}

proptest! {
    #![proptest_config(fixtures::seeded(32))]

    #[test]
    fn forged_reports_panic_no_command(a in fixtures::forgeries(), b in fixtures::forgeries()) {
        let desk = Desk::with(&[]);
        desk.write("a.json", &a);
        desk.write("b.json", &b);
        prop_assert!(!desk.report("merge a.json b.json a.json").members.is_empty());
        for line in ["diff a.json b.json --function a", "check a.json --baseline b.json --max-growth 5% --max-churn 5%"] {
            prop_assert!(matches!(desk.command(line).output().unwrap().status.code(), Some(0..=2)));
        }
    }
}

fn with_holders() -> Report {
    Report::read(fixtures::V1_HOLDERS.as_bytes()).unwrap()
}

#[test]
fn flags_add_stacks_and_groups_to_the_summary() {
    let desk = Desk::with(&[("a.json", &trainer())]);
    assert_says(&desk.run("report a.json --stacks", 0), &["| trainer::main at src/main.rs:12"]);
    assert_says(
        &desk.run("report a.json --by crate --by type", 0),
        &["Crate domain", "trainer heap", "(unknown) heap"],
    );
    assert_says(&desk.run("report a.json -f holders-folded", 2), &["MEMLEDGER_HOLDERS=on"]);
}

#[test]
fn merge_adds_up_holders_and_resident_parts() {
    let merged = Desk::with(&[("a.json", &with_holders())]).report("merge a.json a.json");
    assert_eq!((merged.roots[0].retained_bytes, merged.shared[0].retained_bytes), (822, 822));
    let parents: Vec<_> = merged.roots[0].holds.iter().map(|it| it.parent).collect();
    assert_eq!(parents, [None, Some(0), Some(1), None, Some(3), Some(4)]);
    assert_eq!(
        (merged.process.resident[0].bytes, merged.domain_growth[0].bytes_per_step),
        (10, 404)
    );
}

#[test]
fn merge_lists_the_largest_holders_first_and_keeps_estimates_marked() {
    let with = |roots: [(&str, u64); 2], estimated| {
        let mut report = with_holders();
        let template = report.roots[0].clone();
        report.roots = Vec::from(roots.map(|(name, bytes)| {
            let mut root = template.clone();
            (root.name, root.retained_bytes) = (name.into(), bytes);
            root
        }));
        report.shared[0].roots = vec![0, 1];
        report.process.resident[0].estimated = estimated;
        report
    };
    let (a, b) = (with([("x", 20), ("y", 10)], false), with([("z", 90), ("y", 40)], true));
    let merged = Desk::with(&[("a.json", &a), ("b.json", &b)]).report("merge a.json b.json");
    let roots: Vec<_> = merged.roots.iter().map(|it| (&*it.name, it.retained_bytes)).collect();
    assert_eq!(roots, [("z", 90), ("y", 50), ("x", 20)]);
    assert_eq!([&merged.shared[0].roots[..], &merged.shared[1].roots], [[1, 2], [0, 1]]);
    assert!(merged.process.resident[0].estimated);
}

#[test]
fn merge_adds_up_fields_by_path_and_moment() {
    let one = Report::read(fixtures::V1_DOUBTS.as_bytes()).unwrap();
    let merged = Desk::with(&[("a.json", &one)]).report("merge a.json a.json");
    let rows: Vec<_> = merged.fields.iter().map(|it| (it.parent, it.retained_bytes)).collect();
    assert_eq!(rows, [(None, 1200), (Some(0), 1000), (None, 616), (Some(2), 8)]);
    let layers = &merged.fields[1];
    assert_eq!((layers.domains[0].bytes, layers.waste[0].used), (604, 614));
    assert_eq!(merged.excess_counts[0].references, 626);
}

#[test]
fn the_flame_graph_of_holders_has_the_fields() {
    let desk = Desk::with(&[("a.json", &Report::read(fixtures::V1_DOUBTS.as_bytes()).unwrap())]);
    let lines = ["trainer::MODEL 100", "trainer::MODEL;.layers 500", "has a name 222"];
    assert_says(&desk.run("report a.json -f holders-folded", 0), &lines);
}

#[test]
fn check_gates_on_the_resident_size_and_its_parts() {
    let desk = Desk::with(&[("a.json", &with_holders())]);
    for (limit, status, text) in [
        ("5", 0, "ok the resident size, 5 B, is within 5 B"),
        ("peak=5", 1, "FAIL the peak resident size, 6 B, is over 5 B"),
        ("malloc=4", 1, "FAIL the resident part malloc, ~5 B, is over 4 B"),
        ("maloc=4", 2, "no resident part \"maloc\"; it has [\"malloc\"]"),
    ] {
        assert_says(
            &desk.run(&format!("check a.json --allow-leaks --max-resident {limit}"), status),
            &[text],
        );
    }
}

#[test]
fn watch_follows_numbered_reports_until_the_exit() {
    let (mut first, mut last) = (trainer(), trainer());
    first.process.at_exit = false;
    (last.process.at_exit, last.sites[0].current_bytes) =
        (true, first.sites[0].current_bytes + 7 * MIB);
    let desk = Desk::with(&[("run-0001.json", &first), ("run-old.json", &last)]);
    let mut watching = desk.command("watch run-%n.json").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines =
        std::io::BufRead::lines(std::io::BufReader::new(watching.stdout.take().unwrap()))
            .map(Result::unwrap);
    assert!(
        lines.by_ref().take_while(|line| line != "Live now:").all(|line| !line.starts_with("Grew"))
    );
    last.save(desk.0.path().join("run-0002.json")).unwrap();
    assert_says(
        &lines.collect::<Vec<_>>().join("\n"),
        &["Domain kind", "Grew since", "+7.0 MiB trainer::graph::link"],
    );
    assert!(watching.wait().unwrap().success());
    assert_says(&desk.run("watch missing/run.json", 2), &["missing"]);
}
