use std::os::unix::fs::symlink;

use crate::*;

#[test]
fn an_output_that_holds_anything_else() {
    let bench = Bench::python(ENGINE, PROBE);
    std::fs::create_dir(bench.path("out")).unwrap();
    bench.build_on();
    let modified = || bench.path("out/overlay.json").metadata().unwrap().modified().unwrap();
    let first = modified();
    assert!(bench.build_on().starts_with("Already built") && modified() == first);
    bench.refuse(BUILD, &["different output"]);
    bench
        .write("out/notes.txt", "mine")
        .refuse(&format!("{BUILD} --on"), &["different output", "notes.txt is extra"]);
    bench.refuse(&format!("{BUILD}/notes.txt"), &["different output"]);
}

#[test]
fn an_output_inside_a_source() {
    let bench = Bench::python(ENGINE, PROBE);
    symlink("src/engine", bench.path("link")).unwrap();
    symlink("src/not-yet", bench.path("dangling")).unwrap();
    for out in ["src", "src/new/out", "link/out", "link/../out", "absent/../src/out", "dangling"] {
        bench.refuse(&BUILD.replace("--out out", &format!("--out {out}")), &["reference/production"]);
    }
}

#[test]
fn a_missing_source_recipe_or_runtime() {
    let bench = Bench::python(ENGINE, PROBE);
    bench.refuse(&BUILD.replace("src", "absent"), &["source folder absent is missing"]);
    bench.refuse(&BUILD.replace("src", "src/engine"), &["no file `engine/core.py`", "nearest: core.py"]);
    bench.refuse(&BUILD.replace("recipe.toml", "vlm"), &["no built-in recipe `vlm`; use one of vllm"]);
    bench.refuse("build --recipe recipe.toml --source src --out out --on", &["--runtime"]);
    bench.refuse(&format!("{} --on", BUILD.replace("runtime.whl", "recipe.toml")), &["as a wheel"]);
}

#[test]
fn a_recipe_that_is_wrong() {
    let range = |from, to| format!("{PROBE}from = \"{from}\"\nto = \"{to}\"\n");
    let bench = Bench::python(ENGINE, PROBE);
    for (entries, messages) in [
        (
            format!("{PROBE}phse = \"x\""),
            &["recipe.toml line 6", "unknown key `phse`; did you mean `phase`?"][..],
        ),
        (format!("{PROBE}id = \"x\""), &["takes no `id`", "make this a [[request]]"]),
        (PROBE.replace("[[probe]]", "[[request]]"), &["needs an `event`"]),
        (PROBE.replace("[[probe]]", "[[request]]\nevent = \"done\""), &["\"done\" is no event", "finished"]),
        (format!("{PROBE}startup = true"), &["line 3", "takes no `startup`", "make this a [[watch]]"]),
        (
            format!("{PROBE}[[cache]]\nvariable = 'A B'\ndefault = 'a'"),
            &["line 6", "not the name of an environment"],
        ),
        ("[[prob]]".into(), &["line 3", "did you mean `probe`?"]),
        (PROBE.replace("step", "Indexer.foward"), &["line 3", "nearest: Indexer.forward"]),
        (format!("{PROBE}call = \"ops.topk\""), &["no call to `ops.topk`; nearest: ops.top_k"]),
        (
            format!("{PROBE}call = \"ops.*\"\ncount = 1"),
            &["expected 1 match(es), found 2", "core.py:3", "core.py:4"],
        ),
        (format!("{PROBE}requires = \"sizes\""), &["no variable `sizes`; nearest: size"]),
        (range("score", "best"), &["no statement that starts with `score`", "scores = ops.score(batch)"]),
        (range("best", "size"), &["no later statement"]),
        (
            range("size", "scores") + &range("scores", "best"),
            &["overlap at engine/core.py:3 and cannot nest"],
        ),
        (format!("{PROBE}call = \"a\"\nfrom = \"b\""), &["only one of"]),
        (format!("{PROBE}members = \"[]\""), &["a [[probe]] takes no `members`"]),
        (PROBE.replace("probe", "chunk"), &["needs `members`"]),
        (format!("{PROBE}fields = {{ rank = \"1\" }}"), &["`rank` is reserved"]),
        (format!("{PROBE}phase = \"trace.close\""), &["reserved"]),
        (format!("{PROBE}fields = {{ n = \"len(\" }}"), &["`n` is not an expression"]),
        (format!("{PROBE}fields = {{ n = \"1), (2\" }}"), &["`n` is not an expression"]),
        (format!("{PROBE}fields = {{ n = \"(size := 2)\" }}"), &["would change the engine's function"]),
        (PROBE.replace("engine/", "../src/engine/"), &["leaves the source"]),
        (PROBE.replace("engine/", "/"), &["leaves the source"]),
        (format!("{PROBE}{}", PROBE.replace(".py", ".rs")), &["mixes Rust and Python"]),
        (format!("extends = \"recipe.toml\"\n{PROBE}"), &["extends itself"]),
        (format!("{}alternative = \"a\"", PROBE.replace("step", "gone")), &["matches nothing"]),
    ] {
        bench.recipe(&entries).refuse(BUILD, messages);
    }
}

#[test]
fn a_source_file_that_cannot_be_used() {
    let bench = Bench::python(ENGINE, PROBE);
    bench.build_on();
    bench.refuse("build --recipe recipe.toml --source out --out again", &["already instrumented"]);
    for (code, message) in [
        (&b"def step(:\n"[..], "does not parse, at line 1"),
        (b"def step(): return '\xe9'\n", "not UTF-8"),
        (b"import triton\n@triton.jit\ndef step(): pass\n", "triton.jit compiles it from its source"),
        (b"from torch.jit import script as s\n@s\ndef step(): pass\n", "torch.jit.script compiles it"),
        (b"import torch\ndef step(): pass\nfast = torch.jit.script(step)\n", "torch.jit.script compiles it"),
    ] {
        bench.write("src/engine/core.py", code).refuse(&format!("{BUILD}2"), &["engine/core.py", message]);
    }
    bench.write("outside.py", ENGINE);
    std::fs::remove_file(bench.path("src/engine/core.py")).unwrap();
    symlink("../../outside.py", bench.path("src/engine/core.py")).unwrap();
    bench.refuse(&format!("{BUILD}2"), &["leaves the source"]);
}

/// Each shape is tried just inside the limits, where it must not overflow the stack, and far past them.
#[test]
fn nesting_or_size_past_the_limit() {
    let nest = |open: &str, middle: &str, close: &str, count: usize| {
        open.repeat(count) + middle + &close.repeat(count)
    };
    let python = [
        ("(", "1", ")", 190),
        ("-", "1", "", 3900),
        ("", "a", "+a", 3900),
        ("", "a", ".b()", 1900),
        ("lambda a, b: ", "1", "", 1900),
    ];
    let bench = Bench::python(ENGINE, PROBE);
    for (open, middle, close, fits) in python {
        let code = |count| format!("def step(a):\n    return {}\n", nest(open, middle, close, count));
        bench.write("src/engine/core.py", code(fits)).succeed(&format!("{BUILD} --diff"));
        bench.write("src/engine/core.py", code(200_000)).refuse(BUILD, &["nesting is past the limit"]);
    }
    bench.write("src/engine/core.py", "#".repeat(17 << 20)).refuse(BUILD, &["size limit of 16 MiB"]);

    let rust = [
        ("{", "1", "}", 190),
        ("!", "1", "", 3900),
        ("", "1", "+1", 3900),
        ("return ", "1", "", 3900),
        ("|a, b| ", "1", "", 900),
        ("return |a, b| ", "1", "", 900),
        ("- #[a] ", "1", "", 3900),
    ];
    let types = [("A<u8, ", "u8", ">", 1900), ("&", "u8", "", 3900), ("fn() -> ", "u8", "", 1300)];
    bench
        .write("src/Cargo.toml", "[package]\nname = \"engine\"\n")
        .recipe("[[probe]]\nfile = \"lib.rs\"\nfunction = \"step\"\n");
    for (start, shapes) in [("fn step() { x = HERE; }", &rust[..]), ("fn step(x: HERE) {}", &types)] {
        for &(open, middle, close, fits) in shapes {
            let code = |count| start.replace("HERE", &nest(open, middle, close, count));
            bench.write("src/lib.rs", code(fits)).succeed(&format!("{BUILD} --diff"));
            bench.write("src/lib.rs", code(200_000)).refuse(BUILD, &["nesting is past the limit"]);
        }
    }
}

#[test]
fn a_builder_that_is_killed_leaves_no_output_and_the_next_one_cleans_up() {
    let bench = Bench::python(ENGINE.to_owned() + &"#".repeat(1 << 20), PROBE);
    // The file size limit kills it in the middle of a write.
    let script =
        format!("ulimit -c 0; ulimit -f 64; exec {} {BUILD} --on", env!("CARGO_BIN_EXE_overlay-builder"));
    let status = Command::new("sh").args(["-c", &script]).current_dir(bench.path("")).status();
    assert_eq!((status.unwrap().code(), bench.path("out").exists()), (None, false));
    bench.build_on();
    bench.succeed("verify out --source src");
    assert_eq!(bench.path("").read_dir().unwrap().count(), 4);
}
