//! Saving reports, and reading them back or refusing them.

mod fixtures;

use fixtures::{V1, assert_says, text, trainer};
use memledger::{Format, Report};
use serde_json::Value;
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
    let report = Report::read(V1.as_bytes()).unwrap();
    let saved = text(&report, Format::Json);
    assert_kept(&serde_json::from_str(V1).unwrap(), &serde_json::from_str(&saved).unwrap(), "");
    assert_eq!(Report::read(saved.as_bytes()).unwrap(), report);
}

/// The path of each field, and whether it has a value in any row.
fn fields_of(json: &str) -> BTreeMap<String, bool> {
    fn add(value: &Value, at: &str, found: &mut BTreeMap<String, bool>) {
        match value {
            Value::Object(fields) => {
                for (name, value) in fields {
                    let path = format!("{at}.{name}");
                    let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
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

#[test]
fn the_fixture_and_the_manual_have_every_field() {
    let written = fields_of(&text(&Report::read(V1.as_bytes()).unwrap(), Format::Json));
    let (fixture, manual) = (fields_of(V1), include_str!("../docs/json-format.md"));
    for path in written.keys() {
        assert!(fixture.contains_key(path), "the fixture lacks {path}");
        let name = path.rsplit('.').next().unwrap();
        let is_named = ["`", "[]`"].iter().any(|end| manual.contains(&format!("`{name}{end}")));
        assert!(is_named, "docs/json-format.md lacks {path}");
    }
    // An empty section would hide its fields. These three are single values.
    let empty: Vec<_> = fixture.iter().filter(|field| !field.1).map(|field| field.0).collect();
    assert_eq!(empty, [".leaks.reason", ".process.sample_period_bytes", ".timeline.failures.key"]);
}

#[test]
fn a_report_saved_again_by_an_editor_reads_the_same() {
    let source = V1.replace("epoch 1", "époque 🦀");
    let expected = Report::read(source.as_bytes()).unwrap();
    let pretty = format!("{:#}", serde_json::from_str::<Value>(&source).unwrap());
    for text in [pretty.replace('\n', "\r\n"), format!("\u{feff}{source}"), format!("\n {source}")]
    {
        let wide = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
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
    let cases: [(&[u8], &str); 10] = [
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
