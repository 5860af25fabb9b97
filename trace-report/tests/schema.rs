//! The writer, the reader and the exporters agree on the row format.

use serde_json::{Value, json};
use testkit::request;
use trace_report::{Filter, Format, Trace};
use trace_runtime::__private::schema::{KEYS, RowKind, ValueType, is_reserved_field, key};
use trace_runtime::__private::{Value as Field, note, open_chunk, open_span};
use trace_runtime::{Recorder, RequestEvent, Settings};

/// The schema's keys that a user may also give to a field of this kind of row.
fn unreserved_keys(kind: RowKind) -> Vec<&'static str> {
    KEYS.iter().map(|&(name, _)| name).filter(|name| !is_reserved_field(name, kind)).collect()
}

/// Records a chunk, a span and a note. With a value, each has it under every unreserved key.
fn record(value: Option<Field<'_>>) -> tempfile::TempDir {
    let fields =
        |kind| unreserved_keys(kind).into_iter().zip(std::iter::repeat(value).map_while(|value| value));
    let folder = tempfile::tempdir().unwrap();
    let recorder = Recorder::new(Settings::new(folder.path())).unwrap();
    let _entered = recorder.enter();
    trace_runtime::describe_engine("engine").version(1).model("model").parallel("tp", 2).token_budget(8);
    let traceparent = format!("00-{}-{}-01", "1".repeat(32), "2".repeat(16));
    let mut arrival = trace_runtime::request("request-A", RequestEvent::Arrived);
    arrival.prompt_tokens(8).cached_tokens(0).alias("A").traceparent(traceparent);
    drop(arrival);
    let _chunk = open_chunk(|chunk| {
        chunk.members(request());
        fields(RowKind::ChunkBegin).for_each(|(name, value)| chunk.field(name, &value));
        true
    });
    let _span = open_span(Some("span"), |span| {
        fields(RowKind::Span).for_each(|(name, value)| span.field(name, &value))
    });
    note(Some("note"), |note| fields(RowKind::Span).for_each(|(name, value)| note.field(name, &value)));
    folder
}

fn exported(trace: &Trace, format: Format) -> String {
    let mut bytes = Vec::new();
    trace.export(format, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// What no field may change.
fn assert_is_one_whole_chunk(trace: &Trace) {
    let report = trace.report();
    assert_eq!((&report.problems[..], report.chunks), (&[][..], 1));
    let phases: Vec<_> =
        report.phases.iter().map(|phase| (&*phase.phase, phase.count, phase.failed)).collect();
    assert_eq!(phases, [("chunk.total", 1, 0), ("span", 1, 0)]);
    assert_eq!(trace.fit(None).median_chunk_tokens, Some(8.0));

    let timeline: Value = serde_json::from_str(&exported(trace, Format::Perfetto)).unwrap();
    let slices = timeline["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    assert_eq!(Vec::from_iter(slices.map(|slice| &slice["name"])), ["chunk.total", "span"]);
}

#[test]
fn every_unreserved_key_is_read_back_from_every_kind_of_row() {
    for (field, expected) in [
        (Field::Unsigned(7), json!(7)),
        (Field::Signed(-7), json!(-7)),
        (Field::Float(2.5), json!(2.5)),
        (Field::Bool(true), json!(true)),
        (Field::Text("seven"), json!("seven")),
    ] {
        let folder = record(Some(field));
        let trace = Trace::read(&[folder.path().into()], None, Filter::default()).unwrap();
        assert_is_one_whole_chunk(&trace);

        let flat = exported(&trace, Format::Jsonl);
        let rows: Vec<Value> = flat.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for (phase, kind) in
            [("chunk.begin", RowKind::ChunkBegin), ("span", RowKind::Span), ("note", RowKind::Span)]
        {
            let row = rows.iter().find(|row| row["phase"] == phase).unwrap();
            assert!(unreserved_keys(kind).len() > 30);
            for name in unreserved_keys(kind) {
                assert_eq!(row[name], expected, "{name} on {phase}");
            }
        }

        let flat_file = folder.path().join("flat");
        std::fs::write(&flat_file, flat).unwrap();
        assert_is_one_whole_chunk(&Trace::read(&[flat_file], None, Filter::default()).unwrap());
    }
}

fn has_type(value: &Value, value_type: ValueType) -> bool {
    match value_type {
        ValueType::Count => value.is_u64(),
        ValueType::Number => value.is_number(),
        ValueType::Flag => value.is_boolean(),
        ValueType::Text => value.is_string(),
        ValueType::Label => value.is_i64() || value.is_string(),
        ValueType::List => value.is_array(),
        ValueType::Map => value.is_object(),
    }
}

#[test]
fn the_recorder_writes_only_the_schemas_keys_and_types() {
    let rows = testkit::Trace::read(record(None).path()).rows;
    assert!(rows.iter().any(|row| row.get(key::TRACEPARENT).is_some()) && rows.len() >= 12);
    for row in rows {
        let kind = RowKind::of(row["phase"].as_str().unwrap().as_bytes());
        for (name, value) in row.as_object().unwrap() {
            assert!(
                [key::PHASE, key::RANK].iter().chain(kind.keys()).any(|key| key == name),
                "{name} in {row}"
            );
            let (_, value_type) = KEYS.iter().find(|(key, _)| key == name).unwrap();
            assert!(has_type(value, *value_type), "{name} in {row}");
        }
    }
}

#[test]
fn the_manual_names_every_key() {
    let manual = [include_str!("../../docs/format.md"), include_str!("../../docs/reports.md")].concat();
    let unnamed: Vec<_> = KEYS.iter().filter(|(name, _)| !manual.contains(&format!("`{name}`"))).collect();
    assert!(unnamed.is_empty(), "{unnamed:?}");
}
