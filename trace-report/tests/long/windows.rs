//! A filter on steps or time reads little, and answers as reading everything would.

use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde_json::{Value, json, to_value};
use trace_report::__private::{read_requests, read_trace};
use trace_report::{Filter, Format, Window};

use crate::memory_source::{Files, Memory, folder};
use crate::server::{Server, time_of_step};

pub fn steps(steps: &[RangeInclusive<u64>]) -> Filter {
    let mut filter = Filter::default();
    filter.steps = steps.into();
    filter
}

pub fn times(since_step: Option<u64>, until_step: Option<u64>) -> Filter {
    let mut filter = Filter::default();
    filter.window = Window { since: since_step.map(time_of_step), until: until_step.map(time_of_step) };
    filter
}

fn varied_filters() -> Vec<Filter> {
    let mut after_warm_up = times(None, Some(1700));
    after_warm_up.window.since = Some(time_of_step(1600));
    after_warm_up.skip_warmup = 5;
    vec![
        steps(&[2995..=3004]),
        // The second lies across the start of a segment.
        steps(&[1400..=1400, 2480..=2520]),
        times(Some(4950), None),
        after_warm_up,
    ]
}

/// Every answer, without the sentences that say what was left out. Also whether one of those says that it skipped.
fn answers(source: &Arc<Memory>, filter: &Filter) -> (Value, bool) {
    let trace = read_trace(source.clone(), &folder(), Some("latest"), filter.clone()).unwrap();
    let requests = read_requests(source.clone(), &folder(), None, filter.clone(), 50).unwrap();
    let mut answers = json!({
        "report": trace.report(),
        "fit": trace.fit(Some(8192)),
        "diff": trace.diff(&trace, 1.0),
        "requests": requests,
    });
    remove_omissions(&mut answers);
    (answers, trace.omissions().iter().any(|sentence| sentence.contains("`check` reads everything")))
}

fn remove_omissions(value: &mut Value) {
    if let Some(object) = value.as_object_mut() {
        object.retain(|key, _| !key.ends_with("omissions"));
        object.values_mut().for_each(remove_omissions);
    }
}

/// Names the first difference, since the answers are long.
pub fn assert_same(found: &Value, expected: &Value, tolerance: f64, place: &str) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) if found.len() == expected.len() => {
            for (key, value) in expected {
                assert_same(&found[key], value, tolerance, &format!("{place}.{key}"));
            }
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            for (index, value) in expected.iter().enumerate() {
                assert_same(&found[index], value, tolerance, &format!("{place}[{index}]"));
            }
        }
        _ => {
            let numbers = found.as_f64().zip(expected.as_f64());
            let is_near = numbers
                .is_some_and(|(found, expected)| (found - expected).abs() <= tolerance * expected.abs());
            assert!(
                found == expected || is_near,
                "{place}: {:.600} is not {:.600}",
                found.to_string(),
                expected.to_string()
            );
        }
    }
}

/// Returns for how many of the filters some rows were skipped.
fn compare_with_reading_all(files: &Files, filters: &[Filter]) -> usize {
    let [seekable, whole] = [true, false].map(|can_seek| Memory::new(files, can_seek));
    let mut skips = 0;
    for (number, filter) in filters.iter().enumerate() {
        let (found, has_skipped) = answers(&seekable, filter);
        let (expected, whole_has_skipped) = answers(&whole, filter);
        assert!(expected["report"]["chunks"].as_u64() > Some(0) && !whole_has_skipped);
        assert_same(&found, &expected, 0.0, &format!("filter {number}"));
        skips += usize::from(has_skipped);
    }
    skips
}

fn assert_skips_and_agrees(server: Server) {
    let filters = varied_filters();
    assert_eq!(compare_with_reading_all(&server.files(), &filters), filters.len());
}

#[test]
fn gpu_spans_that_come_late_are_waited_for() {
    let server = Server { lateness_steps: 400, slow_rank: Some(1), ..Server::default() };
    assert!(compare_with_reading_all(&server.files(), &varied_filters()) > 0);
}

#[test]
fn requests_that_begin_and_end_far_outside_the_window_are_read_whole() {
    let server = Server { has_front_end: true, longest_wait_steps: 100, ..Server::default() };
    assert!(compare_with_reading_all(&server.files(), &varied_filters()) > 0);
    assert_skips_and_agrees(Server { has_front_end: true, replicas: 2, ranks: 1, ..Server::default() });
}

#[test]
fn a_prompt_of_many_chunks_is_read_from_its_first_although_threads_write_out_of_order() {
    assert_skips_and_agrees(Server { longest_prompt_chunks: 600, disorder_steps: 12, ..Server::default() });
}

#[test]
fn state_that_changed_in_skipped_rows_is_known() {
    for segments in [1, 4] {
        let files = Server { changes_state: true, segments, ..Server::default() }.files();
        assert_eq!(compare_with_reading_all(&files, &[steps(&[2995..=3004])]), 1);
        let (answers, _) = answers(&Memory::new(&files, true), &steps(&[2995..=3004]));
        assert_eq!(answers["report"]["setup"]["token_budget"], 1024);
        assert_eq!(answers["report"]["skipped"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn sampling_expired_segments_and_spans_outside_chunks_change_nothing() {
    assert_skips_and_agrees(Server { sample: 0.5, expired: 1, has_loose_spans: true, ..Server::default() });
}

#[test]
fn the_first_steps_and_a_later_launch_are_found() {
    let mut files = Server::default().files();
    let mut after_warm_up = steps(&[0..=30]);
    after_warm_up.skip_warmup = 3;
    assert_eq!(compare_with_reading_all(&files, &[steps(&[0..=9]), after_warm_up]), 2);
    files.extend(Server { delay_steps: 6000, seed: 2, ..Server::default() }.files());
    assert_eq!(compare_with_reading_all(&files, &[times(Some(8000), Some(8020)), steps(&[900..=920])]), 2);
}

#[test]
fn an_export_has_the_same_rows() {
    let files = Server::default().files();
    let [found, expected] = [true, false].map(|can_seek| {
        let filter = steps(&[1400..=1400, 2480..=2520]);
        let mut csv = Vec::new();
        let trace = read_trace(Memory::new(&files, can_seek), &folder(), None, filter).unwrap();
        trace.export(Format::Csv, &mut csv).unwrap();
        String::from_utf8(csv).unwrap()
    });
    assert_eq!(found.lines().count(), 1 + 2 * 42 * 3);
    assert_eq!(found, expected);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn files_as_people_save_them_give_the_same_answers() {
    let files = Server { segments: 8, ..Server::default() }.files();
    let filter = [steps(&[2995..=3004])];
    let compressed: Files = files.iter().map(|(name, bytes)| (format!("{name}.gz"), gzip(bytes))).collect();
    let with_crlf =
        |bytes: &[u8]| format!("\u{feff}{}", str::from_utf8(bytes).unwrap().replace('\n', "\r\n"));
    let from_windows: Files =
        files.iter().map(|(name, bytes)| (name.clone(), with_crlf(bytes).into())).collect();
    let joined = Files::from([("all.jsonl".into(), files.values().flatten().copied().collect())]);
    let mut with_copy = files.clone();
    with_copy.insert("copy.jsonl".into(), files["prefill-r0-p101.4.jsonl"].clone());
    let expected = answers(&Memory::new(&files, false), &filter[0]).0;
    for (name, saved) in
        [("gzip", compressed), ("CRLF", from_windows), ("joined", joined), ("copy", with_copy)]
    {
        assert_same(&answers(&Memory::new(&saved, true), &filter[0]).0, &expected, 0.0, name);
    }
}

#[test]
fn only_the_damage_that_was_read_is_judged_but_no_counted_loss_is_hidden() {
    let mut files = Server::default().files();
    let mut replace = |name: &str, old: &str, new: &str| {
        let text = String::from_utf8(files[name].clone()).unwrap();
        assert!(text.contains(old));
        files.insert(name.into(), text.replace(old, new).into());
    };
    replace("prefill-r1-p102.jsonl", r#""step":700,"spans":3}"#, "");
    replace("prefill-r1-p102.2.jsonl", r#""step":3500,"spans":3}"#, "");
    replace("prefill-r0-p101.3.jsonl", r#""lost":0,"pt_request_rows":0,"pt_host"#, r#""lost":7,"pt_host"#);
    let source = Memory::new(&files, true);
    let problems =
        |filter| read_trace(source.clone(), &folder(), None, filter).unwrap().problems().join("\n");

    assert_eq!(problems(steps(&[1800..=1809])), "rank 0 lost 7 span(s)");
    let near = problems(steps(&[3502..=3509]));
    assert!(
        near.contains("p102.2.jsonl line") && near.contains("after byte") && !near.contains("p102.jsonl"),
        "{near}"
    );
    assert!(problems(steps(&[3495..=3504])).contains("chunk(s) that lack their chunk.begin or chunk.end"));
    assert!(problems(Filter::default()).contains("p102.jsonl line"));
}

#[test]
fn ten_steps_or_five_minutes_of_a_long_trace_take_a_twentieth_of_its_bytes_in_few_reads() {
    let server = Server { steps: 50_000, ranks: 2, segments: 24, ..Server::default() };
    let files = server.files();
    let source = Memory::new(&files, true);
    for (filter, chunks) in [(steps(&[31_000..=31_009]), 10), (times(Some(49_000), Some(49_750)), 750)] {
        let report = read_trace(source.clone(), &folder(), None, filter).unwrap().report();
        assert_eq!((report.chunks, to_value(report.problems).unwrap()), (chunks, json!([])));
        let (share, reads) = source.take_counts();
        assert!(share < 0.05, "{share}");
        assert!(reads < files.len() as u64 + 20 * server.ranks, "{reads}");
    }
}
