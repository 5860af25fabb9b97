use std::panic::catch_unwind;

use serde_json::json;
use trace_runtime::{Member, Scope, chunk, current_chunk, span, trace_execution};

use crate::{record, record_with, request};

#[test]
fn a_chunk_names_its_prefilling_members_by_hash() {
    let trace = record(|| {
        let members = [Member::decode("request-B", 10_000, 6), Member::prefill("request-A", 300_000, 4096)];
        let _chunk = chunk!(members, graph_mode = "NONE");
        drop(span!("layer"));
    });
    // printf run:request-A | sha256sum
    let hash = "91fa7dee8879e9725d446072";
    let begin = trace.one("chunk.begin");
    let member = json!({"request": hash, "chunk": format!("{hash}:300000:4096:0"), "prefix_tokens": 300_000,
        "new_tokens": 4096, "batch_row_start": 6, "batch_row_end": 4102});
    assert_eq!(begin["members"], json!([member]));
    assert_eq!([&begin["decode_tokens"], &begin["decode_context_tokens"]], [6, 10_000]);
    assert_eq!(begin["graph_mode"], "NONE");
    assert_eq!([&trace.one("chunk.end")["spans"], &trace.one("chunk.end")["pending_events"]], [2, 0]);
    assert!(!trace.text.contains("request-"));
}

#[test]
fn a_key_makes_the_hash_an_hmac_and_is_never_shown() {
    let trace = record_with(
        |settings| settings.key = Some(b"secret".into()),
        |recorder| {
            assert!(!format!("{recorder:?} {:?}", request()).contains("115, 101"));
            assert!(!format!("{:?}", request()).contains("request-A"));
            drop(chunk(request()));
        },
    );
    // printf run:request-A | openssl dgst -sha256 -hmac secret
    assert_eq!(trace.one("chunk.begin")["members"][0]["request"], "dbc6a4f8ba366d93af04a9c4");
    assert!(!trace.text.contains("secret"));
}

#[test]
fn a_repeat_after_preemption_counts_as_another_occurrence() {
    let trace =
        record(|| [0, 8, 0].into_iter().for_each(|prefix| drop(chunk([Member::prefill(7, prefix, 8)]))));
    let ids =
        trace.all("chunk.begin").into_iter().map(|row| &row["members"][0]["chunk"].as_str().unwrap()[24..]);
    assert_eq!(ids.collect::<Vec<_>>(), [":0:8:0", ":8:8:0", ":0:8:1"]);
}

#[test]
fn unnamed_requests_start_at_a_prefix_of_zero() {
    let steps = [(0, 8), (8, 8), (16, 1), (0, 1)];
    let trace =
        record(|| steps.into_iter().for_each(|(prefix, new)| drop(chunk([Member::unnamed(prefix, new)]))));
    let requests: Vec<_> = trace.all("chunk.begin").iter().map(|row| &row["members"][0]["request"]).collect();
    assert!(matches!(requests[..], [first, same, other] if first == same && same != other));
}

fn warm_up_decode_and_prefill() {
    drop(span!("warm_up"));
    drop((chunk([Member::decode("B", 10, 1)]), span!("decode")));
    drop((chunk(request()), span!("prefill")));
}

#[test]
fn warm_up_and_decode_steps_are_timed_only_in_scope_all() {
    let counts = |trace: testkit::Trace| {
        ["warm_up", "decode", "prefill", "chunk.total"].map(|phase| trace.count(phase))
    };
    assert_eq!(counts(record(warm_up_decode_and_prefill)), [0, 0, 1, 1]);
    let everywhere = record_with(|settings| settings.scope = Scope::All, |_| warm_up_decode_and_prefill());
    assert!(everywhere.one("warm_up").get("step").is_none());
    assert_eq!(counts(everywhere), [1, 1, 1, 2]);
}

#[trace_execution(chunk = request(), when = outcome != "dummy")]
fn step(outcome: &str) -> Result<(), String> {
    let _span = span!("work");
    assert_ne!(outcome, "panic");
    if outcome == "error" { Err(outcome.into()) } else { Ok(()) }
}

#[test]
fn every_way_out_closes_the_chunk_and_clears_the_context() {
    let trace = record(|| {
        for outcome in ["good", "error", "panic", "dummy"] {
            let _ = catch_unwind(|| step(outcome));
            drop(span!("between"));
        }
        chunk(request()).fail();
    });
    assert_eq!(trace.column("chunk.total", "failed"), json!([null, true, true, true]));
    assert_eq!(trace.column("chunk.end", "step"), json!([0, 1, 2, 3]));
    assert_eq!(trace.count("between"), 0);
}

#[test]
fn a_worker_joins_its_callers_chunk_until_that_closes() {
    let trace = record(|| {
        let chunk = chunk(request());
        let outer = span!("outer", layer = 5);
        let in_span = current_chunk();
        let in_chunk = chunk.handle();
        std::thread::scope(|scope| {
            scope.spawn(|| drop((in_span.join(), span!("in_span"))));
            scope.spawn(|| drop((in_chunk.join(), span!("in_chunk"))));
        });
        drop((outer, chunk));
        drop((in_chunk.join(), span!("late")));
    });
    let worker = trace.one("in_span");
    let outer = trace.one("outer");
    assert_eq!(
        [&worker["parent"], &worker["layer"], &worker["step"]],
        [&outer["event"], &json!(5), &json!(0)]
    );
    assert_ne!(worker["thread"], outer["thread"]);
    assert_eq!(trace.one("in_chunk")["parent"], trace.one("chunk.total")["event"]);
    assert_eq!((trace.count("late"), &trace.one("chunk.end")["spans"]), (0, &json!(4)));
}

#[test]
fn threads_hold_separate_chunks_at_once() {
    let both_open = std::sync::Barrier::new(2);
    let trace = record_with(
        |_| {},
        |recorder| {
            let work = |new_tokens: usize| {
                let _chunk = recorder.chunk([Member::prefill("A", 0, new_tokens)]);
                both_open.wait();
                drop(span!("work", new_tokens));
                both_open.wait();
            };
            std::thread::scope(|scope| {
                [2, 3].into_iter().for_each(|new| drop(scope.spawn(move || work(new))))
            });
        },
    );
    for begin in trace.all("chunk.begin") {
        let spans: Vec<_> =
            trace.all("work").into_iter().filter(|row| row["step"] == begin["step"]).collect();
        assert!(matches!(spans[..], [span] if span["new_tokens"] == begin["members"][0]["new_tokens"]));
    }
    assert_eq!(trace.accounts(), (4, 0));
}
