use serde_json::Value;
use testkit::DoubleFolder;

use crate::{Ran, run_with};

/// Runs against the double, so the results are the same on a machine that has a GPU.
fn doctor(arguments: &str, variables: &[(&str, &str)]) -> Ran {
    let double = DoubleFolder::new(&[]);
    let folder = tempfile::tempdir().unwrap();
    let driver = [("LD_LIBRARY_PATH", double.path().to_str().unwrap()), ("CUDA_DOUBLE_PROGRAM", "1")];
    let ran = run_with(folder.path(), arguments, &[&driver, variables].concat());
    assert!(!ran.stderr.contains("VIOLATION"), "{}", ran.stderr);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    ran
}

fn with_status(found: &Value, status: &str) -> Vec<String> {
    let checks = found["checks"].as_array().unwrap().iter().filter(|check| check["status"] == status);
    checks.map(|check| check["name"].as_str().unwrap().into()).collect()
}

const NO_DEVICE: (&str, &str) = ("CUDA_DOUBLE_INIT_ERROR", "100");

#[test]
fn without_a_gpu_it_says_what_was_not_checked() {
    let ran = doctor("doctor", &[NO_DEVICE]);
    assert!(ran.code == 0 && ran.stdout.contains("GPU timing was not checked"), "{}", ran.stdout);
    assert_eq!(ran.stdout.matches("needs a GPU").count(), 15);
    assert_eq!(doctor("doctor --require-gpu", &[NO_DEVICE]).code, 1);
}

#[test]
fn a_bad_setting_folder_or_driver_fails() {
    for (variable, check) in [
        (("PREFILL_TRACE_MODE", "fast"), "settings"),
        (("PREFILL_TRACE_DIR", "/dev/null/traces"), "trace_dir"),
        (("CUDA_DOUBLE_INIT_ERROR", "803"), "driver"),
    ] {
        let ran = doctor("doctor --json", &[NO_DEVICE, variable]);
        assert_eq!((ran.code, with_status(&ran.json(), "failed")), (1, vec![check.into()]));
    }
}

#[test]
fn a_sound_driver_passes_and_answers_as_the_hardware_did() {
    let ran = doctor("doctor --json --require-gpu", &[("CUDA_DOUBLE_MARK_NS", "3000")]);
    let found = ran.json();
    assert!(ran.code == 0 && with_status(&found, "not_checked").is_empty(), "{found:#}");
    let figures = |name| {
        &found["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()["figures"]
    };
    assert_eq!(figures("calls_in_capture")["breaking"], serde_json::json!(["query"]));
    assert_eq!(figures("elapsed_across")["across_contexts"], "error 400");
    // Twenty marks of 3 µs are 1.3% of a layer of 4.5 ms.
    let cost = figures("mark_cost");
    assert!(
        (cost["percent"].as_f64().unwrap() - 1.37).abs() < 0.1 && cost["within_target"] == false,
        "{cost}"
    );
}

#[test]
fn a_gpu_clock_that_runs_fast_fails() {
    let ran = doctor("doctor --json", &[("CUDA_DOUBLE_DRIFT_PPM", "50000")]);
    assert_eq!(
        with_status(&ran.json(), "failed"),
        ["cuda_ms", "graph_capture", "graph_marks", "clock_anchor", "clock_drift"]
    );
    assert_eq!(ran.code, 1);
}
