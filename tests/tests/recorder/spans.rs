use std::time::Duration;

use serde_json::json;
use trace_runtime::{TensorShape, chunk, note, span};

use crate::{record, request};

#[test]
fn nested_spans_name_their_parent_and_inherit_its_layer() {
    let trace = record(|| {
        let _chunk = chunk(request());
        let _layer = span!("layer", layer = 3);
        let _attention = span!("attention", layer = None::<u32>);
        note!("evicted", blocks = 2);
        drop(span!("other", layer = "draft.0"));
        std::thread::sleep(Duration::from_millis(5));
    });
    let layer = trace.one("layer");
    let attention = trace.one("attention");
    assert_eq!([&attention["parent"], &attention["layer"]], [&layer["event"], &json!(3)]);
    assert_eq!(trace.one("other")["layer"], "draft.0");
    assert!(
        attention["wall_ms"].as_f64() >= Some(5.0)
            && layer["wall_ms"].as_f64() >= attention["wall_ms"].as_f64()
    );
    assert!(!trace.text.contains("cuda_ms") && !trace.text.contains("failed"));
    let note = json!({"phase": "evicted", "rank": 0, "step": 0, "parent": attention["event"], "blocks": 2, "layer": 3});
    assert_eq!(trace.one("evicted"), &note);
}

#[test]
fn guards_may_be_dropped_in_any_order() {
    let trace = record(|| {
        let _chunk = chunk(request());
        let first = span!("first");
        let second = span!("second");
        drop(first);
        drop(span!("under_second"));
        drop(second);
        drop(span!("top"));
    });
    assert_eq!(trace.one("under_second")["parent"], trace.one("second")["event"]);
    assert_eq!(trace.one("top")["parent"], trace.one("chunk.total")["event"]);
}

#[test]
fn fields_of_every_kind_survive_as_json() {
    let text = "quote\" slash\\ line\n é \u{2028} \0".repeat(40);
    let trace = record(|| {
        let _chunk = chunk(request());
        note!(
            "n",
            text,
            low = i64::MIN,
            high = u64::MAX,
            nan = f64::NAN,
            tiny = 1e-9,
            r#type = false,
            logits = TensorShape::new(&[4, 8], 2),
            scalar = TensorShape::new(&[], 4)
        );
    });
    let expected = json!({"phase": "n", "rank": 0, "step": 0, "parent": 0, "text": text, "low": i64::MIN,
        "high": u64::MAX, "nan": null, "tiny": 1e-9, "type": false, "logits_shape": "4x8", "logits_elements": 32,
        "logits_bytes": 64, "scalar_shape": "", "scalar_elements": 1, "scalar_bytes": 4});
    assert_eq!(trace.one("n"), &expected);
}

#[test]
fn a_computed_phase_cannot_pass_for_one_of_the_recorders_rows() {
    let trace = record(|| drop((chunk(request()), span!(&format!("trace.{}", "close")))));
    assert_eq!((trace.count("user.trace.close"), trace.accounts()), (1, (2, 0)));
}

#[test]
fn plan_notes_get_their_flags() {
    let trace = record(|| {
        let _chunk = chunk(request());
        for (keys, all_keys, query_stop) in [(100, 100, 8), (101, 101, 8), (100, 101, 8), (1, 1, 7)] {
            note!(
                "indexer.plan",
                compressed_key_rows = keys,
                all_requested_key_rows = all_keys,
                workspace_rows = 100,
                query_start = 0,
                query_stop,
                query_rows_before_split = 8
            );
        }
    });
    assert_eq!(trace.column("indexer.plan", "workspace_exceeded"), json!([false, true, false, false]));
    assert_eq!(trace.column("indexer.plan", "workspace_group_split"), json!([false, false, true, false]));
    assert_eq!(trace.column("indexer.plan", "query_subchunked"), json!([false, false, false, true]));
}

#[test]
fn host_times_are_those_of_the_monotonic_clock() {
    use trace_runtime::__private::monotonic_ns;
    let mut brackets = Vec::new();
    let trace = record(|| {
        let _chunk = chunk(request());
        // For long enough that the cycle counter comes to be trusted, where it is used at all.
        for number in 0..5000 {
            let before = monotonic_ns();
            drop(span!("s"));
            brackets.push(before - 2000..=monotonic_ns() + 2000);
            std::thread::sleep(std::time::Duration::from_micros(if number % 10 == 0 { 300 } else { 0 }));
        }
    });
    assert_eq!(trace.count("s"), 5000);
    for (row, bracket) in trace.all("s").into_iter().zip(brackets) {
        let start_ns = row["host_start_ns"].as_u64().unwrap();
        let end_ns = start_ns + (row["wall_ms"].as_f64().unwrap() * 1e6) as u64;
        assert!(bracket.contains(&start_ns) && bracket.contains(&end_ns), "{row} {bracket:?}");
    }
}

#[test]
fn no_order_of_the_private_calls_can_garble_a_row() {
    use trace_runtime::__private::open_span;
    let trace = record(|| {
        let _chunk = chunk(request());
        drop(open_span(None, |_| {}));
        drop(open_span(None, |draft| draft.field("\u{e9}", &u64::MAX)));
        drop(open_span(Some("named"), |draft| {
            draft.field("a", &1);
            draft.name("again");
            draft.field("b", &"\u{e9}");
        }));
    });
    assert_eq!((trace.accounts(), trace.count("user.")), ((4, 0), 2));
    assert_eq!(trace.one("named")["b"], "\u{e9}");
}
