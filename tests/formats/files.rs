//! Saving reports, and reading them back or refusing them.

use crate::fixtures;

use fixtures::{V1, V1_DOUBTS, V1_EVERY_FIELD, V1_HOLDERS, assert_says, text, trainer};
use memledger::{Format, Report};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;

#[test]
fn version_1_opens_whole_and_saves_equal() {
    fn assert_kept(old: &Value, new: &Value, at: &str) {
        match old {
            Value::Object(fields) => {
                for (name, old) in fields {
                    assert_kept(old, new.get(name).expect(name), &format!("{at}.{name}"));
                }
            }
            Value::Array(rows) => {
                assert_eq!(Some(rows.len()), new.as_array().map(Vec::len), "{at}");
                rows.iter().enumerate().for_each(|(n, old)| assert_kept(old, &new[n], at));
            }
            _ => assert_eq!(old, new, "{at}"),
        }
    }
    for file in [V1, V1_EVERY_FIELD, V1_HOLDERS, V1_DOUBTS] {
        let report = Report::read(file.as_bytes()).unwrap();
        let saved = text(&report, Format::Json);
        let [old, new] = [file, &saved].map(|json| serde_json::from_str(json).unwrap());
        assert_kept(&old, &new, "");
        assert_eq!(Report::read(saved.as_bytes()).unwrap(), report);
    }
}

/// They stand for files that users have saved. A new field goes into a new fixture.
#[test]
fn the_fixtures_of_version_1_never_change() {
    let fnv = |text: &str| {
        let bytes = text.bytes().filter(|&byte| byte != b'\r');
        bytes
            .fold(0x811c_9dc5, |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
    };
    assert_eq!([fnv(V1), fnv(V1_EVERY_FIELD)], [0xdbec_7527, 0x499e_637d]);
}

/// The path of each field, and whether any row has more in it than its default.
fn fields_of(json: &str) -> BTreeMap<String, bool> {
    fn add(value: &Value, at: &str, found: &mut BTreeMap<String, bool>) {
        match value {
            Value::Object(fields) => {
                for (name, value) in fields {
                    let path = format!("{at}.{name}");
                    let is_empty = [json!(null), json!([]), json!(0), json!(false)].contains(value);
                    *found.entry(path.clone()).or_default() |= !is_empty;
                    add(value, &path, found);
                }
            }
            Value::Array(rows) => rows.iter().for_each(|row| add(row, at, found)),
            _ => {}
        }
    }
    let mut found = BTreeMap::new();
    add(&serde_json::from_str(json).unwrap(), "", &mut found);
    found
}

fn assert_in_the_manual(paths: impl Iterator<Item = String>) {
    let manual = include_str!("../../docs/json-format.md");
    for path in paths {
        let name = path.rsplit('.').next().unwrap();
        let is_named = ["`", "[]`"].iter().any(|end| manual.contains(&format!("`{name}{end}")));
        assert!(is_named, "docs/json-format.md lacks {path}");
    }
}

#[test]
fn the_newest_fixture_and_the_manual_have_every_field() {
    let written = fields_of(&text(&Report::read(V1_DOUBTS.as_bytes()).unwrap(), Format::Json));
    let fixture = fields_of(V1_DOUBTS);
    for path in written.keys() {
        assert_eq!(fixture.get(path), Some(&true), "the fixture does not fill {path}");
    }
    assert_in_the_manual(written.into_keys());
}

#[test]
fn a_diff_keeps_its_fields() {
    let diff = serde_json::to_string(&trainer().diff(&Report::default())).unwrap();
    let written = fields_of(&diff);
    let common = "current_bytes total_bytes total_blocks";
    for (section, names) in [
        (".domains", format!("{common} name current_blocks peak_bytes peak_error_bytes")),
        (".scopes", format!("{common} path domain peak_bytes estimated")),
        (
            ".sites",
            format!("{common} domain scope role frames current_blocks at_peak_bytes estimated"),
        ),
        ("", "format_version".into()),
    ] {
        for name in names.split(' ') {
            assert!(written.contains_key(&format!("{section}.{name}")), "{section}.{name}");
        }
    }
    assert_in_the_manual(written.into_keys());
}

#[test]
fn each_value_keeps_its_spelling_and_a_later_one_is_tolerated() {
    fn check(pointer: &str, spellings: &str, unknown: Value) {
        let read_back = |spelling: &str| {
            let mut file: Value = serde_json::from_str(V1).unwrap();
            *file.pointer_mut(pointer).unwrap() = spelling.into();
            let saved = serde_json::to_value(fixtures::from_json(&file)).unwrap();
            saved.pointer(pointer).unwrap().clone()
        };
        spellings.split(' ').for_each(|spelling| assert_eq!(read_back(spelling), spelling));
        assert_eq!(read_back("of_a_later_release"), unknown, "{pointer}");
    }
    let classes = "lost indirect unfreed reachable suppressed unjudged";
    check("/domains/0/kind", "host device pinned unified mapped shared other", json!("other"));
    check("/domains/0/pressure", "low medium high critical", json!(null));
    check("/process/mode", "full sampled counters off", json!("off"));
    check("/leaks/status", "complete partial not_run", json!("not_run"));
    check("/leaks/groups/0/class", classes, json!("unjudged"));
    check("/sites/0/role", "stack paused overflow segments", json!("stack"));
    check("/frames/0/origin", "user library runtime unknown", json!("unknown"));
    check("/events/events/0/kind", "alloc free realloc failure other", json!("other"));
}

#[test]
fn a_report_saved_again_by_an_editor_reads_the_same() {
    let source = V1.replace("epoch 1", "époque 🦀");
    let expected = Report::read(source.as_bytes()).unwrap();
    let pretty = format!("{:#}", serde_json::from_str::<Value>(&source).unwrap());
    for text in [pretty.replace('\n', "\r\n"), format!("\u{feff}{source}"), format!("\n {source}")]
    {
        let wide = |bytes: fn(u16) -> [u8; 2]| {
            let marked = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'));
            marked.encode_utf16().flat_map(bytes).collect()
        };
        for raw in [text.clone().into_bytes(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(Report::read(&raw[..]).unwrap(), expected);
        }
    }
}

#[test]
fn unknown_fields_and_kinds_are_tolerated() {
    let later =
        V1.replace("\"pinned\"", "\"optical\"").replacen('{', "{\"new\": [{\"a\": \"[\"}],", 1);
    let report = Report::read(later.as_bytes()).unwrap();
    assert_eq!(report.domain("staging").unwrap().kind, memledger::Kind::Other);
}

#[test]
fn other_input_is_refused_with_its_cause() {
    let deep = format!("{{\"x\": {}", "[".repeat(100_000));
    let negative = V1.replace("\"steps\": 8", "\"steps\": -8");
    let hollow = format!(r#"{{"format_version":1,"domains":[{}{{}}]}}"#, "{},".repeat(60_000));
    let cases: [(&[u8], &str); 11] = [
        (hollow.as_bytes(), "rows lack most of their fields"),
        (b" \n", "it is empty"),
        (&V1.as_bytes()[..V1.len() / 2], "cut short"),
        (b"[1, 2]", "not a memledger JSON report"),
        (b"\x1f\x8b\x08", "compressed"),
        (br#"{"name": "left-pad"}"#, "no `format_version`"),
        (br#"{"dhatFileVersion": 2}"#, "DHAT"),
        (br#"{"domains": 7, "format_version": 2}"#, "version 2 is newer than 1"),
        (deep.as_bytes(), "nesting limit of 64"),
        (negative.as_bytes(), "`-8`, expected u64 at line"),
        (b"{\"label\": \"caf\xe9\"}", "byte 14 is not UTF-8"),
    ];
    for (input, cause) in cases {
        assert_says(&Report::read(input).unwrap_err().to_string(), &[cause]);
    }
    let endless = Report::read(std::io::repeat(0)).unwrap_err();
    assert_says(&endless.to_string(), &["not a memledger JSON report"]);
    let other_json = std::io::Read::chain(&b"{\"rows\": \""[..], std::io::repeat(b'x'));
    let endless = Report::read(other_json).unwrap_err();
    assert_says(&endless.to_string(), &["not a memledger JSON report", "its first MiB"]);
}

#[test]
fn a_cut_within_any_kind_of_value_is_called_a_cut() {
    let whole = r#"{"a": [true, null, -1.5e+3, "x,\n}\ud83e\udd80", {"b": false}], "c": {}}"#;
    for end in 1..whole.len() {
        let error = Report::read(&whole.as_bytes()[..end]).unwrap_err().to_string();
        assert!(error.contains("cut short"), "{}: {error}", &whole[..end]);
    }
}

#[test]
fn characters_that_python_has_escaped_are_read() {
    let report = Report::read(V1.replace("epoch 1", r"\u00e9 \ud83e\udd80").as_bytes()).unwrap();
    assert_eq!(report, Report::read(V1.replace("epoch 1", "é 🦀").as_bytes()).unwrap());
}

#[test]
fn a_file_past_the_size_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len((1 << 30) + 1).unwrap();
    assert_says(&Report::load(file.path()).unwrap_err().to_string(), &["size limit of 1.0 GiB"]);
}

#[test]
fn saving_replaces_the_file_and_leaves_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("Run.JSON");
    let report = trainer();
    report.save(&path).unwrap();
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                for _ in 0..10 {
                    report.save(&path).unwrap();
                    assert_eq!(Report::load(&path).unwrap(), report);
                }
            });
        }
    });
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_failure_to_save_names_the_path_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let error = trainer().save(folder.path().join("absent/run.json")).unwrap_err();
    assert_eq!(error.io_error_kind(), Some(std::io::ErrorKind::NotFound));
    assert_says(&error.to_string(), &["cannot write", "run.json: "]);
    let error = trainer().save(folder.path().join("run\n.xml")).unwrap_err();
    assert_says(&error.to_string(), &[r"run\n.xml", "one of .txt, .json"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn links_and_pipes_are_written_through() {
    use std::os::{fd::AsRawFd, unix::fs::symlink};
    let folder = tempfile::tempdir().unwrap();
    let [file, to_file, to_pipe] = ["file", "a.json", "b.txt"].map(|name| folder.path().join(name));
    fs::write(&file, "old").unwrap();
    symlink(&file, &to_file).unwrap();
    trainer().save(&to_file).unwrap();
    assert_eq!(Report::load(&file).unwrap(), trainer());

    let (reader, writer) = std::io::pipe().unwrap();
    symlink(format!("/proc/self/fd/{}", writer.as_raw_fd()), &to_pipe).unwrap();
    let piped = std::thread::spawn(|| std::io::read_to_string(reader).unwrap());
    trainer().save(&to_pipe).unwrap();
    drop(writer);
    assert_eq!(piped.join().unwrap(), trainer().to_string());
    assert!(to_file.is_symlink() && to_pipe.is_symlink());
}

#[cfg(not(feature = "formats"))]
#[test]
fn a_format_that_is_not_built_names_its_feature() {
    assert_says(&Format::from_path("a.html").unwrap_err().to_string(), &["a.html", "`formats`"]);
    assert_says(
        &trainer().write(Format::Pprof, Vec::new()).unwrap_err().to_string(),
        &["`formats`"],
    );
}
