//! Spans inside graphs. The truth is the work that each test gave the double.

use serde_json::{Value, json};
use testkit::{Process, Trace, gpu};
use trace_runtime::{Member, span};

use crate::*;

pub(crate) fn marking() -> Process {
    Process::with_gpu().env("PREFILL_TRACE_GRAPHS", "1")
}

/// A stream, on which a span has run as in an engine's warm-up.
pub(crate) fn warm_stream() -> usize {
    use_device(0);
    let stream = gpu!("stream");
    kernel("warm_up", stream, 1);
    stream
}

/// Layer `n` spends `100 (n + 1)` µs in attention, then 50 in its MLP, and 10 of its own.
pub(crate) fn forward(stream: usize, layers: u64) {
    for layer in 0..layers {
        let _layer = span!("layer", layer, tokens = 512, stream = raw(stream));
        kernel("attention", stream, 100 * (layer + 1));
        kernel("mlp", stream, 50);
        gpu!("work {stream} 10000");
    }
}

pub(crate) fn in_step<'a>(trace: &'a Trace, phase: &str, step: u64) -> Vec<&'a Value> {
    trace.all(phase).into_iter().filter(|row| row["step"] == step).collect()
}

fn parent<'a>(trace: &'a Trace, row: &Value) -> &'a Value {
    trace.rows.iter().find(|other| other["event"] == row["parent"]).unwrap()
}

fn start_us(row: &Value) -> f64 {
    row["cuda_start_ns"].as_f64().unwrap() / 1e3
}

#[test]
fn three_replays_that_are_queued_at_once_each_get_their_own_layers() {
    let finished = marking().run(|| {
        let stream = warm_stream();
        let small = capture(stream, || forward(stream, 2));
        let large = capture(stream, || forward(stream, 4));
        gpu!("forget_calls");
        back_to_back(stream, || {
            for graph in [large, small, large] {
                let _chunk = open_chunk();
                replay(graph, stream);
            }
        });
        assert_eq!(gpu!("calls cuModuleLoadData") + gpu!("calls cuMemHostRegister"), 0);
    });
    let trace = finished.trace();
    for (step, layers) in [(0, 4), (1, 2), (2, 4)] {
        let replay = in_step(&trace, "graph.replay", step)[0];
        let attention = in_step(&trace, "attention", step);
        assert_eq!(attention.len(), layers);
        let mut elapsed_us = 0.0;
        for (number, row) in attention.into_iter().enumerate() {
            let attention_us = 100.0 * (number + 1) as f64;
            let layer = parent(&trace, row);
            assert_cuda_ms(row, attention_us / 1e3);
            assert_cuda_ms(layer, (attention_us + 60.0) / 1e3);
            assert_eq!([&row["layer"], &layer["layer"]], [number; 2]);
            assert_eq!([&layer["phase"], &layer["step"]], [&json!("layer"), &json!(step)]);
            assert_eq!(parent(&trace, layer), replay);
            assert!((start_us(row) - start_us(replay) - elapsed_us).abs() < 2.0, "{row}\n{replay}");
            elapsed_us += attention_us + 60.0;
        }
    }
    assert_eq!(trace.column("chunk.end", "spans"), json!([2, 2, 2]));
    assert_eq!((trace.accounts(), finished.warnings().len(), trace.count("trace.skip")), ((36, 0), 0, 0));
}

#[test]
fn a_replay_shows_no_field_of_its_capture_but_the_place_in_the_model() {
    let finished = marking().run(|| {
        let stream = warm_stream();
        let _outside = span!("capturing", layer = 99, stream = raw(stream));
        let graph = capture(stream, || {
            forward(stream, 1);
            let _span = span!("collective.all_reduce", group = "tp", bytes = 4096);
        });
        let _chunk = open_chunk();
        let _piece = span!("piece", layer = 7);
        replay(graph, stream);
    });
    let trace = finished.trace();
    let collective = trace.one("collective.all_reduce");
    assert_eq!([&collective["group"], &collective["layer"]], [&json!("tp"), &json!(7)]);
    assert_eq!(trace.one("mlp")["layer"], 0);
    assert!(!trace.text.contains("\"tokens\"") && !trace.text.contains("\"bytes\""), "{}", trace.text);
    assert_eq!([&collective["pt_in_graph"], &collective["wall_ms"]], [&json!(true), &json!(0.0)]);
    assert!(trace.one("graph.replay").get("pt_in_graph").is_none());
}

#[test]
fn a_capture_inside_a_chunk_gives_rows_only_to_its_replays() {
    let finished = marking().run(|| {
        use_device(0);
        let stream = gpu!("stream");
        let chunk = trace_runtime::chunk!([Member::prefill("A", 0, 8)], stream = raw(stream));
        let graph = capture(stream, || forward(stream, 1));
        drop(chunk);
        let _chunk = open_chunk();
        replay(graph, stream);
    });
    let trace = finished.trace();
    assert_eq!(trace.column("attention", "step"), json!([1]));
    assert_eq!((trace.accounts(), trace.count("trace.skip")), ((6, 0), 0));
}

#[test]
fn replays_that_are_not_recorded_give_their_marks_to_no_other() {
    let finished = marking().run(|| {
        let stream = warm_stream();
        let other = capture(stream, || kernel("other", stream, 30));
        let graph = capture(stream, || forward(stream, 1));
        back_to_back(stream, || {
            gpu!("replay {other} {stream}");
            let decode = trace_runtime::chunk([Member::decode("A", 8, 1)]);
            replay(other, stream);
            drop(decode);
            let _chunk = open_chunk();
            replay(graph, stream);
            gpu!("replay {other} {stream}");
        });
    });
    let trace = finished.trace();
    assert_eq!((trace.count("other"), trace.count("attention"), trace.accounts()), (0, 1, (5, 0)));
}

#[test]
fn branches_that_run_at_once_are_each_timed() {
    let finished = marking().run(|| {
        let main = warm_stream();
        let side = gpu!("stream");
        let graph = capture(main, || {
            for layer in 0..2 {
                let _moe = span!("moe", layer, stream = raw(main));
                gpu!("wait {side} for {main}");
                kernel("experts", side, 700);
                kernel("experts", main, 200);
                // It ends after the join, where a kernel would cost the engine its capture.
                let _last = span!("shared", stream = raw(side));
                gpu!("work {side} 100000");
                gpu!("wait {main} for {side}");
            }
        });
        let _chunk = open_chunk();
        replay(graph, main);
    });
    let trace = finished.trace();
    for (row, expected_ms) in trace.all("experts").into_iter().zip([0.2, 0.7, 0.2, 0.7]) {
        assert_cuda_ms(row, expected_ms);
        assert_eq!(parent(&trace, row)["layer"], row["layer"]);
    }
    trace.all("shared").into_iter().for_each(|row| assert_cuda_ms(row, 0.1));
    trace.all("moe").into_iter().for_each(|row| assert_cuda_ms(row, 0.8));
    assert_eq!(trace.accounts(), (10, 0));
}

#[test]
fn a_span_that_is_cut_into_several_graphs_leaves_out_what_runs_between_them() {
    let finished = marking().run(|| {
        let stream = warm_stream();
        gpu!("begin_capture {stream} 0");
        let layer = span!("layer", layer = 5, stream = raw(stream));
        let mut graphs = Vec::new();
        for microseconds in [100, 200] {
            gpu!("work {stream} {}", microseconds * 1000);
            graphs.push(gpu!("end_capture {stream}"));
            kernel("attention", stream, 5000);
            gpu!("begin_capture {stream} 0");
        }
        kernel("mlp", stream, 300);
        drop(layer);
        graphs.push(gpu!("end_capture {stream}"));

        let _chunk = open_chunk();
        back_to_back(stream, || {
            let _all = span!("graph.replay", stream = raw(stream));
            for graph in graphs {
                replay(graph, stream);
                kernel("attention", stream, 5000);
            }
        });
    });
    let trace = finished.trace();
    assert_eq!(trace.column("layer", "layer"), json!([5, 5, 5]));
    for (row, expected_ms) in trace.all("layer").into_iter().zip([0.1, 0.2, 0.3]) {
        assert_cuda_ms(row, expected_ms);
        assert_cuda_ms(parent(&trace, row), expected_ms);
    }
    assert_eq!(parent(&trace, trace.one("mlp")), trace.all("layer")[2]);
}

#[test]
fn graphs_get_marks_only_if_asked_and_at_the_default_scope_none_if_they_only_decode() {
    let cases = [
        ("PREFILL_TRACE_SCOPE", "prefill", [6, 0]),
        ("PREFILL_TRACE_SCOPE", "all", [6, 6]),
        ("PREFILL_TRACE_GRAPHS", "", [0, 0]),
        ("PREFILL_TRACE_CLOCK", "host", [0, 0]),
    ];
    Process::for_each(
        &cases,
        |(name, value, _)| marking().env(name, value),
        |(_, _, expected)| {
            let stream = warm_stream();
            let any = capture(stream, || forward(stream, 1));
            let _decode = trace_runtime::chunk([Member::decode("A", 8, 1)]);
            let decoding = capture(stream, || forward(stream, 1));
            assert_eq!([gpu!("marks_in {any}"), gpu!("marks_in {decoding}")], *expected);
            assert_eq!(gpu!("calls cuModuleLoadData"), usize::from(expected[0] > 0));
        },
        |_, finished| assert!(!finished.stderr.contains("marks"), "{}", finished.stderr),
    );
}
