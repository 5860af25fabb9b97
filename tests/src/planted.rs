//! Noisy traces of a made-up server, with known costs.

use std::fmt::Write;
use std::path::Path;

use fastrand::Rng;

/// Each layer runs `indexer`, `mlp` and any extra phases, and then an all-reduce.
#[derive(Clone)]
pub struct Planted {
    pub seed: u64,
    pub ranks: usize,
    pub layers: u64,
    pub chunks: u64,
    pub extra_phases: usize,
    /// Prompts have between half this many tokens and this many.
    pub prompt_tokens: u64,
    /// The standard deviation of each span's relative noise.
    pub noise: f64,
    /// The same for a factor that all spans share, and that lasts for some ten chunks.
    pub drift: f64,
    /// The share of chunks in which one `indexer` span takes 20 times as long.
    pub spikes: f64,
    /// A factor on a span's time, from its phase, rank, layer, step and prefix.
    pub slowdown: fn(&str, usize, u64, u64, u64) -> f64,
    /// Whether times are on the GPU's clock, with the host well ahead.
    pub on_gpu: bool,
}

impl Default for Planted {
    fn default() -> Self {
        Self {
            seed: 1,
            ranks: 2,
            layers: 4,
            chunks: 120,
            extra_phases: 0,
            prompt_tokens: 100_000,
            noise: 0.05,
            drift: 0.0,
            spikes: 0.0,
            slowdown: |_, _, _, _, _| 1.0,
            on_gpu: false,
        }
    }
}

fn normal(random: &mut Rng) -> f64 {
    (0..12).map(|_| random.f64()).sum::<f64>() - 6.0
}

struct Rank {
    text: String,
    number: usize,
    now_ms: f64,
    events: u64,
    on_gpu: bool,
}

impl Rank {
    /// Each rank is on its own host, with its own idea of the time.
    fn ns(&self, ms: f64) -> u64 {
        (self.number as u64 + 1) * 7_000_000_000_000 + (ms * 1e6).round() as u64
    }

    fn row(&mut self, phase: &str, keys: std::fmt::Arguments<'_>) {
        writeln!(self.text, r#"{{"phase":"{phase}","rank":{},{keys}}}"#, self.number).unwrap();
    }

    fn open(&mut self) -> (u64, f64) {
        self.events += 1;
        (self.events - 1, self.now_ms)
    }

    fn close(&mut self, phase: &str, (event, start_ms): (u64, f64), keys: std::fmt::Arguments<'_>) {
        let ms = self.now_ms - start_ms;
        let start_ns = self.ns(start_ms);
        let times = match self.on_gpu {
            true => format!(
                r#"{},"wall_ms":{:.6},"cuda_ms":{ms:.6},"cuda_start_ns":{start_ns},"stream":7"#,
                self.ns(start_ms / 20.0),
                ms / 20.0
            ),
            false => format!(r#"{start_ns},"wall_ms":{ms:.6}"#),
        };
        self.row(phase, format_args!(r#""event":{event},"thread":1,"host_start_ns":{times},{keys}"#));
    }
}

impl Planted {
    pub const CHUNK_TOKENS: u64 = 4096;
    /// What 100K tokens of prefix add to `indexer` in a full chunk, over all layers.
    pub const INDEXER_MS_PER_100K: f64 = 40.0;
    /// `mlp` in a full chunk, over all layers.
    pub const MLP_MS: f64 = 20.0;
    pub const ALL_REDUCE_MS: f64 = 0.25;

    pub fn write(&self, folder: &Path) {
        std::fs::create_dir_all(folder).unwrap();
        for (rank, text) in self.files().into_iter().enumerate() {
            std::fs::write(folder.join(format!("prefill-r{rank}-p1.jsonl")), text).unwrap();
        }
    }

    pub fn files(&self) -> Vec<String> {
        let mut random = Rng::with_seed(self.seed);
        let on_gpu = self.on_gpu;
        let mut ranks: Vec<_> = (0..self.ranks)
            .map(|number| Rank { text: String::new(), number, now_ms: 0.0, events: 0, on_gpu })
            .collect();
        for rank in &mut ranks {
            // The wall clocks are 30 ms apart.
            let number = rank.number;
            let start_ns = rank.ns(0.0);
            let unix_ns = 1_800_000_000_000_000_000 + 30_000_000 * rank.number as u64;
            let place = format!(
                r#""host":"n{number}","unix_ns":{unix_ns},"host_start_ns":{start_ns},"world_size":{}"#,
                self.ranks
            );
            rank.row("trace.open", format_args!(r#""format":1,"run":"planted","pid":1,{place}"#));
        }
        let mut request = 0;
        let mut prefix = 0;
        let mut length = 0;
        let mut mood = normal(&mut random);
        for step in 0..self.chunks {
            if prefix == length {
                (request, prefix, length) =
                    (request + 1, 0, random.u64(self.prompt_tokens / 2..=self.prompt_tokens));
            }
            let decodes = random.u64(0..32);
            let new = (Self::CHUNK_TOKENS - decodes).min(length - prefix);
            let member = format!(
                r#"{{"request":"{request:024x}","chunk":"{request:024x}:{prefix}:{new}:0","prefix_tokens":{prefix},"new_tokens":{new}}}"#
            );
            let batch = format!(
                r#""decode_tokens":{decodes},"decode_context_tokens":{},"members":[{member}]"#,
                decodes * 9000
            );
            ranks
                .iter_mut()
                .for_each(|rank| rank.row("chunk.begin", format_args!(r#""step":{step},{batch}"#)));
            mood = 0.9 * mood + 0.19f64.sqrt() * normal(&mut random);
            let pairs = new as f64 * (prefix as f64 + new as f64 / 2.0) + (decodes * 9000) as f64;
            let work = [pairs / 1e5, (new + decodes) as f64]
                .map(|work| work / (Self::CHUNK_TOKENS * self.layers) as f64 * (1.0 + self.drift * mood));
            self.run_chunk(&mut ranks, &mut random, [step, prefix], work);
            prefix += new;
        }
        let close = |mut rank: Rank| {
            let written = rank.events;
            rank.row("trace.close", format_args!(r#""written":{written},"lost":0"#));
            rank.text
        };
        ranks.into_iter().map(close).collect()
    }

    fn run_chunk(
        &self,
        ranks: &mut [Rank],
        random: &mut Rng,
        [step, prefix]: [u64; 2],
        [pairs, tokens]: [f64; 2],
    ) {
        let mut phases = vec![
            ("indexer".into(), 2.0 * tokens + Self::INDEXER_MS_PER_100K * pairs),
            ("mlp".into(), Self::MLP_MS * tokens),
        ];
        phases.extend((0..self.extra_phases).map(|number| (format!("extra{number}"), tokens)));
        let totals = Vec::from_iter(ranks.iter_mut().map(Rank::open));
        let mut spike = if random.f64() < self.spikes { 20.0 } else { 1.0 };
        let chunk = totals[0].0;
        for layer in 0..self.layers {
            let layers: Vec<_> = ranks.iter_mut().map(Rank::open).collect();
            let inside = format!(r#""step":{step},"parent":{},"layer":{layer}"#, layers[0].0);
            for rank in ranks.iter_mut() {
                for (phase, ms) in &phases {
                    let span = rank.open();
                    let factor = (self.slowdown)(phase, rank.number, layer, step, prefix);
                    rank.now_ms += ms
                        * factor
                        * std::mem::replace(&mut spike, 1.0)
                        * (1.0 + self.noise * normal(random)).max(0.0);
                    rank.close(phase, span, format_args!("{inside}"));
                }
            }
            let end_ms = ranks.iter().map(|rank| rank.now_ms).fold(0.0, f64::max) + Self::ALL_REDUCE_MS;
            for (rank, layer_span) in ranks.iter_mut().zip(layers) {
                let span = rank.open();
                rank.now_ms = end_ms;
                rank.close(
                    "collective.all_reduce",
                    span,
                    format_args!(r#"{inside},"group":"tp","message_bytes":1000000"#),
                );
                rank.close(
                    "layer",
                    layer_span,
                    format_args!(r#""step":{step},"parent":{chunk},"layer":{layer}"#),
                );
            }
        }
        for (rank, total) in ranks.iter_mut().zip(totals) {
            rank.now_ms += 0.5;
            rank.close("chunk.total", total, format_args!(r#""step":{step}"#));
            let spans = rank.events - total.0;
            rank.row("chunk.end", format_args!(r#""step":{step},"spans":{spans}"#));
        }
    }
}
