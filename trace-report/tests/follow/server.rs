//! A made-up server that writes its trace bit by bit, in segments, as the recorder does.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

const MS: u64 = 1_000_000;
const UNIX_NS: u64 = 1_700_000_000_000 * MS;
const SEGMENTS_KEPT: u64 = 3;

struct Process {
    rank: Option<u32>,
    open: Value,
    segment: u64,
    /// Its rows since the last flush.
    text: String,
    /// It holds a lock, as a live process does.
    file: Option<File>,
    events: u64,
}

pub struct Server {
    folder: TempDir,
    /// The front end comes first.
    processes: Vec<Process>,
    pub segment_bytes: u64,
    pub now_ms: u64,
    step: u64,
}

impl Server {
    /// `open` has more keys for the ranks' `trace.open`.
    pub fn new(ranks: u32, open: Value) -> Self {
        let process = |rank: Option<u32>| {
            let pid = rank.map_or(1, |rank| rank + 2);
            let mut row = json!({"phase": "trace.open", "format": 1, "run": "run", "pid": pid, "host": "node",
                "pt_boot": "boot", "pt_lineage": [format!("{pid}:1"), "0:0"], "unix_ns": UNIX_NS, "host_start_ns": MS});
            if rank.is_some() {
                row["rank"] = rank.into();
                row.as_object_mut().unwrap().extend(open.as_object().unwrap().clone());
            }
            Process { rank, open: row, segment: 0, text: String::new(), file: None, events: 0 }
        };
        let processes = [None].into_iter().chain((0..ranks).map(Some)).map(process).collect();
        let server = Self {
            folder: TempDir::new().unwrap(),
            processes,
            segment_bytes: u64::MAX,
            now_ms: 1000,
            step: 0,
        };
        std::fs::create_dir(server.live()).unwrap();
        std::fs::create_dir(server.archive()).unwrap();
        server
    }

    /// The folder in which segments expire.
    pub fn live(&self) -> PathBuf {
        self.folder.path().join("live")
    }

    /// The one in which they do not.
    pub fn archive(&self) -> PathBuf {
        self.folder.path().join("archive")
    }

    pub fn event(&mut self, id: &str, state: &str) {
        self.now_ms += 1;
        let row = json!({"phase": "trace.request", "request": id, "state": state, "host_start_ns": self.now_ms * MS});
        self.processes[0].text += &format!("{row}\n");
    }

    pub fn arrive(&mut self, id: &str) {
        self.event(id, "arrived");
        self.event(id, "queued");
    }

    /// A quarter of it is `attention`, and half is `mlp`. Each rank ends a millisecond after the one before.
    pub fn chunk(&mut self, id: &str, prefix: u64, ms: u64) {
        let step = self.step;
        let start_ns = (self.now_ms + 1) * MS;
        let member = json!({"request": id, "chunk": format!("{id}:{prefix}:8:{step}"), "prefix_tokens": prefix,
            "new_tokens": 8});
        for process in &mut self.processes[1..] {
            let rank = process.rank.unwrap();
            let total = process.events;
            process.events += 3;
            let span = |phase, event, start_ns, wall_ms: f64| {
                json!({"phase": phase, "rank": rank, "step": step, "event": event,
                    "parent": (event != total).then_some(total), "host_start_ns": start_ns, "wall_ms": wall_ms})
            };
            let rows = [
                json!({"phase": "chunk.begin", "rank": rank, "step": step, "host_start_ns": start_ns, "members": [member]}),
                span("attention", total + 1, start_ns, ms as f64 / 4.0),
                span("mlp", total + 2, start_ns + ms * MS / 4, ms as f64 / 2.0),
                span("chunk.total", total, start_ns, (ms + u64::from(rank)) as f64),
                json!({"phase": "chunk.end", "rank": rank, "step": step, "spans": 3}),
            ];
            process.text.extend(rows.map(|row| format!("{row}\n")));
        }
        self.step += 1;
        self.now_ms += ms + self.processes.len() as u64;
    }

    pub fn serve(&mut self, id: &str, ms: u64) {
        self.arrive(id);
        self.chunk(id, 0, ms);
        self.event(id, "first_token");
        self.event(id, "finished");
    }

    /// Every rank says that it is idle, and all rows are written.
    pub fn flush(&mut self) {
        let (live, archive) = (self.live(), self.archive());
        for process in &mut self.processes {
            let idle = json!({"phase": "trace.idle", "rank": process.rank, "written": process.events, "lost": 0,
                "pt_host_end_ns": self.now_ms * MS});
            process.text += &format!("{idle}\n");
            process.flush(&live, &archive, self.segment_bytes);
        }
    }

    /// The recorder does this to files that have no work in them yet.
    pub fn start_files_again(&mut self) {
        for folder in [self.live(), self.archive()] {
            folder.read_dir().unwrap().for_each(|file| std::fs::remove_file(file.unwrap().path()).unwrap());
        }
        for process in &mut self.processes {
            process.file = None;
            process.open["probes"] = json!(["attention", "mlp"]);
        }
    }

    /// Its processes let go of their files.
    pub fn kill(&mut self) {
        self.processes.iter_mut().for_each(|process| process.file = None);
    }
}

impl Process {
    fn name(&self, segment: u64) -> String {
        let stem = self.rank.map_or("requests".into(), |rank| format!("prefill-r{rank}"));
        format!("{stem}-p1.{segment}.jsonl")
    }

    fn flush(&mut self, live: &Path, archive: &Path, segment_bytes: u64) {
        if self.file.take_if(|file| file.metadata().unwrap().len() > segment_bytes).is_some() {
            self.segment += 1;
            if let Some(expired) = self.segment.checked_sub(SEGMENTS_KEPT) {
                std::fs::remove_file(live.join(self.name(expired))).unwrap();
            }
        }
        if self.file.is_none() {
            let name = self.name(self.segment);
            let mut file = File::create(live.join(&name)).unwrap();
            hold(&file);
            std::fs::hard_link(live.join(&name), archive.join(&name)).unwrap();
            self.open["segment"] = self.segment.into();
            writeln!(file, "{}", self.open).unwrap();
            self.file = Some(file);
        }
        self.file.as_ref().unwrap().write_all(std::mem::take(&mut self.text).as_bytes()).unwrap();
    }
}

fn hold(file: &File) {
    // SAFETY: zeros are a valid `flock`, which covers the whole file.
    let outcome = unsafe {
        let lock = libc::flock { l_type: libc::F_WRLCK as _, ..std::mem::zeroed() };
        libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &lock)
    };
    assert_eq!(outcome, 0);
}
