//! The same span, with two integer fields, in each tracer.

use std::fs::File;
use std::hint::black_box;
use std::io::{BufWriter, Write};
use std::time::Duration;

use fastrace::collector::{Config, Reporter, SpanRecord};
use fastrace::prelude::{LocalSpan, Span, SpanContext};

pub trait Tracer {
    fn start() {}
    fn chunk(number: usize, work: impl FnOnce());
    fn span(at: usize);
    fn flush() {}
}

pub struct Ours;

impl Tracer for Ours {
    fn chunk(number: usize, work: impl FnOnce()) {
        let _chunk = trace_runtime::chunk([trace_runtime::Member::prefill("request", number * 4096, 4096)]);
        work();
    }

    #[inline(always)]
    fn span(at: usize) {
        let _span = trace_runtime::span!("indexer.topk", layer = at % 61, rows = at);
        black_box(at);
    }

    fn flush() {
        assert!(trace_runtime::flush(Duration::from_secs(60)));
    }
}

pub struct Fastrace<const HAS_FIELDS: bool>;

/// Writes the facts of our rows, as cheaply as plain Rust allows.
struct JsonLines(BufWriter<File>);

impl Reporter for JsonLines {
    fn report(&mut self, spans: Vec<SpanRecord>) {
        for SpanRecord { name, span_id, parent_id, begin_time_unix_ns, duration_ns, properties, .. } in &spans
        {
            let event = span_id.0;
            let parent = parent_id.0;
            write!(self.0, r#"{{"phase":"{name}","event":{event},"parent":{parent},"#).unwrap();
            write!(self.0, r#""start_ns":{begin_time_unix_ns},"ns":{duration_ns}"#).unwrap();
            properties.iter().for_each(|(key, value)| write!(self.0, r#","{key}":{value}"#).unwrap());
            self.0.write_all(b"}\n").unwrap();
        }
        self.0.flush().unwrap();
    }
}

impl<const HAS_FIELDS: bool> Tracer for Fastrace<HAS_FIELDS> {
    fn start() {
        let file = BufWriter::with_capacity(256 << 10, File::create("fastrace.jsonl").unwrap());
        fastrace::set_reporter(JsonLines(file), Config::default().report_interval(Duration::from_millis(5)));
    }

    fn chunk(_: usize, work: impl FnOnce()) {
        let root = Span::root("chunk.total", SpanContext::random());
        let _parent = root.set_local_parent();
        work();
    }

    /// Its fields can only be text.
    #[inline(always)]
    fn span(at: usize) {
        let span = LocalSpan::enter_with_local_parent("indexer.topk");
        let fields = || [("layer", (at % 61).to_string()), ("rows", at.to_string())];
        let _span = if HAS_FIELDS { span.with_properties(fields) } else { span };
        black_box(at);
    }

    fn flush() {
        fastrace::flush();
    }
}

/// With no subscriber.
pub struct Tracing;

impl Tracer for Tracing {
    fn chunk(_: usize, work: impl FnOnce()) {
        work();
    }

    #[inline(always)]
    fn span(at: usize) {
        let _span = tracing::info_span!("indexer.topk", layer = at % 61, rows = at).entered();
        black_box(at);
    }
}
