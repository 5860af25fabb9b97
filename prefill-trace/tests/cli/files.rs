//! Traces as people really save them.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::Value;
use testkit::Planted;

use crate::traces::*;
use crate::{run, run_with};

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn zstd(text: &[u8]) -> Vec<u8> {
    compress_to_vec(text, CompressionLevel::Fastest)
}

fn report_of(name: &str, bytes: &[u8]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    run(folder.path(), "report . --json").json()
}

fn rewritten(text: &str, change: impl Fn(&mut serde_json::Map<String, Value>)) -> String {
    let rewrite = |line: &str| {
        let mut row = serde_json::from_str(line).unwrap();
        change(&mut row);
        Value::from(row).to_string() + "\n"
    };
    text.lines().map(rewrite).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_report() {
    let files = Planted { chunks: 12, ..Planted::default() }.files();
    let clean = files.concat();
    let each = |change: &dyn Fn(&[u8]) -> Vec<u8>| {
        Vec::from_iter(files.iter().flat_map(|text| change(text.as_bytes())))
    };
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{}", clean.replace('\n', "\r\n")).encode_utf16().flat_map(order))
    };
    let as_floats = |row: &mut serde_json::Map<_, Value>| {
        row.values_mut().filter(|value| value.is_u64()).for_each(|value| *value = value.as_f64().into())
    };
    let interleaved =
        files[0].split_inclusive('\n').zip(files[1].split_inclusive('\n')).flat_map(<[_; 2]>::from);
    let variants: [(&str, Vec<u8>); 13] = [
        ("a.jsonl.gz", each(&gzip)),
        ("a.jsonl.zst", each(&zstd)),
        ("a.jsonl", gzip(&utf16(u16::to_le_bytes))),
        ("a.jsonl", utf16(u16::to_le_bytes)),
        ("a.jsonl", utf16(u16::to_be_bytes)),
        ("a.jsonl", each(&|text| ["\u{feff}".as_bytes(), text].concat())),
        ("a.jsonl", clean.replace('\n', " \r\n\r\n").into()),
        ("café au lait.jsonl", clean.trim_end().into()),
        ("a.jsonl", rewritten(&clean, |row| row.sort_keys()).into()),
        ("a.jsonl", rewritten(&clean, as_floats).into()),
        (
            "a.jsonl",
            clean
                .replace("\"rank\"", "\"later\": {\"a\": [NaN, -Infinity]}, \"cuda_ms\": NaN, \"rank\"")
                .into(),
        ),
        ("a.jsonl", clean.replace("\"rank\"", "\"failed\":null,\"segment\":null,\"rank\"").into()),
        ("a.jsonl", interleaved.collect::<String>().into()),
    ];
    let expected = report_of("a.jsonl", clean.as_bytes());
    assert_eq!(expected["complete"], true);
    for (number, (name, bytes)) in variants.iter().enumerate() {
        let report = report_of(name, bytes);
        assert!(report == expected, "variant {number}: {}", report["problems"]);
    }
}

#[test]
fn a_compressed_file_that_is_cut_gives_what_it_has_and_says_so() {
    let text = Planted { ranks: 1, chunks: 3000, layers: 1, ..Planted::default() }.files().concat();
    for bytes in [gzip(text.as_bytes()), zstd(text.as_bytes())] {
        let report = report_of("a.jsonl", &bytes[..bytes.len() * 3 / 4]);
        assert!(
            report["chunks"].as_u64() > Some(1000)
                && report["problems"].to_string().contains("cannot be read to its end")
        );
    }
}

#[test]
fn a_file_and_its_compressed_copy_count_once() {
    let folder = folder(&[text(&rank(0)), text(&rank(1))]);
    std::fs::write(folder.path().join("0.jsonl.gz"), gzip(text(&rank(0)).as_bytes())).unwrap();
    let report = run(folder.path(), "report . --json").json();
    assert!(
        report["complete"] == true
            && report["phases"][0]["count"] == 8
            && report["omissions"].to_string().contains("given twice")
    );
}

#[test]
fn a_bad_line_is_named_by_file_line_and_cause_and_costs_only_itself() {
    let good = text(&rank(0));
    for (line, cause) in [
        (r#"{"phase":"a","rank":0.5}"#, "`rank` is not a whole number"),
        (r#"{"phase":"a","rank":0,"wall_ms":"3"}"#, "`wall_ms` is not a time"),
        (r#"{"phase":"a","rank":0,"cuda_ms":-1}"#, "`cuda_ms` is not a time"),
        (r#"{"rank":0}"#, "it has no `phase`"),
        (r#"{"phase":"a","rank":0}{"phase":"a","rank":0}"#, "trailing characters at column 23"),
    ] {
        let report = report_of("a.jsonl", good.replacen('\n', &format!("\n{line}\n"), 1).as_bytes());
        assert!(
            report["problems"][0]
                .as_str()
                .unwrap()
                .starts_with(&format!("./a.jsonl line 2 is not a row: {cause}")),
            "{}",
            report["problems"]
        );
        assert_eq!(report["phases"], report_of("a.jsonl", good.as_bytes())["phases"]);
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_error_and_there_is_no_colour() {
    let folder = planted(&[("a", Planted { layers: 40, chunks: 10, ..Planted::default() })]);
    for arguments in [
        "report a --json",
        "export a --format csv -o -",
        "export a --format perfetto -o /dev/stdout",
        "watch a --interval 0",
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_prefill-trace"));
        let mut child = command
            .args(arguments.split(' '))
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
    }
    assert!(!run_with(folder.path(), "report a", &[("NO_COLOR", "1")]).stdout.contains('\x1b'));
}

#[test]
fn the_trace_of_the_first_release_still_opens_whole() {
    let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1");
    assert_eq!(run(&fixtures, "check trace").code, 0);
    let report = run(&fixtures, "report trace --json").json();
    let then = std::fs::read_to_string(fixtures.join("report.json")).unwrap();
    let then: Value = then.parse().unwrap();
    for key in ["ranks", "chunks", "never_fired", "skipped", "plans"] {
        assert_eq!(report[key], then[key], "{key}");
    }
    for (now, then) in report["phases"].as_array().unwrap().iter().zip(then["phases"].as_array().unwrap()) {
        for (key, value) in then.as_object().unwrap() {
            value.as_f64().map_or_else(
                || assert_eq!(&now[key], value),
                |figure| crate::assert_near(&now[key], figure, 1e-9),
            );
        }
    }
    assert_eq!(report["phases"].as_array().unwrap().len(), then["phases"].as_array().unwrap().len());
}
