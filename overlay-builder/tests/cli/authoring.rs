use serde_json::json;

use crate::*;

#[test]
fn scan_lists_what_a_probe_could_name() {
    let bench = Bench::python(ENGINE, PROBE);
    bench.write("src/broken.py", "def (").write(
        "src/lib.rs",
        "mod m { impl Tr for A<u8> { const fn f(&self) { self.a[0].b(1)?.c(); g(); g(); } } }",
    );
    let ran = bench.run("scan --source src");
    let expected = "engine/core.py:1  step\n    len\n    ops.score\n    ops.top_k\nengine/core.py:8  Indexer.forward\n    step\n\
        lib.rs:1  m::A::f  (takes no probe: a const fn may run at compile time; probe its caller)\n    g  (2 calls)\n    \
        self.a[].b\n    self.a[].b().c\n";
    assert_eq!(ran.stdout, expected);
    assert!(ran.stderr.contains("broken.py") && ran.code == 0);
    assert_eq!(bench.succeed("scan --source src top*k"), "engine/core.py:1  step\n    ops.top_k\n");
}

#[test]
fn diff_shows_the_edits_and_writes_nothing() {
    let bench = Bench::python(ENGINE, PROBE);
    let diff = bench.succeed(&format!("{BUILD} --diff"));
    assert!(diff.starts_with("--- a/engine/core.py\n+++ b/engine/core.py\n"));
    assert!(
        diff.contains("\n+    with _prefill_trace.compiled_away(\"step\") if ")
            && !bench.path("out").exists()
    );
}

#[test]
fn recipes_lists_and_prints_the_built_in_ones() {
    let bench = Bench::empty();
    let names: Vec<_> = bench.succeed("recipes").lines().map(|line| line[..14].trim().to_owned()).collect();
    assert_eq!(names, ["candle-llama", "mistralrs", "sglang", "torch", "transformers", "vllm"]);
    assert!(bench.succeed("recipes vllm").starts_with("name = \"vllm\""));
}

#[test]
fn globs_alternatives_optional_entries_extends_and_layered_sources_work_together() {
    let parent = r#"
        [[probe]]
        file = ["engine/old.py", "engine/core.py"]
        function = ["old_step", "step"]
        call = ["ops.topk", "ops.top_k"]
        count = 1
        phase = "topk"
        [[probe]]
        file = "engine/gone.py"
        function = "gone"
        optional = true
        [[probe]]
        file = "engine/core.py"
        function = "step"
        requires = "old_batch"
        alternative = "step"
        phase = "old"
        [[probe]]
        file = "engine/core.py"
        function = "step"
        requires = "batch"
        alternative = "step"
        phase = "new"
    "#;
    let bench = Bench::python(ENGINE, parent);
    bench.write(
        "patched/engine/other.py",
        "import numba\ndef added(): pass\n@numba.njit(cache=True)\ndef kernel(): pass\n",
    );
    bench.write(
        "recipes/child.toml",
        "name = \"child\"\nextends = \"../recipe.toml\"\n[[probe]]\nfile = \"**/o*.py\"\nfunction = \"*\"",
    );
    let ran = bench.run("build --recipe recipes/child.toml --source src --source patched --runtime runtime.whl --out out --on");
    assert!(
        ran.stderr.contains("optional") && ran.stderr.contains("PREFILL_TRACE_SCOPE=all"),
        "{}",
        ran.stderr
    );
    let phases: Vec<_> = bench.manifest("out")["probes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|probe| probe["phase"].clone())
        .collect();
    assert_eq!(json!(phases), json!(["new", "topk", "added"]));
    bench.succeed("verify out --source src --source patched");
}

#[test]
fn a_recipe_gives_the_same_overlay_however_it_was_saved() {
    let clean = format!("name = \"test\"\npackage = \"engine\"\n{PROBE}count = 1\nphase = \"é\"\n");
    let reordered = "\npackage = 'engine'\n\nname = 'test'\n[[probe]]\nphase = 'é'\ncount = 1.0\nfunction = 'step'\nfile = 'engine/core.py'";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let saved = [
        clean.into(),
        reordered.into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
    ];
    let hashes = saved.map(|bytes: Vec<u8>| {
        let bench = Bench::python(ENGINE, "");
        bench.write("recipe.toml", bytes).build_on();
        bench.manifest("out")["overlay"].take()
    });
    assert!(hashes.iter().all(|hash| *hash == hashes[0]), "{hashes:?}");
}

#[test]
fn it_has_a_version_and_completions() {
    let bench = Bench::empty();
    assert_eq!(bench.succeed("--version"), concat!("overlay-builder ", env!("CARGO_PKG_VERSION"), "\n"));
    assert!(bench.succeed("completions bash").contains("--pins"));
}
