//! Builds and runs small Rust engines through their on trees.

use serde_json::json;
use testkit::Trace;

use crate::*;

const BUILD_RUST: &str = "build --recipe recipe.toml --source src --out out --on";

/// Runs `app`, with warnings denied. The tests share a target folder, so they take turns.
fn run_app(bench: &Bench, arguments: &[&str]) -> (String, Trace) {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    let mut cargo = Command::new(env!("CARGO"));
    let traces = TempDir::new().unwrap();
    // Our own lock file keeps the runtime's dependencies to versions that are already downloaded.
    bench.write("app/Cargo.lock", include_str!("../../../Cargo.lock"));
    cargo.args(["run", "--quiet", "--offline"]).args(arguments).current_dir(bench.path("app"));
    cargo
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("engines"))
        .env("RUSTFLAGS", "-D warnings");
    let ran = finish(cargo.env("PREFILL_TRACE", "1").env("PREFILL_TRACE_DIR", traces.path()));
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    (ran.stdout, Trace::read(traces.path()))
}

fn package(name: &str, rest: &str) -> String {
    format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\n{rest}\n")
}

fn write_app(bench: &Bench, dependencies: &str, main: &str) {
    bench.write(
        "app/Cargo.toml",
        package("app", &format!("edition = \"2024\"\n[dependencies]\n{dependencies}")),
    );
    bench.write("app/src/main.rs", format!("fn main() {{ {main} }}"));
}

const PATCH: [&str; 2] = ["--config", "../out/.prefill-trace/patch.toml"];

const LIBRARY: &str = "\u{feff}#![no_std]\r
#![forbid(unsafe_code)] // é\r
pub struct Engine(pub usize);\r
impl Engine {\r
    /// Steps.\r
    #[inline] pub fn step(&self, sizes: &[usize]) -> Result<(usize, u32), ()> {\r
        let mut total = 0;\r
        for &size in sizes {\r
            let prefix = total;\r
            let pieces = plan(size);\r
            total += check(pieces[0])? + pieces[1];\r
            if total < prefix { return Err(()); }\r
        }\r
        Ok((total, line!()))\r
    }\r
}\r
fn plan(size: usize) -> [usize; 2] { if size == 0 { return [0; 2]; } [size - half(size), half(size)] }\r
fn check(size: usize) -> Result<usize, ()> { if size > 0 { Ok(size) } else { Err(()) } }\r
const fn half(size: usize) -> usize { size / 2 }";

const EVERY_ANCHOR: &str = r#"
    [[chunk]]
    file = "src/lib.rs"
    function = "Engine::step"
    after = "prefix"
    when = "size != 99"
    members = """[trace_runtime::Member::prefill("A", prefix, // why
        size)]"""
    groups = { tp = "self.0" }
    [[probe]]
    file = "src/**/*.rs"
    function = "*"
    [[probe]]
    file = "src/lib.rs"
    function = "Engine::step"
    from = "let pieces"
    to = "total +="
    phase = "range"
    fields = { layer = "self.0" }
    [[probe]]
    file = "src/lib.rs"
    function = "Engine::step"
    call = "check"
    phase = "call"
    [[note]]
    file = "src/lib.rs"
    function = "plan"
    phase = "piece"
    each = "(number, rows) in result.iter().enumerate()"
    when = "*rows > 0"
    fields = { number = "number", rows = "rows" }
    [[note]]
    file = "src/lib.rs"
    function = "Engine::step"
    after = "pieces"
    phase = "planned"
    fields = { first = "pieces[0]" }
    [[engine]]
    file = "src/lib.rs"
    function = "Engine::step"
    when = "sizes.len() == 1"
    version = 'env!("CARGO_PKG_VERSION")'
    token_budget = "sizes[0]"
    parallel = { tp = "self.0" }
    [[request]]
    file = "src/lib.rs"
    function = "Engine::step"
    event = "arrived"
    each = "size in sizes"
    when = "*size > 4"
    id = "size"
    aliases = '["one", "other"]'
    traceparent = 'Some("none")'
    seconds_ago = "0.5"
    [[request]]
    file = "src/lib.rs"
    function = "Engine::step"
    after = "pieces"
    event = "queued"
    id = "size"
    prompt_tokens = "size"
    [[request]]
    file = "src/lib.rs"
    function = "Engine::step"
    from = "Ok((total"
    event = "finished"
    id = "sizes[0]"
"#;

#[test]
fn every_kind_of_probe_works_as_a_patch_in_every_edition_without_std_or_unsafe() {
    for edition in ["2015", "2018", "2021", "2024"] {
        let bench = Bench::empty();
        bench
            .write("src/Cargo.toml", package("engine", &format!("edition = \"{edition}\"")))
            .write("src/src/lib.rs", LIBRARY);
        bench.recipe(EVERY_ANCHOR).succeed(BUILD_RUST);
        write_app(
            &bench,
            "engine = \"1\"",
            "print!(\"{:?}\", [&[5, 4][..], &[99], &[0]].map(|sizes| engine::Engine(3).step(sizes)));",
        );
        let (output, trace) = run_app(&bench, &PATCH);
        assert_eq!(output, "[Ok((9, 14)), Ok((99, 14)), Err(())]");
        for phase in ["chunk.total", "range", "call", "check"] {
            assert_eq!(trace.column(phase, "failed"), json!([null, null, true]), "{phase}");
        }
        assert_eq!(
            [trace.column("piece", "rows"), trace.column("planned", "first")],
            [json!([3, 2, 2, 2]), json!([3, 2, 0])]
        );
        assert_eq!(
            (trace.column("check", "parent"), trace.column("check", "layer")),
            (trace.column("call", "event"), json!([3, 3, 3]))
        );
        let of_state =
            |state| trace.all("trace.request").into_iter().filter(move |row| row["state"] == state);
        assert_eq!(["arrived", "queued", "finished"].map(|state| of_state(state).count()), [2, 4, 2]);
        assert!(of_state("arrived").all(|row| row["aliases"][1].is_string()));
        assert_eq!(Vec::from_iter(of_state("queued").map(|row| &row["prompt_tokens"])), [5, 4, 99, 0]);
        let engine = trace.all("trace.engine")[0];
        assert_eq!(
            json!([engine["engine"], engine["version"], engine["token_budget"], engine["parallel"]]),
            json!(["engine", "1.0.0", 99, {"tp": 3}])
        );
        // The first arrival came before the process was a rank, and is in a file of its own.
        let open = trace.all("trace.open").into_iter().find(|open| open["rank"] == 0).unwrap();
        assert_eq!(
            [&open["overlay"], &open["groups"]],
            [&bench.manifest("out")["overlay"], &json!({"tp": 3})]
        );
        assert_eq!(
            open["probes"],
            json!(["Engine::step", "call", "check", "piece", "plan", "planned", "range"])
        );
        bench.succeed("verify out --source src");
    }
}

/// A workspace whose `engine` calls `kernels`, which already uses the recorder.
fn workspace() -> Bench {
    let bench = Bench::empty();
    let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("trace-runtime");
    let root = format!(
        "[workspace]\nmembers = [\"crates/*\"]\nresolver = \"2\"\n[workspace.package]\nedition = \"2021\"\n[workspace.lints.rust]\n\
         unsafe_code = \"forbid\"\n[workspace.dependencies]\nkernels = {{ path = \"crates/kernels\", version = \"1\" }}\n\
         trace-runtime = {{ path = {runtime:?} }}\n"
    );
    let member = |name, dependency| {
        package(
            name,
            &format!(
                "edition.workspace = true\n[lints]\nworkspace = true\n[dependencies]\n{dependency}.workspace = true"
            ),
        )
    };
    bench.write("src/Cargo.toml", root).write("src/target/debug/old", "").write("src/.git/HEAD", "");
    bench.write("src/crates/engine/Cargo.toml", member("engine", "kernels"));
    bench.write("src/crates/engine/src/lib.rs", "pub fn step() { kernels::own(); kernels::probed() }");
    bench.write("src/crates/kernels/Cargo.toml", member("kernels", "trace-runtime"));
    bench.write(
        "src/crates/kernels/src/lib.rs",
        "#[trace_runtime::trace_execution] pub fn own() {}\npub fn probed() {}",
    );
    write_app(
        &bench,
        &format!("engine = \"1\"\ntrace-runtime = {{ path = {runtime:?} }}"),
        "let _chunk = trace_runtime::chunk([trace_runtime::Member::unnamed(0, 8)]); engine::step();",
    );
    bench
}

#[test]
fn the_crates_of_a_workspace_and_the_program_share_one_recorder() {
    let bench = workspace();
    bench.recipe("[[probe]]\nfile = \"crates/*/src/*.rs\"\nfunction = \"*\"").succeed(BUILD_RUST);
    let (_, trace) = run_app(&bench, &PATCH);
    assert_eq!(
        [&trace.one("own")["parent"], &trace.one("probed")["parent"]],
        [&trace.one("step")["event"]; 2]
    );
    assert!(
        trace.accounts() == (4, 0) && !bench.path("out/target").exists() && !bench.path("out/.git").exists()
    );
    bench.write("src/crates/engine/src/new.rs", "");
    assert!(
        bench.run("verify out --source src").stdout.contains("the base has gained crates/engine/src/new.rs")
    );
}

#[test]
fn a_member_that_is_copied_alone_keeps_what_it_inherits() {
    let bench = workspace();
    bench.recipe("[[probe]]\nfile = \"src/lib.rs\"\nfunction = \"step\"");
    bench.succeed(&BUILD_RUST.replace("--source src", "--source src/crates/engine"));
    let (_, trace) = run_app(&bench, &PATCH);
    assert_eq!(trace.one("own")["parent"], trace.one("step")["event"]);
    bench.succeed("verify out --source src/crates/engine");
}

#[test]
fn a_rust_probe_that_cannot_work_is_refused() {
    let bench = Bench::empty();
    let code = "#!/usr/bin/env run\nconst fn fixed() {}\nasync fn wait() { let a = other().await; let b = || { let c = 1; }; }";
    bench.write("src/Cargo.toml", package("engine", "")).write("src/lib.rs", code);
    for (kind, keys, message) in [
        ("probe", "function = 'fixed'", "lib.rs:2 fixed cannot take a probe: a const fn"),
        ("probe", "function = 'wait'\ncall = 'other'", "`.await`"),
        ("probe", "function = 'wait'\nfrom = 'let a'", "`.await`"),
        ("chunk", "function = 'wait'\nafter = 'c'\nmembers = '[]'", "in a closure"),
    ] {
        bench.recipe(&format!("[[{kind}]]\nfile = 'lib.rs'\n{keys}")).refuse(BUILD_RUST, &[message]);
    }
    bench.recipe("[[probe]]\nfile = 'lib.rs'\nfunction = '*'").succeed(BUILD_RUST);
    assert!(
        bench
            .read("out/lib.rs")
            .contains("{}\n#[trace_runtime::__private::overlay::trace_execution(phase = \"wait\")] async fn")
    );
    bench.refuse("build --recipe recipe.toml --source out --out again", &["already instrumented"]);
    bench
        .write("src/Cargo.toml", package("other", ""))
        .refuse(&format!("{BUILD_RUST} --diff"), &["for the crate engine, but the source has other"]);
}
