use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::*;

fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[track_caller]
fn assert_fails(bench: &Bench, arguments: &str, message: &str) {
    let ran = bench.run(arguments);
    assert!(ran.code == 1 && ran.stdout.contains(message), "{message}: {}{}", ran.stdout, ran.stderr);
}

#[test]
fn the_off_tree_is_the_base_and_has_no_runtime() {
    let bench = Bench::python(ENGINE, PROBE);
    std::fs::set_permissions(bench.path("src/engine/core.py"), PermissionsExt::from_mode(0o751)).unwrap();
    bench.succeed(BUILD);
    assert_eq!(bench.read("out/engine/core.py"), ENGINE);
    assert_eq!(bench.path("out/engine/core.py").metadata().unwrap().permissions().mode() & 0o777, 0o751);
    let paths: Vec<_> = contents(&bench.path("out")).into_keys().collect();
    assert_eq!(paths, ["OVERLAY.sha256", "engine", "engine/core.py", "overlay.json"].map(PathBuf::from));
    bench.succeed("verify out --source src");
}

#[test]
fn the_manifest_names_each_hash_and_probe_and_sha256sum_agrees() {
    let bench = Bench::python(ENGINE, &format!("{PROBE}call = \"ops.top_k\"\nphase = \"indexer.topk\""));
    bench.build_on();
    let manifest = bench.manifest("out");
    let probe = json!({"kind": "probe", "phase": "indexer.topk", "file": "engine/core.py", "line": 4, "function": "step"});
    assert_eq!(manifest["probes"], json!([probe]));
    assert_eq!(manifest["files"][0]["base_sha256"], sha256(ENGINE));
    assert_eq!(manifest["files"][0]["output_sha256"], sha256(&bench.read("out/engine/core.py")));
    assert!(bench.read("out/engine/core.py").contains(manifest["overlay"].as_str().unwrap()));
    let checked =
        finish(Command::new("sha256sum").args(["-c", "OVERLAY.sha256"]).current_dir(bench.path("out")));
    assert_eq!((checked.code, checked.stdout.lines().count()), (0, 5));
}

#[test]
fn the_same_inputs_give_the_same_bytes_and_any_other_another_hash() {
    let build = |code: &str, entries: &str| {
        let bench = Bench::python(code, entries);
        bench.build_on();
        (contents(&bench.path("out")), bench.manifest("out")["overlay"].clone())
    };
    let first = build(ENGINE, PROBE);
    assert!(first == build(ENGINE, &format!("# A comment.\r\n{PROBE}")));
    assert_ne!(first.1, build(&format!("{ENGINE}\n"), PROBE).1);
    assert_ne!(first.1, build(ENGINE, &format!("{PROBE}count = 1")).1);
}

#[test]
fn verify_fails_on_a_changed_missing_or_extra_file_and_on_a_changed_base() {
    for (path, content, message) in [
        ("out/engine/core.py", Some(ENGINE), "engine/core.py has changed"),
        ("out/prefill_trace/_native.abi3.so", Some(""), "_native.abi3.so has changed"),
        ("out/prefill_trace/__init__.py", None, "__init__.py is missing"),
        ("out/engine/.hidden.py", Some(""), ".hidden.py is extra"),
        ("out/OVERLAY.sha256", Some(""), "OVERLAY.sha256 or overlay.json has changed"),
        ("out/OVERLAY.sha256", None, "OVERLAY.sha256 is missing"),
        ("out/overlay.json", Some("{"), "overlay.json has changed"),
        ("src/engine/core.py", Some(""), "the base of engine/core.py has changed"),
        ("src/engine/core.py", None, "engine/core.py is missing from"),
    ] {
        let bench = Bench::python(ENGINE, PROBE);
        bench.build_on();
        bench.write("out/engine/__pycache__/core.pyc", "").succeed("verify out --source src");
        content.map_or_else(
            || std::fs::remove_file(bench.path(path)).unwrap(),
            |content| _ = bench.write(path, content),
        );
        assert_fails(&bench, "verify out --source src", message);
    }
}

#[test]
fn verify_sees_through_hashes_that_were_rewritten_to_match_an_edit() {
    for (old, new, message) in [
        ("ops.top_k", "ops.top_p", "does not give its base"),
        ("_prefill_trace.probe((\"step\",))", "contextlib.suppress(ValueError)", "syntax tree"),
        ("probe((\"step\"", "probe((\"stop\"", "the overlay hash is not that of these files"),
    ] {
        let bench = Bench::python(ENGINE, PROBE);
        bench.build_on();
        let code = bench.read("out/engine/core.py");
        let manifest = bench.read("out/overlay.json");
        let forged_code = code.replace(old, new);
        assert_eq!(forged_code.len(), code.len());
        let rehash = |text: &str| text.replace(&sha256(&code), &sha256(&forged_code));
        let sums = rehash(&bench.read("out/OVERLAY.sha256"))
            .replace(&sha256(&manifest), &sha256(&rehash(&manifest)));
        bench
            .write("out/engine/core.py", &forged_code)
            .write("out/overlay.json", rehash(&manifest))
            .write("out/OVERLAY.sha256", sums);
        assert_fails(&bench, "verify out", message);
    }
}

#[test]
fn pins_refuse_any_other_base() {
    let bench = Bench::python(ENGINE, PROBE);
    bench.succeed(BUILD);
    for (number, pins) in ["out/overlay.json", "out/OVERLAY.sha256"].iter().enumerate() {
        bench.write("src/engine/core.py", ENGINE).succeed(&format!("{BUILD}{number} --on --pins {pins}"));
        bench.write("src/engine/core.py", format!("{ENGINE}\n"));
        bench.refuse(&format!("{BUILD}-new --pins {pins}"), &["not the one pinned", "engine/core.py"]);
    }
    bench.write("empty", "").refuse(&format!("{BUILD}-new --pins empty"), &["engine/core.py is not pinned"]);
}

#[test]
fn the_overlay_of_the_first_release_still_verifies_and_pins() {
    let bench = Bench::python(ENGINE, PROBE);
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1");
    std::os::unix::fs::symlink(fixtures.join("overlay"), bench.path("then")).unwrap();
    assert!(bench.succeed("verify then --source src").contains("with 2 probe(s)"));
    bench.succeed(&format!("{BUILD} --pins then/overlay.json"));
}
