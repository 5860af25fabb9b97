//! A timeline: a process for each rank, and in it a track for each thread and each stream.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::stacking::{Slice, stack};
use super::{Object, Selected, alignment, text};
use crate::model::Trace;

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

pub(super) fn write(trace: &Trace, out: &mut impl Write) -> io::Result<()> {
    let mut tracks = gather(trace)?;
    let origin = tracks.values().flatten().map(|slice| slice.start_ns).min().unwrap_or(0);
    let micros = |ns: i128| format!("{}.{:03}", ns / 1000, ns % 1000);
    let about = json!({"run": trace.recordings[0].run, "problems": trace.problems().join("; ")});
    write!(out, r#"{{"displayTimeUnit":"ms","otherData":{},"traceEvents":["#, readable(&about.to_string()))?;
    let (mut tid, mut separator) = (trace.recordings.len(), "\n");
    let mut emit =
        |event: String| write!(out, "{}{}", std::mem::replace(&mut separator, ",\n"), readable(&event));
    let label = |kind: &str, pid: usize, tid: usize, name: String| {
        json!({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}).to_string()
    };
    for (recording, pid) in
        trace.recordings.iter().zip(1..).filter(|(recording, _)| trace.filter.keeps_rank(recording.rank))
    {
        let host =
            recording.open.as_ref().and_then(|open| open.host.as_ref()).map(|host| format!(" on {host}"));
        emit(label(
            "process_name",
            pid,
            pid,
            format!("rank {}{}", recording.rank, host.unwrap_or_default()),
        ))?;
    }
    for ((place, track), slices) in &mut tracks {
        let (name, slack_ns) = match track {
            Track::Thread(thread) => (format!("host thread {thread}"), HOST_SLACK_NS),
            Track::Stream(stream) => (format!("GPU stream {stream}"), GPU_SLACK_NS),
            Track::Unplaced => ("GPU time, drawn from its launch".into(), 0),
        };
        stack(slices, slack_ns);
        let (pid, lanes) = (place + 1, slices.iter().map(|slice| slice.lane + 1).max().unwrap_or(0));
        for lane in 0..lanes {
            let name = if lane == 0 { name.trim().into() } else { format!("{} (overlapping)", name.trim()) };
            emit(label("thread_name", pid, tid + 1 + lane, name))?;
        }
        for Slice { start_ns, end_ns, details, lane } in slices {
            let (ts, dur, tid) = (micros(*start_ns - origin), micros(*end_ns - *start_ns), tid + 1 + *lane);
            emit(format!(r#"{{"ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},{details}}}"#))?;
        }
        tid += lanes;
    }
    writeln!(out, "\n]}}")
}

/// Perfetto's parser does not find the end of a string whose last character is an escaped backslash.
fn readable(json: &str) -> String {
    json.replace(r"\\", r"\u005c")
}

fn gather(trace: &Trace) -> io::Result<BTreeMap<(usize, Track), Vec<Slice>>> {
    let (offsets, mut tracks) = (alignment::offsets_ns(trace), BTreeMap::<_, Vec<_>>::new());
    trace.for_each_row(|Selected { place, chunk, phase, mut row, .. }| {
        let ns = |row: &Object, key| row.get(key).and_then(Value::as_u64);
        let named = |key| row.get(key).map(text).unwrap_or_default();
        let device = row.get("pt_device").map(|device| format!(" of device {device}")).unwrap_or_default();
        let (launch_ns, cuda_start_ns) = (ns(&row, "host_start_ns"), ns(&row, "cuda_start_ns"));
        let gpu_track = cuda_start_ns.map_or(Track::Unplaced, |_| Track::Stream(named("stream") + &device));
        let parts = [
            ("host", Track::Thread(named("thread")), launch_ns, row.get("wall_ms").and_then(Value::as_f64)),
            ("gpu", gpu_track, cuda_start_ns.or(launch_ns), row.get("cuda_ms").and_then(Value::as_f64)),
        ];
        row.retain(|key, value| {
            !value.is_null() && !["phase", "rank", "run", "members", "thread"].contains(&&**key)
        });
        if let Some(chunk) = chunk.filter(|_| phase == "chunk.total") {
            row.insert("prefix_tokens".into(), chunk.shape.longest_prefix.into());
            row.insert("new_tokens".into(), (chunk.shape.tokens as u64).into());
            row.insert("chunks".into(), (*chunk.identity).into());
        }
        let (name, args) = (Value::from(phase), Value::from(row));
        for (category, track, start_ns, ms) in parts {
            if let (Some(start_ns), Some(ms @ 0.0..=1e12)) = (start_ns, ms) {
                let (start_ns, details) = (
                    i128::from(start_ns) + offsets[place],
                    format!(r#""cat":"{category}","name":{name},"args":{args}"#),
                );
                let slice =
                    Slice { start_ns, end_ns: start_ns + (ms * 1e6).round() as i128, details, lane: 0 };
                tracks.entry((place, track)).or_default().push(slice);
            }
        }
        Ok(())
    })?;
    Ok(tracks)
}
