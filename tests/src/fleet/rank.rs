//! One simulated rank: a host that launches work, a card that runs it, and the rows that they leave.

use std::fmt::{Arguments, Write};

use super::Fleet;

const LAUNCH_MS: f64 = 0.02;

struct OpenSpan {
    phase: &'static str,
    event: u64,
    layer: Option<usize>,
    host_ms: f64,
    card_ms: f64,
}

pub(super) struct Rank {
    number: usize,
    on_gpu: bool,
    text: String,
    /// How far the host has got, and when the card will have run all that it was given. They are one on the host's clock.
    pub(super) host_ms: f64,
    pub(super) card_ms: f64,
    pub(super) has_failed: bool,
    step: usize,
    /// Those of an unsampled chunk, which are written at its end.
    unsampled_keys: Option<String>,
    open: Vec<OpenSpan>,
    events: u64,
    unsampled_chunks: u64,
    /// Keys of the chunk's `trace.chunk` row.
    evidence: String,
    paused_ms: f64,
}

impl Rank {
    pub(super) fn new(fleet: &Fleet, number: usize) -> Self {
        let mut rank = Self {
            number,
            on_gpu: fleet.on_gpu,
            text: String::new(),
            host_ms: 1.0,
            card_ms: 1.0,
            has_failed: false,
            step: 0,
            unsampled_keys: None,
            open: Vec::new(),
            events: 0,
            unsampled_chunks: 0,
            evidence: String::new(),
            paused_ms: 0.0,
        };
        let host = number / 8;
        // Wall clocks are a few milliseconds apart.
        let unix_ns = 1_800_000_000_000_000_000 + host as u64 % 7 * 1_000_000;
        let (replica, stage) = (number / fleet.tensor_ranks / fleet.stages, fleet.stage_of(number));
        let mut groups = format!(r#""dp":{replica},"pp":{stage}"#);
        if fleet.states_positions {
            write!(groups, r#","tp":{}"#, number % fleet.tensor_ranks).unwrap();
        }
        let (start_ns, ranks, sample) = (rank.ns(0.0), fleet.ranks(), fleet.sample);
        let place =
            format!(r#""pid":{number},"host":"n{host}","unix_ns":{unix_ns},"host_start_ns":{start_ns}"#);
        rank.row(
            "trace.open",
            format_args!(r#""format":1,"run":"fleet",{place},"world_size":{ranks},"sample":{sample},"groups":{{{groups}}}"#),
        );
        rank
    }

    /// Each host has been up for another time.
    fn ns(&self, ms: f64) -> u64 {
        (self.number as u64 / 8 + 1) * 7_000_000_000_000 + (ms * 1e6) as u64
    }

    fn row(&mut self, phase: &str, keys: Arguments<'_>) {
        writeln!(self.text, r#"{{"phase":"{phase}","rank":{},{keys}}}"#, self.number).unwrap();
    }

    pub(super) fn note(&mut self, keys: Arguments<'_>) {
        write!(self.evidence, "{keys},").unwrap();
    }

    pub(super) fn preempt(&mut self, request: u64) {
        let at_ns = self.ns(self.host_ms);
        self.row(
            "trace.request",
            format_args!(r#""request":"{request:024x}","state":"preempted","host_start_ns":{at_ns}"#),
        );
    }

    pub(super) fn pause_host(&mut self, ms: f64) {
        self.host_ms += ms;
        self.paused_ms += ms;
        self.card_ms = self.card_ms.max(self.host_ms);
    }

    /// Launches work that takes the card this long.
    pub(super) fn work(&mut self, ms: f64) {
        self.host_ms += LAUNCH_MS;
        self.work_until(self.card_ms.max(self.host_ms) + ms);
    }

    pub(super) fn work_until(&mut self, end_ms: f64) {
        self.card_ms = self.card_ms.max(end_ms);
        if !self.on_gpu {
            self.host_ms = self.card_ms;
        }
    }

    pub(super) fn begin_chunk(&mut self, step: usize, keys: &str, is_sampled: bool) {
        self.step = step;
        self.paused_ms = 0.0;
        self.unsampled_keys = (!is_sampled).then(|| keys.into());
        if is_sampled {
            let at_ns = self.ns(self.host_ms);
            self.row("chunk.begin", format_args!(r#""step":{step},"host_start_ns":{at_ns},{keys}"#));
        }
        self.open("chunk.total", None);
    }

    /// The host then waits for the card, to read the sampled tokens.
    pub(super) fn end_chunk(&mut self) {
        let step = self.step;
        let total = &self.open[0];
        let (times, first_event) = (self.times(total), total.event);
        let cpu_ms = self.host_ms - total.host_ms - self.paused_ms;
        self.close("");
        match self.unsampled_keys.take() {
            Some(keys) => {
                self.unsampled_chunks += 1;
                self.note(format_args!(r#""unsampled":{{{times},{keys}}}"#));
            }
            None => {
                let spans = self.events - first_event;
                self.row("chunk.end", format_args!(r#""step":{step},"spans":{spans}"#));
            }
        }
        let evidence = std::mem::take(&mut self.evidence);
        self.row(
            "trace.chunk",
            format_args!(r#"{evidence}"step":{step},"cpu_ms":{:.3},"steps_before":0"#, cpu_ms.max(0.0)),
        );
        self.host_ms = self.card_ms;
    }

    pub(super) fn open(&mut self, phase: &'static str, layer: Option<usize>) {
        self.open.push(OpenSpan {
            phase,
            event: self.events,
            layer,
            host_ms: self.host_ms,
            card_ms: self.card_ms,
        });
        self.events += u64::from(self.unsampled_keys.is_none());
    }

    /// `fields` ends with a comma, if it has any.
    pub(super) fn close(&mut self, fields: &str) {
        let span = self.open.pop().unwrap();
        if self.unsampled_keys.is_some() {
            return;
        }
        let mut keys = self.times(&span);
        if let Some(parent) = self.open.last() {
            write!(keys, r#","parent":{}"#, parent.event).unwrap();
        }
        if let Some(layer) = span.layer {
            write!(keys, r#","layer":{layer}"#).unwrap();
        }
        let (step, event) = (self.step, span.event);
        self.row(span.phase, format_args!(r#"{fields}"step":{step},"event":{event},"thread":1,{keys}"#));
    }

    /// An error passes through all its open spans.
    pub(super) fn fail(&mut self) {
        self.has_failed = true;
        while self.open.len() > 1 {
            self.close("");
        }
        self.end_chunk();
    }

    fn times(&self, span: &OpenSpan) -> String {
        let mut keys = format!(
            r#""host_start_ns":{},"wall_ms":{:.4}"#,
            self.ns(span.host_ms),
            self.host_ms - span.host_ms
        );
        if self.on_gpu {
            let (ms, start_ns) = (self.card_ms - span.card_ms, self.ns(span.card_ms));
            write!(keys, r#","cuda_ms":{ms:.4},"cuda_start_ns":{start_ns},"stream":7"#).unwrap();
        }
        keys + if self.has_failed { r#","failed":true"# } else { "" }
    }

    pub(super) fn finish(mut self) -> String {
        let (written, unsampled) = (self.events, self.unsampled_chunks);
        let left_out =
            if unsampled > 0 { format!(r#","pt_unsampled_chunks":{unsampled}"#) } else { String::new() };
        self.row("trace.close", format_args!(r#""written":{written},"lost":0{left_out}"#));
        self.text
    }
}
