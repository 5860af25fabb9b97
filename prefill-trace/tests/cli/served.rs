//! A made-up server's trace, with a front end and one rank, in which every time is known.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use trace_runtime::__private::request_hash;

use crate::traces::{text, with};

const MS: u64 = 1_000_000;
/// 2026-12-25 03:00:00 UTC, when the made-up machine has been up for an hour.
const UNIX_NS: u64 = 1_798_167_600_000 * MS;
const UPTIME_MS: u64 = 3_600_000;

pub fn hash(id: &str) -> String {
    request_hash("run", None, id)
}

/// Times are in milliseconds after 03:00.
#[derive(Clone, Default)]
pub struct Served {
    pub start_ms: u64,
    pub front_end: Vec<Value>,
    pub rank: Vec<Value>,
    /// Keys for the rank's `trace.close`.
    pub close: Option<Value>,
    next_step: u64,
    end_ms: u64,
}

fn host_ns(ms: u64) -> u64 {
    (UPTIME_MS + ms) * MS
}

impl Served {
    pub fn starting_at(start_ms: u64) -> Self {
        Self { start_ms, ..Self::default() }
    }

    pub fn event(&mut self, ms: u64, id: &str, state: &str, keys: Value) -> &mut Self {
        let row = json!({"phase": "trace.request", "request": hash(id), "state": state, "host_start_ns": host_ns(ms)});
        self.front_end.push(with(row, keys));
        self.end_ms = self.end_ms.max(ms);
        self
    }

    pub fn events(&mut self, id: &str, events: &[(u64, &str)]) -> &mut Self {
        for &(ms, state) in events {
            self.event(ms, id, state, json!({}));
        }
        self
    }

    /// It is queued 4 ms later, and its client knows it as `client-ID`.
    pub fn arrive(&mut self, ms: u64, id: &str, prompt_tokens: u64) -> &mut Self {
        self.event(ms, id, "arrived", json!({"aliases": [hash(&format!("client-{id}"))]}));
        self.event(ms + 4, id, "queued", json!({"prompt_tokens": prompt_tokens}))
    }

    /// Members are an id, a prefix and new tokens.
    pub fn chunk(&mut self, start_ms: u64, end_ms: u64, members: &[(&str, u64, u64)]) -> &mut Self {
        let step = self.next_step;
        let member = |&(id, prefix, new): &(&str, u64, u64)| {
            json!({"request": hash(id), "chunk": format!("{}:{prefix}:{new}:{step}", hash(id)),
                "prefix_tokens": prefix, "new_tokens": new})
        };
        let members: Vec<_> = members.iter().map(member).collect();
        let start_ns = host_ns(start_ms);
        self.rank.extend([
            json!({"phase": "chunk.begin", "step": step, "host_start_ns": start_ns, "members": members}),
            json!({"phase": "chunk.total", "step": step, "event": step, "host_start_ns": start_ns,
                "wall_ms": end_ms - start_ms}),
            json!({"phase": "chunk.end", "step": step, "spans": 1}),
        ]);
        self.next_step += 1;
        self.end_ms = self.end_ms.max(end_ms);
        self
    }

    /// A chunk that ran, and was not sampled.
    pub fn skip_chunk(&mut self) -> &mut Self {
        self.next_step += 1;
        self.close = Some(json!({"pt_unsampled_chunks": 1}));
        self
    }

    fn file(&self, pid: u64, rows: &[Value], close: Value) -> Vec<Value> {
        let open = json!({"phase": "trace.open", "format": 1, "run": "run", "pid": pid, "host": "node",
            "pt_boot": "boot", "pt_lineage": [format!("{pid}:1")],
            "unix_ns": UNIX_NS + self.start_ms * MS, "host_start_ns": host_ns(self.start_ms)});
        let count = |phase| rows.iter().filter(|row| row["phase"] == phase).count();
        let totals = json!({"phase": "trace.close", "written": count("chunk.total"), "lost": 0,
            "pt_request_rows": count("trace.request"), "pt_host_end_ns": host_ns(self.end_ms + 100)});
        [&[open], rows, &[with(totals, close)]].concat()
    }

    pub fn write(&self, folder: &Path) {
        let pid = 10 + 2 * self.start_ms;
        let rank = self.file(pid, &self.rank, self.close.clone().unwrap_or(json!({})));
        let rank: Vec<_> = rank.into_iter().map(|row| with(row, json!({"rank": 0}))).collect();
        std::fs::write(folder.join(format!("prefill-r0-p{pid}.jsonl")), text(&rank)).unwrap();
        if !self.front_end.is_empty() {
            let front_end = text(&self.file(pid + 1, &self.front_end, json!({})));
            std::fs::write(folder.join(format!("requests-p{}.jsonl", pid + 1)), front_end).unwrap();
        }
    }

    pub fn folder(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        self.write(folder.path());
        folder
    }

    /// A short prompt waits behind two long ones, of which the second is half cached.
    pub fn blocked(start_ms: u64) -> Self {
        let at = |ms| start_ms + ms;
        let mut server = Self::starting_at(start_ms);
        server.arrive(at(0), "first", 2000).arrive(at(10), "second", 3000).arrive(at(100), "short", 20);
        server.chunk(at(10), at(510), &[("first", 0, 1000)]).chunk(
            at(512),
            at(1112),
            &[("first", 1000, 1000)],
        );
        server.chunk(at(1114), at(1814), &[("second", 1500, 1000)]);
        server.chunk(at(1820), at(1940), &[("second", 2500, 500), ("short", 0, 20)]);
        server.events("first", &[(at(1120), "first_token"), (at(1130), "finished")]);
        server.event(at(1949), "second", "first_token", json!({"cached_tokens": 1500}));
        server.events("second", &[(at(1990), "finished")]);
        server.events("short", &[(at(1949), "first_token"), (at(2000), "finished")]);
        server
    }
}
