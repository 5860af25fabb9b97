//! Writes a job's trace chunk by chunk, on the host's clock, with exact times.

use std::path::Path;

use serde_json::{Value, json};

use crate::traces::{text, with};

/// A phase and its milliseconds. One with no name is time with no probe.
pub type Work<'a> = &'a [(&'a str, f64)];

pub struct Rank {
    number: usize,
    rows: Vec<Value>,
    pub now_ms: f64,
    steps: u64,
    events: u64,
}

impl Rank {
    pub fn new(number: usize, groups: Value) -> Self {
        let open = json!({"phase": "trace.open", "format": 1, "run": "job", "host": "h", "unix_ns": 1_800_000_000_000_000_000u64,
            "host_start_ns": 0, "groups": groups});
        Self { number, rows: vec![open], now_ms: 1.0, steps: 0, events: 0 }
    }

    pub fn alone() -> Self {
        Self::new(0, json!({}))
    }

    pub fn chunk(&mut self, request: usize, prefix: u64, new: u64, work: Work<'_>) {
        let step = self.steps;
        let member = json!({"request": format!("{request:024x}"), "chunk": format!("{request}:{prefix}:{new}:0"),
            "prefix_tokens": prefix, "new_tokens": new});
        self.rows.push(json!({"phase": "chunk.begin", "step": step, "members": [member]}));
        let (total, start_ms) = (self.events, self.now_ms);
        let span = |phase: &str, event: u64, start_ms: f64, ms: f64| json!({"phase": phase, "step": step, "event": event, "thread": 1, "host_start_ns": (start_ms * 1e6) as u64, "wall_ms": ms});
        self.events += 1;
        for &(phase, ms) in work {
            if !phase.is_empty() {
                self.rows.push(with(span(phase, self.events, self.now_ms, ms), json!({"parent": total})));
                self.events += 1;
            }
            self.now_ms += ms;
        }
        self.rows.push(span("chunk.total", total, start_ms, self.now_ms - start_ms));
        self.rows.push(json!({"phase": "chunk.end", "step": step}));
        self.steps += 1;
    }

    pub fn write(self, folder: &Path) {
        let close = json!({"phase": "trace.close", "written": self.events, "lost": 0});
        let rows = self.rows.into_iter().chain([close]).map(|row| with(row, json!({"rank": self.number})));
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(
            folder.join(format!("prefill-r{}-p1.jsonl", self.number)),
            text(&Vec::from_iter(rows)),
        )
        .unwrap();
    }
}

/// One prompt of 24 chunks through stages that take these times.
pub fn pipeline(folder: &Path, stage_ms: &[f64], overlaps: bool) {
    let mut ranks = Vec::from_iter((0..stage_ms.len()).map(|stage| Rank::new(stage, json!({"pp": stage}))));
    let mut done_ms = 0.0;
    for step in 0..24 {
        let mut ready_ms = if overlaps { 0.0 } else { done_ms };
        for (rank, ms) in ranks.iter_mut().zip(stage_ms) {
            rank.now_ms = rank.now_ms.max(ready_ms);
            rank.chunk(0, step * 4096, 4096, &[("attention", *ms)]);
            ready_ms = rank.now_ms;
        }
        done_ms = ready_ms;
    }
    ranks.into_iter().for_each(|rank| rank.write(folder));
}

/// Within 1% of 1, and the same in every run.
pub fn jitter(number: u64) -> f64 {
    0.99 + 0.02 * (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as f64 / (1 << 24) as f64
}
