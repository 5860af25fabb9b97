//! What a flight ring says that its rank is inside.

use std::fmt;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use trace_runtime::__private::{
    FlightRecord, FlightSnapshot, Gauge, RecordKind, monotonic_ns, unix_offset_ns,
};

use crate::model::Layer;

/// Where a rank is, or was when it died.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LastSeen {
    /// The rank.
    pub rank: u32,
    /// Whether its process lives.
    pub alive: bool,
    /// What its threads are inside, the one that has been quiet longest first.
    pub threads: Vec<Position>,
    /// Where each of its streams with unfinished work has got to, the one that has waited longest first.
    pub streams: Vec<GpuPosition>,
    /// How many records of the ring were left out because they were torn or overwritten.
    pub unreadable_records: usize,
    /// How many spans ever found no room in the ring.
    pub unwatched_spans: u64,
}

/// The spans that a thread is inside.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Position {
    /// Their phases, outermost first.
    pub open: Vec<String>,
    /// The innermost one's layer.
    pub layer: Option<Layer>,
    /// Their chunk.
    pub step: Option<u64>,
    /// That chunk's longest prefix.
    pub prefix_tokens: Option<u64>,
    /// That chunk's new tokens.
    pub new_tokens: Option<u64>,
    /// For how long no span of that chunk has started or ended.
    pub quiet_seconds: f64,
    /// Whether it is work that gets no rows, such as a decode step.
    #[serde(skip)]
    pub(crate) is_unrecorded: bool,
}

/// The oldest span of a stream that the GPU has not finished.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GpuPosition {
    /// Its phase.
    pub phase: String,
    /// Its layer.
    pub layer: Option<Layer>,
    /// Its chunk.
    pub step: Option<u64>,
    /// Whether the GPU is known to have reached it. If not, it may be in earlier work that has no probe.
    pub started: bool,
    /// For how long it has been the oldest.
    pub quiet_seconds: f64,
}

/// When the process was last known to run, on its monotonic clock.
pub(crate) fn last_beat_ns(ring: &FlightSnapshot) -> u64 {
    let beats = [Gauge::PulseNs, Gauge::HeartbeatNs, Gauge::WrittenUpToNs].map(|gauge| ring.gauge(gauge));
    let work = ring.records.iter().map(|record| record.end_ns.unwrap_or(record.start_ns));
    work.chain(beats).max().unwrap_or(0)
}

/// The present on the engine's monotonic clock, which in another time namespace is not ours.
pub(crate) fn now_ns(ring: &FlightSnapshot) -> u64 {
    monotonic_ns().wrapping_add(unix_offset_ns()).wrapping_sub(ring.gauge(Gauge::UnixOffsetNs))
}

fn layer(record: &FlightRecord) -> Option<Layer> {
    record
        .layer
        .as_ref()
        .map(|layer| layer.parse().map_or_else(|_| Layer::Name(layer.clone()), Layer::Number))
}

/// What makes progress together: a chunk on all its threads, or else one thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Work {
    Chunk(u64),
    Thread(u32),
    /// Release one's rings do not name threads, and give each a section.
    Section(usize),
}

fn thread(record: &FlightRecord) -> Work {
    record.thread.map_or(Work::Section(record.section), Work::Thread)
}

fn work(record: &FlightRecord) -> Work {
    record.step.map_or(thread(record), Work::Chunk)
}

fn is_unrecorded(record: &FlightRecord) -> bool {
    matches!(record.kind, RecordKind::Unrecorded { .. })
}

impl LastSeen {
    pub(crate) fn new(rank: u32, ring: &FlightSnapshot) -> Self {
        let now_ns = if ring.is_alive { now_ns(ring) } else { last_beat_ns(ring) };
        let seconds_since = |ns: u64| now_ns.saturating_sub(ns) as f64 / 1e9;
        let (mut open, mut active_ns, mut streams) =
            (HashMap::default(), HashMap::<_, u64>::default(), Vec::new());
        for record in &ring.records {
            for moved in [work(record), thread(record)] {
                let latest = active_ns.entry(moved).or_default();
                *latest = record.end_ns.unwrap_or(record.start_ns).max(*latest);
            }
            match record.kind {
                _ if record.end_ns.is_some() => {}
                RecordKind::Gpu { has_started } => streams.push(GpuPosition {
                    phase: record.phase.clone(),
                    layer: layer(record),
                    step: record.step,
                    started: has_started,
                    quiet_seconds: seconds_since(record.start_ns),
                }),
                _ => _ = open.insert(record.slot, record),
            }
        }
        // A parent that has ended may have given its slot to a later span.
        let parent = |child: &FlightRecord| {
            let parent: &FlightRecord = open.get(&child.parent_slot?)?;
            (parent.step == child.step && parent.start_ns <= child.start_ns.saturating_add(1000))
                .then_some(parent)
        };
        let parents: HashSet<_> = open.values().filter_map(|record| Some(parent(record)?.slot)).collect();
        // A chunk has no parent, even inside watched work. It tells more than that work does.
        let encloses_another = |outer: &FlightRecord| {
            is_unrecorded(outer)
                && open
                    .values()
                    .any(|inner| thread(inner) == thread(outer) && inner.start_ns > outer.start_ns)
        };
        let is_innermost =
            |record: &&FlightRecord| !parents.contains(&record.slot) && !encloses_another(record);
        let mut innermost: Vec<_> = open.values().copied().filter(is_innermost).collect();
        innermost.sort_by_key(|record| (active_ns[&work(record)], record.start_ns, record.slot));
        let position = |record: &FlightRecord| {
            let mut seen = HashSet::default();
            let path: Vec<_> = std::iter::successors(Some(record), |child| parent(child))
                .take_while(|record| seen.insert(record.slot))
                .collect();
            let shape = path.iter().find_map(|record| match record.kind {
                RecordKind::Chunk { prefix_tokens, new_tokens } => Some((prefix_tokens, new_tokens)),
                _ => None,
            });
            Position {
                open: path.iter().rev().map(|record| record.phase.clone()).collect(),
                layer: layer(record),
                step: record.step,
                prefix_tokens: shape.map(|shape| shape.0),
                new_tokens: shape.map(|shape| shape.1),
                quiet_seconds: seconds_since(active_ns[&work(record)]),
                is_unrecorded: is_unrecorded(record),
            }
        };
        streams.sort_by(|a, b| b.quiet_seconds.total_cmp(&a.quiet_seconds));
        Self {
            rank,
            alive: ring.is_alive,
            threads: innermost.into_iter().take(256).map(position).collect(),
            streams,
            unreadable_records: ring.unreadable,
            unwatched_spans: ring.gauge(Gauge::Unwatched),
        }
    }
}

fn write_place(f: &mut fmt::Formatter<'_>, layer: Option<&Layer>, step: Option<u64>) -> fmt::Result {
    layer.iter().try_for_each(|layer| write!(f, ", layer {layer}"))?;
    step.iter().try_for_each(|step| write!(f, ", chunk step {step}"))
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inside_chunk =
            if self.open.len() > 1 && self.new_tokens.is_some() { &self.open[1..] } else { &self.open };
        f.write_str(&inside_chunk.join(" > "))?;
        write_place(f, self.layer.as_ref(), self.step)?;
        let shape = self.new_tokens.zip(self.prefix_tokens);
        shape.iter().try_for_each(|(new, prefix)| write!(f, " ({new} new tokens at prefix {prefix})"))
    }
}

impl fmt::Display for GpuPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.started { "in" } else { "at or before" }, self.phase)?;
        write_place(f, self.layer.as_ref(), self.step)
    }
}

impl fmt::Display for LastSeen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4;
        f.write_str(if self.alive { "it is still running, " } else { "it died " })?;
        let threads: Vec<_> =
            self.threads.iter().take(SHOWN).map(|thread| format!("inside {thread}")).collect();
        f.write_str(&if threads.is_empty() { "outside any step".into() } else { threads.join(", and ") })?;
        if self.threads.len() > SHOWN {
            write!(f, ", and in {} more places", self.threads.len() - SHOWN)?;
        }
        self.streams.iter().take(SHOWN).try_for_each(|stream| write!(f, "; its GPU was {stream}"))?;
        match self.unwatched_spans {
            0 => Ok(()),
            count => write!(f, "; {count} span(s) found no room in its flight ring"),
        }
    }
}
