//! Traces with known answers.

use serde_json::{Value, json};
use tempfile::TempDir;

const MS: u64 = 1_000_000;

pub fn span(phase: &str, step: u64, event: u64, parent: Option<u64>, start_ms: u64, wall_ms: u64) -> Value {
    json!({"phase": phase, "step": step, "event": event, "parent": parent, "thread": 1,
        "host_start_ns": start_ms * MS, "wall_ms": wall_ms})
}

pub fn with(mut row: Value, keys: Value) -> Value {
    row.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    row
}

pub fn begin(step: u64) -> Value {
    let member =
        json!({"chunk": format!("abc:{}:100:0", step * 100), "prefix_tokens": step * 100, "new_tokens": 100});
    json!({"phase": "chunk.begin", "step": step, "members": [member]})
}

/// Puts the rows between an open and a close row, as rank `rank` of two.
pub fn whole(rank: u64, rows: Vec<Value>) -> Vec<Value> {
    let open = json!({"phase": "trace.open", "format": 1, "run": "r1", "unix_ns": 1000 + rank, "host_start_ns": 0,
        "world_size": 2, "overlay": "aaa", "probes": ["indexer", "moe", "mlp"]});
    let written = rows.iter().filter(|row| row.get("wall_ms").is_some()).count();
    let close = json!({"phase": "trace.close", "written": written, "lost": 0});
    [open].into_iter().chain(rows).chain([close]).map(|row| with(row, json!({"rank": rank}))).collect()
}

/// Four chunks. The indexer takes 10 ms more in each, and rank 1 is 3 ms late for every all-reduce.
pub fn rank(rank: u64) -> Vec<Value> {
    let chunk = |step: u64| {
        let event = step * 3;
        let start = step * 100;
        let indexer_ms = 10 * (step + 1);
        [
            begin(step),
            span("indexer", step, event + 1, Some(event), start, indexer_ms),
            span("collective.all_reduce", step, event + 2, Some(event), start + indexer_ms, 4 - 3 * rank),
            span("chunk.total", step, event, None, start, indexer_ms + 5),
            json!({"phase": "chunk.end", "step": step}),
        ]
    };
    whole(rank, (0..4).flat_map(chunk).collect())
}

pub fn text(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

pub fn folder(files: &[String]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (number, text) in files.iter().enumerate() {
        std::fs::write(folder.path().join(format!("{number}.jsonl")), text).unwrap();
    }
    folder
}

/// A folder with a subfolder for each run.
pub fn planted(runs: &[(&str, testkit::Planted)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    runs.iter().for_each(|(name, run)| run.write(&folder.path().join(name)));
    folder
}
