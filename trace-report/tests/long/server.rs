//! The files that a long-running server leaves, with its rows in the order in which a recorder would write them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use crate::memory_source::Files;

const MS: u64 = 1_000_000;
const START_NS: u64 = 5000 * MS;
const UNIX_START_NS: u64 = 1_800_000_000_000_000_000;
/// Each step has this long, and runs for about half of it.
const STEP_NS: u64 = 400 * MS;
const CHUNK_TOKENS: u64 = 512;

#[derive(Clone, Debug)]
pub struct Server {
    pub seed: u64,
    pub replicas: u64,
    /// In each replica.
    pub ranks: u64,
    pub steps: u64,
    pub segments: u64,
    /// How many of the first segments are gone.
    pub expired: u64,
    pub has_front_end: bool,
    pub longest_prompt_chunks: u64,
    /// For how many steps a request waits in the queue, and decodes, at most.
    pub longest_wait_steps: u64,
    /// By how many steps a chunk's GPU spans may be late.
    pub lateness_steps: u64,
    /// By how many steps all of a chunk's rows may be late, as when several threads write.
    pub disorder_steps: u64,
    pub sample: f64,
    /// Whether it pauses, skips a probe and describes its engine again, far from any file's start.
    pub changes_state: bool,
    /// Whether it has spans of up to a minute that are in no chunk.
    pub has_loose_spans: bool,
    /// This rank's `moe` takes half as long again.
    pub slow_rank: Option<u64>,
    /// These steps stall for a second.
    pub stalls: Vec<u64>,
    /// How many times as long the last chunks take as the first.
    pub drift: f64,
    /// For a second launch.
    pub delay_steps: u64,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            seed: 1,
            replicas: 1,
            ranks: 2,
            steps: 5000,
            segments: 4,
            expired: 0,
            has_front_end: false,
            longest_prompt_chunks: 4,
            longest_wait_steps: 10,
            lateness_steps: 0,
            disorder_steps: 0,
            sample: 1.0,
            changes_state: false,
            has_loose_spans: false,
            slow_rank: None,
            stalls: Vec::new(),
            drift: 1.0,
            delay_steps: 0,
        }
    }
}

/// When a step's time begins.
pub fn time_of_step(step: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(UNIX_START_NS + step * STEP_NS)
}

/// One process's rows, each with the time at which it is written.
#[derive(Default)]
struct Process {
    rank: Option<u64>,
    rows: Vec<(u64, &'static str, String)>,
    events: u64,
    unsampled_chunks: u64,
}

impl Process {
    fn row(&mut self, written_ns: u64, phase: &'static str, keys: String) {
        self.rows.push((written_ns, phase, keys));
    }

    fn span(&mut self, written_ns: u64, phase: &'static str, keys: String) {
        self.row(written_ns, phase, format!(r#"{keys},"event":{},"thread":1"#, self.events));
        self.events += 1;
    }

    fn request(&mut self, at_ns: u64, request: u64, state: &str, prompt_tokens: u64) {
        let keys = format!(
            r#""request":"{request:024x}","state":"{state}","host_start_ns":{at_ns},"prompt_tokens":{prompt_tokens}"#
        );
        self.row(at_ns, "trace.request", keys);
    }

    fn line(&self, phase: &str, keys: &str) -> String {
        let rank = self.rank.map_or(String::new(), |rank| format!(r#""rank":{rank},"#));
        format!("{{\"phase\":\"{phase}\",{rank}{keys}}}\n")
    }
}

impl Server {
    pub fn files(&self) -> Files {
        let mut random = Rng::with_seed(self.seed);
        let mut front_end = Process::default();
        let mut files = Files::new();
        for replica in 0..self.replicas {
            let new = |place| Process { rank: Some(replica * self.ranks + place), ..Process::default() };
            let mut ranks: Vec<_> = (0..self.ranks).map(new).collect();
            self.serve(replica, &mut ranks, &mut front_end, &mut random);
            for mut rank in ranks {
                self.add_state_rows(&mut rank);
                self.write(rank, &mut files);
            }
        }
        if self.has_front_end {
            self.write(front_end, &mut files);
        }
        files
    }

    fn ns(&self, step: u64) -> u64 {
        START_NS + (self.delay_steps + step) * STEP_NS
    }

    fn serve(&self, replica: u64, ranks: &mut [Process], front_end: &mut Process, random: &mut Rng) {
        let mut step = 0;
        while step < self.steps {
            let request = random.u64(..);
            let prompt = random.u64(1..=self.longest_prompt_chunks * CHUNK_TOKENS).max(8);
            let wait_ns = random.u64(..self.longest_wait_steps * STEP_NS).min(step * STEP_NS);
            front_end.request(self.ns(step) - wait_ns, request, "arrived", prompt);
            front_end.request(self.ns(step) - wait_ns + MS, request, "queued", prompt);
            for prefix in (0..prompt).step_by(CHUNK_TOKENS as usize) {
                let new = CHUNK_TOKENS.min(prompt - prefix);
                let batch = format!(
                    r#""decode_tokens":0,"members":[{{"request":"{request:024x}","chunk":"{request:024x}:{prefix}:{new}:0","prefix_tokens":{prefix},"new_tokens":{new}}}]"#
                );
                let ms = (20.0 + new as f64 / 10.0 + (new * prefix) as f64 * 1e-6)
                    * self.drift.powf(step as f64 / self.steps as f64);
                self.run_chunk(step, self.ns(step) + (2 + replica) * MS, &batch, ms, ranks, random);
                step += 1;
            }
            front_end.request(self.ns(step) - MS, request, "first_token", prompt);
            let decoding_ns = random.u64(..self.longest_wait_steps * STEP_NS);
            front_end.request((self.ns(step) + decoding_ns).min(self.end_ns()), request, "finished", prompt);
        }
    }

    fn end_ns(&self) -> u64 {
        self.ns(self.steps + self.longest_prompt_chunks + self.lateness_steps + 5)
    }

    fn run_chunk(
        &self,
        step: u64,
        start_ns: u64,
        batch: &str,
        ms: f64,
        ranks: &mut [Process],
        random: &mut Rng,
    ) {
        let is_sampled = random.f64() < self.sample;
        let stall_ms = if self.stalls.contains(&step) { 1000.0 } else { 0.0 };
        let moe_ms = |rank: &Process| {
            let factor = if rank.rank == self.slow_rank { 1.5 } else { 1.0 };
            stall_ms + ms * factor * (0.98 + 0.04 * random.f64())
        };
        let all_moe_ms: Vec<_> = ranks.iter().map(moe_ms).collect();
        let total_ms = all_moe_ms.iter().copied().fold(0.0, f64::max) + 1.0;
        for (rank, moe_ms) in ranks.iter_mut().zip(all_moe_ms) {
            let times = |after_ms: f64, ms: f64| {
                let on_card_ns = start_ns + (after_ms * 1e6) as u64;
                format!(
                    r#""host_start_ns":{start_ns},"wall_ms":0.5,"cuda_ms":{ms:.4},"cuda_start_ns":{on_card_ns}"#
                )
            };
            let begun_ns = start_ns + random.u64(..=self.disorder_steps) * STEP_NS;
            let done_ns = begun_ns + 2 * MS + random.u64(..=self.lateness_steps) * STEP_NS;
            let evidence = format!(r#""step":{step},"cpu_ms":0.4,"steps_before":0"#);
            if !is_sampled {
                rank.unsampled_chunks += 1;
                let total = times(0.0, total_ms);
                rank.row(
                    start_ns + STEP_NS,
                    "trace.chunk",
                    format!(r#"{evidence},"unsampled":{{{total},{batch}}}"#),
                );
                continue;
            }
            rank.row(begun_ns, "chunk.begin", format!(r#""step":{step},"host_start_ns":{start_ns},{batch}"#));
            let inside = format!(r#""step":{step},"parent":{},"layer":0"#, rank.events + 2);
            rank.span(done_ns, "moe", format!("{inside},{}", times(0.0, moe_ms)));
            let call = times(moe_ms, total_ms - moe_ms);
            rank.span(done_ns, "collective.all_reduce", format!(r#"{inside},{call},"group":"tp""#));
            rank.span(done_ns, "chunk.total", format!(r#""step":{step},{}"#, times(0.0, total_ms)));
            rank.row(done_ns, "trace.chunk", evidence);
            rank.row(begun_ns + MS, "chunk.end", format!(r#""step":{step},"spans":3"#));
            if self.has_loose_spans && step.is_multiple_of(20) {
                let wall_ms = random.u64(..60_000);
                let keys = format!(r#""host_start_ns":{start_ns},"wall_ms":{wall_ms}.0"#);
                rank.span((start_ns + wall_ms * MS).min(self.end_ns()), "kv.transfer", keys);
            }
        }
    }

    fn add_state_rows(&self, rank: &mut Process) {
        rank.row(0, "trace.engine", r#""engine":"toy","token_budget":512"#.into());
        rank.row(self.ns(0), "trace.clock", r#""device":0,"name":"Card","error_ns":9"#.into());
        if self.changes_state {
            let at = |percent: u64| self.steps * percent / 100;
            rank.row(self.ns(at(15)), "trace.skip", r#""probe":"mlp","reason":"graph_capture""#.into());
            rank.row(self.ns(at(35)), "trace.pause", format!(r#""step":{}"#, at(35)));
            rank.row(self.ns(at(35)), "trace.resume", format!(r#""step":{}"#, at(35) + 1));
            rank.row(self.ns(at(83)), "trace.engine", r#""engine":"toy","token_budget":1024"#.into());
            rank.row(self.ns(at(86)), "trace.skip", r#""probe":"rope","reason":"torch_compile""#.into());
        }
    }

    fn write(&self, mut process: Process, files: &mut Files) {
        process.rows.sort_by_key(|(written_ns, ..)| *written_ns);
        let pid = 100 + self.delay_steps + process.rank.map_or(0, |rank| rank + 1);
        let start_ns = self.ns(0);
        let unix_ns = UNIX_START_NS + start_ns - START_NS;
        let mut origin = format!(
            r#""format":1,"run":"toy","pid":{pid},"host":"h","unix_ns":{unix_ns},"host_start_ns":{start_ns},"sample":{}"#,
            self.sample
        );
        let mut stem = format!("requests-p{pid}");
        if let Some(rank) = process.rank {
            stem = format!("prefill-r{rank}-p{pid}");
            let world_size = self.replicas * self.ranks;
            origin += &format!(r#","world_size":{world_size},"groups":{{"dp":{}}}"#, rank / self.ranks);
        }
        let mut spans = 0;
        let mut request_rows = 0;
        let mut states = BTreeMap::new();
        let segments = process.rows.chunks(process.rows.len().div_ceil(self.segments as usize));
        for (rows, segment) in segments.zip(0..) {
            let counts = format!(r#""written":{spans},"lost":0,"pt_request_rows":{request_rows}"#);
            let mut text = process.line("trace.open", &format!(r#"{origin},"segment":{segment},{counts}"#));
            text.extend(states.values().map(String::as_str));
            for (_, phase, keys) in rows {
                let line = process.line(phase, keys);
                text += &line;
                spans += u64::from(keys.contains(r#""event""#));
                request_rows += u64::from(*phase == "trace.request");
                match *phase {
                    "trace.skip" => states.insert(&**keys, line),
                    "trace.engine" | "trace.clock" => states.insert(phase, line),
                    "trace.pause" | "trace.resume" => states.insert("pause", line),
                    _ => None,
                };
            }
            if segment + 1 == self.segments {
                let mut keys = format!(
                    r#""written":{spans},"lost":0,"pt_request_rows":{request_rows},"pt_host_end_ns":{}"#,
                    self.end_ns()
                );
                if process.unsampled_chunks > 0 {
                    keys += &format!(r#","pt_unsampled_chunks":{}"#, process.unsampled_chunks);
                }
                text += &process.line("trace.close", &keys);
            }
            if segment >= self.expired {
                let number = if segment > 0 { format!(".{segment}") } else { String::new() };
                files.insert(format!("{stem}{number}.jsonl"), text.into());
            }
        }
    }
}
