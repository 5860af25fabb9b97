//! `kernels`, on profiler files with known answers. `tests/python/engines/test_capture.py` has PyTorch's own.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::traces::with;
use crate::{run, screen};

/// Times are in microseconds.
fn event(category: &str, name: &str, start: f64, duration: f64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 7, "tid": 7, "ts": start, "dur": duration})
}

fn range(name: &str, start: f64, duration: f64) -> Value {
    event("user_annotation", name, start, duration)
}

fn operator(name: &str, start: f64, duration: f64) -> Value {
    event("cpu_op", name, start, duration)
}

fn launch(correlation: u64, start: f64) -> Value {
    with(event("cuda_runtime", "cudaLaunchKernel", start, 2.0), json!({"args": {"correlation": correlation}}))
}

fn kernel(name: &str, correlation: u64, start: f64, duration: f64) -> Value {
    with(
        event("kernel", name, start, duration),
        json!({"pid": 0, "args": {"grid": [1], "correlation": correlation}}),
    )
}

/// The GPU runs long after the host, on two streams that overlap for 0.5 ms.
fn gpu_events() -> Vec<Value> {
    vec![
        range("chunk.total", 0.0, 100.0),
        range("attention", 10.0, 20.0),
        launch(1, 12.0),
        kernel("void flash::flash_fwd_kernel<cutlass::gemm::Shape>(Params)", 1, 1000.0, 3000.0),
        range("collective.all_reduce", 30.0, 10.0),
        range("nccl:all_reduce", 31.0, 8.0),
        with(launch(2, 32.0), json!({"cat": "cuda_driver"})),
        with(kernel("ncclDevKernel_AllReduce_Sum_bf16", 2, 3500.0, 1500.0), json!({"tid": 20})),
        range("graph.replay", 50.0, 10.0),
        launch(3, 50.0),
        kernel("prefill_trace_mark", 3, 6000.0, 2.0),
        kernel("nvjet_tst_128x256", 3, 6002.0, 2000.0),
        kernel("nvjet_tst_128x256", 3, 8002.0, 2000.25),
        operator("aten::mm", 70.0, 10.0),
        launch(4, 71.0),
        kernel("nameless", 4, 10_100.0, 400.0),
        // Another thread's launch is in none of these ranges.
        with(launch(5, 15.0), json!({"tid": "loader"})),
        with(kernel("Memcpy HtoD", 5, 10_900.0, 100.0), json!({"cat": "gpu_memcpy"})),
        with(kernel("Memset", 99, 11_000.0, 0.0), json!({"cat": "gpu_memset"})),
        event("gpu_user_annotation", "attention", 0.0, 20_000.0),
        event("python_function", "model.py(3): forward", 0.0, 99.0),
        json!({"ph": "f", "cat": "ac2g", "id": 1, "ts": 1000}),
        json!({"ph": "M", "name": "process_name", "pid": "Spans", "args": {"name": "python"}}),
    ]
}

fn profile(rank: u32, events: &[Value]) -> Value {
    json!({"schemaVersion": 1, "distributedInfo": {"rank": rank}, "traceEvents": events, "traceName": "x"})
}

fn captured(rank: u32, step: u64, phases: &[&str], events: &[Value]) -> Value {
    let chunk = json!({"rank": rank, "host": "h", "pid": 7, "step": step, "phases": phases});
    with(profile(0, events), json!({"prefillTrace": chunk}))
}

fn folder(files: &[(&str, Value)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let file = folder.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, format!("{content:#}")).unwrap();
    }
    folder
}

fn columns(list: &Value, keys: &[&str]) -> Value {
    let row = |entry: &Value| Value::from_iter(keys.iter().map(|key| entry[key].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

fn kernel_rows(answer: &Value) -> Value {
    columns(&answer["kernels"], &["name", "kind", "phase", "count", "total_ms"])
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn refusal(folder: &Path, bytes: &[u8]) -> String {
    std::fs::write(folder.join("file"), bytes).unwrap();
    let ran = run(folder, "kernels file");
    assert!(ran.code == 2 && ran.stdout.is_empty(), "{}", ran.stdout);
    ran.stderr
}

#[test]
fn a_kernel_is_in_the_phase_that_launched_it_and_overlaps_are_busy_once() {
    let folder = folder(&[("a.json", profile(0, &gpu_events()))]);
    let answer = run(folder.path(), "kernels a.json --json").json();
    assert_eq!(
        json!([answer["device"], answer["busy_ms"], answer["idle_ms"], answer["span_ms"]]),
        json!(["gpu", 8.50225, 1.49775, 10.0])
    );
    assert_eq!(
        kernel_rows(&answer),
        json!([
            ["nvjet_tst_128x256", "matrix_product", "graph.replay", 2, 4.00025],
            ["void flash::flash_fwd_kernel<cutlass::gemm::Shape>(Params)", "attention", "attention", 1, 3.0],
            ["ncclDevKernel_AllReduce_Sum_bf16", "collective", "collective.all_reduce", 1, 1.5],
            ["nameless", "matrix_product", "chunk.total", 1, 0.4],
            ["Memcpy HtoD", "copy", null, 1, 0.1],
            ["prefill_trace_mark", "mark", "graph.replay", 1, 0.002],
            ["Memset", "copy", null, 1, 0.0],
        ])
    );
    insta::assert_snapshot!(screen(folder.path(), "kernels a.json"));
}

#[test]
fn the_answer_is_the_same_in_any_order_of_events_and_however_the_file_is_saved() {
    let folder = TempDir::new().unwrap();
    let answer = |bytes: &[u8]| {
        std::fs::write(folder.path().join("file"), bytes).unwrap();
        run(folder.path(), "kernels file --json").json()
    };
    let mut events = gpu_events();
    let expected = answer(profile(0, &events).to_string().as_bytes());
    // Events then lie across the blocks that the file is read in.
    events.extend(std::iter::repeat_n(event("python_function", "pad", 1.5, 1.5), 9000));
    fastrand::Rng::with_seed(1).shuffle(&mut events);
    let text = format!("{:#}", profile(0, &events));
    let zstd =
        ruzstd::encoding::compress_to_vec(text.as_bytes(), ruzstd::encoding::CompressionLevel::Fastest);
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.as_bytes(), &gzip(text.as_bytes()), &zstd, windows.as_bytes(), &utf16] {
        assert_eq!(answer(bytes), expected);
    }
    let with_points = text.replace("\"correlation\": 3\n", "\"correlation\": 3.0\n").replacen(
        "\"pid\": 7,",
        "\"pid\": 7.0,",
        5000,
    );
    assert!(with_points.contains("\"correlation\": 3.0"));
    assert_eq!(answer(with_points.as_bytes()), expected);
    assert_eq!(kernel_rows(&answer(json!(events).to_string().as_bytes())), kernel_rows(&expected));
}

#[test]
fn on_a_cpu_each_moment_goes_to_the_innermost_operator_and_our_innermost_span() {
    let events = [
        range("chunk.total", 0.0, 10_000.0),
        range("mlp", 0.0, 3000.0),
        range("the engine's own", 0.0, 2500.0),
        operator("aten::linear", 0.0, 2000.0),
        operator("aten::addmm", 100.0, 1800.0),
        // A custom operator with our span inside it.
        operator("engine::attend", 4000.0, 4000.0),
        range("attention", 4500.0, 3000.0),
        operator("aten::copy_", 5000.0, 250.0),
    ];
    let folder = folder(&[("a.json", captured(0, 5, &["attention", "chunk.total", "mlp"], &events))]);
    let answer = run(folder.path(), "kernels . --json").json();
    assert_eq!(json!([answer["device"], answer["busy_ms"], answer["span_ms"]]), json!(["cpu", 6.0, 8.0]));
    assert_eq!(
        columns(&answer["kernels"], &["name", "phase", "count", "total_ms"]),
        json!([
            ["engine::attend", "attention", 1, 2.75],
            ["aten::addmm", "mlp", 1, 1.8],
            ["engine::attend", "chunk.total", 1, 1.0],
            ["aten::copy_", "attention", 1, 0.25],
            ["aten::linear", "mlp", 1, 0.2],
        ])
    );
}

#[test]
fn a_trace_folder_stands_for_its_latest_capture_and_filters_choose_within_it() {
    let chunk = |rank, step| captured(rank, step, &["attention"], &gpu_events());
    let folder = folder(&[
        ("report.json", json!({"phases": []})),
        ("captures/20260101T000000.000Z/old.json", chunk(0, 1)),
        ("captures/20260102T000000.000Z/a.json", chunk(0, 8)),
        ("captures/20260102T000000.000Z/b.json", chunk(0, 9)),
        ("captures/20260102T000000.000Z/c.json", chunk(1, 8)),
        ("captures/20260102T000000.000Z/.unfinished.json", json!("")),
        ("captures/20260103T000000.000Z/rank0.answer", json!({})),
    ]);
    let ask = |options: &str| run(folder.path(), &format!("kernels . --json{options}")).json();
    let ranks = |options| columns(&ask(options)["ranks"], &["rank", "steps", "span_ms"]);
    assert_eq!(ranks(""), json!([[0, [8, 9], 20.0], [1, [8], 10.0]]));
    assert_eq!(ask("")["span_ms"], 30.0);
    assert_eq!(ranks(" --rank 1"), json!([[1, [8], 10.0]]));
    assert_eq!(ranks(" --step 9"), json!([[0, [9], 10.0]]));
    // These files' times are in 1970.
    assert_eq!(ranks(" --until 1h --rank 0"), json!([[0, [1, 8, 9], 30.0]]));
    assert_eq!(
        columns(&ask(" --phase att*")["kernels"], &["phase", "total_ms"]),
        json!([["attention", 9.0]])
    );
    assert_eq!(ask(" --top 2")["kernels"].as_array().unwrap().len(), 2);
    for options in ["--rank 5", "--phase moe", "--since 1h"] {
        assert_eq!(run(folder.path(), &format!("kernels . {options}")).code, 2, "{options}");
    }
}

#[test]
fn other_json_and_files_with_no_kernel_and_events_with_no_time_are_left_out_and_named() {
    let mut events = gpu_events();
    events.push(with(kernel("untimed", 1, 0.0, 0.0), json!({"dur": null})));
    let folder = folder(&[
        ("a.json", profile(3, &events)),
        ("config.json", json!({"layers": 2})),
        ("front_end.json", profile(0, &[operator("aten::add", 0.0, 9e6)])),
    ]);
    let answer = run(folder.path(), "kernels . a.json --json").json();
    assert_eq!(columns(&answer["ranks"], &["rank", "span_ms"]), json!([[3, 10.0]]));
    assert_eq!(
        answer["omissions"],
        json!([
            "./a.json has 1 event(s) with no start or duration",
            "./front_end.json has no kernel",
            "./config.json is no profiler trace: it has no `traceEvents`"
        ])
    );
}

#[test]
fn ranges_that_describe_each_step_are_one_phase() {
    let step = |number: u64| {
        let start = number as f64 * 10.0;
        [
            range(&format!("execute_{number}"), start, 5.0),
            launch(number, start),
            kernel("k", number, start, 1.0),
        ]
    };
    let phases = |steps| {
        let folder = folder(&[("a.json", profile(0, &Vec::from_iter((0..steps).flat_map(step))))]);
        columns(&run(folder.path(), "kernels a.json --json").json()["by_phase"], &["phase", "count"])
    };
    assert_eq!(phases(2), json!([["execute_0", 1], ["execute_1", 1]]));
    assert_eq!(phases(300), json!([["execute_N", 300]]));
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused_as_cut_short() {
    let folder = TempDir::new().unwrap();
    let text = profile(0, &gpu_events()[2..4]).to_string();
    for length in 0..text.len() {
        std::fs::write(folder.path().join("a.json"), &text[..length]).unwrap();
        let error = trace_report::Kernels::read(&[folder.path().into()], &Default::default()).unwrap_err();
        assert!(error.to_string().contains("a.json is cut short"), "{length}: {error}");
    }
    let packed = gzip(text.as_bytes());
    for length in [5, packed.len() / 2, packed.len() - 1] {
        assert!(refusal(folder.path(), &packed[..length]).contains("file is cut short"), "{length}");
    }
}

#[test]
fn a_file_that_is_no_profile_is_refused_with_the_reason() {
    let folder = TempDir::new().unwrap();
    let whole = profile(0, &gpu_events()).to_string();
    for (text, reason) in [
        ("rank,ms\n0,1\n", "is not a torch.profiler trace: it is not JSON"),
        (r#"{"a": [1]}"#, "it has no `traceEvents`"),
        (r#"{"traceEvents": 3}"#, "it has no `traceEvents`"),
        (
            r#"{"traceEvents": [{"ph": "X", "name": "a", "ts": 1, "dur": 1}]}"#,
            "neither kernels nor operators",
        ),
        ("[1, 2]", "neither kernels nor operators"),
        ("{\"phase\":\"trace.open\"}\n{\"phase\":\"trace.close\"}\n", "`prefill-trace report` reads"),
        (&whole.replacen(r#""dur""#, "dur", 1), "is damaged at byte"),
        (&whole.repeat(2), "more follows the end"),
    ] {
        let said = refusal(folder.path(), text.as_bytes());
        assert!(said.contains(reason), "{said}");
    }
    assert!(run(folder.path(), "kernels .").stderr.contains("make one with `prefill-trace capture`"));
    assert!(run(folder.path(), "kernels missing.json").stderr.contains("cannot read missing.json"));
}

/// The files are from TraceLens's and HolisticTraceAnalysis's tests. docs/kernels.md says which.
#[test]
fn real_gpu_profiles_give_their_published_figures() {
    let Some(profiles) = std::env::var_os("PREFILL_TRACE_TEST_PROFILES") else {
        // The test harness would swallow `eprintln!`.
        return cli_support::say("SKIPPED: set PREFILL_TRACE_TEST_PROFILES to check real GPU profiles");
    };
    for (name, ranks) in [
        ("vllm-prefill-piecewise", &[[156.086, 156.466]][..]),
        ("sglang-prefill", &[[492.807, 987.289]]),
        ("sglang-decode", &[[9.773, 473.750]]),
        ("two-ranks-training", &[[547.656, 1222.847], [580.050, 1231.186]]),
    ] {
        let answer = run(Path::new(&profiles), &format!("kernels {name} --json")).json();
        let found: Vec<[f64; 2]> =
            serde_json::from_value(columns(&answer["ranks"], &["busy_ms", "span_ms"])).unwrap();
        let mut pairs = found.as_flattened().iter().zip(ranks.as_flattened());
        assert!(
            found.len() == ranks.len() && pairs.all(|(a, b)| (a - b).abs() <= 0.001),
            "{name}: {found:?}"
        );
        screen(Path::new(&profiles), &format!("kernels {name}"));
    }
}
