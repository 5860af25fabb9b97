//! What was run, in `report`, `runs` and `diff`.

use serde_json::{Value, json};

use crate::served::Served;
use crate::traces::with;
use crate::{run, screen};

fn engine() -> Value {
    json!({"phase": "trace.engine", "engine": "vllm", "version": "0.35.0", "model": "org/model",
        "parallel": {"tp": 8, "pp": 1}, "token_budget": 8192})
}

fn described(engine: Value, card: &str) -> Served {
    let mut server = Served::blocked(0);
    server.rank.splice(0..0, [engine, json!({"phase": "trace.clock", "device": 0, "name": card})]);
    server
}

#[test]
fn report_and_runs_name_what_was_run() {
    let folder = described(engine(), "H200").folder();
    let expected = json!({"engine": "vllm", "version": "0.35.0", "model": "org/model",
        "parallel": {"tp": 8, "pp": 1}, "token_budget": 8192, "card": "H200"});
    assert_eq!(run(folder.path(), "report . --json").json()["setup"], expected);
    assert!(screen(folder.path(), "report .").contains("Setup: vllm 0.35.0, model"));
    let listed = &run(folder.path(), "runs . --json").json()["runs"][0];
    assert_eq!([&listed["engine"], &listed["model"]], ["vllm", "org/model"]);
    assert!(screen(folder.path(), "runs .").contains("vllm"));
}

#[test]
fn diff_names_what_changed_and_takes_silence_for_no_change() {
    let base = described(engine(), "H200").folder();
    let changed = json!({"version": null, "token_budget": 2048, "parallel": {"tp": 4, "pp": 1}});
    let new = described(with(engine(), changed), "B200").folder();
    let command = format!("diff . {}", new.path().display());
    assert_eq!(
        run(base.path(), &format!("{command} --json")).json()["setup_changes"],
        json!([
            {"setting": "token_budget", "base": "8192", "new": "2048"},
            {"setting": "card", "base": "H200", "new": "B200"},
            {"setting": "tp", "base": "8", "new": "4"},
        ])
    );
    assert!(screen(base.path(), &command).contains("token_budget: from 8192 to 2048"));
}
