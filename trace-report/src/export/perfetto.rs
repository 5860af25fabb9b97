//! A timeline: a process for each rank, and in it a track for each thread and each stream.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use trace_runtime::__private::schema::{RowKind, key, phase};

use super::rows::{Selected, for_each_selected};
use super::stacking::{Slice, stack};
use super::{alignment, text};
use crate::memory::Reservation;
use crate::model::{Chunk, Trace};
use crate::row::MAX_MS;
use crate::row::json::Object;

/// How far rounding can move a host time, and a GPU time that was placed on the host's clock.
const HOST_SLACK_NS: i128 = 1_000;
const GPU_SLACK_NS: i128 = 20_000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Thread(String),
    Stream(String),
    /// GPU times whose start is not known are drawn from their launch.
    Unplaced,
}

impl Track {
    fn name(&self) -> String {
        let name = match self {
            Self::Thread(thread) => format!("host thread {thread}"),
            Self::Stream(stream) => format!("GPU stream {stream}"),
            Self::Unplaced => "GPU time, drawn from its launch".into(),
        };
        name.trim().into()
    }

    fn slack_ns(&self) -> i128 {
        match self {
            Self::Thread(_) => HOST_SLACK_NS,
            Self::Stream(_) => GPU_SLACK_NS,
            Self::Unplaced => 0,
        }
    }
}

/// Writes the entries of `traceEvents`.
struct Events<W> {
    out: W,
    separator: &'static str,
}

impl<W: Write> Events<W> {
    fn add(&mut self, event: &str) -> io::Result<()> {
        write!(self.out, "{}{}", self.separator, readable(event))?;
        self.separator = ",\n";
        Ok(())
    }

    fn add_name(&mut self, kind: &str, pid: usize, tid: usize, name: &str) -> io::Result<()> {
        self.add(
            &json!({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}).to_string(),
        )
    }
}

pub(super) fn write(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let mut tracks = gather(trace)?;
    let origin_ns = tracks.values().flatten().map(|slice| slice.start_ns).min().unwrap_or(0);
    let about = json!({"run": trace.run, "problems": trace.problems().join("; ")});
    write!(out, r#"{{"displayTimeUnit":"ms","otherData":{},"traceEvents":["#, readable(&about.to_string()))?;
    let mut events = Events { out: &mut *out, separator: "\n" };
    for (recording, pid) in trace.recordings.iter().zip(1..) {
        if trace.filter.keeps_rank(recording.rank) {
            let name = match recording.open.as_ref().and_then(|open| open.host.as_ref()) {
                Some(host) => format!("rank {} on {host}", recording.rank),
                None => format!("rank {}", recording.rank),
            };
            events.add_name("process_name", pid, pid, &name)?;
        }
    }
    // Threads are numbered after the processes, since Perfetto keeps both in one space.
    let mut first_tid = trace.recordings.len() + 1;
    for ((index, track), slices) in &mut tracks {
        stack(slices, track.slack_ns());
        let pid = index + 1;
        let lanes = slices.iter().map(|slice| slice.lane + 1).max().unwrap_or(0);
        for lane in 0..lanes {
            let name = if lane == 0 { track.name() } else { format!("{} (overlapping)", track.name()) };
            events.add_name("thread_name", pid, first_tid + lane, &name)?;
        }
        for Slice { start_ns, end_ns, details, lane } in slices.iter() {
            let tid = first_tid + lane;
            let ts = microseconds(start_ns - origin_ns);
            let dur = microseconds(end_ns - start_ns);
            events
                .add(&format!(r#"{{"ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},{details}}}"#))?;
        }
        first_tid += lanes;
    }
    writeln!(out, "\n]}}")
}

fn microseconds(ns: i128) -> String {
    format!("{}.{:03}", ns / 1000, ns % 1000)
}

/// Perfetto's parser does not find the end of a string whose last character is an escaped backslash.
fn readable(json: &str) -> String {
    json.replace(r"\\", r"\u005c")
}

/// The slices of each track of each recording.
fn gather(trace: &Trace) -> io::Result<BTreeMap<(usize, Track), Vec<Slice>>> {
    let offsets = alignment::offsets_ns(trace);
    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    let mut reservation = Reservation::default();
    let mut slices = 0u64;
    for_each_selected(trace, |Selected { index, chunk, phase, kind, row, .. }| {
        // A chunk's fields may be named like a span's times.
        if kind != RowKind::Span {
            return Ok(());
        }
        let timings = [host_timing(&row), gpu_timing(&row)];
        let args = arguments(row, chunk.filter(|_| phase == phase::CHUNK_TOTAL));
        let name = Value::from(phase);
        for Timing { category, track, start_ns, ms } in timings.into_iter().flatten() {
            let start_ns = i128::from(start_ns) + offsets[index];
            let end_ns = start_ns + (ms * 1e6).round() as i128;
            let details = format!(r#""cat":"{category}","name":{name},"args":{args}"#);
            tracks.entry((index, track)).or_default().push(Slice { start_ns, end_ns, details, lane: 0 });
            slices += 1;
            if slices.is_multiple_of(10_000) {
                // A track's list may double, and sorting it takes as much again.
                reservation.set(2 * slices * size_of::<Slice>() as u64).map_err(io::Error::other)?;
            }
        }
        Ok(())
    })?;
    Ok(tracks)
}

/// A span on one clock.
struct Timing {
    category: &'static str,
    track: Track,
    start_ns: u64,
    ms: f64,
}

fn milliseconds(row: &Object, key: &str) -> Option<f64> {
    row.get(key)?.as_f64().filter(|ms| (0.0..=MAX_MS).contains(ms))
}

fn host_timing(row: &Object) -> Option<Timing> {
    if row.get(key::PT_IN_GRAPH) == Some(&Value::Bool(true)) {
        return None;
    }
    Some(Timing {
        category: "host",
        track: Track::Thread(row.get(key::THREAD).map(text).unwrap_or_default()),
        start_ns: row.get(key::HOST_START_NS)?.as_u64()?,
        ms: milliseconds(row, key::WALL_MS)?,
    })
}

fn gpu_timing(row: &Object) -> Option<Timing> {
    let ms = milliseconds(row, key::CUDA_MS)?;
    let Some(start_ns) = row.get(key::CUDA_START_NS).and_then(Value::as_u64) else {
        let start_ns = row.get(key::HOST_START_NS)?.as_u64()?;
        return Some(Timing { category: "gpu", track: Track::Unplaced, start_ns, ms });
    };
    let mut stream = row.get(key::STREAM).map(text).unwrap_or_default();
    if let Some(device) = row.get(key::PT_DEVICE) {
        stream += &format!(" of device {device}");
    }
    Some(Timing { category: "gpu", track: Track::Stream(stream), start_ns, ms })
}

/// What Perfetto shows for a slice that is clicked. A chunk's own slice gets its shape.
fn arguments(mut row: Object, chunk: Option<&Chunk>) -> Value {
    const SHOWN_ELSEWHERE: [&str; 5] = [key::PHASE, key::RANK, key::RUN, key::MEMBERS, key::THREAD];
    row.retain(|name, value| !value.is_null() && !SHOWN_ELSEWHERE.contains(&name.as_str()));
    if let Some(chunk) = chunk {
        row.insert(key::PREFIX_TOKENS.into(), chunk.shape.longest_prefix.into());
        row.insert(key::NEW_TOKENS.into(), (chunk.shape.tokens as u64).into());
        row.insert("chunks".into(), (*chunk.identity).into());
    }
    row.into()
}
